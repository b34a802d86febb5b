"""Mutates a valid dataset of each layout, and demands a valid dataset or a short refusal.

Usage: python benchmarks/fuzz_datasets.py [--seconds 300] [--first 0] [--count N] [--keep FOLDER]

Each case is made from its number, and read in a process with bounds on time and memory. Linux only.
"""

import argparse
import json
import logging.handlers
import multiprocessing
import os
import random
import re
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
from gymnasium import spaces

from runner.core.errors import UsageError
from runner.core.spaces.records import columns_of
from runner.data import PrioritizedBuffer, load, restore

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests/support"))
import peer_files
from dataset_files import d4rl, minari_dataset, write

SECONDS, MEMORY, CHARACTERS = 20, 1_500_000_000, 1700
LOGGED = logging.handlers.BufferingHandler(10_000)
NAMES = ("done", "episode", "step", "obs", "next_obs", "terminal", "time", "obs_7", "x/y", "é\n")
NUMBERS = (0, 1, -1, 2, 3, 0.5, 10**6, 10**12, 2**63 - 1, -(2**63), 1e300, np.nan, np.inf)
CELLS = ("", " ", "nan", "1,5", '"', '"1,234"', "[1, 2]", "[]", "TRUE", "2031-01-02", "9:30", "é")
SHAPES = ((), (0,), (9, 0), (10**12,), (9, 10**6, 10**6), (10**8,), (9, 1, 1), (9, 2000))


def write_samples(folder: Path) -> list[Path]:
    """Write a small valid dataset in each layout."""
    folder.mkdir()
    os.chdir(folder)
    episodes = peer_files.played()
    for name in ("d3rlpy_1", "d3rlpy_2", "robomimic"):
        getattr(peer_files, name)(f"{name}.h5", episodes)
    for name in ("imitation", "stable_baselines"):
        getattr(peer_files, name)(f"{name}.npz", episodes)
    peer_files.tianshou_frames("tianshou.h5", [episodes, episodes[:1]], 8, 3, next_obs=True)
    write("d4rl.npz", d4rl(next_observations=None))
    data = load(write("d4rl.h5", d4rl(), compression="gzip"))
    data.env = {"env": {"id": "Pendulum-v1", "kwargs": {}}, "wrapper": {}}
    data.save("runner.h5")
    buffer = PrioritizedBuffer(data.observation_space, data.action_space, size=9, alpha=1, beta=1)
    buffer.add([0] * len(data), data.rows, {"cost": np.arange(len(data))})
    buffer.save("buffer.h5")
    timed = peer_files.frame(episodes, without=("step",), lists=True)
    timed["time"] = np.datetime64("2031-01-01T00:00:00") + np.arange(len(timed))
    timed["episode"] = "run " + timed["episode"].astype(str)
    for kind in ("csv", "parquet"):
        peer_files.saved(peer_files.frame(episodes), f"columns.{kind}")
        peer_files.saved(timed, f"lists.{kind}", index=True)
    os.environ["MINARI_DATASETS_PATH"] = str(folder / "minari")
    minari_dataset("toy-v0", env="CartPole-v1").rename("toy.minari")
    shutil.rmtree("minari")
    return sorted(folder.iterdir())


def changed_array(values: np.ndarray, rng: random.Random) -> np.ndarray:
    """Return the array with another value, length, shape or type."""
    if values.dtype.kind not in "biuf" or not values.ndim or not values.size:
        return np.array(rng.choice([*NUMBERS, b"text", [1, 2]]))
    number = rng.choice(NUMBERS)
    one_changed = values.astype(np.result_type(values, np.array(number)))
    one_changed.flat[rng.randrange(values.size)] = number
    dtype = rng.choice(["?", "i1", "u1", "u8", ">i4", "f2", ">f8", "c8", "S3", "f4,f4"])
    cut = values[: rng.randrange(len(values))]
    shapes = values[:, None], values.T, values.ravel(), np.stack([values, values], -1), values[0]
    others = cut, values[::-1], np.tile(values.T, 2).T, np.full(values.shape, number)
    return rng.choice([one_changed, one_changed, values.astype(dtype), rng.choice(shapes), *others])


def changed_json(node: object, rng: random.Random) -> object:
    """Return the tree with one node replaced or removed, also within text that is JSON itself."""
    if isinstance(node, str) and node.startswith("{") and rng.random() < 0.9:
        return json.dumps(changed_json(json.loads(node), rng))
    if isinstance(node, dict) and node and rng.random() < 0.9:
        key = rng.choice(sorted(node))
        rest = {name: value for name, value in node.items() if name != key}
        return rest if rng.random() < 0.2 else rest | {key: changed_json(node[key], rng)}
    return rng.choice([*NUMBERS, *map(list, SHAPES), None, "text", "Dict", "Discrete", {}, [[]]])


def change_hdf5(path: Path, rng: random.Random) -> None:
    with h5py.File(path, "a") as file:
        names: list[str] = []
        file.visit(names.append)
        owners = [node for node in (file, *map(file.get, names)) if node.attrs]
        if owners and rng.random() < 0.35:
            about = rng.choice(owners).attrs
            old = about.pop(key := rng.choice(sorted(about)))
            if (new := changed_json(old, rng)) is not None and new != {}:
                about[key] = new
            return
        node, way = file[name := rng.choice(names)], rng.randrange(8)
        values = (
            np.asarray(node[()]) if isinstance(node, h5py.Dataset) and node.size < 999 else None
        )
        if way == 0:
            file[rng.choice([new for new in NAMES if new not in file])] = node
            return
        del file[name]
        if way == 1:
            file.create_dataset(name, rng.choice(SHAPES), "f4")
        elif way == 2:
            links = file, h5py.SoftLink(rng.choice(names)), h5py.ExternalLink("absent.h5", "/")
            file[name] = rng.choice([*links, h5py.Empty("f4"), np.dtype("f4")])
        elif way > 3 and values is not None:
            file[name] = changed_array(values, rng)


def change_npz(path: Path, rng: random.Random) -> None:
    with np.load(path) as file:
        arrays = {name: file[name] for name in file if name != "infos"}
    values = arrays.pop(name := rng.choice(sorted(arrays)))
    new = changed_array(values, rng)
    arrays |= rng.choice([{}, {name: new}, {name: new}, {name: values, rng.choice(NAMES): new}])
    np.savez(path, **arrays)


def change_parquet(path: Path, rng: random.Random) -> None:
    table = pyarrow.parquet.read_table(path)
    place = rng.randrange(table.num_columns)
    name, cells = table.column_names[place], table[place].to_pylist()
    if cells and rng.random() < 0.5:
        cells[rng.randrange(len(cells))] = rng.choice([None, None, [], [None], *NUMBERS])
    lists, texts = [[cell] for cell in cells], [str(cell) for cell in cells]
    cells = rng.choice([cells, cells, lists, texts, [{"a": c} for c in cells], [None] * len(cells)])
    kinds = (
        pa.int8(),
        pa.float16(),
        pa.binary(),
        pa.large_string(),
        pa.decimal128(9, 3),
        pa.date32(),
    )
    column = pa.array(cells)
    column = rng.choice(
        [column, column, column.cast(rng.choice(kinds), safe=False)]
        if rng.random() < 0.3
        else [column]
    )
    table = table.set_column(place, rng.choice([name, name, name, rng.choice(NAMES)]), column)
    rows = rng.choices(range(len(table)), k=rng.randrange(12)) if rng.random() < 0.2 else None
    pyarrow.parquet.write_table(
        table if rows is None else table.take(pa.array(rows, "int64")), path
    )


def change_csv(path: Path, rng: random.Random) -> None:
    rows = [line.split(",") for line in path.read_text().splitlines()]
    row, column, way = rng.choice(rows), rng.randrange(len(rows[0])), rng.randrange(7)
    cell = str(rng.choice(rng.choice([CELLS, NUMBERS])))
    if way < 2:
        row[column : column + 1] = [cell] * rng.choice([0, 1, 1, 1, 2])
    elif way == 2:
        rows[0][column] = rng.choice(NAMES)
    elif way == 3:
        for each in rows[1:]:
            each[column : column + 1] = [cell]
    elif way == 4:
        rows = [each[:column] + each[column + 1 :] for each in rows]
    elif way == 5:
        rows[1:] = rng.choices(rows[1:] or rows, k=rng.randrange(12))
    else:
        rows.insert(rng.randrange(len(rows)), rng.choice([[cell], row]))
    path.write_text("\n".join(map(rng.choice(",,,;\t").join, rows)))


def change_metadata(path: Path, rng: random.Random) -> None:
    path.write_text(json.dumps(changed_json(json.loads(path.read_text()), rng)))


def change_bytes(path: Path, rng: random.Random) -> None:
    content = bytearray(path.read_bytes())
    for _ in range(rng.choice([1, 1, 2, 8])):
        start, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 1, 4, 8, 64])
        news = rng.randbytes(size), rng.randbytes(size), bytes(size), b"\xff" * size, b""
        content[start : start + size] = rng.choice(news)
    path.write_bytes(content[: rng.randrange(len(content) + 1)] if rng.random() < 0.05 else content)


CHANGES = {".h5": change_hdf5, ".npz": change_npz, ".parquet": change_parquet, ".csv": change_csv}
CHANGES |= {".hdf5": change_hdf5, ".json": change_metadata}


def mutated(samples: list[Path], folder: Path, case: int) -> Path:
    """Write this case's dataset."""
    rng, sample = random.Random(case), samples[case % len(samples)]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    path = Path((shutil.copytree if sample.is_dir() else shutil.copy)(sample, folder / sample.name))
    file = rng.choice(sorted(path.glob("data/*"))) if path.is_dir() else path
    if rng.random() < 0.4:
        change_bytes(file, rng)
        return path
    for _ in range(rng.choice([1, 1, 2, 3])):
        try:
            CHANGES[file.suffix](file, rng)
        except (ValueError, TypeError, LookupError, OverflowError, OSError, RuntimeError):
            change_bytes(file, rng)  # the format's own library will not write that
            break
    return path


def outcome(path: Path) -> str:
    """Return "loaded", "refused" and why, or what is wrong."""
    LOGGED.buffer.clear()
    try:
        if path.name == "buffer.h5":
            buffer = restore(path)
            assert len(buffer.get(buffer.indices())) == len(buffer)
            return "loaded"
        data = load(path)
    except UsageError as error:
        text = str(error).removeprefix(str(path))
        if len(text) > CHARACTERS or not text.isprintable():
            return f"an unfit message: {text[:200]!r}"
        return f"refused{text}"
    assert data.ends()[-1]
    assert all(np.isfinite(column).all() for column in columns_of(data.rows).values())
    if not any("beyond its own" in record.getMessage() for record in LOGGED.buffer):
        space, actions = data.action_space, data.rows["action"][:20]
        if isinstance(space, spaces.Box):
            slack = 0.011 * (space.high.astype(float) - space.low)
            assert ((space.low - slack <= actions) & (actions <= space.high + slack)).all()
        else:
            assert all(space.contains(action) for action in actions)
    data.sample(4, np.random.default_rng(0), 0.9, 3)
    return "loaded"


def serve(connection: "multiprocessing.connection.Connection") -> None:
    bound = psutil.Process().memory_info().vms + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (bound, bound))
    while path := connection.recv():
        try:
            connection.send(outcome(path))
        except Exception:
            connection.send(traceback.format_exc(limit=-3))


class Reader:
    """A process that reads datasets, and is replaced if one hangs or kills it."""

    def __init__(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=[theirs])
        self.process.start()
        theirs.close()

    def read(self, path: Path) -> str:
        self.connection.send(path)
        try:
            if self.connection.poll(SECONDS):
                return self.connection.recv()
            result = f"no answer within {SECONDS} s"
        except EOFError:
            self.process.join()
            result = f"the process died with status {self.process.exitcode}"
        self.close()
        self.__init__()
        return result

    def close(self) -> None:
        self.process.kill()
        self.process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10**9)
    parser.add_argument("--keep", type=lambda text: Path(text).absolute(), help="for failed files")
    parser.add_argument("--reasons", action="store_true", help="count the refusals by kind")
    options = parser.parse_args()
    logging.getLogger("runner").addHandler(LOGGED)
    counts, reasons, began = Counter[str](), Counter[str](), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        samples = write_samples(Path(scratch, "samples"))
        warnings.simplefilter("ignore")
        assert {outcome(sample) for sample in samples} == {"loaded"}
        reader = Reader()
        for case in range(options.first, options.first + options.count):
            if time.monotonic() - began > options.seconds:
                break
            result = reader.read(path := mutated(samples, Path(scratch, "case"), case))
            kind = next((k for k in ("loaded", "refused") if result.startswith(k)), "failed")
            counts[kind] += 1
            reasons[re.sub(r"[\d,]*\d", "N", result)[:110]] += kind == "refused"
            if kind == "failed":
                print(f"Case {case}, {path.name}: {result}", flush=True)
                if options.keep:
                    shutil.copytree(path.parent, options.keep / str(case), dirs_exist_ok=True)
        reader.close()
    for reason, count in (+reasons).most_common() if options.reasons else ():
        print(count, reason)
    print(", ".join(f"{counts[kind]:,} {kind}" for kind in ("loaded", "refused", "failed")))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
