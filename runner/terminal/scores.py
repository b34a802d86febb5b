"""What the user sees of one agent's evaluation."""

import logging
import re
from pathlib import Path
from typing import Any

from runner.collect.games.pairings import OUTCOMES
from runner.config.games import listed
from runner.launch.opponents import by_label
from runner.report import labels, statistics
from runner.report.statistics import Estimate
from runner.runs.evaluations import Evaluation
from runner.runs.folder import RunFolder
from runner.terminal import console
from runner.terminal.console import number
from runner.tracking.base import flat_settings

log = logging.getLogger(__name__)


def keep(scored: Evaluation, folder: RunFolder) -> Path | None:
    """Keep the scores with their run and return their file, or warn that they cannot be kept."""
    try:
        return scored.keep(folder)
    except OSError as error:
        log.warning(f"The scores are not kept, so `report` will lack them: {error}")
        return None


def env_of(scored: Evaluation) -> str:
    """Return the env that was played, with its arguments."""
    settings = flat_settings(scored.settings)
    keys = [key for key in settings if key.startswith("env.kwargs.")]
    keys += ["env.max_episode_steps"] * (settings.get("env.max_episode_steps", "null") != "null")
    name = labels.describe(settings["env.id"], settings, keys)
    opponents = by_label(listed(scored.settings.get("test_opponent")))[1]
    steps = scored.settings.get("opponent_steps", {})
    named = [f"{each} (step {steps[each]:,})" if each in steps else each for each in opponents]
    return f"{name}, against {' and '.join(named)}" if named else name


def mean_as_json(estimate: Estimate) -> dict[str, Any]:
    """Return a mean and its interval, which is None for a single value."""
    return {"mean": estimate.value, "interval": None if estimate.low is None else estimate[1:]}


def as_json(scored: Evaluation) -> dict[str, Any]:
    """Return what `--json` prints of one evaluation."""
    return {
        "returns": scored.returns,
        "lengths": scored.lengths,
        **mean_as_json(statistics.mean(scored.returns)),
        "success_rate": scored.metrics.get("test/success_rate"),
        "info": {
            key: mean_as_json(statistics.mean(values)) | {"values": values}
            for key, values in scored.info.items()
        },
        "step": scored.step,
        "env": {key: scored.settings["env"][key] for key in ("id", "kwargs", "max_episode_steps")},
    }


def tell(scored: Evaluation) -> None:
    """Print the scores as sentences."""
    say, episodes, metrics = console.out.print, len(scored.returns), scored.metrics
    if episodes == 1:
        say(f"Return {number(scored.returns[0])} in one episode, of {scored.lengths[0]:,} steps.")
    else:
        say(f"Mean return {_with_interval(scored.returns)} over {episodes:,} episodes.")
        deviation, length = number(metrics["test/return_std"]), number(metrics["test/length"])
        say(f"Deviation {deviation}. Mean length {length} steps.")
    if (share := metrics.get("test/success_rate")) is not None:
        rate = statistics.proportion(round(share * episodes), episodes)
        say(f"Success rate {rate.value:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%}).")
    told = _tell_of_games(scored.info) if "test_opponent" in scored.settings else set()
    for key, values in scored.info.items():
        if key in told:
            continue
        some = f", in the {len(values):,} of {episodes:,} episodes that gave it"
        say(f"Mean info/{key} {_with_interval(values)}{some * (len(values) < episodes)}.")


def _tell_of_games(info: dict[str, list[float]]) -> set[str]:
    """Print the wins, draws and losses, and return the keys of the info that this has covered."""
    told = set()
    parts = [
        key.removesuffix("win") for key in info if re.fullmatch(r"((as|against)_.+/)?win", key)
    ]
    for part in sorted(parts):
        wins, draws, losses = (round(sum(info[part + outcome])) for outcome in OUTCOMES)
        rate = statistics.proportion(wins, wins + draws + losses)
        start = part[0].upper() + part[1:-1].replace("_", " ", 1) + ": won" if part else "Won"
        console.out.print(
            f"{start} {wins:,}, drew {draws:,} and lost {losses:,}. Win rate {rate.value:.1%} "
            f"(95% interval {rate.low:.1%} to {rate.high:.1%})."
            + (f" Mean return {_with_interval(info[part + 'return'])}." if part else "")
        )
        told |= {part + key for key in (*OUTCOMES, "return")}
    return told


def _with_interval(values: list[float]) -> str:
    mean, low, high = map(number, statistics.mean(values))
    return f"{mean} (95% interval {low} to {high})" if len(values) > 1 else mean
