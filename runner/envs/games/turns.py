"""Writes a game's turn, and holds each value that goes into it to its space."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.spaces import Array
from runner.core.spaces.conformance import MisfitError, checker, choice_checker
from runner.core.spaces.masks import MASK, with_mask
from runner.core.spaces.records import packer
from runner.core.spaces.roster import STATE, Roster
from runner.envs.wrappers.contract import check_flag


class TurnWriter:
    """Fills `bytes` with one turn after another. `takes_masks` flags who has them in its info."""

    def __init__(self, roster: Roster, takes_masks: Sequence[bool]) -> None:
        self._roster, self._takes_masks = roster, takes_masks
        self.bytes: Array = np.zeros(roster.turn_type.itemsize, np.uint8)
        self._record = record = self.bytes.view(roster.turn_type)
        self._rewards, self.returns = record["reward"][0], record["returns"][0]
        self._acts = record["acts"][0]
        self._terminated, self._truncated = record["terminated"][0], record["truncated"][0]
        self._kinds = {name: record["obs"][name][0] for name, _ in roster.places.values()}
        pairs = zip(roster.observation_spaces, roster.action_spaces, strict=True)
        self._codecs = [(checker(*each), choice_checker(*each), packer(each[0])) for each in pairs]
        if (state := roster.state_space) is not None:
            self._check_state, self._pack_state = checker(state, field=STATE), packer(state)

    def acting(self) -> list[int]:
        """Return the agents that act in this turn."""
        agents: list[int] = self._acts.nonzero()[0].tolist()
        return agents

    def begin_next(self) -> None:
        """Begin a turn in which nobody has anything to do yet."""
        self._acts[:] = self._terminated[:] = self._truncated[:] = False

    def truncate_acting(self) -> None:
        """End the episodes of the agents that were to act."""
        self._truncated |= self._acts
        self._acts[:] = False

    def earn(self, agent: int, reward: Any) -> float:
        """Add a reward to the agent's return, and return it as a float."""
        number = reward
        if not isinstance(reward, float | int):
            is_one = np.size(reward) == 1 and np.asarray(reward).dtype.kind in "biuf"
            number = np.asarray(reward).item() if is_one else math.nan
        if not math.isfinite(number):
            name = self._roster.names[agent]
            raise MisfitError(f"{name}'s reward is {reward!r}, and must be one finite number")
        if number:
            self.returns[agent] += number
        return float(number)

    def report(
        self,
        agent: int,
        obs: Any,
        reward: float,
        flags: tuple[Any, Any],
        info: Mapping[str, Any],
    ) -> None:
        """Write that the agent acts next, or by its two `flags` is terminated or truncated."""
        terminated, truncated = flags
        try:
            if terminated is not False or truncated is not False:
                check_flag("terminated", terminated)
                check_flag("truncated", truncated)
            has_ended = bool(terminated or truncated)
            if not (obs is None and terminated):  # nothing is bootstrapped from that one
                self._observe(agent, obs, info, has_ended=has_ended)
        except ValueError as error:
            raise MisfitError(f"{self._roster.names[agent]}'s {error}") from error
        self._rewards[agent] = reward
        if has_ended:
            self._terminated[agent], self._truncated[agent] = bool(terminated), bool(truncated)
        elif self._terminated[agent] or self._truncated[agent]:
            raise MisfitError(
                f"{self._roster.names[agent]} has ended, and is back in the same step"
            )
        else:
            self._acts[agent] = True

    def _observe(self, agent: int, obs: Any, info: Mapping[str, Any], *, has_ended: bool) -> None:
        check, check_choice, pack = self._codecs[agent]
        if self._takes_masks[agent]:
            obs = with_mask(self._roster.action_spaces[agent], obs, info)
        check(obs)
        if check_choice and not has_ended:
            check_choice(obs)
        kind, place = self._roster.places[agent]
        stored = self._kinds[kind]
        stored[place] = pack(obs) if pack else obs
        if check_choice and has_ended and not stored[MASK][place].any():
            stored[MASK][place] = 1  # a target may still bootstrap from here

    def write_state(self, state: Any) -> None:
        """Write what the env's `state()` has returned."""
        self._check_state(state)
        self._record[STATE][0] = self._pack_state(state) if self._pack_state else state
