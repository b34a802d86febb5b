"""Env steps per second, ours beside the fastest rival on each workload. `make bench` runs it.

The two take turns on one core, and each figure is the median of the rounds. Neither side tests,
tracks or saves while it is timed, and compiling and the warm-up come before that. races.py has the
sizes, and lists where the work still differs.
"""

import argparse
import functools
import itertools
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from measure import CORES, ROOT, measure, scratch, train
from races import RACES, OffPolicyRace, Race, Settings
from stopwatch import read_speed

FIRST_RELEASE = "b8b19cc"
PEERS = {  # the venv and the script of each
    "RLtools": (".venv-rltools", "peer_rltools.py"),
    "Rejax": (".venv-rejax", "peer_rejax.py"),
    "SB3": (".venv-peers", "peer_pixels.py"),
}
COMMON: Settings = {
    "device": "cpu",
    "engine.mode": "compiled",
    "engine.threads": 1,
    "tracker": "[]",  # its process would still be starting, on the same core
    "trainer.episode_per_test": 0,
}


class Timing(NamedTuple):
    speed: float
    peak_mb: float


class UnavailableError(Exception):
    """Says why a workload cannot be measured on this machine."""


def time_ours(race: Race, scale: float, changes: Settings, source: Path = ROOT) -> Timing:
    """Time our command line, from the code in `source`, on a core for each thread."""
    untimed, timed = race.lengths(scale)
    settings = COMMON | race.settings() | race.ours
    settings |= {f"trainer.{key}": untimed + timed for key in ("total_steps", "step_per_epoch")}
    settings |= {"trainer.step_per_log": untimed} | changes
    words = [key if value is None else f"{key}={value}" for key, value in settings.items()]
    if (cores := int(settings["engine.threads"])) > len(CORES):
        raise UnavailableError(f"it needs {cores} cores")
    with scratch() as folder:
        done, points = train(words, folder, cores=cores, PYTHONPATH=str(source))
    # Each graph is checked on its first batch, so the timing starts after some updates.
    first, *_, last = (point for point in points if point["step"] >= untimed)
    assert any(name.startswith("loss/") for name in first), first
    return Timing((last["step"] - first["step"]) / (last["time"] - first["time"]), done.peak_mb)


def time_peer(name: str, *variant: str) -> Timing:
    venv, script = PEERS[RACES[name].rival]
    if not (python := ROOT / venv / "bin/python").exists():
        raise UnavailableError(f"it needs `make {venv}/.installed`")
    with scratch() as folder:
        command = [str(python), str(ROOT / "benchmarks" / script), name, *variant]
        done = measure(command, folder, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    return Timing(read_speed(done.output), done.peak_mb)


def time_first_release(race: Race, scale: float) -> Timing:
    archive = ["git", "archive", FIRST_RELEASE, "runner", "conf"]
    packed = subprocess.run(archive, cwd=ROOT, capture_output=True)
    if packed.returncode:
        raise UnavailableError(f"it needs a clone that has the commit {FIRST_RELEASE}")
    with scratch() as source:
        subprocess.run(["tar", "-x"], input=packed.stdout, cwd=source, check=True)
        return time_ours(race, scale, {}, source)


def rival_of(name: str, scale: float, changes: Settings) -> Callable[[], Timing]:
    race = RACES[name]
    if race.rival in PEERS:
        return functools.partial(time_peer, name)
    if race.rival == "the first release":
        return functools.partial(time_first_release, race, scale)
    return functools.partial(time_ours, race, scale, changes | {"engine.threads": 1})


def median(timings: tuple[Timing, ...]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def rows_of(name: str, rounds: int, scale: float, changes: Settings) -> list[list[str]]:
    """Run a workload's rounds, and return the cells of its rows."""
    race, variants = RACES[name], {f"`{name}`": changes}
    if isinstance(race, OffPolicyRace) and race.also_three_steps:
        variants[f"`{name}`, ours with 3-step returns"] = changes | {"policy.n_step": 3}
    contenders = [functools.partial(time_ours, race, scale, each) for each in variants.values()]
    rivals = {race.rival: rival_of(name, scale, changes)}
    if race.rival == "SB3":
        rivals["SB3, tuned"] = functools.partial(time_peer, name, "tuned")
    turns = [[contender() for contender in (*contenders, *rivals.values())] for _ in range(rounds)]
    timings = dict(zip((*variants, *rivals), map(median, zip(*turns, strict=True)), strict=True))
    rows = []
    for label, rival in itertools.product(variants, rivals):
        ours, theirs = timings[label], timings[rival]
        ratio, is_judged = ours.speed / theirs.speed, race.must is not None and not rows
        cells = [label, f"{ours.speed:,.0f}", rival, f"{theirs.speed:,.0f}"]
        cells.append(f"{ratio:.2f}" + ", **missed**" * (is_judged and ratio < race.must))
        cells += [f"{race.must:.1f}", f"{race.aim:.1f}"] if is_judged else ["", ""]
        rows.append([*cells, f"{ours.peak_mb:,.0f}"])
    return rows


def setting(word: str) -> tuple[str, str]:
    key, value = word.split("=", 1)
    return key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--scale", type=float, default=1, help="of the steps that ours takes")
    parser.add_argument(
        "--set", nargs="+", type=setting, default=[], metavar="KEY=VALUE", help="overrides for ours"
    )
    options = parser.parse_args()
    print("| Workload | Ours | Rival | Its speed | Ratio | Must | Aim | Our peak MB |")
    print("|---" * 8 + "|", flush=True)
    skipped = []
    for name in options.workloads:
        try:
            for cells in rows_of(name, options.rounds, options.scale, dict(options.set)):
                print(f"| {' | '.join(cells)} |", flush=True)
        except UnavailableError as error:
            skipped.append(f"{name} was left out: {error}.")
    if skipped:
        print("", *skipped, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
