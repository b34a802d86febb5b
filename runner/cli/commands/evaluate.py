"""Score a run's best agent on new episodes."""

import json
from typing import TYPE_CHECKING

from runner.cli import arguments, terminal
from runner.cli.terminal import number
from runner.config.saved import SavedRun

if TYPE_CHECKING:
    from runner.collect.steps import Summary


def main(words: list[str]) -> int:
    parser = arguments.Parser("evaluate", __doc__)
    parser.add_run()
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="such as +env.kwargs.g=12"
    )
    parser.add_argument(
        "--episodes", type=arguments.count, default=100, metavar="N", help="100 by default"
    )
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="S", help="0 by default")
    parser.add_argument(
        "--video",
        type=arguments.new_file_ending_in(".mp4", ".gif"),
        metavar="FILE",
        help="film one of the episodes, as .mp4 or .gif",
    )
    parser.add_argument("--json", action="store_true", help="print every return and length")
    options = parser.parse_intermixed_args(words)
    run = SavedRun.find(options.run)
    terminal.show_log(terminal.err)  # the output is the result alone

    from runner.analysis import evaluation, video

    config = evaluation.with_env_settings(run, options.overrides)
    if options.video:  # first, since MuJoCo picks its renderer when it is imported
        score = video.film(run, config, options.seed, options.video)
        content = f"an episode with a return of {number(score)}"
        if score is None:
            content = f"the first {video.MOST_FRAMES:,} frames of an episode"
        terminal.err.print(f"Wrote {options.video}: {content}.")
    summary = evaluation.evaluate(run, config, options.episodes, options.seed)
    (_print_json if options.json else _print_sentences)(summary)
    return 0


def _print_json(summary: "Summary") -> None:
    from runner.analysis import statistics

    mean, low, high = statistics.mean(summary.returns)
    content = {
        "returns": summary.returns,
        "lengths": summary.lengths,
        "mean": mean,
        "interval": None if low is None else [low, high],
        "success_rate": summary.success_rate,
    }
    print(json.dumps(content))


def _print_sentences(summary: "Summary") -> None:
    from runner.analysis import statistics

    say, episodes = terminal.out.print, len(summary.episodes)
    mean, low, high = map(number, statistics.mean(summary.returns))
    length = number(summary.length_mean)
    if episodes == 1:
        say(f"Return {mean} in one episode, of {summary.steps:,} steps.")
    else:
        say(f"Mean return {mean} (95% interval {low} to {high}) over {episodes:,} episodes.")
        say(f"Deviation {number(summary.return_std)}. Mean length {length} steps.")
    if summary.success_rate is not None:
        rate = statistics.proportion(round(summary.success_rate * episodes), episodes)
        say(f"Success rate {rate.value:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%}).")
