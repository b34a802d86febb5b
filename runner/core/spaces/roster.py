"""The agents of a game, and the records in which a pool carries all of theirs at once.

A pool knows one observation and one action for each env. For a game, these are the bytes of a
turn and of a move. So every pool steps, saves and replays a game as it does any other env.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Array, Space
from runner.core.spaces.records import action_type, record_type

STATE = "state"


@dataclass(frozen=True)
class Roster:
    """A game's agents, each with its spaces. Agents go by their place in `names`.

    A turn says for each agent whether it `acts` now, or has just `terminated` or been `truncated`.
    If so, it has that agent's `obs`, and its `reward` since it last acted. `returns` are those of
    the game so far. A move has an action for each agent that acts.
    """

    names: tuple[str, ...]
    observation_spaces: tuple[Space, ...]
    action_spaces: tuple[Space, ...]
    is_turn_based: bool
    state_space: Space | None = None  # if turns carry the env's `state()`

    @cached_property
    def kinds(self) -> list[list[int]]:
        """The agents that have equal spaces. A record holds each kind's values as one array."""
        pairs = list(zip(self.observation_spaces, self.action_spaces, strict=True))
        kinds: list[list[int]] = []
        for agent, pair in enumerate(pairs):
            if (kind := next((each for each in kinds if pairs[each[0]] == pair), None)) is None:
                kinds.append(kind := [])
            kind.append(agent)
        return kinds

    @cached_property
    def places(self) -> dict[int, tuple[str, int]]:
        """For each agent, the field of its kind, and its place in that field."""
        kinds = enumerate(self.kinds)
        return {agent: (str(n), place) for n, kind in kinds for place, agent in enumerate(kind)}

    @cached_property
    def turn_type(self) -> np.dtype[Any]:
        each = (len(self.names),)
        fields: list[Any] = [
            ("obs", self._by_kind(list(map(record_type, self.observation_spaces))))
        ]
        fields += [(name, np.float64, each) for name in ("reward", "returns")]
        fields += [(name, bool, each) for name in ("acts", "terminated", "truncated")]
        fields += [] if self.state_space is None else [(STATE, record_type(self.state_space))]
        return np.dtype(fields, align=True)

    @cached_property
    def move_type(self) -> np.dtype[Any]:
        return self._by_kind([action_type(each, for_env=True) for each in self.action_spaces])

    def _by_kind(self, types: list[np.dtype[Any]]) -> np.dtype[Any]:
        fields = [(str(n), types[kind[0]], (len(kind),)) for n, kind in enumerate(self.kinds)]
        return np.dtype(fields, align=True)

    def turns(self, observations: Array) -> Array:
        """Return a pool's observations as turns, in the same memory."""
        return observations.view(self.turn_type)[:, 0]


class TurnSpace(spaces.Box):
    """The bytes of a turn: what a game shows to a pool."""

    def __init__(self, roster: Roster) -> None:
        super().__init__(0, 255, (roster.turn_type.itemsize,), np.uint8)
        self.roster = roster

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TurnSpace) and self.roster == other.roster

    def __repr__(self) -> str:
        roster = self.roster
        kinds = ((kind[0], ", ".join(roster.names[each] for each in kind)) for kind in roster.kinds)
        return "; ".join(
            f"{names}: {roster.observation_spaces[first]} and {roster.action_spaces[first]}"
            for first, names in kinds
        )


def roster_of(space: Space) -> Roster | None:
    """Return the roster behind a pool's observation space, or None if its envs are no games."""
    return space.roster if isinstance(space, TurnSpace) else None
