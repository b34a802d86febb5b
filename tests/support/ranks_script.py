"""What each of two ranks does for test_distributed.py, in one start of torchrun."""

import json
import os
import signal
from pathlib import Path
from unittest import mock

import pytest
import torch
import toys
from helpers import SPY, resume, train, words

import runner
from runner.core import ranks
from runner.nets import Optimizer, Rate
from runner.nets.normalizers import Moments
from runner.nets.optimizers import SGD
from runner.training import clock

COMMON = (
    "env=Pendulum-v1 policy.hidden_sizes=[16] policy.normalize_obs=true env.max_episode_steps=5"
)
BUDGET = "trainer.total_steps=240 trainer.step_per_epoch=100 trainer.batch_size=16"
RUNS = {
    "sac": "policy=sac trainer.warmup_steps=50 collector.num_envs=2 engine.mode=compiled",
    "ppo": "policy=ppo trainer.step_per_collect=40 policy.target_kl=1e-4",
    "bc": "policy=bc dataset=data.hdf5",
}


class SignalsRankOne:
    def should_stop(self, run):
        sent = run.path / "sent"
        if ranks.rank() == 1 and (run.env_step or run.gradient_step) >= 130 and not sent.exists():
            sent.touch()
            os.kill(os.getpid(), signal.SIGTERM)
        return False


def main():
    seen = {}
    result = runner.run(
        words(
            "env=toys:Counter policy=dqn collector.num_envs=2 trainer.warmup_steps=20 device=cpu",
            "trainer.total_steps=120 trainer.update_per_step=0.5 trainer.episode_per_test=3",
            SPY,
        )
    )
    seen["counter"] = {
        "path": str(result.path),
        "steps": [env.steps for env in toys.made],
        "seeds": [env.seeds[0] for env in toys.made[:2]],
    }

    weight, moments = torch.nn.Parameter(torch.zeros(1)), Moments()
    Optimizer([weight], SGD, Rate(1)).step(weight.sum() * (1, 3)[ranks.rank()])
    moments.add(torch.tensor(([1.0, 3.0], [5.0, 11.0])[ranks.rank()]))
    seen["averages"] = [
        weight.item(),
        moments.count.item(),
        moments.mean.item(),
        moments.var.item(),
    ]

    for name, overrides in RUNS.items():
        train(COMMON, BUDGET, overrides, f"hydra.run.dir={name}")
        stop = f"+callbacks.stop._target_=ranks_script.SignalsRankOne hydra.run.dir={name}-resumed"
        # Rank 0's clock alone asks for checkpoints, and both ranks must write them.
        waits = 60 if ranks.rank() else 0
        quick = mock.patch.multiple(clock, TRAINING_WAITS=waits, MOST_SHARE=0.5)
        with quick, pytest.raises(KeyboardInterrupt):
            train(COMMON, BUDGET, overrides, stop)
        if name == "ppo" and ranks.rank() == 1:  # as if it was killed before it had saved
            max(Path("ppo-resumed/ranks/1/checkpoints").glob("step-*")).unlink()
        ranks.gather(None)
        resume(f"{name}-resumed")

    with pytest.raises(runner.UsageError, match="multiple of the 2 ranks"):
        train(COMMON, "policy=sac trainer.batch_size=7")
    with pytest.raises(runner.UsageError, match="collector=sync"):
        train("env=CartPole-v1 policy=dqn collector=native")
    Path(f"seen-{ranks.rank()}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main()
