"""What is logged beside the losses, against numbers that are worked out apart."""

import numpy as np
import pytest
import torch
import toys
from helpers import SMALL, curve, train

from runner.nets import Rate
from runner.nets.diagnostics import gathered
from runner.nets.optimizers import SGD, Optimizer
from runner.training.tally import LossTally

EAGER = f"{SMALL} engine.mode=eager trainer.episode_per_test=0"
CPU = torch.device("cpu")


def values(result, name):
    return [value for _, value in curve(result.path, f"diagnostics/{name}")]


def test_the_norm_is_that_of_the_gradient_before_clipping():
    weights = torch.nn.Parameter(torch.zeros(2))
    optimizer = Optimizer([weights], SGD, Rate(1), Rate(0.5))
    with gathered() as noted:
        optimizer.step(weights @ torch.tensor([3.0, 4.0]))
    assert noted == {optimizer: 5}
    assert weights.norm().item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("policy", "norm"),
    [
        *((name, "grad_norm") for name in ("dqn", "qrdqn", "iqn", "fqf")),
        ("c51 policy.v_min=0 policy.v_max=4", "grad_norm"),
        *((f"{name} +env.kwargs.box=[[-1],[1]]", "critic_grad_norm") for name in ("td3", "tqc")),
    ],
)
def test_the_mean_q_comes_to_the_value_of_a_known_task(policy, norm):
    task = "env=toys:Constant +env.kwargs.length=1 +env.kwargs.reward=3 policy.lr=0.03"
    budget = "trainer.total_steps=130 trainer.warmup_steps=10 trainer.batch_size=8"
    result = train(f"policy={policy}", task, budget, EAGER, "trainer.step_per_log=10")
    assert values(result, "q_mean")[-1] == pytest.approx(3, abs=0.3)
    assert values(result, norm)[0] > values(result, norm)[-1] > 0


def test_ppo_s_clip_fraction_and_explained_variance():
    task = "env=toys:Counter policy=ppo trainer.step_per_collect=50 trainer.batch_size=null"
    once = train(task, EAGER, "trainer.total_steps=50 trainer.repeat_per_collect=1")
    assert values(once, "clip_fraction") == [0]
    tight = "trainer.total_steps=50 trainer.repeat_per_collect=4 policy.clip=1e-5 policy.lr=0.01"
    assert values(train(task, EAGER, tight), "clip_fraction") == [0.75]  # all but the first pass

    # The return that is left follows from the observation, so the critic can explain it all.
    long = "trainer.total_steps=1500 trainer.repeat_per_collect=5 policy.lr=0.03"
    explained = values(train(task, EAGER, long, "policy.gae_lambda=1"), "explained_variance")
    assert explained[0] < 0.5 < 0.95 < explained[-1] <= 1


def test_the_share_of_actions_at_their_bounds_is_that_of_the_actions_taken():
    task = "env=toys:Counter +env.kwargs.box=[[0,-inf],[4,inf]] collector.num_envs=3 policy=a2c"
    budget = "trainer.total_steps=1000 trainer.step_per_collect=1000"
    result = train(task, budget, EAGER)
    first = np.concatenate([env.actions for env in toys.made])[:, 0]
    assert values(result, "actions_at_bounds") == [np.mean((first <= 0.02) | (first >= 3.98))]
    assert values(result, "actions_at_bounds")[0] > 0


def test_an_old_checkpoint_s_updates_do_not_count_in_the_mean():
    tally = LossTally(CPU)
    tally.load((["q"], 3, torch.tensor([6.0] + [0] * 31)))
    tally.add({"q": torch.tensor(2.0)}, {"q_mean": torch.tensor(5.0), "big": torch.tensor(np.inf)})
    tally.count += 1
    assert tally.drain() == {"loss/q": 2, "diagnostics/q_mean": 5}
