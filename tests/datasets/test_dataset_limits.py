"""A small file that declares much, or that leads elsewhere, is refused at once."""

import json
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import peer_files
import pytest
from dataset_files import d4rl, minari_dataset, refusal, write
from peer_files import frame, played, saved

from runner.data import load
from runner.datasets import limits

SHAPES = [
    ((7, 10**6, 10**6), "declares rows of the shape"),
    ((0, 10**6, 10**6), "declares rows of the shape"),
    ((10**12,), "needs .* GB"),
    ((10**8,), "may unpack to 10,000 times its size|needs .* GB"),
]


@pytest.fixture(autouse=True)
def _little_memory():
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 80e6


@pytest.mark.parametrize(("shape", "message"), SHAPES)
def test_declared_shapes(shape, message):
    with h5py.File("flat.hdf5", "w") as flat, h5py.File("robot.hdf5", "w") as robot:
        for name in d4rl():
            flat.create_dataset(name, shape, "f4")
            robot.create_dataset(f"data/demo_0/{name}", shape, "f4")
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name in d4rl():
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
    refusal("flat.hdf5", message)
    refusal("data.npz", message)
    refusal("robot.hdf5", f"{message}|may unpack")


def test_an_array_that_is_not_used_may_declare_anything():
    with h5py.File(write("data.hdf5", d4rl(next_observations=None)), "a") as file:
        file.create_dataset("episode_flags", (10**12,), "f4")
        file.create_dataset("camera", (7, 10**6, 10**6), "f4")
        file["elsewhere"], file["infos/again"] = h5py.ExternalLink("other.hdf5", "/"), file
    assert len(load("data.hdf5")) == 5


def test_declared_spaces_stacks_and_chunks():
    load(write("data.npz", d4rl())).save("ours.hdf5")
    with h5py.File("ours.hdf5", "a") as file:
        space = json.loads(file.attrs["observation_space"])
        file.attrs["observation_space"] = json.dumps(space | {"shape": [10**6, 10**6]})
    refusal("ours.hdf5", "observation_space declares rows of the shape")
    refusal(peer_files.tianshou_frames("atari.h5", [played()], 12, 10**9), "with stack_num, decl")
    with h5py.File(write("data.hdf5", d4rl(rewards=None)), "a") as file:
        file.create_dataset("rewards", (7,), "f4", chunks=(10**9,), maxshape=(None,))
    refusal("data.hdf5", "each chunk of rewards")


def test_parquet_s_declared_rows():
    content = Path(saved(pd.concat([frame(played())] * 100), "log.parquet")).read_bytes()
    size = int.from_bytes(content[-8:-4], "little")
    # Thrift writes a 64-bit field as 0x16, and then twice its value in groups of seven bits.
    footer = content[-8 - size : -8].replace(b"\x16\x88\x0e", b"\x16\x80\xc0\xa8\xca\x9a\x3a")
    ending = footer + len(footer).to_bytes(4, "little") + b"PAR1"
    Path("log.parquet").write_bytes(content[: -8 - size] + ending)
    refusal("log.parquet", "for 1,000,000,000,000 rows")


def test_minari_s_declared_sizes_and_links(minari_home):
    folder = minari_dataset("toy-v0") / "data"
    about = json.loads((folder / "metadata.json").read_text())
    wide = {"type": "Box", "dtype": "float32", "shape": [10**6, 10**6], "low": 0, "high": 1}
    for change in ({"total_episodes": 10**12}, {"observation_space": json.dumps(wide)}):
        (folder / "metadata.json").write_text(json.dumps(about | change))
        refusal(folder, "declares")
    (folder / "metadata.json").write_text(json.dumps(about))
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file.create_dataset("episode_0/infos/large", (10**12,), "f4")
    refusal(folder, "declares")
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file["episode_0/infos/link"] = h5py.ExternalLink("other.hdf5", "/")
    refusal(folder, "link that leads to no array")


def test_no_other_file_is_opened():
    write("other.hdf5", d4rl())
    Path("raw").write_bytes(bytes(28))
    layout = h5py.VirtualLayout((7,), "f4")
    layout[:] = h5py.VirtualSource("other.hdf5", "rewards", (7,))
    elsewhere = h5py.ExternalLink("other.hdf5", "/")
    for add in [
        lambda file: file.update(rewards=h5py.ExternalLink("other.hdf5", "rewards")),
        lambda file: file.update(door=elsewhere, rewards=h5py.SoftLink("/door/rewards")),
        lambda file: file.create_virtual_dataset("rewards", layout),
        lambda file: file.create_dataset("rewards", (7,), "f4", external=[("raw", 0, 28)]),
    ]:
        with h5py.File(write("data.hdf5", d4rl(rewards=None)), "a") as file:
            add(file)
        refusal("data.hdf5", "rewards .* Save the array itself")


def test_links_within_the_file_are_followed_but_not_for_ever():
    with h5py.File(write("data.hdf5", d4rl(rewards=None)), "a") as file:
        file.update({"log/gain": d4rl()["rewards"], "log/alias": h5py.SoftLink("gain")})
        file["rewards"] = h5py.SoftLink("/log/alias")
    assert load("data.hdf5").fingerprint == load(write("plain.hdf5", d4rl())).fingerprint
    without = d4rl(observations=None, next_observations=None)
    for link in (None, h5py.SoftLink("/observations"), h5py.SoftLink("/observations/again")):
        with h5py.File(write("data.hdf5", without), "a") as file:
            file["observations/again"] = link or file.require_group("observations")
        refusal("data.hdf5", "observations/again is (within itself|a link)")
    with h5py.File(write("data.hdf5", without), "a") as file:
        group = file.create_group("observations")
        for _ in range(limits.MOST_LEVELS - 2):  # each level doubles the paths
            group["right"] = group.create_group("left")
            group = group["left"]
    refusal("data.hdf5", "linked into more arrays")


def test_a_damaged_heap_of_text_is_refused_where_hdf5_would_never_return():
    load(write("data.npz", d4rl())).save("ours.hdf5")
    content = bytearray(Path("ours.hdf5").read_bytes())
    first_entry = content.index(b"GCOL") + 16
    content[first_entry : first_entry + 16] = bytes(16)
    Path("ours.hdf5").write_bytes(content)
    refusal("ours.hdf5", "cut off or damaged")
