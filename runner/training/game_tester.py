"""Test games, and warnings where their scores would mislead."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from runner.collect.collector import Collector
from runner.collect.games.pairings import SELF
from runner.collect.games.seating import GameCollector, Seating
from runner.collect.steps import Step, Summary
from runner.envs.pools.base import Pool
from runner.training.tester import BaseTester

log = logging.getLogger(__name__)


class GameTester(BaseTester):
    """Plays test games as a Seating pairs them."""

    def __init__(self, seating: Seating, envs: Pool, max_steps: int | None) -> None:
        super().__init__(envs, max_steps, watches_bounds=False)
        self.seating = seating
        self.warns, self._told = True, set[str]()
        self.courses = defaultdict[str, Counter[int]](Counter)  # digests of games, by opponent
        self._returns: list[Any] = []  # of each agent, in the games against itself

    def test(self, episodes: int, seed: int, poll: Callable[[], None] = lambda: None) -> Summary:
        summary = super().test(episodes, seed, poll)
        self.doubts = self._doubts()
        for doubt in (each for each in self.doubts if self.warns and each not in self._told):
            self._told.add(doubt)
            log.warning(doubt)
        return summary

    def _collector(self, on_step: Callable[[Step], None]) -> Collector:
        seating, digests = self.seating, defaultdict[int, int](int)
        seating.games, self._returns = 0, []
        self.courses.clear()

        def watch(step: Step) -> None:
            on_step(step)
            for game, obs in zip(step.env_ids, step.rows["next_obs"], strict=True):
                digests[game] = xxh3_64_intdigest(obs.tobytes(), digests[game])
            for game in step.episodes:
                _, opponent = seating.pairings.pairing(int(seating.numbers[game]))
                self.courses[opponent][digests.pop(game)] += 1
                if opponent == SELF:
                    turn = seating.roster.turns(self.envs.rows["next_obs"])[game]
                    self._returns.append(turn["returns"].copy())

        return GameCollector(self.envs, seating, watch)

    def _doubts(self) -> list[str]:
        sides = len(self.seating.pairings.sides)
        doubts = [
            f"The games against {name} repeat themselves, since neither side acts at random. So "
            "the scores stand for one game on each side. agents.test_opening=2 varies them."
            for name, courses in self.courses.items()
            if name != SELF and len(courses) <= sides and courses.total() >= 4 * sides
        ]
        if len(self._returns) == self.seating.games and is_zero_sum(self._returns):
            doubts.append(
                "The agents' returns cancel out, so their mean says nothing, and neither does the "
                "choice of the best checkpoint. Test against a fixed side: test_opponent=random."
            )
        return doubts

    def state_dict(self) -> dict[str, Any] | None:
        weights = {name: each.weights() for name, each in self.seating.lineups.items()}
        return {"tests": super().state_dict(), "opponents": weights}

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        for name, saved in state["opponents"].items():
            self.seating.lineups[name].load_weights(saved)
        return super().load_state_dict(state["tests"]) if state["tests"] else []


def is_zero_sum(returns: list[Any]) -> bool:
    """Return whether these games, each with its agents' returns, show one's gain as another's loss.

    The returns must add up to one total in every game, and must vary or have both signs.
    """
    table = np.array(returns, float)
    if not table.size or not np.allclose(table.sum(1), table[0].sum(), atol=1e-6):
        return False
    return bool(np.ptp(table, axis=0).max() > 1e-6 or table.min() < 0 < table.max())
