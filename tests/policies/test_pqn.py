"""PQN's returns and loss, through the learner that serves them."""

import numpy as np
import pytest
import torch
from contract import small
from gymnasium import spaces
from helpers import assert_same_run, interrupted, resume, train, weights
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import make, set_output

from runner import UsageError
from runner.engine.graphs import Engine
from runner.policies import Noise
from runner.training.rollout_learner import RolloutLearner

MASKED = spaces.Dict(x=spaces.Box(-9, 9, (1,)), action_mask=spaces.MultiBinary(3))
OBS = [("action_mask", np.int8, 3), ("x", np.float32, (1,))]
FIELDS = [("obs", OBS), ("action", np.int64), ("reward", np.float32), ("next_obs", OBS)]
ROW = np.dtype([*FIELDS, ("terminated", bool), ("truncated", bool)], align=True)
SLOPES, BIASES = [1.0, -1.0, 0.5], [0.0, 1.0, 2.0]


def linear_pqn(settings=""):
    """Q(x, a) = SLOPES[a] * x + BIASES[a], whatever the mask."""
    policy = make("pqn", spaces.Discrete(3), f"policy.hidden_sizes=[] {settings}", MASKED)
    set_output(policy.q.layers[-1], BIASES, [[0, 0, 0, slope] for slope in SLOPES])
    return policy


def learned(policy, steps, passes=1):
    """The learner, after a rollout of (obs, action, reward, next_obs, terminated, truncated)."""
    learner = RolloutLearner(policy, Engine(torch.device("cpu")), 0, ROW, len(steps), None, passes)
    learner.learn(np.array(steps, ROW))
    return learner


def at(x, mask=(1, 1, 1)):
    return mask, [x]


def test_the_returns_and_the_loss_of_a_small_rollout():
    policy = linear_pqn("policy.gamma=0.9 policy.q_lambda=0.5")
    steps = [
        (at(0), 1, 1, at(2, (1, 1, 0)), False, False),  # max Q' is 2, since 3 is masked
        (at(2, (1, 1, 0)), 1, 2, at(6), False, True),  # a time limit, with a max Q' of 6
        (at(4), 0, 3, at(8, (0, 0, 0)), True, False),
    ]
    second = 2 + 0.9 * 6
    returns, taken = np.array([1 + 0.9 * (0.5 * 2 + 0.5 * second), second, 3]), [1, -1, 4]
    learner = learned(policy, steps)
    assert learner.estimates["target"] == pytest.approx(returns)
    losses = learner.drain_losses()
    assert losses["loss/q"] == pytest.approx(np.mean((returns - taken) ** 2) / 2)
    assert losses["diagnostics/q_mean"] == pytest.approx(np.mean(taken))


def test_every_pass_fits_the_returns_of_the_network_that_acted():
    policy = linear_pqn("policy.gamma=0.5 policy.optimizer=sgd policy.lr=0.1")
    learner = learned(policy, [(at(0, (0, 0, 1)), 2, 3, at(0, (0, 0, 1)), False, True)], passes=3)
    # The return is 3 + 0.5 * 2. A step moves the bias and one weight, each by a tenth of the error.
    q = policy.q({"x": torch.zeros(1, 1), "action_mask": torch.tensor([[0, 0, 1]])})
    assert (learner.gradient_steps, q[0, 2].item()) == (3, pytest.approx(4 - 2 * 0.8**3))


def test_a_last_observation_that_allows_nothing_does_not_swamp_the_return():
    learner = learned(linear_pqn(), [(at(0), 0, 1, at(2, (0, 0, 0)), False, True)])
    assert abs(learner.estimates["target"][0]) < 5


STATES = st.builds(at, st.integers(-9, 9), st.tuples(*[st.booleans()] * 3).filter(any))
EPISODES = st.tuples(
    STATES, st.lists(st.tuples(st.integers(-3, 3), STATES), min_size=1, max_size=5)
)


@given(
    episodes=st.lists(st.tuples(EPISODES, st.booleans()), min_size=1, max_size=3),
    gamma=st.sampled_from([0, 0.9, 1]),
    lam=st.sampled_from([0, 0.65, 1]),
)
def test_a_return_is_the_weighted_mean_of_the_n_step_returns(episodes, gamma, lam):
    """The forward view (Sutton and Barto, 2018, equation 12.3), where the code goes backward."""
    steps, expected = [], []
    for (obs, outcomes), terminates in episodes:
        for t, (reward, next_obs) in enumerate(outcomes):
            ends = t + 1 == len(outcomes)
            steps.append((obs, 0, reward, next_obs, ends and terminates, ends and not terminates))
            obs, rewards, total = next_obs, 0, 0
            for n, (later, (mask, (x,))) in enumerate(outcomes[t:]):
                rewards += gamma**n * later
                best = max(SLOPES[a] * x + BIASES[a] for a in range(3) if mask[a])
                is_last = t + n + 1 == len(outcomes)
                n_step = rewards + gamma ** (n + 1) * best * (not (is_last and terminates))
                total += lam**n * (1 if is_last else 1 - lam) * n_step
            expected.append(total)
    learner = learned(linear_pqn(f"policy.gamma={gamma} policy.q_lambda={lam}"), steps)
    assert learner.estimates["target"] == pytest.approx(expected, abs=1e-4)


def test_epsilon_is_spread_evenly_over_the_allowed_actions():
    policy = linear_pqn("policy.epsilon=0.4")
    obs = {"x": torch.zeros(20_000, 1), "action_mask": torch.tensor([1, 1, 0]).expand(20_000, 3)}
    shares = policy.act(obs, Noise(0)).action.bincount(minlength=3) / 20_000
    assert shares.tolist() == pytest.approx([0.2, 0.8, 0], abs=0.01)
    assert policy.act(obs, None).action.unique().tolist() == [1]


def test_several_choices_are_one_unless_they_have_too_many_combinations():
    assert make("pqn", spaces.MultiDiscrete([2, 3])).q.size == 6
    with pytest.raises(UsageError, match="a value for each combination"):
        make("pqn", spaces.MultiBinary(13))


@pytest.mark.parametrize(
    "env",
    [
        "env=CartPole-v1 env.max_episode_steps=11 collector=tensor",
        "env=worlds:Forbidding +env.kwargs.actions=multi_discrete",
    ],
)
@pytest.mark.slow
def test_a_compiled_run_matches_an_eager_one_and_resumes_exactly(env):
    run = small("pqn"), env, "trainer.total_steps=150 trainer.batch_size=25"
    eager, compiled = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    torch.testing.assert_close(weights(compiled.path), weights(eager.path), rtol=1e-4, atol=1e-5)
    resumed = resume(interrupted(85, *run, "engine.mode=compiled"))
    assert (resumed.resume_exact, resumed.engine) == (True, "compiled")
    assert_same_run(resumed.path, compiled.path)
