"""Env steps per second, ours beside the peers', in turns on one core. `make bench` runs it."""

import argparse
import statistics
from collections import defaultdict

from measure import PEERS_PYTHON, ROOT, measure, scratch, steady_speed, train
from stopwatch import read_speed
from workloads import ROLLOUT, WARMUP_STEPS, WORKLOADS

PEERS = ("stable_baselines3", "tianshou", "sbx")
CONTENDERS = ("compiled", "eager", *PEERS)


def speed_of(contender: str, name: str) -> tuple[float, float]:
    """Steps per second, and peak memory in MB."""
    work = WORKLOADS[name]
    with scratch() as folder:
        if contender in PEERS:
            script = str(ROOT / "benchmarks/peers.py")
            done = measure([str(PEERS_PYTHON), script, contender, name], folder)
            return read_speed(done.output), done.peak_mb
        steps = work.steps
        if contender == "eager":
            unit = ROLLOUT if work.algorithm == "ppo" else WARMUP_STEPS
            steps = max(3, steps // 6 // unit) * unit
        done, points = train([*work.overrides(steps), f"engine.mode={contender}"], folder)
        return steady_speed(points), done.peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    print(
        "| Workload | Compiled | Eager | SB3 | Tianshou | SBX | Compiled / SB3 (must, aim) "
        "| Eager / SB3 | Compiled / SBX | Peak MB |\n" + "|---" * 10 + "|"
    )
    for name in options.workloads:
        speeds, peaks = defaultdict(list), defaultdict(list)
        for _ in range(options.rounds):
            for contender in CONTENDERS:
                speed, peak = speed_of(contender, name)
                speeds[contender].append(speed)
                peaks[contender].append(peak)
        ours, eager, sb3, _, sbx = medians = [statistics.median(speeds[c]) for c in CONTENDERS]
        work = WORKLOADS[name]
        cells = [name, *(f"{speed:,.0f}" for speed in medians)]
        cells += [f"{ours / sb3:.1f} ({work.must}, {work.aim})", f"{eager / sb3:.1f}"]
        cells += [f"{ours / sbx:.1f}", f"{max(peaks['compiled']):.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
