"""Recurrent PPO's env steps per second, beside sb3-contrib's, in turns on one core."""

import argparse
import statistics

from measure import PEERS_PYTHON, ROOT, measure, scratch, steady_speed, train
from stopwatch import read_speed
from workloads import RECURRENT


def one_round(name: str) -> tuple[float, float]:
    with scratch() as folder:
        _, points = train(RECURRENT[name].overrides(), folder)
        peer = [str(PEERS_PYTHON), str(ROOT / "benchmarks/peers.py"), "sb3_contrib", name]
        return steady_speed(points), read_speed(measure(peer, folder).output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    print("| Workload | Compiled | sb3-contrib | Ratio |\n" + "|---" * 4 + "|")
    for name in RECURRENT:
        ours, theirs = map(statistics.median, zip(*(one_round(name) for _ in rounds), strict=True))
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
