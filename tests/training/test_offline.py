"""The offline trainer: held-out rows, and resuming on a dataset."""

import math
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
import toys
from gymnasium import spaces
from helpers import SMALL, assert_same_run, curve, interrupted, resume, train, weights
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner.core.spaces.records import row_type
from runner.data import Dataset
from runner.training.held_out import choose_held_out

RUN = (
    f"dataset=data.hdf5 {SMALL} trainer.batch_size=16 trainer.episode_per_test=0",
    "trainer.total_steps=40 trainer.step_per_epoch=20 trainer.held_out=0.2 engine.mode=eager",
)
LINE, TWO = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)


def random_rows(length=10, size=100):
    """Episodes of this length, in which each row leads to the next."""
    rng, rows = np.random.default_rng(0), np.zeros(size, row_type(LINE, TWO))
    path = rng.normal(size=(size + 1, 1))
    rows["obs"], rows["next_obs"] = path[:-1], path[1:]
    rows["action"], rows["reward"] = rng.integers(2, size=size), rng.normal(size=size)
    rows["truncated"][length - 1 :: length] = True
    return rows


def save(rows, observation_space=LINE):
    Dataset(observation_space, TWO, rows).save("data.hdf5")


@given(st.lists(st.integers(1, 200), min_size=1, max_size=30), st.floats(0, 0.499))
def test_about_the_share_is_held_out_in_whole_episodes_or_else_from_the_end(lengths, share):
    ends = np.zeros(sum(lengths), bool)
    ends[np.cumsum(lengths) - 1] = True
    held, wanted = choose_held_out(ends, share), int(share * len(ends))
    assert not held.all()
    assert wanted / 2 <= held.sum() <= 2 * wanted
    whole = ends[np.flatnonzero(np.diff(held))].all()
    assert whole or (held[-wanted:].all() and held.sum() == wanted)
    assert whole or max(lengths) > wanted


@pytest.mark.parametrize("length", [10, 100])
@pytest.mark.parametrize("policy", ["policy=iql policy.n_step=3", "policy=dqn trainer=offline"])
@pytest.mark.slow
def test_held_out_rows_are_measured_and_never_learned_from(policy, length):
    rows = random_rows(length)
    held = choose_held_out(rows["truncated"], 0.2)
    assert held.sum() == 20
    save(rows)
    first = train(*RUN, policy, "policy.normalize_obs=true")
    rows["reward"][held] += 100
    rows["action"][held] ^= 1
    inner = held[:-1] & held[1:]  # the rest are also next observations of training rows
    rows["obs"][1:][inner] += 5
    rows["next_obs"][:-1][inner] += 5
    save(rows)
    second = train(*RUN, policy, "policy.normalize_obs=true")
    torch.testing.assert_close(weights(first.path), weights(second.path), rtol=0, atol=0)
    name = "held_out/critic" if "iql" in policy else "held_out/q"
    before, after = (dict(curve(run.path, name)) for run in (first, second))
    assert list(before) == [20, 40]
    assert after[40] > 10 * before[40]


def test_the_held_out_loss_is_that_of_the_saved_weights_on_those_rows():
    rows = random_rows()
    save(rows)
    result = train(*RUN, "policy=bc policy.hidden_sizes=[] policy.lr=0.1 trainer.batch_size=5")
    held, saved = choose_held_out(rows["truncated"], 0.2), weights(result.path)
    trained_on = rows["obs"][~held]
    x = (rows["obs"][held] - trained_on.mean()) / trained_on.std()
    logits = x @ saved["actor.layers.0.weight"].numpy().T + saved["actor.layers.0.bias"].numpy()
    chances = np.exp(logits[np.arange(20), rows["action"][held]]) / np.exp(logits).sum(1)
    assert curve(result.path, "held_out/actor")[-1] == (40, pytest.approx(-np.log(chances).mean()))


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.slow
def test_measuring_changes_nothing_that_is_learned(mode):
    save(random_rows())
    run = (*RUN, f"policy=cql +policy.encoder._target_=toys.DropoutEncoder engine.mode={mode}")
    often, once = (train(*run, f"trainer.step_per_epoch={every}") for every in (7, 100))
    assert [step for step, _ in curve(often.path, "held_out/gap")] == [7, 14, 21, 28, 35, 40]
    assert curve(often.path, "held_out/gap")[-1:] == curve(once.path, "held_out/gap")
    torch.testing.assert_close(weights(often.path), weights(once.path), rtol=0, atol=0)
    assert curve(often.path, "loss/gap") == curve(once.path, "loss/gap")


@pytest.mark.parametrize(("size", "share"), [(100, 0), (4, 0.2)])
def test_a_run_with_nothing_held_out_logs_no_held_out_loss(size, share):
    save(random_rows(size=size))
    result = train(*RUN, f"policy=bc trainer.held_out={share}")
    assert curve(result.path, "held_out/actor") == []
    assert math.isfinite(curve(result.path, "loss/actor")[-1][1])


def test_a_resume_notices_a_changed_dataset(caplog):
    rows = random_rows()
    save(rows)
    stopped = interrupted(25, *RUN, "policy=bc")
    rows["reward"][37] += 1
    save(rows)
    assert resume(stopped).resume_exact is False
    assert "the dataset has changed" in caplog.text
    assert "data.hdf5" in caplog.text


@pytest.mark.slow
def test_a_moved_dataset_is_no_change_but_another_held_out_share_is_refused():
    save(random_rows())
    straight, stopped = train(*RUN, "policy=crr"), interrupted(25, *RUN, "policy=crr")
    shutil.move("data.hdf5", "moved.hdf5")
    with pytest.raises(runner.UsageError, match=r"trainer\.held_out cannot change"):
        resume(stopped, "dataset=moved.hdf5 trainer.held_out=0.1")
    assert resume(stopped, "dataset=moved.hdf5").resume_exact
    assert_same_run(stopped, straight.path)
    assert len(curve(stopped, "held_out/critic")) == 2


def test_data_that_breaks_its_own_mask_is_refused():
    space = spaces.Dict(x=LINE, action_mask=spaces.MultiBinary(2))
    rows = np.zeros(30, row_type(space, TWO))
    rows["obs"]["action_mask"] = 1
    rows["obs"]["action_mask"][12, 0] = 0
    save(rows, space)
    with pytest.raises(runner.UsageError, match=r"data\.hdf5: row 12 takes an action that its"):
        train(*RUN, "policy=cql")


@pytest.mark.parametrize("name", ["cql", "crr", "iql", "td3_bc"])
@pytest.mark.slow
def test_a_policy_trained_offline_goes_on_online(name):
    env = gym.make("Bandit", actions="box")
    rows = np.zeros(20, row_type(env.observation_space, env.action_space))
    Dataset(env.observation_space, env.action_space, rows).save("data.hdf5")
    shared = f"env=toys:Bandit +env.kwargs.actions=box policy={name} {SMALL} engine.mode=eager"
    first = train(shared, "dataset=data.hdf5 trainer.total_steps=4 trainer.batch_size=4")
    online = "trainer=offpolicy buffer=uniform trainer.warmup_steps=0 trainer.batch_size=4"
    spy = "+callbacks.spy._target_=toys.Spy"
    second = train(shared, online, spy, f"init_from={first.path} trainer.total_steps=8")
    assert (second.env_steps, second.gradient_steps) == (8, 8)
    actions = [row["action"].item() for _, row in toys.Spy.instances[-1].rows]
    assert len(set(actions)) > 2
    assert max(map(abs, actions)) <= 1
