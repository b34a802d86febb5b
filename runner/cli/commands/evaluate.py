"""Score the best agent of a run, or of each run in a sweep, on new episodes; or rate players."""

import argparse
import json
import os
import re

from runner.cli import arguments
from runner.core.errors import UsageError
from runner.launch.saved import SavedRun
from runner.terminal import console
from runner.terminal.console import number


def main(words: list[str]) -> int:
    """Run `evaluate`, and return its exit status."""
    parser = arguments.Parser("evaluate", __doc__)
    parser.add_argument(
        "run",
        metavar="RUN_OR_SWEEP",
        help="a run's or a sweep's folder or MLflow id, or a checkpoint",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help="on top of the test envs' settings, such as +test_env.kwargs.split=test. In a game, "
        "opponent=PLAYER; or further players without a key, to rate them all",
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
    console.show_log(console.err)  # the output is the result alone
    words = options.overrides
    players = [word for word in words if os.path.exists(word) or not re.match(r"~|.*=", word)]
    if players:
        if options.video:
            raise UsageError(f"--video films one pair. Write opponent={players[0]}.")

        from runner.cli.ratings import rate

        overrides = [word for word in words if word not in players]
        counts = options.episodes, options.seed
        return rate([options.run, *players], overrides, *counts, as_json=options.json)
    if not run.folder.is_sweep():
        return _one_run(run, options)
    if options.video:
        raise UsageError(f"--video films one run. Name one of those in {options.run}.")

    from runner.cli.sweep_scores import evaluate_sweep

    asked = options.overrides, options.episodes, options.seed
    return evaluate_sweep(run.folder.path, *asked, as_json=options.json)


def _one_run(run: SavedRun, options: argparse.Namespace) -> int:
    from runner.deploy import evaluation, video
    from runner.terminal import scores

    config = evaluation.with_env_settings(run, options.overrides)
    if options.video:  # first, since MuJoCo picks its renderer when it is imported
        score = video.film(run, config, options.seed, options.video)
        content = f"an episode with a return of {number(score)}"
        if score is None:
            content = f"the first {video.MOST_FRAMES:,} frames of an episode"
        console.err.print(f"Wrote {options.video}: {content}.")
    scored = evaluation.score(run, config, options.episodes, options.seed)
    console.err.print(f"The agent of step {scored.step:,}, on {scores.env_of(scored)}.")
    if options.json:
        print(json.dumps(scores.as_json(scored), default=str))
    else:
        scores.tell(scored)
    if file := scores.keep(scored, run.folder):
        console.err.print(f"Kept in {console.short(file)}")
    return 0
