"""Reading datasets. Tianshou's files are written here in the layout of its `save_hdf5`."""

import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from dataset_files import BOUNDED, LINE, d4rl, minari_dataset, write
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from runner import UsageError
from runner.core import memory
from runner.data import Dataset, load
from runner.datasets import reading as datasets


def column(data, name):
    return data.transitions()[name].ravel().tolist()


@pytest.mark.parametrize("name", ["data.hdf5", "data.npz"])
def test_d4rl_without_next_observations_makes_no_false_transition(name):
    data = load(write(name, d4rl(next_observations=None)))
    assert column(data, "obs") == [0, 1, 10, 11, 20]
    assert column(data, "next_obs") == [1, 2, 11, 11, 21]
    assert column(data, "reward") == [100, 101, 110, 111, 120]
    assert column(data, "terminated") == [0, 0, 0, 1, 0]
    assert column(data, "truncated") == [0, 1, 0, 0, 1]


def test_d4rl_with_next_observations_keeps_every_row():
    data = load(write("data.hdf5", d4rl()))
    assert column(data, "next_obs") == [1, 2, 3, 11, 12, 21, 22]
    assert np.flatnonzero(data.ends()).tolist() == [2, 4, 6]
    assert (data.observation_space, data.action_space) == (LINE, spaces.Box(-1, 1, (1,)))


@given(
    st.lists(st.tuples(st.booleans(), st.booleans()), min_size=2, max_size=30), st.integers(1, 5)
)
def test_linking_matches_a_naive_model_across_blocks(flags, block):
    terminals, timeouts = np.array([(False, False), *flags]).T
    obs = np.arange(len(terminals), dtype=float)
    fields = {"observations": obs, "actions": obs, "rewards": obs}
    write("data.npz", fields | {"terminals": terminals, "timeouts": timeouts})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "_BLOCK_BYTES", 20 * block)
        patch.setattr("runner.datasets.columns._FETCH_BYTES", 1)
        data = load("data.npz")
    cut = (timeouts | (obs == obs[-1])) & ~terminals
    kept = np.flatnonzero(~cut).tolist()
    assert column(data, "reward") == kept
    assert column(data, "next_obs") == [t if terminals[t] else t + 1 for t in kept]
    assert data.ends().tolist() == [terminals[t] or cut[t + 1] for t in kept]


def test_returns_never_run_across_shuffled_rows():
    order = [0, 1, 5, 3, 6]
    data = load(write("data.npz", {key: values[order] for key, values in d4rl().items()}))
    assert data.next(np.arange(5)).tolist() == [1, 1, 2, 3, 4]
    assert data.unfinished().tolist() == [0, 1, 2, 3]


def test_ordinary_differences_give_the_same_result():
    plain = d4rl()
    wide = {key: values.astype(np.float64) for key, values in plain.items()}
    flags = {key: plain[key].astype(np.int32)[:, None] for key in ("terminals", "timeouts")}
    extra = {"infos/qpos": np.full(3, np.nan), "metadata/policy": np.bytes_([b"sac"])}
    expected = load(write("plain.hdf5", plain))
    expected.save("ours.bin")
    Path("npz").write_bytes(Path(write("own.npz", expected.transitions())).read_bytes())
    for name in [
        write("wide.hdf5", wide),
        write("columns.h5", plain | flags | {"rewards": plain["rewards"][:, None]}),
        write("packed.hdf5", plain, compression="gzip", chunks=True),
        write("packed.npz", wide | {"infos": np.array([{}])}, compression=True),
        write("données d'été.hdf5", plain | extra),
        write("big-endian.hdf5", {key: values.astype(">f4") for key, values in plain.items()}),
        "ours.bin",
        "npz",
    ]:
        data = load(name)
        np.testing.assert_equal(data.transitions(), expected.transitions(), name)
        assert (data.fingerprint, data.action_space) == (
            expected.fingerprint,
            expected.action_space,
        )
    changed = load(write("other.hdf5", d4rl(rewards=plain["rewards"][::-1])))
    assert changed.fingerprint != expected.fingerprint


def test_an_array_in_fortran_order_keeps_its_rows():
    obs = np.asfortranarray(np.arange(21.0).reshape(7, 3))
    data = load(write("data.npz", d4rl(observations=obs, next_observations=obs)))
    assert data.transitions()["obs"].tolist() == obs.tolist()


@pytest.mark.parametrize("name", ["my data.hdf5", "my data.npz"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "no field rewards"),
        ({"actions": np.zeros((6, 1))}, "actions has 6 rows, and observations 7"),
        ({"rewards": [0, 0, 0, np.nan, 0, 0, 0]}, "rewards has nan in row 3"),
        ({"observations": np.full((7, 1), 1e300)}, r"observations has 1e\+300 in row 0"),
        ({"rewards": np.zeros((7, 2))}, r"rewards has the shape \(2,\)"),
        ({"rewards": 1.0}, "rewards is one number"),
        ({"terminals": np.full(7, 0.5)}, "terminals has 0.5 in row 0, which is not 0 or 1"),
        ({"actions": np.bytes_([b"left"] * 7)}, "actions holds .* not numbers"),
        ({"next_observations": np.zeros((7, 2))}, "next_observations has the shape"),
        ({key: values[:0] for key, values in d4rl().items()}, "no transitions"),
        (dict.fromkeys(d4rl()) | {"x": [1]}, "none of the fields"),
    ],
)
def test_a_fault_names_the_file_and_the_field(name, changes, message):
    with pytest.raises(UsageError, match=f"{name}: .*{message}"):
        load(write(name, d4rl(**changes)))


@pytest.mark.parametrize("name", ["data.hdf5", "data.npz"])
def test_a_file_that_is_cut_off_or_damaged_is_refused(name):
    noise = np.random.default_rng(0).random((7, 9000))
    fields = d4rl(observations=noise, next_observations=None)
    content = Path(write(name, fields, compression="gzip")).read_bytes()
    middle = len(content) // 2
    for broken, message in [
        (content[:middle], "it is cut off"),
        (content[:middle] + bytes(50) + content[middle + 50 :], "observations is cut off or dam"),
        (b"", "it is neither"),
    ]:
        Path(name).write_bytes(broken)
        with pytest.raises(UsageError, match=f"{name}: {message}"):
            load(name)


def test_a_file_too_large_for_memory_is_refused_before_it_is_read():
    with h5py.File("huge.hdf5", "w") as file:
        for name in d4rl():
            file.create_dataset(name, (10**13,), "f4", chunks=(1024,))
    with pytest.raises(UsageError, match=r"huge.hdf5, with .* rows of observations, needs .* GB"):
        load("huge.hdf5")


@pytest.mark.parametrize("name", ["data.hdf5", "data.npz"])
def test_loading_holds_no_second_copy(name, monkeypatch):
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr("runner.datasets.columns._FETCH_BYTES", 1 << 16)
    fields = {key: np.repeat(values, 15_000, 0) for key, values in d4rl().items()}
    write(name, fields | {key: np.ones((105_000, 11)) for key in fields if "obs" in key})
    tracemalloc.start()
    data, (_, peak) = load(name), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.3 * data.rows.nbytes


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_nothing_is_unpickled():
    Path("data.pkl").write_bytes(pickle.dumps(Trap()))
    write("data.npz", d4rl(observations=np.array([Trap()] * 7)))
    with h5py.File(tianshou("data.hdf5", [[0, 1, 2]], 4), "a") as file:
        del file["_meta/obs"]
        file["_meta/obs"] = np.frombuffer(pickle.dumps(Trap()), np.byte)
        file["_meta/obs"].attrs["__data_type__"] = "pickled_ndarray"
    for name in ("data.pkl", "data.npz", "data.hdf5"):
        with pytest.raises(UsageError, match=r"never (read|unpickled)"):
            load(name)
    assert not Path("sprung").exists()


def test_spaces_are_inferred_from_the_values():
    whole = np.arange(7)
    data = load(
        write("a.npz", d4rl(observations=whole, next_observations=whole + 1, actions=whole))
    )
    assert (data.observation_space, data.action_space) == (spaces.Discrete(8), spaces.Discrete(7))
    parts = {
        "observations/goal": np.zeros((7, 2)),
        "observations/action_mask": np.ones((7, 9), bool),
    }
    fields = d4rl(observations=None, next_observations=None, actions=whole[:, None], **parts)
    data = load(write("b.hdf5", fields))
    assert data.action_space == spaces.Discrete(9)
    assert data.observation_space["goal"].shape == (2,)
    assert load(write("c.npz", d4rl(actions=whole[:, None] - 4.0))).action_space == spaces.Box(
        -4, 2, (1,)
    )


def test_an_env_s_spaces_are_checked_and_then_taken():
    choices = spaces.Discrete(7, start=1)
    assert load(write("a.npz", d4rl()), (LINE, BOUNDED)).action_space == BOUNDED
    data = load(write("b.npz", d4rl(actions=np.arange(1.0, 8)[:, None])), (LINE, choices))
    assert column(data, "action") == [1, 2, 3, 4, 5, 6, 7]
    load("a.npz").save("declared.hdf5")
    wide = spaces.Box(0, 99, (1,), np.float64), spaces.Box(-1, 1, (1,), np.float64)
    assert load("declared.hdf5", wide).observation_space == wide[0]
    for name, wanted, message in [
        ("a.npz", (spaces.Box(0, 1, (3,)), BOUNDED), r"observations has the shape \(1,\)"),
        ("a.npz", (spaces.Dict(goal=LINE), BOUNDED), "where obs/goal should be"),
        ("a.npz", (LINE, choices), "actions has 0.03125 in row 1"),
        ("b.npz", (LINE, spaces.Discrete(7)), "actions goes from 1 to 7"),
        ("b.npz", (LINE, BOUNDED), "actions goes from .* beyond the env's"),
        ("declared.hdf5", (LINE, BOUNDED), "its actions are in"),
    ]:
        with pytest.raises(UsageError, match=f"{name}: .*{message}"):
            load(name, wanted)


def tianshou(name, rings, capacity, *, old=False, next_obs=True):
    """Each ring lists the observations that were added. A 3 terminates, and a 6 times out."""
    obs = np.zeros(len(rings) * capacity, np.float32)
    for ring, added in enumerate(rings):
        for serial, value in enumerate(added):
            obs[ring * capacity + serial % capacity] = value
    meta = {"obs/x": obs[:, None], "act": obs[:, None] / 20, "rew": obs.astype(float)}
    meta |= {"done": (obs % 10 == 3) | (obs % 10 == 6)}
    meta |= {"obs_next/x": obs[:, None] + 1} if next_obs else {}
    if not old:
        meta |= {"terminated": obs % 10 == 3, "truncated": obs % 10 == 6}
    elif (obs % 10 == 6).any():
        meta["info/TimeLimit.truncated"] = obs % 10 == 6
    fields = {f"_meta/{key}": values for key, values in meta.items()}
    starts, sizes = capacity * np.arange(len(rings)), [min(len(r), capacity) for r in rings]
    fields["last_index"] = starts + [max(len(r) - 1, 0) % capacity for r in rings]
    if len(rings) > 1:
        return write(name, fields | {"_offset": starts, "_lengths": sizes}, {"_size": 0})
    cursor = {"_index" if old else "_insertion_idx": len(rings[0]) % capacity}
    return write(name, fields, {"_size": sizes[0], **cursor})


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("rings", "expected"),
    [
        ([[1, 2, 3]], [1, 2, 3]),
        ([range(1, 9)], [3, 4, 5, 6, 7, 8]),
        ([range(1, 9), [], [9, 10], range(11, 17)], [3, 4, 5, 6, 7, 8, 9, 10, *range(11, 17)]),
    ],
)
def test_tianshou_s_rings_come_in_time_order(rings, expected, old):
    data = load(tianshou("data.hdf5", rings, 6, old=old))
    assert column(data, "reward") == data.transitions()["obs"]["x"].ravel().tolist() == expected
    assert column(data, "terminated") == [value % 10 == 3 for value in expected]
    assert column(data, "truncated") == [value % 10 == 6 for value in expected]
    assert data.ends().tolist() == [value in (3, 6, 8, 10, 13, 16) for value in expected]


def test_tianshou_without_next_observations_links_no_ring_to_another():
    data = load(tianshou("data.hdf5", [range(1, 9), [9], [10, 11]], 6, next_obs=False))
    assert column(data, "reward") == [3, 4, 5, 7, 10]
    assert data.transitions()["next_obs"]["x"].ravel().tolist() == [3, 5, 6, 8, 11]
    assert data.ends().tolist() == [1, 0, 1, 1, 1]


def test_tianshou_s_scaled_actions_are_mapped_to_the_env_s(caplog):
    name, wanted = tianshou("data.hdf5", [[10, 20]], 4), (spaces.Dict(x=LINE), BOUNDED)
    assert column(load(name), "action") == [0.5, 1]
    assert column(load(name, wanted), "action") == [1, 2]
    assert "action_scaling" in caplog.text


def test_minari_by_id_or_by_folder(minari_home):
    folder = minari_dataset("toy/short-v0")
    for name in ("toy/short-v0", folder, folder / "data", folder / "data/main_data.hdf5"):
        data = load(name)
        assert (column(data, "obs"), column(data, "next_obs")) == ([0, 1, 2, 10], [1, 2, 3, 11])
        assert (column(data, "terminated"), column(data, "truncated")) == (
            [0, 0, 1, 0],
            [0, 0, 0, 1],
        )
        assert (data.action_space, data.env) == (spaces.Discrete(2), None)
    with pytest.raises(UsageError, match="minari download toy/long-v0"):
        load("toy/long-v0")
    with pytest.raises(UsageError, match="its actions are in Discrete"):
        load(folder, (LINE, BOUNDED))
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        file["episode_1/rewards"][0] = np.nan
    with pytest.raises(UsageError) as kept:  # as a notebook keeps it, while the file is mended
        load(folder)
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        del file["episode_0/rewards"]
    kept.match("episode_1/rewards has nan")
    with pytest.raises(UsageError, match=r"episode_0.*rewards"):
        load(folder)


def test_minari_s_nested_observations_and_env_spec(minari_home):
    nested = spaces.Dict(z=LINE, a=spaces.Tuple([LINE, LINE]))
    minari_dataset("nested-v0", nested, lambda x: {"z": x, "a": (-x, 2 * x)}, env="CartPole-v1")
    assert load("nested-v0").transitions()["next_obs"]["a"]["1"].ravel().tolist() == [2, 4, 6, 22]
    env = {"id": "CartPole-v1", "kwargs": {}, "max_episode_steps": 500, "action_mask": False}
    assert datasets.env_of("nested-v0") == {"env": env, "wrapper": {}}


def test_joined_datasets_keep_their_episodes_apart():
    first, second = (load(tianshou("data.hdf5", [ring], 4)) for ring in ([0, 1], [2, 3]))
    Dataset.join([first, second]).save("joined.hdf5")
    assert load("joined.hdf5").next(np.arange(4)).tolist() == [1, 1, 3, 3]
    with pytest.raises(TypeError, match="fixed"):
        first.add([0], second.rows[:1])


def test_actions_beyond_a_file_s_own_bounds_are_kept_and_named(caplog):
    data = load(write("data.npz", d4rl()))
    data.rows["action"][2] = 3
    data.save("ours.hdf5")
    assert load("ours.hdf5").rows["action"].max() == 3
    assert "beyond its own Box(-1.0, 1.0" in caplog.text
