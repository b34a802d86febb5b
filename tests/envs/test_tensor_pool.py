import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from tensor_toys import TensorCounter, Walk

from runner import TrainingError, UsageError
from runner.collect import Collector
from runner.engine.inspection import inspect
from runner.envs import Episode, SyncPool, TensorEnv, TensorPool
from runner.envs.factory import EnvFactory
from runner.envs.tensor.single import SingleEnv

make_walk = EnvFactory((), "tensor_toys:TensorWalk-v0").for_training
TURNS = st.lists(st.sets(st.integers(0, 2), min_size=1).map(sorted), max_size=12)


class Drift(TensorEnv):
    """A sound env. The tests replace one of its parts at a time."""

    observation_space, action_space = spaces.Box(-99, 99, (2,)), spaces.Box(-1, 1, (2,))

    def __init__(self):
        super().__init__()
        self.register_buffer("clock", torch.zeros(()))
        self.rng, self.seen = np.random.default_rng(0), []

    def reset(self, count, noise):
        return noise.uniform(count, 2)

    def step(self, state, action, noise):
        x = self.move(state, action)
        return x, self.reward(x), self.ends(x), False, self.info(x)

    def move(self, state, action):
        return state + action

    def reward(self, x):
        return x[:, 0]

    def ends(self, x):
        return x[:, 0] > 2

    def info(self, x):
        return {}


def drift(**parts):
    return type("Odd", (Drift,), parts)


def play(pool, turns):
    """All that the pool shows, step by step."""
    seen = []
    for turn, env_ids in enumerate(turns):
        actions = np.full_like(pool.actions, turn % 3 - 1)
        ended = pool.step(env_ids, actions)
        shown = [repr(each[env_ids].tolist()) for each in (pool.rows, pool.outcomes)]
        seen.append((ended, shown, repr(pool.waiting.tolist())))
    return seen


def test_an_episode_has_its_last_info_and_the_next_waits_already():
    pool = TensorPool(make_walk, num_envs=2)
    total, ended = 0.0, {}
    while 0 not in ended:
        ended = pool.step([0], np.ones(2, int))
        total += float(pool.rows["reward"][0])
    last, first = pool.rows["next_obs"]["body"][0].copy(), pool.waiting["body"][0].copy()
    far = float(last["place"][0])
    assert ended == {0: Episode(total, pool.outcomes["length"][0], False, True, {"how/far": far})}
    assert pool.infos == [{"is_success": True, "how": {"far": far}}, {}]
    assert (far > 1, last["last"], abs(first["place"][0]) <= 0.5, first["last"]) == (1, 1, 1, 0)

    before = pool.state_dict()
    pool.reset([0, 1])
    assert pool.rows["next_obs"]["body"][0] == first
    torch.testing.assert_close(pool.state_dict()["tensors"], before["tensors"])
    assert pool.state_dict()["noise"]["generator"].equal(before["noise"]["generator"])


def test_a_reset_in_mid_episode_draws_anew_for_that_env_alone():
    pool = TensorPool(make_walk, num_envs=3)
    pool.step([0, 1], np.ones(3, int))
    before = pool.waiting.copy()
    pool.reset([0, 2])
    assert (pool.waiting == before).tolist() == [False, True, True]
    pool.step([0, 1, 2], np.zeros(3, int))
    assert pool.outcomes["length"].tolist() == [1, 2, 1]


def test_the_time_limit_truncates_and_does_not_terminate():
    pool = TensorPool(
        EnvFactory((), "tensor_toys:TensorCounter-v0", {}, 3).for_training, num_envs=1
    )
    steps = list(Collector(pool, lambda obs: [0]).take_steps(6))
    rows = np.concatenate([step.rows for step in steps])
    assert rows["truncated"].tolist() == [False, False, True] * 2
    assert (rows["next_obs"].ravel().tolist(), rows["terminated"].any()) == ([1, 2, 3] * 2, False)


@settings(max_examples=10)
@given(TURNS)
def test_an_env_that_is_not_stepped_keeps_everything(turns):
    pool = TensorPool(make_walk, num_envs=3)
    for env_ids in turns:
        idle = sorted({0, 1, 2} - set(env_ids))

        def of_idle(idle=idle):
            kept = pool.state_dict()["tensors"]
            tensors = [part[idle] for name, part in kept.items() if not name.startswith("env/")]
            arrays = [each[idle] for each in (pool.rows, pool.waiting, pool.outcomes)]
            return repr([each.tolist() for each in tensors + arrays])

        before = of_idle()
        actions = np.full(3, 99)  # which is no action, and must not reach the env
        actions[env_ids] = 1
        pool.step(env_ids, actions)
        assert (of_idle(), pool.active.all()) == (before, True)


@settings(max_examples=10)
@given(TURNS, TURNS)
def test_a_resume_is_exact_and_in_place(before, after):
    pool, other = TensorPool(make_walk, 1, num_envs=3), TensorPool(make_walk, 2, num_envs=3)
    other.env.moves.zero_()
    traced = inspect(other.step_all, other.env)
    play(pool, before)
    state = pool.state_dict()
    expected = play(pool, after)
    assert other.load_state_dict(state) == []
    assert play(other, after) == expected
    assert traced.matches(inspect(other.step_all, other.env).program)


def test_envs_whose_state_has_another_form_start_anew():
    state = TensorPool(TensorCounter, num_envs=2).state_dict()
    assert TensorPool(Drift, num_envs=2).load_state_dict(state) == [0, 1]


def test_recorded_rounds_give_the_episodes_that_single_steps_do():
    pool, rows, outcomes, expected = TensorPool(make_walk, num_envs=4), [], [], []
    for _ in range(20):
        pool.rows["obs"] = pool.waiting
        expected += pool.step(range(4), np.array([1, 0, -1, 1])).values()
        rows.append(pool.rows.copy())
        outcomes.append(pool.outcomes.copy())
    rows = np.array(rows)
    assert pool.episodes_in(rows, np.array(outcomes)) == expected
    assert {episode.success for episode in expected} == {True, False}
    pool.check(rows)
    rows["next_obs"]["action_mask"][rows["terminated"]] = 0
    pool.check(rows)
    rows["obs"]["action_mask"][7, 2] = 0
    with pytest.raises(TrainingError, match=r"Walk \(env 2\): action_mask allows no action"):
        pool.check(rows)
    rows["next_obs"]["body"]["last"][3, 1] = 2
    with pytest.raises(TrainingError, match=r"env 1\): observation/body/last is out of range"):
        pool.check(rows)


def test_an_env_may_change_its_arguments_in_place():
    def move(self, state, action):
        return state.add_(action.mul_(2))

    rude = drift(move=move, observe=lambda self, state: state.mul_(3))
    kind = drift(move=lambda self, state, action: state + 2 * action, observe=lambda self, x: 3 * x)
    turns = [[0, 1], [1], [0], [0, 1]] * 3
    assert play(TensorPool(rude, num_envs=2), turns) == play(TensorPool(kind, num_envs=2), turns)


def test_an_env_s_own_network_gets_no_gradients():
    class Learned(Drift):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Linear(2, 2, bias=False)
            torch.nn.init.eye_(self.model.weight)

        def move(self, state, action):
            return self.model(state + action)

    assert len(play(TensorPool(Learned, num_envs=2), [[0, 1]] * 2)) == 2
    assert Collector(SyncPool(lambda: SingleEnv(Learned()), num_envs=1), abs).collect(steps=2)


@pytest.mark.parametrize("single", [False, True])
def test_actions_with_parts_arrive_as_the_env_s_own(single):
    class Echo(Drift):
        action_space = spaces.Dict(
            force=spaces.Box(0, 50, (1,)), pair=spaces.Tuple([spaces.Discrete(3, start=5)] * 2)
        )

        def move(self, state, action):
            first, second = action["pair"]
            return torch.stack([action["force"][:, 0], (10 * first + second).float()], 1)

    pool = (SyncPool if single else TensorPool)(lambda: SingleEnv(Echo()), num_envs=1)
    (step,) = Collector(pool, lambda obs: {"force": [[42]], "pair": ([5], [7])}).take_steps(1)
    assert step.rows["next_obs"].tolist() == [[42, 57]]


def tick(self, state, action):
    self.time = getattr(self, "time", 0) + 1
    return state


def with_random_goal(self):
    Drift.__init__(self)
    self.goal = torch.rand(2)


COUNTING = {
    "reset": lambda self, count, noise: torch.zeros(count, 2, dtype=torch.long),
    "move": lambda self, x, action: x + 1,
    "ends": lambda self, x: x[:, 0] >= 50,
}
FAULTS = {
    "gives another reward each time that it is made": {
        "__init__": with_random_goal,
        "reward": lambda self, x: (x - self.goal).norm(dim=1),
    },
    r"reset draws noise of the shape \[2\] in a batch": {
        "reset": lambda self, count, noise: noise.uniform(2).expand(count, 2)
    },
    r"step draws noise of the shape \[1\] in a batch": {
        "step": lambda self, x, action, noise: (x + noise.normal(1), 1.0, False, False, {})
    },
    "one env's reward depends": COUNTING | {"reward": lambda self, x: x[:, 0] + (x > 40).any()},
    "one env's terminated depends": COUNTING | {"ends": lambda s, x: x.max() > 30 + 0 * x[:, 0]},
    "observe gives observation/action_mask, which its observation_space lacks": {
        "observation_space": spaces.Dict(x=spaces.Box(-9, 9, (2,))),
        "observe": lambda self, x: {"x": x, "action_mask": x > 0},
    },
    "action_mask belongs in a Dict observation": {"info": lambda self, x: {"action_mask": x > 0}},
    r"reward has the shape \[37, 1\]": {"reward": lambda self, x: x[:, :1]},
    r"reward has the shape \[\] .* lack its dim": {"reward": lambda self, x: x.norm()},
    r"reward has the shape \[\] in a batch of 1,": {"reward": lambda self, x: x[:, :1].squeeze()},
    "reward is a ndarray": {"reward": lambda self, x: x[:, 0].numpy()},
    "terminated is torch.float32": {"ends": lambda self, x: x[:, 0]},
    r"info/where has the shape \[37, 2\]": {"info": lambda self, x: {"where": x}},
    "info must be a dict": {"info": lambda self, x: [x]},
    "step must return": {"step": lambda self, state, action, noise: (state, 1.0, False, {})},
    "observation has the shape .* space needs": {"observe": lambda self, x: x[:, :1]},
    "observation is a dict": {"observe": lambda self, x: {"x": x}},
    "observe gives no observation/y": {
        "observation_space": spaces.Dict(y=spaces.Box(0, 1, (2,))),
        "observe": lambda self, x: {"x": x},
    },
    "The batch is the first axis": {"reset": lambda self, count, noise: noise.uniform(2, count)},
    "reset returns a tuple as state": {"reset": lambda self, n, noise: (noise.uniform(n, 2), {})},
    "state as torch.float64 .* and reset as": {"move": lambda self, x, action: x.double()},
    r"state as .* \[37, 4\], and reset as": {"move": lambda self, x, a: torch.cat([x, a], 1)},
    r"step returns \['state/x'\], and reset \['state'\]": {
        "step": lambda self, x, action, noise: ({"x": x}, 1.0, False, False, {})
    },
    "step, one env's reward depends": {"reward": lambda self, x: x[:, 0] - x.sum()},
    "step, one env's state depends": {"move": lambda self, x, action: x + action / action.norm()},
    "step, one env's terminated depends": {"ends": lambda self, x: (x[:, 0] > 2) | (x > 50).any()},
    "step, one env's info/x depends": {"info": lambda self, x: {"x": x[:, 0] - x[0, 0]}},
    "observe, one env's observation depends": {"observe": lambda self, x: x - x.mean()},
    "reset, one env's state depends": {"reset": lambda s, n, noise: noise.normal(n, 2).softmax(0)},
    "reset draws from torch's global": {"reset": lambda self, count, noise: torch.rand(count, 2)},
    "step draws from NumPy's global": {"move": lambda self, x, action: x + np.random.rand()},
    "step draws from Python's": {"move": lambda self, x, action: x + (random.random() > 2)},
    "observe draws from rng": {"observe": lambda self, x: x + self.rng.random()},
    "step gives another state": {"move": lambda s, x, a: x + np.random.default_rng().random()},
    "step changes time": {"move": tick},
    "step changes seen": {"move": lambda self, x, action: self.seen.append(1) or x},
    "step changes clock": {"move": lambda self, x, action: x + 0 * self.clock.add_(1)},
    r"must first call super\(\).__init__": {"__init__": lambda self: None},
    "needs an action_space": {"action_space": None},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_env_is_refused_as_the_pool_is_made(message):
    with pytest.raises(UsageError, match=message):
        TensorPool(drift(**FAULTS[message]), num_envs=2)


WHOLE = spaces.Box(0, 255, (1,), np.uint8)
MASKED = spaces.Dict(action_mask=spaces.MultiBinary(2))


@pytest.mark.parametrize("kind", [TensorPool, SyncPool])
@pytest.mark.parametrize(
    ("space", "observe", "message"),
    [
        (spaces.Discrete(3), lambda x: x[:, 0].long(), "is out of range"),
        (WHOLE, lambda x: 100 * x.long(), "is out of range"),  # 300 would be stored as 44
        (WHOLE, lambda x: x + 0.5 * (x == 3), "has fractions"),
        (MASKED, lambda x: {"action_mask": (x < 3).expand(-1, 2)}, "allows no action"),
    ],
)
def test_a_value_that_its_space_cannot_hold_stops_the_run(kind, space, observe, message):
    def make_env():
        env = TensorCounter()
        env.observation_space, env.observe = space, observe
        return SingleEnv(env)

    collector = Collector(kind(make_env, num_envs=1), lambda obs: [0])
    collector.collect(steps=2)
    with pytest.raises(TrainingError, match=message):
        collector.collect(steps=1)


def test_an_info_that_comes_and_goes_stops_the_run():
    class Late(TensorCounter):
        def step(self, state, action, noise):
            info = {"late": 1} if (state == 7).any() else {}
            return *super().step(state, action, noise)[:4], info

    with pytest.raises(TrainingError, match="info/late comes and goes"):
        Collector(TensorPool(Late, num_envs=1), lambda obs: [0]).collect(steps=9)


def test_a_single_env_keeps_gymnasium_s_contract():
    check_env(SingleEnv(TensorCounter()), skip_render_check=True)
    env = SingleEnv(Walk(), "rgb_array")
    assert env.reset(seed=1)[0]["body"]["place"].shape == (2,)
    assert env.render().shape == (8, 8, 3)


def test_a_single_env_is_seeded_and_restored_exactly():
    first, second = SingleEnv(Walk(edge=9)), SingleEnv(Walk(edge=9))
    assert repr(first.reset(seed=3)) == repr(second.reset(seed=3)) != repr(second.reset(seed=4))
    first.step(1)
    second.load_state_dict(first.state_dict())
    ours, theirs = (repr([env.step(0), env.reset(), env.step(-1)]) for env in (first, second))
    assert ours == theirs


def test_a_changed_classic_env_is_not_taken_for_the_shipped_one():
    with pytest.raises(UsageError, match="has no tensor form"):
        TensorPool(lambda: gym.make("runner/CartPoleNoVelocity-v1"), num_envs=1)
