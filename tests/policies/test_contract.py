"""What every policy must do. `make test-compiled` compiles all of them, and not one per family."""

import collections
import contextlib
import os

import gymnasium as gym
import numpy as np
import pytest
import torch
from contract import (
    CASES,
    POLICIES,
    env_of,
    needs_dataset,
    small,
    trainer_of,
    write_bandit_dataset,
    write_random_dataset,
)
from helpers import (
    assert_cuda_graphs_match_and_resume,
    assert_same_run,
    interrupted,
    resume,
    train,
    weights,
    words,
)

import runner
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.engine.dump import left_to_torch
from runner.engine.trace import trace
from runner.launch.build import build

ONE_PER_FAMILY = [
    ("rainbow", "discrete"),
    ("sac", "box"),
    ("ppo", "box"),
    ("trpo", "discrete"),
    ("bc", "discrete"),
]
COMPILED = CASES if os.environ.get("RUNNER_TEST_ALL_COMPILED") else ONE_PER_FAMILY
MULTI = [(name, kind) for name in ("ppo", "bc") for kind in ("multi_discrete", "multi_binary")]
BANDIT = {"lr": "lin_1e-2", "initial_alpha": 0.1, "v_min": -2, "v_max": 2}
# A deterministic actor that outruns its critic ends where tanh is flat, and stays there.
PATIENT = {"lr": "lin_3e-3", "critic_lr": "lin_2e-2", "exploration_std": 0.5}
BANDIT_FOR = {"ddpg": PATIENT, "td3": PATIENT, "reinforce": {"lr": "lin_3e-2"}}


def short_run(name, kind, steps):
    if needs_dataset(name):
        write_random_dataset(lambda: gym.make(env_of(name, kind)))
    return (
        small(name, lr="lin_1e-3", normalize_obs="true", target_update=7),
        f"env={env_of(name, kind)} env.max_episode_steps=23 trainer.episode_per_test=2",
        f"trainer.total_steps={steps} trainer.step_per_epoch=60 trainer.step_per_log=25",
    )


@pytest.mark.parametrize(("name", "kind"), [c for c in CASES + MULTI if c[0] != "random"])
@pytest.mark.slow
def test_it_learns_a_bandit(name, kind):
    if needs_dataset(name):
        write_bandit_dataset(kind)
    steps = 2000 if trainer_of(name) == "onpolicy" else 500
    env, binned = gym.make("Bandit", actions=kind), ""
    if POLICIES[name].tabular:
        env = gym.wrappers.DiscretizeObservation(env, bins=2)
        binned = "+wrapper.bins={_target_:gymnasium.wrappers.DiscretizeObservation,bins:2}"
    result = train(
        f"env=toys:Bandit +env.kwargs.actions={kind} trainer.total_steps={steps}",
        small(name, **BANDIT | BANDIT_FOR.get(name, {})),
        binned,
        "trainer.episode_per_test=20 engine.mode=eager",
    )
    assert np.mean(result.test_returns) > 0.9
    agent = runner.load(result.path, "last")
    assert env.step(agent.act(env.reset(seed=0)[0]))[1] > 0.8


@pytest.mark.parametrize(
    ("name", "kind", "mode"), [(*c, "eager") for c in CASES] + [(*c, "compiled") for c in COMPILED]
)
@pytest.mark.slow
def test_a_resumed_run_equals_a_straight_one(name, kind, mode):
    run = (*short_run(name, kind, 160), f"engine.mode={mode}")
    straight, resumed = train(*run), resume(interrupted(85, *run))
    assert (resumed.resume_exact, resumed.engine) == (True, mode)
    assert_same_run(resumed.path, straight.path)


@pytest.mark.parametrize(("name", "kind"), COMPILED)
@pytest.mark.slow
def test_compiled_updates_match_eager_ones(name, kind):
    """Few enough steps that rounding has not yet grown. Every update function has run by then."""
    run = short_run(name, kind, {"offpolicy": 54, "onpolicy": 50, "offline": 14}[trainer_of(name)])
    eager, compiled = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    assert (eager.engine, compiled.engine) == ("eager", "compiled")
    torch.testing.assert_close(weights(compiled.path), weights(eager.path), rtol=1e-4, atol=1e-5)
    assert compiled.test_returns == pytest.approx(eager.test_returns, rel=1e-4)


# Drawing noise is torch's job. Anything else that it is left with costs microseconds at each step.
DRAWS = {
    "rainbow": 18,
    "crr": 8,
    "redq": 5,
    "rlpd": 5,
    "rebrac": 3,
    "sac": 4,
    "crossq": 4,
    "tqc": 4,
    "cql": 4,
    "bcq": 3,
    "iqn": 3,
    "td3": 3,
}
OTHER_CALLS = {"tqc": {"topk": 1}}


@pytest.mark.parametrize(("name", "kind"), CASES)
@pytest.mark.slow
def test_few_operations_are_left_to_torch(name, kind):
    config = compose(words("~preset device=cpu", *short_run(name, kind, 100))).config
    config = check_outline(config)
    with contextlib.ExitStack() as cleanup:
        graphs = build(config, cleanup).trainer.parts.engine.graphs
        calls = [left_to_torch(trace(graph.function)) for graph in graphs]
    left = sum(calls, collections.Counter())
    draws = sum(left.pop(each, 0) for each in ("normal_", "uniform_", "rand"))
    assert draws <= DRAWS.get(name, 2)
    assert left == OTHER_CALLS.get(name, {})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_cuda_graphs_match_eager_updates_and_resume(name, kind):
    assert_cuda_graphs_match_and_resume(*short_run(name, kind, 160))
