"""Loading Hopper-sized D4RL files, against h5py's own reading of their arrays. Linux only.

Usage: python benchmarks/loading.py [ROWS...]
       python benchmarks/loading.py --layouts    tables, and files of many short episodes
"""

import json
import logging
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from measure import measure, scratch

from runner.data import load

REPEATS = 5


def write(path: Path, rows: int) -> int:
    rng = np.random.default_rng(0)
    obs = rng.random((rows + 1, 11), np.float32)
    fields = {
        "observations": obs[:-1],
        "next_observations": obs[1:],
        "actions": rng.random((rows, 3), np.float32),
        "rewards": rng.random(rows, np.float32),
        "terminals": rng.random(rows) < 0.002,
        "timeouts": rng.random(rows) < 0.001,
    }
    with h5py.File(path, "w") as file:
        file.update(fields)
    return sum(values.nbytes for values in fields.values())


def read_arrays(path: str) -> list[np.ndarray]:
    with h5py.File(path) as file:
        return [array[()] for array in file.values()]


def resident(which: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(which))


def compare(path: str) -> dict[str, float]:
    before = resident("VmRSS")
    load(path)
    figures, seconds = {"memory": resident("VmHWM") - before}, {read_arrays: [], load: []}
    for _ in range(REPEATS):
        for reader, times in seconds.items():
            began = time.process_time()
            kept = reader(path)
            times.append(time.process_time() - began)
            del kept
    # The best, since on a virtual machine the first touch of memory can take ten times as long.
    return figures | {reader.__name__: min(t) for reader, t in seconds.items()}


def main(sizes: list[int]) -> None:
    print("| Transitions | Arrays | h5py | `load` | Ratio | Peak memory, over the arrays |")
    print("|---|---|---|---|---|---|")
    for rows in sizes:
        with scratch() as folder:
            nbytes = write(folder / "data.hdf5", rows)
            command = [sys.executable, str(Path(__file__).absolute()), "--compare", "data.hdf5"]
            got = json.loads(measure(command, folder).output.splitlines()[-1])
        print(
            f"| {rows:,} | {nbytes / 1e6:,.0f} MB | {1e3 * got['read_arrays']:.0f} ms "
            f"| {1e3 * got['load']:.0f} ms | {got['load'] / got['read_arrays']:.1f} "
            f"| {got['memory'] / nbytes:.2f} |"
        )


def write_log(path: Path, rows: int) -> None:
    """Write episodes of two steps: shuffled rows of a table, or a group for each."""
    rng = np.random.default_rng(0)
    obs, actions = rng.random((rows, 11), np.float32), rng.random((rows, 3), np.float32)
    episode, step = np.divmod(np.arange(rows), 2)
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            for n in range(rows // 2):
                own = slice(2 * n, 2 * n + 2)
                demo = file.create_group(f"data/demo_{n}")
                demo.update(
                    obs=obs[own], actions=actions[own], rewards=obs[own, 0], dones=step[own]
                )
        return
    table = pd.DataFrame(
        {"episode": episode, "step": step, "reward": obs[:, 0], "terminated": step}
    )
    for name, values in (("obs", obs), ("action", actions)):
        table = table.join(pd.DataFrame(values).add_prefix(f"{name}_"))
    table = table.sample(frac=1, random_state=0)
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)


def time_layouts() -> None:
    logging.disable(logging.WARNING)
    print("| File | Rows | Size | `load` | For each row |\n|---|---|---|---|---|")
    for name, rows in [("log.csv", 250_000), ("log.parquet", 250_000), ("groups.hdf5", 5_000)]:
        for count in (rows, 4 * rows):
            with scratch() as folder:
                write_log(path := folder / name, count)
                began = time.process_time()
                assert len(load(path)) == count
                took, size = time.process_time() - began, path.stat().st_size
            each = f"{1e6 * took / count:.1f} µs"
            print(f"| {name} | {count:,} | {size / 1e6:.0f} MB | {took:.1f} s | {each} |")


if __name__ == "__main__":
    if sys.argv[1:] == ["--layouts"]:
        time_layouts()
    elif sys.argv[1:2] == ["--compare"]:
        print(json.dumps(compare(sys.argv[2])))
    else:
        main([int(float(word)) for word in sys.argv[1:]] or [1_000_000, 10_000_000])
