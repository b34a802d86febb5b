"""`rlpd` on the offline benchmark's mixed Pendulum data, beside learners at the same env steps.

It shares --folder, its datasets and its kept results with offline.py.
"""

import argparse
import statistics
from pathlib import Path

from measure import ROOT
from offline import QUIET, facts_of, result_of, run_ours, write_job

ENV, STEPS = "Pendulum-v1", (1000, 2000)
# The last two have rlpd's sizes, rates and updates, so that they show what the data adds.
LEARNERS = {
    "`rlpd`": "policy=rlpd dataset={data}",
    "`sac`": "policy=sac",
    "`redq`, with `rlpd`'s preset": f"policy=redq preset=rlpd/{ENV}",
    "The same, with `buffer.load`": f"policy=redq preset=rlpd/{ENV} buffer.load={{data}}",
}


def mean_return(words: str, steps: int, seed: int, folder: Path) -> float:
    overrides = [word.format(data=folder / "mixed.hdf5") for word in words.split()]
    overrides += [f"env={ENV}", f"seed={seed}", f"trainer.total_steps={steps}", *QUIET]
    overrides += ["trainer.episode_per_test=0", "trainer.warmup_steps=100"]
    if not result_of(job := write_job(folder, "online", overrides)):
        run_ours(job, overrides)
    return result_of(job)["return"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "outputs/benchmarks/offline")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    options = parser.parse_args()
    facts_of(ENV, folder := options.folder.absolute() / ENV)
    print(f"| Env steps | {' | '.join(f'{n:,}' for n in STEPS)} |\n|---|{'---|' * len(STEPS)}")
    for name, words in LEARNERS.items():
        returns = ([mean_return(words, n, seed, folder) for seed in options.seeds] for n in STEPS)
        cells = (f"{statistics.fmean(each):.0f} ± {statistics.stdev(each):.0f}" for each in returns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
