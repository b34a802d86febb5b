"""Test games, and warnings where their scores would mislead."""

import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64_intdigest

from runner.collect.collector import Collector
from runner.collect.games.seating import GameCollector, Seating
from runner.collect.steps import Step, Summary
from runner.envs.pools.base import Pool
from runner.training.game_doubts import PlayedGame, doubts_about_means, doubts_about_rules
from runner.training.tester import BaseTester

log = logging.getLogger(__name__)


class GameTester(BaseTester):
    """Plays test games as a Seating pairs them. `played` holds those of the last test."""

    def __init__(self, seating: Seating, envs: Pool, max_steps: int | None) -> None:
        super().__init__(envs, max_steps, watches_bounds=False)
        self.seating, self.played = seating, list[PlayedGame]()
        self.warns, self._told = True, set[str]()
        self.doubts_about_setup: list[str] = []  # those of `doubts` that hold for any single game

    def test(self, episodes: int, seed: int, poll: Callable[[], None] = lambda: None) -> Summary:
        summary, seating = super().test(episodes, seed, poll), self.seating
        setup = [doubt for each in seating.lineups.values() for doubt in each.doubts]
        setup += doubts_about_rules(self.played, seating.pairings, seating.opening)
        self.doubts_about_setup = setup
        self.doubts = [*setup, *doubts_about_means(self.played, seating.pairings)]
        for doubt in (each for each in self.doubts if self.warns and each not in self._told):
            self._told.add(doubt)
            log.warning(doubt)
        return summary

    def _collector(self, on_step: Callable[[Step], None]) -> Collector:
        seating, digests = self.seating, defaultdict[int, int](int)
        seating.games, self.played = 0, []

        def watch(step: Step) -> None:
            on_step(step)
            for game, row in zip(step.env_ids, step.rows, strict=True):
                content = row["action"].tobytes() + row["next_obs"].tobytes()
                digests[game] = xxh3_64_intdigest(content, digests[game])
            for game, episode in step.episodes.items():
                returns = seating.roster.turns(self.envs.rows["next_obs"])["returns"][game]
                side, opponent = seating.pairings.pairing(int(seating.numbers[game]))
                digest, length = digests.pop(game), episode.length
                self.played.append(PlayedGame(side, opponent, digest, length, returns.tolist()))

        return GameCollector(self.envs, seating, watch)

    def state_dict(self) -> dict[str, Any] | None:
        weights = {name: each.weights() for name, each in self.seating.lineups.items()}
        return {"tests": super().state_dict(), "opponents": weights}

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        for name, saved in state["opponents"].items():
            self.seating.lineups[name].load_weights(saved)
        return super().load_state_dict(state["tests"]) if state["tests"] else []
