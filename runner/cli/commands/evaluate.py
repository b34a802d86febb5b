"""Score a run's best agent on new episodes."""

import json

from runner.cli import arguments, terminal
from runner.config.saved import SavedRun


def main(words: list[str]) -> int:
    parser = arguments.Parser("evaluate", __doc__)
    parser.add_run()
    parser.add_argument(
        "--episodes", type=arguments.count, default=100, metavar="N", help="100 by default"
    )
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="S", help="0 by default")
    parser.add_argument("--json", action="store_true", help="print every return and length")
    options = parser.parse_args(words)
    run = SavedRun.find(options.run)
    terminal.show_log(terminal.err)  # the output is the result alone

    from runner.analysis.evaluation import evaluate

    summary = evaluate(run, options.episodes, options.seed)
    if options.json:
        print(json.dumps({"returns": summary.returns, "lengths": summary.lengths}))
    else:
        mean, deviation = terminal.number(summary.return_mean), terminal.number(summary.return_std)
        terminal.out.print(
            f"Mean return {mean} (deviation {deviation}) over {options.episodes} episodes, "
            f"of {terminal.number(summary.length_mean)} steps on average."
        )
    return 0
