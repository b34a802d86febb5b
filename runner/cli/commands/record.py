"""Write what a run's best agent does as a dataset for offline training."""

from runner.cli import arguments, terminal
from runner.config.saved import SavedRun


def main(words: list[str]) -> int:
    parser = arguments.Parser("record", __doc__)
    parser.add_run()
    parser.add_argument("--steps", type=arguments.count, required=True, metavar="N")
    parser.add_argument("--output", type=arguments.new_file, required=True, metavar="FILE")
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="S", help="0 by default")
    options = parser.parse_args(words)
    run = SavedRun.find(options.run)

    from runner.analysis.recording import record

    summary = record(run, options.steps, options.seed, options.output)
    terminal.out.print(
        f"Wrote {summary.steps:,} steps to {options.output}: {len(summary.episodes)} whole "
        f"episodes, with a mean return of {terminal.number(summary.return_mean)}."
    )
    env = run.config()["env"]["id"]
    train = terminal.command(f"env={env}", "policy=bc", f"dataset={options.output}")
    terminal.out.print(f"Train on it:  {train}")
    return 0
