"""What leaving zeros out of wide matrix products gains on this processor, in turns on one core."""

import argparse
import statistics

from measure import scratch, steady_speed, train
from workloads import WORKLOADS


def speed(skip_zeros: int) -> float:
    work = WORKLOADS["sac-256"]
    words = [*work.overrides(work.steps), "engine.mode=compiled"]
    with scratch() as folder:
        _, points = train(words, folder, CXX=f"g++ -DSKIP_ZEROS={skip_zeros}")
    return steady_speed(points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = [(speed(0), speed(1)) for _ in range(parser.parse_args().rounds)]
    for dense, sparse in rounds:
        print(f"{dense:.0f} steps/s with the zeros, and {sparse:.0f} without")
    print(f"Median ratio: {statistics.median(sparse / dense for dense, sparse in rounds):.2f}")


if __name__ == "__main__":
    main()
