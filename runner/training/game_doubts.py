"""What a test's games show to be amiss with its scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from runner.collect.games.pairings import SELF, Pairings

_ROUNDING = 1e-6
_ENOUGH = 4  # games, to tell that something always happens
_EVEN_ENOUGH = 20  # games of each pairing, beside which one more hardly counts


class PlayedGame(NamedTuple):
    """A finished test game. Two with one `digest` had the same moves and observations."""

    side: str
    opponent: str
    digest: int
    length: int
    returns: list[float]  # of each agent


def doubts_about_means(games: Sequence[PlayedGame], pairings: Pairings) -> Iterator[str]:
    """Yield a sentence for each way in which the means over these games would mislead."""
    opponents = [name for name in dict.fromkeys(pairings.opponents) if name != SELF]
    if not opponents and is_zero_sum([game.returns for game in games]):
        yield (
            "The agents' returns cancel out, so their mean says nothing, and neither does the "
            "choice of the best checkpoint. Test against a fixed side: test_opponent=random."
        )
    for name in opponents:
        if are_repeats([game for game in games if game.opponent == name]):
            yield (
                f"The games against {name} repeat themselves, so the scores stand for one game on "
                "each side. If no player acts at random, agents.test_opening=2 varies them."
            )
    cycle = len(pairings.sides) * len(pairings.opponents)
    if opponents and len(games) % cycle and 1 < len(games) < _EVEN_ENOUGH * cycle:
        yield (
            f"{len(games):,} test games cannot be shared equally among the sides and the "
            f"opponents, so some weigh more than others. Play a multiple of {cycle}."
        )


def doubts_about_rules(
    games: Sequence[PlayedGame], pairings: Pairings, opening: int
) -> Iterator[str]:
    """Yield a sentence for each setting that makes these games' results mean something else."""
    if opening and any(game.length <= opening for game in games):
        yield (
            f"Some test games end within agents.test_opening={opening}, so their results are "
            "those of random play. Lower it."
        )
    if set(pairings.opponents) != {SELF} and (mates := teammates_apart(games, pairings)):
        yield (
            f"{mates[0]} and {mates[1]} always earn the same, yet count as rivals, so their wins "
            "count as draws. If they are a team, put them in one of agents.sides."
        )


def are_repeats(games: Sequence[PlayedGame]) -> bool:
    """Return whether there are many games, and on each side all are the same."""
    sides = {game.side for game in games}
    courses = {(game.side, game.digest) for game in games}
    return bool(games) and len(courses) == len(sides) and len(games) >= _ENOUGH * len(sides)


def is_zero_sum(returns: Sequence[Sequence[float]]) -> bool:
    """Return whether these games, each with its agents' returns, show one's gain as another's loss.

    The returns must add up to one total in every game, and must vary or have both signs.
    """
    table = np.array(returns, float)
    if not table.size or not np.allclose(table.sum(1), table[0].sum(), atol=_ROUNDING):
        return False
    return bool(np.ptp(table, axis=0).max() > _ROUNDING or table.min() < 0 < table.max())


def teammates_apart(games: Sequence[PlayedGame], pairings: Pairings) -> tuple[str, str] | None:
    """Return two agents of different sides that always earn the same, and win some together."""
    if len(games) < _ENOUGH:
        return None
    table, alike = np.array([game.returns for game in games]), defaultdict(list)
    leads = (table == table.max(1, keepdims=True)) & (table > table.min(1, keepdims=True))
    for side in pairings.sides.values():
        for agent in (each for each in side if leads[:, each].any()):
            alike[table[:, agent].tobytes()].append((agent, side))
    for (first, side), *others in alike.values():
        for other in (agent for agent, _ in others if agent not in side):
            return pairings.names[first], pairings.names[other]
    return None
