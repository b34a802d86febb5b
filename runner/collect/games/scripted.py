"""An opponent that is a function of the user's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from runner.collect.actors import Actions, Actor
from runner.collect.games.seats import SeatPool
from runner.core.errors import TrainingError
from runner.core.spaces import Array, Space, leaves
from runner.core.spaces.conformance import MisfitError, bounds_of, checker
from runner.core.spaces.masks import MASK, UNMASKED, choice_sizes, has_mask, has_mask_beside
from runner.core.spaces.records import action_type, as_value, entry_at, pack
from runner.core.spaces.roster import Roster


class ScriptedActor(Actor):
    """Acts with a user's `function(observation, info)`, seat by seat, and checks its answers."""

    def __init__(
        self,
        function: Callable[[Any, dict[str, Any]], Any],
        name: str,
        seats: SeatPool,
        roster: Roster,
    ) -> None:
        self._function, self._name = function, name
        self._agents = [roster.names[agent] for agent in seats.agent_of]
        self._seen, self._space = seats.observation_space, seats.action_space
        self._check = checker(self._space, field="action")
        self._actions = np.zeros(seats.num_envs, action_type(self._space, for_env=True))

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        for seat in env_ids:
            value, info = as_value(self._seen, obs[[seat]]), {"agent": self._agents[seat]}
            if has_mask_beside(self._seen):
                value, info = value[UNMASKED], info | {MASK: value[MASK]}
            action = self._function(value, info)
            try:
                self._check(action)
                self._actions[seat] = pack(self._space, action)[0]
                if has_mask(self._seen) and not _is_allowed(self._space, action, obs[MASK][seat]):
                    raise MisfitError(f"action {action} is one that the {MASK} forbids")
            except MisfitError as error:
                raise TrainingError(
                    f"The opponent {self._name}, as {self._agents[seat]}: its {error}."
                ) from error
        return self._actions, self._actions, None


def _is_allowed(space: Space, action: Any, mask: Array) -> bool:
    """Return whether the mask allows the option that the action takes in each discrete part."""
    options = [
        option
        for path, leaf in leaves(space)
        if not isinstance(leaf, spaces.Box)
        for option in np.ravel(entry_at(space, action, path) - np.asarray(bounds_of(leaf)[0]))
    ]
    starts = np.cumsum([0, *choice_sizes(space)])[:-1]
    return bool(mask[starts + np.array(options, int)].all())
