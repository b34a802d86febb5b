"""PettingZoo's AEC envs, in which one agent acts at a time."""

import math
from collections.abc import Hashable
from typing import Any

from runner.core.spaces.conformance import MisfitError
from runner.envs.games.base import Game

_ROUNDING = 1e-4  # between sums that the env may make in float32


class TurnBasedGame(Game):
    """A step is one agent's action. The agents that it has ended are stepped out with it."""

    is_turn_based = True

    def _begin(self, seed: int) -> None:
        self.played.reset(seed=seed)
        self._owed: dict[Hashable, float] = {}  # what each agent has earned since it last acted
        self._find_turn()
        self._infos = {str(k): info or {} for k, info in self.played.infos.items()} | self._infos

    def _play(self, actions: dict[Hashable, Any]) -> None:
        ((agent, action),) = actions.items()
        self._step(agent, action)
        self._find_turn()

    def _step(self, agent: Hashable, action: Any) -> None:
        self._owed.pop(agent, None)
        self.played.step(action)
        for each, reward in self.played.rewards.items():
            self._owed[each] = self._owed.get(each, 0) + self._earn(each, reward)

    def _find_turn(self) -> None:
        env = self.played
        if env.agents:
            self._read_state()  # before the last agents leave, which may take the state with them
        has_left = False
        while env.agents:
            agent = env.agent_selection
            obs, reward, terminated, truncated, info = env.last()
            self._report(agent, obs, self._checked(agent, reward), terminated, truncated, info)
            if not (terminated or truncated):
                if has_left:
                    self._read_state()
                return
            self._step(agent, None)
            has_left = True
            if agent in env.agents:
                raise MisfitError(
                    f"{agent} has ended, and step(None) has not taken it out of agents. Begin "
                    "step with: if it has ended, return self._was_dead_step(action)"
                )

    def _checked(self, agent: Hashable, reward: Any) -> float:
        """Return the agent's reward, if the env's two accounts of it agree."""
        owed = self._owed.get(agent, 0)
        if reward != owed and not math.isclose(reward, owed, rel_tol=_ROUNDING, abs_tol=_ROUNDING):
            raise MisfitError(
                f"last() gives {agent} a reward of {reward:g}, but its entries in rewards add up "
                f"to {owed:g} since it last acted. Each step must set the acting agent's "
                "_cumulative_rewards to 0, set rewards anew, and call _accumulate_rewards()"
            )
        return owed

    def _cut_short(self) -> None:
        env = self.played
        for agent in (self._agents[number] for number in sorted(self._waiting)):
            if agent not in env.agents:
                raise MisfitError(f"{agent} has left, and was neither terminated nor truncated")
            obs, ended = env.observe(agent), env.terminations[agent]
            self._report(agent, obs, self._owed.get(agent, 0), ended, True, env.infos[agent])
