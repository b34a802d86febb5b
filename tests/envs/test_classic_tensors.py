"""The shipped tensor envs, against Gymnasium's own."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from compiling import compiled

from runner.core.noise import Noise
from runner.engine.dump import left_to_torch
from runner.engine.trace import trace
from runner.envs import TensorPool

CAR = [-1.2, -0.07], [0.6, 0.07]
SPINS = [np.pi, np.pi, 4 * np.pi, 9 * np.pi]
# The states to try, out to the bounds and past where an episode ends.
STATES = {
    "CartPole-v0": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "CartPole-v1": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
    "Acrobot-v1": (np.negative(SPINS), SPINS),
    "MountainCar-v0": CAR,
    "MountainCarContinuous-v0": CAR,
}
CASES = [(name, {}) for name in STATES] + [
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("Pendulum-v1", {"g": 3.7}),
    ("MountainCar-v0", {"goal_velocity": 0.03}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.03}),
]


def pool_of(name, count=1, **kwargs):
    return TensorPool(lambda: gym.make(gym.spec(name), **kwargs), num_envs=count)


def their_step(env, state, action):
    env.reset(seed=0)
    env.state = state.astype(np.float64)
    return env.step(action)[:3]


@pytest.mark.parametrize(("name", "kwargs"), CASES)
def test_a_step_from_any_state_is_gymnasium_s(name, kwargs):
    ours, theirs = pool_of(name, **kwargs).env, gym.make(gym.spec(name), **kwargs).unwrapped
    rng, (low, high), space = np.random.default_rng(0), STATES[name], theirs.action_space
    # A tenth of the numbers lie on a bound.
    shares = rng.uniform(-0.05, 1.05, (1000, len(low))).clip(0, 1)
    states = (low + shares * np.subtract(high, low)).astype(np.float32)
    if isinstance(space, gym.spaces.Discrete):
        actions = rng.integers(space.n, size=1000)
    else:
        actions = np.float32(1.5 * space.high * rng.uniform(-1, 1, (1000, 1)))
    after, reward, terminated, truncated, _ = ours.step(
        torch.tensor(states), torch.tensor(actions), Noise(0)
    )
    steps = [their_step(theirs, *each) for each in zip(states, actions, strict=True)]
    obs, rewards, ends = map(np.array, zip(*steps, strict=True))
    got = ours.observe(after).numpy()
    errors = np.abs(got - obs).max(1)
    if name == "Acrobot-v1":  # near top speed its integrator blows up, and so does each rounding
        assert np.quantile(errors, 0.99) < 2e-3 and errors.max() < 0.05  # noqa: PT018
        errors = errors[np.abs(states[:, 2:]).max(1) < 8] / 10
    assert errors.max() < 3e-6
    np.testing.assert_allclose(np.broadcast_to(reward, 1000), rewards, rtol=1e-5, atol=1e-5)
    assert (np.broadcast_to(terminated, 1000) == ends).all()
    assert (got.dtype, truncated, ends.any()) == (np.float32, False, name != "Pendulum-v1")
    assert "CartPole" in name or all(map(theirs.observation_space.contains, got))


@pytest.mark.parametrize("name", STATES)
def test_spaces_limits_and_first_states_are_gymnasium_s(name):
    pool, theirs = pool_of(name), gym.make(gym.spec(name))
    assert pool.observation_space == theirs.observation_space
    assert pool.action_space == theirs.action_space
    assert pool.time_limits == [theirs.spec.max_episode_steps]
    theirs.reset(seed=0)
    expected = np.array([theirs.reset() and theirs.unwrapped.state for _ in range(3000)])
    first, levels = pool.env.reset(3000, Noise(0)).numpy(), np.linspace(0, 1, 5)
    gaps = np.abs(np.quantile(first, levels, 0) - np.quantile(expected, levels, 0))
    assert (gaps <= np.outer([0.003, 0.04, 0.04, 0.04, 0.003], np.ptp(expected, 0))).all()


@pytest.mark.parametrize("name", STATES)
def test_only_the_one_draw_is_left_to_torch(name):
    assert list(left_to_torch(trace(pool_of(name, 3).step_all))) in ([], ["uniform_"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0"])
def test_a_compiled_step_is_the_eager_one(name):
    eager, fast = (pool_of(name, 3, max_episode_steps=4) for _ in range(2))
    fast.run_step = compiled(fast.step_all, fast.env)
    for env_ids in [[0, 1, 2], [1], [0, 2]] * 5:
        ends = [each.step(env_ids, each.actions.copy()) for each in (eager, fast)]
        assert ends[0].keys() == ends[1].keys()
        np.testing.assert_allclose(fast.waiting, eager.waiting, atol=1e-5)
        np.testing.assert_allclose(fast.rows["next_obs"], eager.rows["next_obs"], atol=1e-5)
