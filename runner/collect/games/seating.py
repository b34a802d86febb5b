"""Hands each turn of a pool's games to the players whose seats it concerns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runner.collect.actors import Actions, Actor
from runner.collect.collector import Collector
from runner.collect.games.pairings import SELF, Pairings
from runner.collect.games.players import Lineup
from runner.collect.steps import Step
from runner.core.spaces import Array
from runner.core.spaces.roster import Roster
from runner.envs.pools.base import Ended, Pool

OPENING = "opening"


class Seating(Actor):
    """Chooses a move for each game, from the players that its pairing has put in its seats.

    `lineups` has `self` and each opponent by name. With `opening` steps, the lineup of that name
    plays every seat for so many steps of each game.
    """

    def __init__(
        self,
        roster: Roster,
        num_games: int,
        lineups: Mapping[str, Lineup],
        pairings: Pairings,
        opening: int = 0,
    ) -> None:
        self.roster, self.lineups, self.pairings = roster, lineups, pairings
        self.opening, self._places = opening, {name: n for n, name in enumerate(lineups)}
        self._players = [(n, p) for n, each in enumerate(lineups.values()) for p in each.players]
        shape = num_games, len(roster.names)
        self._lineup_of = np.zeros(shape, int)  # for each agent of each game
        self._is_open = np.zeros(shape, bool)  # the agent's episode has begun, and not ended
        self.numbers, self._steps = np.zeros((2, num_games), int)  # of each env's game
        self.games = 0  # that have begun
        self.warm_up = 0  # steps for which the learner is yet to act at random
        self._moves = np.zeros(num_games, roster.move_type)
        self._bytes = self._moves.view(np.uint8).reshape(num_games, -1)

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        for game in env_ids:
            self.numbers[game], self._steps[game] = self.games, 0
            self.games += 1
            self._bytes[game] = 0  # so that equal games have equal moves
            self._seat(game)

    def _seat(self, game: int) -> None:
        if self._is_open[game].any():  # the game was cut short or lost, or its opening is over
            left = self._is_open & self._only([game])
            for place, player in self._players:
                player.abandon(player.seats.among(left & (self._lineup_of == place)))
            self._is_open[game] = False
        if self._steps[game] < self.opening:
            self._lineup_of[game] = self._places[OPENING]
            return
        _, opponent = self.pairings.pairing(number := int(self.numbers[game]))
        self._lineup_of[game] = self._places[opponent]
        self._lineup_of[game, self.pairings.own_agents(number)] = self._places[SELF]
        self.lineups[opponent].join(game)

    def _only(self, games: Sequence[int]) -> Array:
        """Return flags of [envs, 1], which are true for these games."""
        flags = np.zeros((len(self.numbers), 1), bool)
        flags[games] = True
        return flags

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        turns = self.roster.turns(obs)
        due = turns["acts"] & self._only(env_ids)
        early = env_ids[: self.warm_up]
        self.warm_up -= len(early)
        for place, player in self._players:
            own = due & (self._lineup_of == place)
            if not len(seats := player.seats.among(own)):
                continue
            if len(new := player.seats.among(own & ~self._is_open)):
                player.begin(turns, new)
            # Games come in order, so the early ones' seats are the first.
            at_random = len(player.seats.among(own & self._only(early))) if early else 0
            player.act(self._moves, seats, at_random)
        self._is_open |= due
        return self._bytes, self._bytes, None

    def hear(self, step: Step, envs: Pool) -> None:
        """Complete the rows that a step of the games has decided, and score those that it ends."""
        turns = self.roster.turns(envs.rows["next_obs"])
        waiting = self._is_open & self._only(step.env_ids)
        ended = waiting & (turns["terminated"] | turns["truncated"])
        decided = ended | (waiting & turns["acts"])
        for place, player in self._players:
            if len(seats := player.seats.among(decided & (self._lineup_of == place))):
                player.finish(turns, seats, envs.infos)
        self._is_open &= ~ended
        for game, whole in step.episodes.items():
            number, returns = int(self.numbers[game]), turns["returns"][game]
            step.episodes[game] = self.pairings.episode(number, returns, whole)
        for game in step.env_ids if self.opening else ():
            self._steps[game] += 1
            if self._steps[game] == self.opening:
                self._seat(game)

    def state_dict(self) -> dict[str, Any]:
        """The learner's own players are saved with their trainers."""
        return {
            "lineups": {name: v.state_dict() for name, v in self.lineups.items() if name != SELF},
            "lineup_of": self._lineup_of,
            "is_open": self._is_open,
            "numbers": self.numbers,
            "moves": self._bytes,
            "counts": (self.games, self.warm_up),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state["lineups"].items():
            self.lineups[name].load_state_dict(saved)
        self._lineup_of[:], self._is_open[:] = state["lineup_of"], state["is_open"]
        self.numbers[:], self._bytes[:] = state["numbers"], state["moves"]
        self.games, self.warm_up = state["counts"]


class GameCollector(Collector):
    """Takes exact numbers of the games' steps, or of whole games. Each player stores its own."""

    def __init__(
        self, envs: Pool, seating: Seating, on_step: Callable[[Step], None] | None = None
    ) -> None:
        super().__init__(envs, seating, on_step=on_step)
        self._seating = seating

    def _pass_on(self, env_ids: list[int], ended: Ended) -> Step:
        step = super()._pass_on(env_ids, ended)
        self._seating.hear(step, self.envs)
        return step
