"""PettingZoo's parallel envs, in which all agents act at once."""

from collections.abc import Hashable, Mapping
from typing import Any

from runner.core.spaces.conformance import MisfitError
from runner.envs.games.base import Game

_RESET = "reset must return two dicts by agent: observations and infos"
_STEP = (
    "step must return five dicts by agent: observations, rewards, terminations, truncations, infos"
)


class ParallelGame(Game):
    """A step is an action of each agent that is there."""

    is_turn_based = False

    def _begin(self, seed: int) -> None:
        observations, infos = _dicts(self.played.reset(seed=seed), 2, _RESET)
        self._gone: set[Hashable] = set()
        for agent in self.played.agents:
            obs = _entry(observations, agent, "observation")
            self._report(agent, obs, 0, False, False, infos.get(agent))
        self._read_state()

    def _play(self, actions: dict[Hashable, Any]) -> None:
        try:
            outcome = _dicts(self.played.step(actions), 5, _STEP)
        except KeyError as error:
            if not self._gone.intersection(error.args):
                raise
            raise MisfitError(
                f"step looks for {error}, which has ended and gets no more actions. Take an agent "
                "out of agents in the step that ends it"
            ) from error
        observations, rewards, terminations, truncations, infos = outcome
        earned = {agent: self._earn(agent, reward) for agent, reward in rewards.items()}
        present = dict.fromkeys(self.played.agents)
        for agent in actions | present:
            flags = terminations.get(agent, False), truncations.get(agent, False)
            if agent not in actions:
                # Many envs go on listing an agent that has ended. One that is back says so.
                is_back = agent not in self._gone or agent in terminations
                if any(flags) or not is_back:
                    continue
            elif not (any(flags) or agent in present):
                raise MisfitError(f"{agent} has left, and was neither terminated nor truncated")
            (self._gone.add if any(flags) else self._gone.discard)(agent)
            obs = (
                observations.get(agent) if flags[0] else _entry(observations, agent, "observation")
            )
            reward = _entry(earned, agent, "reward") if agent in actions else 0
            self._report(agent, obs, reward, *flags, infos.get(agent))
        self._read_state()

    def _cut_short(self) -> None:
        """None waits, since each has been reported."""


def _dicts(outcome: Any, count: int, rule: str) -> Any:
    is_sequence = isinstance(outcome, tuple | list) and len(outcome) == count
    if not (is_sequence and all(isinstance(each, Mapping) for each in outcome)):
        raise MisfitError(rule)
    return outcome


def _entry(by_agent: Mapping[Hashable, Any], agent: Hashable, what: str) -> Any:
    if agent not in by_agent:
        raise MisfitError(f"{agent} takes part, and got no {what}")
    return by_agent[agent]
