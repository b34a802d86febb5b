"""A pool whose rows are seats: each agent of a group, in each env."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.core.spaces import Array, leaves, pick
from runner.core.spaces.records import row_type
from runner.core.spaces.roster import STATE, Roster
from runner.core.spaces.seat_inputs import IDENTITY, SeatInputs
from runner.envs.episode import Episode
from runner.envs.pools.base import Ended, Pool


class SeatPool(Pool):
    """Shows some agents with equal spaces as the envs of a pool, for a collector to count.

    It steps nothing. Seat `env * len(agents) + k` is that of `agents[k]`, and its rows are
    filled from the games' turns.
    """

    def __init__(
        self,
        roster: Roster,
        agents: Sequence[int],
        num_games: int,
        inputs: SeatInputs,
    ) -> None:
        self.agents, self.inputs = np.array(agents), inputs
        self.num_envs, self.time_limits = num_games * len(agents), []
        self.observation_space, self.action_space = inputs.space, roster.action_spaces[agents[0]]
        self.rows = np.zeros(self.num_envs, row_type(self.observation_space, self.action_space))
        self.infos = [{} for _ in range(self.num_envs)]
        self.game_of = np.arange(num_games).repeat(len(agents))
        self.agent_of = np.tile(self.agents, num_games)
        self._names = [roster.names[agent] for agent in self.agent_of]
        self._kind = roster.places[agents[0]][0]
        self._place_of = np.array([roster.places[agent][1] for agent in self.agent_of])
        self._totals, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        next_obs = self.rows["next_obs"]
        self._own = [(own, pick(next_obs, whole)) for own, whole in inputs.paths.items()]
        self._state = []
        if inputs.has_state and inputs.state_space is not None:
            state = pick(next_obs, (*inputs.root, STATE))
            self._state = [(path, pick(state, path)) for path, _ in leaves(inputs.state_space)]
        if inputs.identities:
            pick(next_obs, (*inputs.root, IDENTITY))[:] = np.arange(self.num_envs) % len(agents)

    def among(self, flags: Array) -> Array:
        """Return the seats that are flagged in an array of [envs, all the agents]."""
        return flags[:, self.agents].ravel().nonzero()[0]

    def begin(self, turns: Array, seats: Array) -> None:
        """Leave these seats' first observations in `next_obs`."""
        self._observe(turns, seats)
        self._totals[seats] = self._lengths[seats] = 0

    def finish(self, turns: Array, seats: Array, infos: Sequence[dict[Any, Any]]) -> Ended:
        """Fill in what has come of these seats' last actions."""
        self._observe(turns, seats)
        rows, where = self.rows, (self.game_of[seats], self.agent_of[seats])
        rows["reward"][seats] = rewards = turns["reward"][where]
        rows["terminated"][seats] = terminated = turns["terminated"][where]
        rows["truncated"][seats] = truncated = turns["truncated"][where]
        self._totals[seats] += rewards
        self._lengths[seats] += 1
        for seat, game in zip(seats.tolist(), where[0].tolist(), strict=True):
            self.infos[seat] = {
                **infos[game].get(self._names[seat], {}),
                "agent": self._names[seat],
            }
        ended = seats[terminated | truncated].tolist()
        return {
            seat: Episode(float(self._totals[seat]), int(self._lengths[seat])) for seat in ended
        }

    def _observe(self, turns: Array, seats: Array) -> None:
        games, places, own = self.game_of[seats], self._place_of[seats], turns["obs"][self._kind]
        for path, column in self._own:
            column[seats] = pick(own, path)[games, places]
        for path, column in self._state:
            column[seats] = pick(turns[STATE], path)[games]

    def put_actions(self, moves: Array, seats: Array, actions: Array) -> None:
        """Write `actions[seat]` into the move of each seat's game."""
        moves[self._kind][self.game_of[seats], self._place_of[seats]] = actions[seats]

    def first_info(self) -> dict[str, Any]:
        raise NotImplementedError("the games' own pool resets them")

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        raise NotImplementedError("the games' own pool restarts them")

    def state_dict(self) -> dict[str, Any]:
        """The rows hold each action whose outcome is yet to come."""
        return {"rows": self.rows, "totals": self._totals, "lengths": self._lengths}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        self.rows[...] = state["rows"]
        self._totals[:], self._lengths[:] = state["totals"], state["lengths"]
        return []

    def close(self) -> None:
        """The games' own pool closes them."""
