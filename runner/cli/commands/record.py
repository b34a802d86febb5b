"""Write what a run's agent does as a dataset for offline training."""

import argparse
import math

from runner.cli import arguments
from runner.launch.saved import SavedRun
from runner.terminal import console


def _noise(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number, 0 or more")


def main(words: list[str]) -> int:
    """Run `record`, and return its exit status."""
    parser = arguments.Parser("record", __doc__)
    parser.add_run()
    parser.add_argument("--steps", type=arguments.count, required=True, metavar="N")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--output", type=arguments.new_file, metavar="FILE", help="an HDF5 file")
    where.add_argument("--minari", metavar="ID", help="a Minari dataset, such as maze/expert-v0")
    parser.add_argument(
        "--noise",
        type=_noise,
        default=0.0,
        metavar="X",
        help="the deviation of Gaussian noise on continuous actions, scaled to [-1, 1], or the "
        "chance of a random discrete action; 0 by default",
    )
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="S", help="0 by default")
    options = parser.parse_args(words)
    run = SavedRun.find(options.run)

    from runner.datasets import minari_format
    from runner.deploy.recording import record, spec_of

    path = options.output or minari_format.check_new(options.minari)
    data, summary = record(run, options.steps, options.seed, options.noise)
    if options.output:
        data.save(path)
    else:
        minari_format.write(data, options.minari, spec_of(data), run.config()["policy"]["_target_"])
    count, mean = len(summary.episodes), console.number(summary.return_mean)
    ended = (
        f"{count:,} whole episodes, with a mean return of {mean}" if count else "no episode ended"
    )
    console.out.print(f"Wrote {summary.steps:,} steps to {path}: {ended}.")
    train = console.command("policy=bc", f"dataset={options.output or options.minari}")
    console.out.print(f"Train on it:  {train}")
    return 0
