"""The layouts of d3rlpy, robomimic, imitation, Stable Baselines and Tianshou, and unknown ones."""

import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import peer_files
import pytest
from dataset_files import cures, d4rl, refusal, write
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from peer_files import expected, flat, played, told

from runner.data import load

EPISODES = st.lists(st.tuples(st.integers(2, 6), st.booleans()), min_size=1, max_size=12).map(
    lambda pairs: played(*zip(*pairs, strict=True))
)
PARTS = {"obs": ["obs/object", "obs/robot0_eef_pos"]}


def test_d3rlpy_1_s_episodes_end_where_episode_terminals_says():
    data = load(peer_files.d3rlpy_1("data.h5", played([10] * 5, [False] * 5)))
    assert (len(data), data.ends().sum(), data.rows["terminated"].sum()) == (45, 5, 0)


@settings(max_examples=15)
@given(EPISODES)
def test_each_layout_gives_the_steps_that_were_played_and_no_others(episodes):
    whole, linked = (expected(episodes, has_last_obs=has) for has in (True, False))
    assert told(load(peer_files.d3rlpy_1("one.h5", episodes))) == linked
    assert told(load(peer_files.d3rlpy_2("two.h5", episodes))) == linked
    assert told(load(peer_files.imitation("imitation.npz", episodes))) == whole
    assert told(load(peer_files.robomimic("robot.h5", episodes), columns=PARTS)) == whole
    without = peer_files.robomimic("robot.h5", episodes, next_obs=False)
    assert told(load(without, columns=PARTS)) == linked
    cut = [each._replace(terminated=False) for each in episodes]
    expert = peer_files.stable_baselines("expert.npz", episodes)
    assert told(load(expert)) == expected(cut, has_last_obs=False)


def test_observations_in_parts_keep_their_parts():
    obs = load(peer_files.robomimic("robot.h5", played())).transitions()["next_obs"]
    assert obs["robot0_eef_pos"].tolist() == flat(played())["next_obs"][:, 1:].tolist()
    line = spaces.Box(-99, 99, (1,))
    wanted = spaces.Tuple([line, line]), spaces.Box(-1, 1, (1,))
    data = load(peer_files.d3rlpy_2("two.h5", played(), tuples=True), wanted)
    assert data.rows["next_obs"]["0"].ravel().tolist() == [1, 2, 14, 14, 26, 27, 28]


def test_what_a_file_does_not_say_of_its_ends_is_said_aloud_and_can_be_given(caplog):
    ended, cut = played(terminated=[True] * 3), played(terminated=[False] * 3)
    load(peer_files.imitation("imitation.npz", ended))
    (cure,) = cures(caplog.text)
    assert told(load("imitation.npz", columns=cure)) == expected(cut, has_last_obs=True)
    caplog.clear()
    load(peer_files.stable_baselines("expert.npz", ended))
    cure = cures(caplog.text)[0]
    assert told(load("expert.npz", columns=cure)) == expected(ended, has_last_obs=False)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_imitation_s_infos_stay_pickled():
    assert len(load(peer_files.imitation("data.npz", played(), {"trap": Trap()}))) == 9
    refusal("data.npz", "names infos, which it lacks", columns={"reward": "infos"})
    assert not Path("sprung").exists()


def test_an_episode_that_is_unlike_the_others_is_named():
    for name, values, message in [
        ("rewards", None, "data/demo_1 has no field rewards"),
        ("rewards", np.zeros(3), "data/demo_1/rewards has 3 rows"),
        ("actions", np.zeros((2, 2)), r"data/demo_1/actions has the shape \(2,\)"),
        ("rewards", [0, np.nan], "rewards has nan in row 1 of data/demo_1"),
    ]:
        with h5py.File(peer_files.robomimic("robot.h5", played()), "a") as file:
            del file[f"data/demo_1/{name}"]
            if values is not None:
                file[f"data/demo_1/{name}"] = values
        refusal("robot.h5", message)


@given(
    st.lists(EPISODES, min_size=1, max_size=3), st.integers(6, 30), st.integers(2, 4), st.booleans()
)
def test_tianshou_s_frames_become_the_stacks_that_the_env_gave(rings, capacity, depth, next_obs):
    truth = []
    for episodes in rings:
        ring = [
            (t, episode, [episode.obs[max(0, t + k)].tolist() for k in range(1 - depth, 2)])
            for episode in episodes
            for t in range(len(episode.rewards))
        ]
        for place, (t, episode, frames) in enumerate(ring[-capacity:]):
            last = t == len(episode.rewards) - 1
            unknown = len(ring) >= capacity and place < depth - 1 and place <= t
            if not unknown and (next_obs or not last or episode.terminated):
                truth.append((frames[:-1], frames[1:] if next_obs or not last else frames[:-1]))
    name = peer_files.tianshou_frames("data.h5", rings, capacity, depth, next_obs=next_obs)
    assert [(row[0], row[-1]) for row in told(load(name))] == truth


def test_tianshou_s_whole_observations_are_not_stacked_again():
    name = peer_files.tianshou_frames("data.h5", [played()], 12, 4)
    assert len(load(name, (spaces.Box(-99, 99, (4, 2)), spaces.Box(-1, 1, (1,))))) == 7
    with h5py.File(name, "a") as file:
        file.attrs["_save_only_last_obs"] = False
    assert told(load(name)) == expected(played(), has_last_obs=False)
    refusal(name, "Leave out columns", columns={"reward": "rew"})


STEPS = flat(played())
BASE = {"observations": STEPS["obs"], "actions": STEPS["action"], "rewards": STEPS["reward"]}
BASE["terminals"] = STEPS["terminated"]
LASTS = STEPS["terminated"] | STEPS["truncated"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("dones", LASTS),
        ("truncations", STEPS["truncated"]),
        ("is_first", STEPS["step"] == 0),
        ("traj_id", STEPS["episode"]),
        ("timestep", STEPS["step"]),
    ],
)
def test_a_usual_marker_of_ends_is_used(name, values):
    data = load(write("data.npz", BASE | {name: values}))
    assert told(data) == expected(played(), has_last_obs=False)


@pytest.mark.parametrize("file", ["data.npz", "data.hdf5"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("infos/TimeLimit.truncated", STEPS["truncated"]),
        ("game_over", LASTS[:, None] * 1.0),
        ("resets", STEPS["step"] == 0),
        ("rollout", STEPS["episode"]),
        ("steps_so_far", STEPS["step"]),
        ("traj_lengths", [3, 2, 4]),
        ("meta/episode_ends", [3, 5, 9]),
        ("start_indices", [0, 3, 5]),
    ],
)
def test_no_array_that_may_mark_ends_is_passed_over(file, name, values, caplog):
    first, *_, ignore = cures(refusal(write(file, BASE | {name: values}), f"{name} may mark"))
    assert told(load(file, columns=first)) == expected(played(), has_last_obs=False)
    assert len(load(file, columns=ignore)) == 8
    caplog.clear()
    load(write(file, BASE | {name: values, "timeouts": STEPS["truncated"]}))
    assert not caplog.text  # it agrees with the flags


def test_notes_beside_the_steps_make_no_difference():
    notes = {"env_id": "Hopper-v4", "step": 5000, "episode": [0, 1, 2], "episode_success": [0, 1]}
    notes |= {"observations_2": STEPS["next_obs"], "timeouts": STEPS["truncated"]}
    assert told(load(write("data.hdf5", BASE | notes))) == expected(played(), has_last_obs=False)


def test_a_flag_of_any_name_is_mentioned_if_rows_could_be_linked_across_it(caplog):
    load(write("data.npz", BASE | {"fertig": LASTS}))
    assert "fertig may mark where episodes end" in caplog.text


@pytest.mark.parametrize("file", ["data.npz", "data.hdf5"])
def test_unknown_names_are_listed_and_can_be_given(file):
    arrays = {"pos": STEPS["obs"][:, 0], "vel": STEPS["obs"][:, 1], "log/u": STEPS["action"]}
    write(
        file, arrays | {"gain": STEPS["reward"], "lap": STEPS["episode"], "won": BASE["terminals"]}
    )
    message = refusal(file, r"Its fields are: .*\+columns.obs=.*\+columns.action=")
    assert all(name in message for name in ("pos", "vel", "log/u", "gain", "lap", "won"))
    columns = {"obs": ["pos", "vel"], "action": "log/u", "reward": "gain"}
    endless = cures(refusal(file, "nothing in it says where episodes end", columns=columns))[-1]
    assert len(load(file, columns=columns | endless)) == 8
    columns |= {"episode": "lap", "terminated": "won"}
    assert told(load(file, columns=columns)) == expected(played(), has_last_obs=False)
    refusal(file, "Did you mean columns.reward", columns={"rewards": "gain"})
    refusal(file, "columns.reward names gian, which it lacks", columns={"reward": "gian"})


def test_data_without_rewards_gets_zeros_only_if_the_user_says_so():
    cure = cures(refusal(write("data.npz", d4rl(rewards=None)), "no field rewards"))[-1]
    assert load("data.npz", columns=cure).rows["reward"].tolist() == [0] * 7


def test_a_file_that_is_no_dataset_is_named_for_what_it_is():
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    refusal("book.xlsx", "Save the sheet as CSV")
    for content, message in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>Sign in, or sign up", "web page"),
        (pickle.dumps({}), "is a pickle"),
        (b"1,2,3\n4,5,6\n", "no row of column names"),
        (bytes(range(1, 256)) + b"\0", "neither HDF5"),
    ]:
        Path("data.hdf5").write_bytes(content)
        refusal("data.hdf5", message)
