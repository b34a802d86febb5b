"""`evaluate` on several players: each plays each other, and all are rated."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.cli.sweep_scores import by_number
from runner.core.errors import UsageError
from runner.deploy import evaluation, tournament
from runner.deploy.tournament import Match
from runner.launch.groups import is_of_game
from runner.launch.saved import SavedRun
from runner.report.ratings import ratings
from runner.report.sources import read_folders
from runner.report.table import TextTable
from runner.runs.folder import RunFolder
from runner.terminal import console, tables

_CAPTION = (
    "Elo ratings about a mean of 0, with 95% intervals. A lead of 200 means 76% of the points, "
    "where a draw counts half."
)
_REPEATS = (
    "Some pairs repeated their games, and the ratings count each such game once. If no player acts "
    "at random, agents.test_opening=2 varies them."
)


def rate(
    given: Sequence[str], overrides: Sequence[str], games: int, seed: int, *, as_json: bool
) -> int:
    """Play in the first run's game, print the ratings, and return the exit status."""
    names = [name for each in given for name in _runs_in(each)]
    if not is_of_game((first := SavedRun.find(names[0])).config()):
        raise UsageError(
            f"{given[1]} is not an override, which is written KEY=VALUE. Nor can it be a further "
            f"player, since {names[0]} was not trained on a game."
        )
    players = tournament.check_players(names)
    if any(word.startswith(("opponent=", "test_opponent=")) for word in overrides):
        raise UsageError("These players meet each other. Name a further one without opponent=.")
    config = evaluation.with_env_settings(first, overrides)

    def tell(match: Match) -> None:
        console.err.print(
            f"{names[match.first]} against {names[match.second]}: won {match.wins:,}, drew "
            f"{match.draws:,} and lost {match.losses:,}."
        )

    matches = tournament.play(config, players, games, seed, tell)
    rows = sorted(_standings(names, matches), key=lambda row: -row["rating"])
    notes = [_REPEATS] * any(match.distinct for match in matches)
    notes += dict.fromkeys(doubt for match in matches for doubt in match.doubts)
    if as_json:
        played = [
            m._asdict() | {"first": names[m.first], "second": names[m.second]} for m in matches
        ]
        print(json.dumps({"ratings": rows, "matches": played, "notes": notes}))
        return 0
    lines = [
        [
            row["player"],
            "{:.0f} [{:.0f}, {:.0f}]".format(*map(round, (row["rating"], *row["interval"]))),
            *(f"{row[key]:,}" for key in ("wins", "draws", "losses")),
        ]
        for row in rows
    ]
    headings = ["player", "rating", "won", "drew", "lost"]
    console.err.print()
    tables.show(TextTable(headings, lines, range(1, 5), _CAPTION, notes, []))
    return 0


def _runs_in(name: str) -> list[str]:
    """Return a sweep's runs that have an agent, or else the one player that the name is."""
    if not RunFolder(path := Path(name).expanduser()).is_sweep():
        return [name]
    folders = [run.folder for run in sorted(read_folders([path]).runs, key=by_number)]
    found = [console.short(each.path) for each in folders if each and each.best_file.exists()]
    if not found:
        raise UsageError(f"No run of {name} has an agent yet.")
    return found


def _standings(names: list[str], matches: list[Match]) -> list[dict[str, Any]]:
    points, counts = np.zeros((len(names), len(names))), np.zeros((len(names), 3), int)
    for first, second, wins, draws, losses, distinct, _ in matches:
        weight = 1 if distinct is None else distinct / (wins + draws + losses)
        points[first, second] = weight * (wins + draws / 2)
        points[second, first] = weight * (losses + draws / 2)
        counts[first] += wins, draws, losses
        counts[second] += losses, draws, wins
    values, lows, highs = (each.tolist() for each in ratings(points))
    return [
        {"player": name, "rating": value, "interval": [low, high]}
        | dict(zip(("wins", "draws", "losses"), own, strict=True))
        for name, value, low, high, own in zip(
            names, values, lows, highs, counts.tolist(), strict=True
        )
    ]
