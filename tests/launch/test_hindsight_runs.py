"""Whole runs with buffer=hindsight."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from contract import CASES, small, trainer_of, write_random_dataset
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import assert_same_run, interrupted, resume, train, weights

from runner.core.errors import TrainingError, UsageError
from runner.envs import TensorEnv
from runner.envs.bit_flip import BitFlip

BITS = "env=runner/BitFlip-v0 +env.kwargs.bits=6 buffer=hindsight"
SLIDER = f"env={__name__}:HindsightSlider-v0 buffer=hindsight"
TENSORS = f"env={__name__}:HindsightTensors-v0 buffer=hindsight"
SHORT = "trainer.total_steps=70 trainer.episode_per_test=2 engine.mode=eager"


class Slider(gym.Env):
    """Pays for being near a goal that never changes. Its functions take one pair at a time."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-9, 9, (1,), np.float64) for key in ("achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, effort=0.0):
        self.effort = effort

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1)
        return {"achieved_goal": self.place, "desired_goal": np.ones(1)}, {}

    def step(self, action):
        self.place = self.place + action
        goals = self.place, np.ones(1), {}
        reward = self.compute_reward(*goals) - self.effort * abs(action[0])
        obs = {"achieved_goal": self.place, "desired_goal": np.ones(1)}
        return obs, reward, self.compute_terminated(*goals), False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(self.compute_terminated(achieved_goal, desired_goal, info))

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.2)


class Tenfold(gym.RewardWrapper):
    def reward(self, reward):
        return 10 * reward


class TenfoldInHindsight(Tenfold):
    def compute_reward(self, *arguments):
        return 10 * self.env.unwrapped.compute_reward(*arguments)


class Plain(gym.Env):
    observation_space, action_space = Slider.observation_space, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


class TensorSlider(TensorEnv):
    observation_space = spaces.Dict(
        dict.fromkeys(Slider.observation_space, spaces.Box(-9, 9, (1,)))
    )
    action_space = Slider.action_space

    def reset(self, count, noise):
        return noise.uniform(count, 1)

    def step(self, state, action, noise):
        place = state + action
        return place, self.compute_reward(place, torch.ones_like(place), {}), False, False, {}

    def observe(self, state):
        return {"achieved_goal": state, "desired_goal": torch.ones_like(state)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal - desired_goal).abs().sum(dim=1)


gym.register("HindsightTensors-v0", TensorSlider, max_episode_steps=7)
gym.register("HindsightSlider-v0", Slider, max_episode_steps=7)
gym.register("HindsightPlain-v0", Plain, max_episode_steps=7)


def test_bit_flip_ends_at_its_goal_or_after_a_step_for_each_bit():
    env = BitFlip(4)
    check_env(env, skip_render_check=True)
    obs, _ = env.reset(seed=3)
    wrong = np.flatnonzero(obs["achieved_goal"] != obs["desired_goal"])
    assert len(wrong) > 1
    outcomes = [env.step(bit)[1:] for bit in wrong]
    assert outcomes.pop() == (0, True, False, {"is_success": True})
    assert outcomes == [(-1, False, False, {"is_success": False})] * (len(wrong) - 1)
    env.reset(seed=3)
    assert [env.step(0)[3] for _ in range(4)] == [False, False, False, True]


@pytest.mark.slow
def test_dqn_flips_ten_bits_only_with_hindsight():
    run = (
        "env=runner/BitFlip-v0 +env.kwargs.bits=10 policy=dqn policy.hidden_sizes=[128]",
        "policy.lr=3e-3 policy.gamma=0.8 policy.n_step=1 policy.target_update=30",
        "collector.num_envs=8 trainer.total_steps=5000 trainer.update_per_step=0.15",
        "trainer.batch_size=128 trainer.episode_per_test=50 engine.mode=eager",
    )
    assert np.mean(train(*run, "buffer=hindsight").test_returns) > -5.5  # -4 at best
    assert np.mean(train(*run).test_returns) < -8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), [c for c in CASES if trainer_of(c[0]) == "offpolicy" and c[0] != "random"]
)
def test_it_changes_what_each_off_policy_algorithm_learns(name, kind):
    write_random_dataset(lambda: gym.make("HindsightSlider-v0"), 20)  # for those that need data
    env = BITS if kind == "discrete" else SLIDER
    run = env, small(name), "trainer.total_steps=44 trainer.episode_per_test=0"
    future, final = (
        weights(train(*run, "engine.mode=eager", f"buffer.strategy={each}").path)
        for each in ("future", "final")
    )
    assert any(not future[key].equal(final[key]) for key in future)


def test_the_rewards_of_a_dataset_beside_the_buffer_are_checked_too():
    write_random_dataset(lambda: gym.make("HindsightSlider-v0", effort=0.5), 20)
    with pytest.raises(TrainingError, match="would mix two rewards"):
        train(SLIDER, small("rlpd"), SHORT)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "name", "words"),
    [
        (TENSORS, "td3", "engine.mode=compiled collector=tensor"),
        (BITS, "dqn", "engine.mode=eager collector=subprocess collector.num_workers=1"),
    ],
)
def test_a_resumed_run_equals_a_straight_one(env, name, words):
    policy = small(name, n_step=3, normalize_obs="true")
    run = env, policy, "buffer.size=50 trainer.total_steps=200 trainer.episode_per_test=2", words
    resumed = resume(interrupted(85, *run))
    assert resumed.resume_exact
    assert_same_run(resumed.path, train(*run).path)


def test_the_normaliser_sees_the_goals_that_rows_are_given():
    """Scaled by the env's own goal, which has no spread, all others would be clipped."""
    write_random_dataset(lambda: gym.make("HindsightSlider-v0"))
    for words in ("", "buffer.load=data.hdf5 trainer.total_steps=2"):
        found = weights(train(SLIDER, small("td3", normalize_obs="true"), SHORT, words).path)
        assert found["normalizer.moments.1.var"] > 0.2


def test_a_wrapper_s_own_compute_reward_counts():
    wrapper = f"+wrapper.ten={{_target_:{__name__}.TenfoldInHindsight}}"
    assert train(BITS, small("dqn"), SHORT, wrapper).gradient_steps == 30


def test_a_term_that_compute_reward_lacks_stops_the_run():
    with pytest.raises(TrainingError, match=r"Slider\.compute_reward gives [01] for its goals"):
        train(SLIDER, small("td3"), SHORT, "+env.kwargs.effort=0.1")


def test_loaded_data_with_another_reward_stops_the_run():
    write_random_dataset(lambda: gym.make("HindsightSlider-v0", effort=0.1))
    with pytest.raises(TrainingError, match=r"buffer\.load"):
        train(SLIDER, small("td3"), SHORT, "buffer.load=data.hdf5")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env=CartPole-v1 buffer=hindsight", "needs Dict observations with achieved_goal"),
        (f"env={__name__}:HindsightPlain-v0 buffer=hindsight", "needs a method compute_reward"),
        (f"{BITS} +wrapper.ten={{_target_:{__name__}.Tenfold}}", "Tenfold changes the rewards"),
        (
            f"{BITS} +wrapper.a={{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:2}}",
            "FrameStackObservation changes the goals",
        ),
        (f"{BITS} policy.memory=gru", "cannot be used with policy.memory"),
        (f"{BITS} trainer.batch_size=1", "Raise trainer.batch_size"),
        (f"{BITS} buffer.goals=0", "buffer.goals=0"),
    ],
)
def test_what_it_cannot_relabel_is_refused(words, message):
    with pytest.raises(UsageError, match=message):
        train("policy=dqn", SHORT, words)
