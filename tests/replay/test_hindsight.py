"""Relabelled batches, held against Stable-Baselines3's and against plain lists."""

import collections
import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from runner.core.errors import TrainingError, UsageError
from runner.data import HindsightBuffer
from runner.replay.goals import GoalFunction
from runner.replay.hindsight import HindsightSampler

KEYS = "observation", "achieved_goal", "desired_goal"
PAIR = spaces.Box(-1, 1000, (2,))  # a place, and the number of the step that reached it
STRATEGIES = "future", "final", "episode"
GAMMA = 0.5


def distance(achieved, desired, info=None):
    return -abs(achieved[..., 0] - desired[..., 0])


def arrived(achieved, desired, info=None):
    return achieved[..., 0] == desired[..., 0]


def buffer_of(envs=1, size=99, strategy="future", reward=distance, ends=None, goal=PAIR, goals=4):
    space = spaces.Dict(dict.fromkeys(KEYS, goal))
    buffer = HindsightBuffer(
        space, spaces.Discrete(1000), envs, size=size, goals=goals, strategy=strategy
    )
    buffer._compute_reward = GoalFunction(reward, "Env.compute_reward", goal)
    buffer._compute_terminated = ends and GoalFunction(ends, "Env.compute_terminated", goal)
    return buffer


def step_of(number, at, to, goal, terminated=False, truncated=False):
    return {
        "obs": dict(zip(KEYS, (at, at, goal), strict=True)),
        "action": number,
        "reward": -abs(to[0] - goal[0]),
        "terminated": terminated,
        "truncated": truncated,
        "next_obs": dict(zip(KEYS, (to, to, goal), strict=True)),
    }


def add(buffer, env_id, step):
    row = np.zeros(1, buffer.row_type)
    for name, value in step.items():
        for key, part in value.items() if isinstance(value, dict) else [(None, value)]:
            (row[name][key] if key else row[name])[0] = part
    buffer.add([env_id], row)


def batch_of(buffer, size=10, n_step=1):
    sampler = HindsightSampler(buffer, size)
    sampler.draw(np.random.default_rng(0))
    sampler.read(GAMMA, n_step)
    return sampler.sample


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_it_makes_the_very_rows_that_stable_baselines3_makes(strategy):
    """benchmarks/hindsight_peer.py wrote each distinct one, from rings that have gone round."""
    peer = json.loads(Path(__file__).with_name("hindsight_peer.json").read_text())
    buffer = buffer_of(2, peer["size"], strategy, goals=peer["goals"])
    for env_id, steps in enumerate(peer["played"]):
        for step in steps:
            add(buffer, env_id, step)
    rows = batch_of(buffer, 20_000).rows
    sides = [rows[side][key] for side in ("obs", "next_obs") for key in KEYS]
    table = np.column_stack([rows["action"], rows["reward"], rows["terminated"], *sides])
    ours, theirs = table[table[:, -1] >= 0], np.array(peer[strategy]["rows"])
    assert len(ours) / len(table) == peer[strategy]["share"]
    # It leaves out the episodes that are open, or partly overwritten.
    shared = np.isin(ours[:, 0], theirs[:, 0])
    assert 0.5 < shared.mean() < 1
    np.testing.assert_array_equal(np.unique(ours[shared], axis=0), theirs)


def naive_row(episode, start, goal, n_step, goal_ends):
    """Returns the reward, discount, flags and last step of a return under another goal."""
    total = 0
    for count, step in enumerate(episode[start : start + n_step], 1):
        place, own = (step["next_obs"][key][0] for key in KEYS[1:])
        total += GAMMA ** (count - 1) * -abs(place - goal)
        terminated = step["terminated"]
        if goal_ends:
            terminated = place == goal or (terminated and place != own)
        if terminated:
            break
    truncated = step["truncated"] or (step["terminated"] and not terminated)
    return total, 0 if terminated else GAMMA**count, terminated, truncated, step["action"]


def episodes_in(steps):
    episodes = [[]]
    for step in steps:
        episodes[-1].append(step)
        episodes += [[]] if step["terminated"] or step["truncated"] else []
    return episodes


EVENTS = st.sampled_from(["step"] * 8 + ["fall", "time", "abandon", "draw", "draw", "resume"])


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4), EVENTS), min_size=12, max_size=70),
    st.tuples(st.integers(1, 3), st.integers(1, 12), st.integers(1, 4)),
    st.sampled_from(STRATEGIES),
    st.booleans(),
)
def test_each_row_is_what_a_walk_along_its_episode_gives(events, sizes, strategy, goal_ends):
    envs, capacity, n_step = sizes
    buffer = buffer_of(envs, envs * capacity, strategy, ends=arrived if goal_ends else None)
    sampler, rng = HindsightSampler(buffer, 30), np.random.default_rng(0)
    played, own = [[] for _ in range(envs)], [3, -1]
    for number, (env_id, place, event) in enumerate([*events, (0, 0, "draw")]):
        steps, terminated = played[env_id % envs], event == "fall" or (goal_ends and place == 3)
        steps.append(
            step_of(number, [9, number], [place, number], own, terminated, event == "time")
        )
        add(buffer, env_id % envs, steps[-1])
        if event == "resume":
            fresh = buffer_of(envs, envs * capacity, strategy, ends=arrived if goal_ends else None)
            fresh.load_state_dict(buffer.state_dict())
            buffer, sampler = fresh, HindsightSampler(fresh, 30)
        if event not in ("draw", "abandon"):
            continue
        stored = buffer.rows.copy()
        sampler.draw(rng)
        sampler.read(GAMMA, n_step)
        assert (buffer.rows == stored).all()
        episodes = [each for steps in played for each in episodes_in(steps[-capacity:])]
        found = {step["action"]: (each, n) for each in episodes for n, step in enumerate(each)}
        for k, (row, discount) in enumerate(
            zip(sampler.sample.rows, sampler.sample.discount, strict=True)
        ):
            (episode, start), goal = found[row["action"]], row["obs"]["desired_goal"].tolist()
            among = {"future": episode[start:], "final": episode[-1:], "episode": episode}[strategy]
            assert goal in (
                [each["next_obs"]["achieved_goal"] for each in among] if k < 24 else [own]
            )
            assert row["next_obs"]["desired_goal"].tolist() == goal
            assert row["obs"]["observation"].tolist() == [9, row["action"]]
            last = row["next_obs"]["observation"][1]
            ours = row["reward"], discount, row["terminated"], row["truncated"], last
            assert ours == naive_row(episode, start, goal[0], n_step, goal_ends)
        if event == "abandon":  # after the sampler has seen the episode open
            buffer.truncate(env_id % envs)
            steps[-1]["truncated"] |= not terminated


@pytest.mark.parametrize(
    ("strategy", "sources"), [("future", [1, 2, 3]), ("episode", [0, 1, 2, 3])]
)
def test_the_goals_that_a_row_may_get_are_equally_likely(strategy, sources):
    buffer = buffer_of(strategy=strategy)
    for n in range(6):
        add(buffer, 0, step_of(n, [0, n], [0, n], [3, -1], truncated=n == 3))
    rows = batch_of(buffer, 30_000).rows[:24_000]
    counts = collections.Counter(rows["obs"]["desired_goal"][rows["action"] == 1, 1].tolist())
    assert counts == pytest.approx(dict.fromkeys(sources, 4000 / len(sources)), rel=0.1)


def test_images_as_goals_are_read_from_the_shared_frames():
    def same(achieved, desired, info):
        return (achieved == desired).all((-1, -2, -3)) * 1.0

    image = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    buffer = buffer_of(strategy="final", reward=same, goal=image)
    assert buffer._frames is not None
    for n in range(3):
        obs, next_obs = (dict(zip(KEYS, (at, at, 9), strict=True)) for at in (n, n + 1))
        add(buffer, 0, {"obs": obs, "action": n, "next_obs": next_obs})
    rows = batch_of(buffer, 30, n_step=2).rows[:24]
    assert (rows["obs"]["desired_goal"] == 3).all()
    assert set(zip(rows["action"], rows["reward"], strict=True)) == {(0, 0), (1, GAMMA), (2, 1)}


def in_place(achieved, desired, info):
    achieved -= desired
    return -float(np.linalg.norm(achieved))


SLOPPY = {
    "one number for a batch": lambda a, d, info: -np.linalg.norm(a - d),
    "an error": lambda a, d, info: -np.hypot(float(a[0] - d[0]), float(a[1] - d[1])),
    "the wrong axis": lambda a, d, info: -np.sqrt(((a - d) ** 2).sum(0)),
    "the right shape": lambda a, d, info: -np.linalg.norm(a - d) * np.ones(a.shape[:-1]),
    "a change to its arguments": in_place,
}


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize("fault", SLOPPY)
def test_a_function_of_one_pair_is_called_for_each_pair(fault, rows):
    achieved, desired = np.random.default_rng(0).random((2, rows, 2), np.float32)
    right = -np.linalg.norm(achieved - desired, axis=1)
    answers = GoalFunction(SLOPPY[fault], "f", PAIR)(achieved, desired)
    np.testing.assert_allclose(answers, right, 1e-6)


def test_a_vectorised_function_is_called_a_few_times_a_batch():
    calls = []
    function = GoalFunction(lambda a, d, info: calls.append(a.shape) or distance(a, d), "f", PAIR)
    function(*np.random.default_rng(0).random((2, 100, 2), np.float32))
    assert calls[0] == (100, 2)
    assert len(calls) <= 4


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda a, d, info: info["cost"], r"reads info\['cost'\]"),
        (lambda a, d, info: info.get("cost", 0), r"reads info\['cost'\]"),
        (lambda a, d: 0, "it failed: TypeError"),
        (lambda a, d, info: a - d, "must return one finite number"),
        (lambda a, d, info: None, "must return one finite number for one goal, not None"),
    ],
)
def test_a_function_that_cannot_answer_is_refused(method, message):
    with pytest.raises(UsageError, match=message):
        GoalFunction(method, "f", PAIR)(*np.zeros((2, 20, 2), np.float32))


def test_a_reward_that_differs_from_the_function_s_stops_the_run_however_late():
    buffer = buffer_of(size=1000)
    sampler, rng = HindsightSampler(buffer, 10), np.random.default_rng(0)

    def run():
        for n in range(1000):
            add(buffer, 0, step_of(n, [0, 0], [1, 0], [3, 0]) | {"reward": -2 + 0.01 * (n == 600)})
            sampler.draw(rng)
            sampler.read(GAMMA, 1)

    with pytest.raises(TrainingError, match=r"paid -1\.99, and Env\.compute_reward gives -2 "):
        run()
    assert 600 < len(buffer) <= 600 + 256


@pytest.mark.parametrize("paid_for", [3, 4])
def test_a_step_that_brings_a_new_goal_may_be_paid_for_either(paid_for):
    buffer, step = buffer_of(), step_of(0, [0, 0], [1, 0], [3, 0])
    step["next_obs"]["desired_goal"] = [4, 0]
    add(buffer, 0, step | {"reward": 1 - paid_for})
    assert batch_of(buffer).rows["reward"].tolist() == [0] * 8 + [1 - paid_for] * 2


def test_rounding_a_goal_across_the_threshold_is_no_disagreement():
    def near(achieved, desired, info=None):
        return (np.linalg.norm(achieved - desired, axis=-1) <= 0.45) * 1.0

    goal, reached = np.array([3.0, 0]), np.array([3.45 - 1e-9, 0])
    assert near(reached, goal) != near(reached.astype(np.float32), goal)
    buffer = buffer_of(reward=near, goal=spaces.Box(-9, 9, (2,), np.float64))
    add(buffer, 0, step_of(0, goal, reached, goal) | {"reward": 1})
    batch_of(buffer)
    add(buffer, 0, step_of(0, goal, reached + 1e-3, goal) | {"reward": 1})
    with pytest.raises(TrainingError, match="paid 1, and"):
        batch_of(buffer)


def test_a_termination_that_step_did_not_report_stops_the_run():
    buffer = buffer_of(ends=arrived)
    add(buffer, 0, step_of(0, [0, 0], [3, 0], [3, 0]))
    with pytest.raises(TrainingError, match="did not terminate"):
        batch_of(buffer)


@pytest.mark.parametrize(
    ("ends", "place", "warnings"), [(None, 3, 1), (arrived, 3, 0), (arrived, 2, 1)]
)
def test_an_end_that_the_goal_does_not_explain_gets_one_warning(ends, place, warnings, caplog):
    buffer = buffer_of(ends=ends)
    sampler = HindsightSampler(buffer, 10)
    for _ in range(4):
        add(buffer, 0, step_of(0, [0, 0], [place, 0], [3, 0], terminated=True))
        sampler.read(GAMMA, 1)
    assert caplog.text.count("takes it to end there under any goal") == warnings


@pytest.mark.parametrize("is_deaf", [False, True])
def test_a_reward_that_ignores_the_goal_gets_a_warning(is_deaf, caplog):
    buffer = buffer_of(size=300, reward=(lambda *_: -2) if is_deaf else distance)
    for n in range(300):
        add(buffer, 0, step_of(n, [0, 0], [1, 0], [3, 0]))
    batch_of(buffer)
    assert ("ignores its arguments" in caplog.text) == is_deaf
