"""A run whose loop is native ends with the very bits of one that Python takes step by step."""

import logging

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import SMALL, SPY, assert_same_run, report, train, weights
from tensor_toys import TensorCounter
from toys import Spy

import runner
from runner.engine.cpu.player import Player
from runner.replay import native
from runner.training.rollout_learner import RolloutLearner

pytestmark = pytest.mark.slow

COMMON = (
    f"{SMALL} engine.mode=compiled trainer.total_steps=1001 trainer.step_per_epoch=450 "
    "trainer.step_per_log=250 trainer.episode_per_test=1 trainer.batch_size=16"
)
REPLAY = "trainer.warmup_steps=50 buffer.size=300"
DQN = f"policy=dqn {REPLAY} policy.target_update=7 policy.lr=cos_1e-3"
MEMORY = "policy.memory=gru policy.memory_size=4 policy.sequence_length=4"
PENDULUM, WALK = "env=Pendulum-v1 env.max_episode_steps=33", "env=tensor_toys:TensorWalk-v0"
TENSOR = "collector=tensor collector.num_envs=3"


@pytest.fixture
def played(monkeypatch):
    """The number of steps in each native call."""
    lengths, play = [], Player.play

    def counting(self, order, counts):
        lengths.append(len(order))
        play(self, order, counts)

    monkeypatch.setattr(Player, "play", counting)
    return lengths


def stepwise(monkeypatch, *overrides):
    """With a callback at each step, and the minibatches one at a time."""
    monkeypatch.delattr(RolloutLearner, "run_pass")
    return train(COMMON, *overrides, SPY)


@pytest.mark.parametrize(
    "run",
    [
        f"env=CartPole-v1 {DQN} policy.normalize_obs=true",
        f"env=CartPole-v1 {DQN} collector.num_envs=3 trainer.step_per_collect=4",
        f"env=CartPole-v1 {DQN} {TENSOR} policy.normalize_obs=true trainer.update_per_step=0.3",
        f"{WALK} {DQN} {TENSOR} trainer.step_per_collect=6",
        f"{WALK} {DQN} {TENSOR} trainer.step_per_collect=13 buffer=prioritized",
        f"{WALK} {DQN} {TENSOR} buffer=prioritized buffer.beta=lin_0.4_to_1",
        f"{WALK} {DQN} {TENSOR} {MEMORY} policy.normalize_obs=true",
        f"{PENDULUM} policy=td3 {REPLAY} collector=tensor",
        f"{PENDULUM} policy=td3 {REPLAY} +env.curriculum.g=lin_5_to_12",
        f"{PENDULUM} policy=ppo collector=subprocess collector.num_envs=3 {MEMORY} "
        "trainer.step_per_collect=50 policy.memory_inputs=[reward]",
        f"{PENDULUM} policy=ppo {TENSOR} trainer.step_per_collect=100",
        f"{WALK} policy=ppo {TENSOR} trainer.step_per_collect=48 {MEMORY} "
        "policy.memory_inputs=[action,reward]",
    ],
)
def test_a_callback_sees_every_step_and_changes_nothing(run, played, monkeypatch):
    fast = train(COMMON, run)
    assert sum(played) > 1000
    played.clear()
    watched = stepwise(monkeypatch, run)
    assert len(Spy.instances[0].rows) == fast.env_steps == 1001
    assert "step_per_collect=13" in run or not played  # whose updates still come many at a time
    assert_same_run(fast.path, watched.path)


def test_offline_updates_run_many_at_a_time(played):
    rng, space = np.random.default_rng(0), gym.spaces.Box(-1, 1, (2,))
    buffer = runner.data.Buffer(space, space, size=500)
    rows = np.zeros(500, buffer.row_type)
    rows["obs"], rows["action"], rows["next_obs"] = rng.uniform(-1, 1, (3, 500, 2))
    rows["obs"][1:400], rows["reward"] = rows["next_obs"][:399], rng.random(500)
    rows["truncated"][19::20] = True
    buffer.extend(0, rows)
    buffer.save("data.hdf5")
    run = COMMON, "policy=td3_bc dataset=data.hdf5 policy.n_step=3 policy.lr=lin_1e-3"
    fast = train(*run)
    assert sum(played) > 3000
    assert_same_run(fast.path, train(*run, f"+callbacks.it._target_={__name__}.Never").path)


class Never:
    def should_stop(self, run):
        return False


@pytest.mark.parametrize("policy", [DQN, "policy=ppo trainer.step_per_collect=48"])
def test_the_native_loop_agrees_with_eager_code(policy):
    run = COMMON, f"{WALK} {policy} {TENSOR} trainer.total_steps=150 policy.optimizer=sgd"
    fast, eager = train(*run), train(*run, "engine.mode=eager")
    assert fast.episodes == eager.episodes > 20
    torch.testing.assert_close(weights(fast.path), weights(eager.path), rtol=1e-4, atol=1e-5)


class Faulty(TensorCounter):
    """Env 1 goes wrong at its 150th step."""

    def __init__(self, value=0.0):
        super().__init__(lengths=(1000,))
        self.value = value

    def step(self, state, action, noise):
        state, *rest = super().step(state, action, noise)
        is_hit = (state == 150) & (torch.arange(len(state))[:, None] == 1)
        return torch.where(is_hit, float(self.value), state), *rest


class Breaks(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 700:
            raise OSError("the simulator is gone")
        return super().step(action)


gym.register("Faulty-v0", Faulty, max_episode_steps=400)


@pytest.mark.parametrize("policy", [DQN, "policy=ppo trainer.step_per_collect=300"])
def test_a_bad_observation_is_reported_as_at_any_step(policy, caplog):
    run = COMMON, "env=Faulty-v0", policy, TENSOR
    with pytest.raises(runner.TrainingError, match="next_obs is not finite in env 1 at step 449"):
        train(*run, "+env.kwargs.value=nan")
    train(*run, "+env.kwargs.value=-5")
    (warning,) = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert "Env 1's observation is [-5.], beyond" in warning.message


def test_counts_are_exact_when_the_env_fails_inside_the_loop(played):
    wrapper = f"+wrapper.it._target_={__name__}.Breaks"
    with pytest.raises(OSError, match="simulator"):
        train(COMMON, "env=CartPole-v1", DQN, wrapper, "hydra.run.dir=run")
    assert played
    assert (report("run")["env_steps"], report("run")["gradient_steps"]) == (700, 650)


def test_native_batches_are_checked_before_a_checkpoint(monkeypatch):
    wrong = native.SOURCE.replace("d.powers[steps];", "d.powers[1];")
    monkeypatch.setattr(native, "SOURCE", wrong)
    with pytest.raises(runner.TrainingError, match="batches differ"):
        train(COMMON, "env=CartPole-v1", DQN)
