"""A policy from outside the package stores extra fields, and draws with a sampler of its own."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from contract import write_random_dataset
from helpers import SMALL, SPY, assert_same_run, cli, curve, interrupted, resume, train
from toys import Spy

import runner
from runner.policies import SAC, Act, Batch

SHORT = "trainer.total_steps=150 trainer.step_per_epoch=60 trainer.episode_per_test=1"
DQN = (
    f"env=CartPole-v1 policy=dqn policy._target_=own_parts.MarkingDQN {SMALL} policy.n_step=1",
    f"trainer.batch_size=16 {SHORT}",
)
ONLINE = (*DQN, "trainer.warmup_steps=41 collector.num_envs=3")
OFFLINE = (*DQN, "trainer=offline ~buffer dataset=data.hdf5 trainer.held_out=0.3")
PPO = (
    f"env=CartPole-v1 policy=ppo policy._target_=own_parts.MarkingPPO {SMALL} {SHORT}",
    "policy.normalize_obs=false collector.num_envs=3 trainer.step_per_collect=50",
)


def values(path, name):
    return {value for _, value in curve(path, name)}


def assert_each_row_has_its_mark(buffer, by_default):
    rows = buffer.get(buffer.indices())
    chosen, marks = rows["extras"]["chosen"], rows["extras"]["mark"]
    flat = rows["obs"].reshape(len(rows), -1)
    assert (~chosen).sum() == by_default
    assert (marks[~chosen] == -7).all()
    np.testing.assert_array_equal(marks[chosen], np.stack([flat[:, 0], flat.max(1)], 1)[chosen])


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def test_it_trains_resumes_and_exports(mode, caplog):
    run = (*ONLINE, f"engine.mode={mode}")
    straight = train(*run, SPY)
    assert (straight.engine, straight.gradient_steps) == (mode, 109)
    assert_each_row_has_its_mark(Spy.instances[0].run.buffer, by_default=41)
    assert values(straight.path, "loss/off") == {0}
    assert max(values(straight.path, "loss/chosen")) > 0.5
    assert values(straight.path, "loss/reward") == {2}  # which only the sampler makes of a 1
    assert values(straight.path, "loss/weight") == {0.5}

    resumed = resume(interrupted(85, *run))
    assert resumed.resume_exact
    assert_same_run(resumed.path, straight.path)
    assert "could not be saved" not in caplog.text

    if mode == "compiled":
        cli("export", [str(resumed.path)], "--output agent.pt2")
        obs = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
        actions = torch.export.load("agent.pt2").module()(torch.from_numpy(obs))
        assert actions.tolist() == list(map(runner.load(straight.path).act, obs))


def test_a_rollout_carries_the_fields_to_its_minibatches(caplog):
    straight = train(*PPO)
    assert "ignores make_sampler" in caplog.text
    assert (values(straight.path, "loss/off"), values(straight.path, "loss/chosen")) == ({0}, {1})
    assert_same_run(resume(interrupted(85, *PPO)).path, straight.path)


@pytest.mark.parametrize("more", ["collector=async", "collector=native", "buffer=prioritized"])
@pytest.mark.slow
def test_the_fields_stay_with_their_rows_across_a_resume(more):
    resume(interrupted(85, *ONLINE, SPY, more))
    assert_each_row_has_its_mark(Spy.instances[-1].run.buffer, by_default=41)


class Static(gym.Env):
    observation_space, action_space = (
        gym.spaces.Box(0, 255, (32, 32), np.uint8),
        gym.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(0, 256, (32, 32), np.uint8), 1.0, False, False, {}


gym.register("Static", Static, max_episode_steps=9)


@pytest.mark.parametrize("env", ["CartPole-v1", "Static"])
def test_a_saved_buffer_keeps_the_fields_and_loaded_data_gets_their_defaults(env):
    write_random_dataset(lambda: gym.make(env), 30)
    train(*ONLINE, SPY, f"env={env} buffer.size=300 buffer.load=data.hdf5 trainer.total_steps=60")
    Spy.instances[0].run.buffer.save("buffer.hdf5")
    assert_each_row_has_its_mark(runner.data.restore("buffer.hdf5"), by_default=30 + 41)
    assert runner.data.load("buffer.hdf5").rows.dtype.names[-1] == "next_obs"


def test_offline_the_fields_have_their_defaults_and_held_out_losses_use_the_sampler():
    write_random_dataset(lambda: gym.make("CartPole-v1"))
    straight = train(*OFFLINE)
    assert values(straight.path, "loss/off") == values(straight.path, "loss/chosen") == {0}
    assert values(straight.path, "held_out/reward") == {2}
    assert values(straight.path, "held_out/weight") == {0.5}
    resumed = resume(interrupted(60, *OFFLINE))
    assert resumed.resume_exact
    assert_same_run(resumed.path, straight.path)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("undeclared", r"shapes \{'q': \[3\]\}, and its extra_fields ask for \{\}"),
        ("missing", r"shapes \{\}, and its extra_fields ask for \{'q': \[3\]\}"),
        ("column", r"shapes \{'q': \[3, 1\]\}"),
        ("whole", "q gets floats, so its default must be a float"),
        ("text", r"extra_fields\['q'\] needs a plain name, and numbers"),
        ("empty", "must fill sample.indices from self.indices.*no row at index"),
        ("returns", "must fill sample.indices from self.indices.*no row at index -1"),
        ("unread", "read has set no discount"),
        ("class", "make_sampler must return a Sampler"),
        ("positional", r"Return Act\(action, extras=...\)"),
        ("number", r"shapes \{'q': \[\]\}"),
        ("rebinds", "must fill its sample in place"),
        ("anywhere", r"from self.indices\(\): row \d+ is held out"),
    ],
)
def test_a_mistake_that_would_train_on_wrong_rows_is_named(mistake, message):
    run = OFFLINE if mistake == "anywhere" else ONLINE
    write_random_dataset(lambda: gym.make("CartPole-v1"))
    with pytest.raises(runner.UsageError, match=message):
        train(*run, f"policy._target_=own_parts.Careless +policy.mistake={mistake}")
    assert not any(Path().rglob("step-*[1-9]*.npz"))


def test_extras_change_nothing_for_code_that_unpacks():
    action, state = act = Act(1, extras={"q": 2})
    assert (action, state, act.extras) == (1, None, {"q": 2})
    batch = Batch(*range(6), extras={"q": 2})._replace(reward=9)
    assert (tuple(batch), batch.extras) == ((0, 1, 9, 3, 4, 5), {"q": 2})


def test_a_method_that_sac_would_never_call_is_refused():
    with pytest.raises(runner.UsageError, match="Name it q_and_entropy"):
        type("Mine", (SAC,), {"outlook": lambda *_: None})
