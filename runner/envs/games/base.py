"""What turn-based and parallel games share: their agents, their moves, and their ends."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from runner.core.errors import UsageError
from runner.core.spaces import Array, Space
from runner.core.spaces.conformance import MisfitError
from runner.core.spaces.masks import MASK, UNMASKED, choice_count, has_mask
from runner.core.spaces.records import env_action
from runner.core.spaces.roster import STATE, Roster, TurnSpace
from runner.core.spaces.seat_inputs import lacks_state
from runner.core.spaces.sizes import check_size
from runner.envs.games.turns import TurnWriter
from runner.envs.wrappers.layers import Outcome
from runner.envs.wrappers.masks import check_mask_space


class Game(gym.Env[Any, Any], ABC):
    """A PettingZoo env whose step takes a move and gives a turn, as its Roster describes them.

    Each game gets a seed of its own from this env's generator. So a replay can restore it,
    wherever the PettingZoo env keeps its generators.
    """

    is_turn_based: ClassVar[bool]

    def __init__(
        self, env: Any, *, mask_in_info: bool, with_state: bool, max_steps: int | None
    ) -> None:
        self.played, self._max_steps = env, max_steps
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        self._agents: list[Hashable] = list(getattr(env, "possible_agents", ()))
        self._numbers = {agent: number for number, agent in enumerate(self._agents)}
        names = tuple(map(str, self._agents))
        if not names or len(set(names)) < len(names):
            raise UsageError(
                f"The env's possible_agents must name each agent that can ever take part, once. "
                f"They are {self._agents}."
            )
        own = [env.observation_space(agent) for agent in self._agents]
        actions = tuple(env.action_space(agent) for agent in self._agents)
        seen = tuple(
            _with_mask_beside(*pair) if mask_in_info else pair[0]
            for pair in zip(own, actions, strict=True)
        )
        takes_masks = [whole is not part for whole, part in zip(seen, own, strict=True)]
        for pair in zip(seen, actions, strict=True):
            check_size(pair[0], "An agent's observation")
            check_size(pair[1], "An agent's action", options=True)
            check_mask_space(*pair)
        state = _state_space(env) if with_state and any(map(lacks_state, seen)) else None
        self._roster = roster = Roster(names, seen, actions, self.is_turn_based, state)
        self.observation_space = TurnSpace(roster)
        self.action_space = spaces.Box(0, 255, (roster.move_type.itemsize,), np.uint8)
        self._turn_writer = TurnWriter(roster, takes_masks)
        self._waiting: set[int] = set()  # agents that have acted, and not yet seen what came of it
        self._infos: dict[str, Any] = {}  # the newest of each agent, by its name
        self._steps = 0

    @abstractmethod
    def _begin(self, seed: int) -> None:
        """Reset the env, and report each agent that acts first."""

    @abstractmethod
    def _play(self, actions: dict[Hashable, Any]) -> None:
        """Step the env, and report each agent that acts next or has ended."""

    @abstractmethod
    def _cut_short(self) -> None:
        """Report as truncated each agent that waits for its turn."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        turn = self._turn_writer
        turn.bytes[:], self._waiting, self._infos, self._steps = 0, set(), {}, 0
        self._begin(int(self.np_random.integers(2**31)))
        if not turn.acting():
            raise MisfitError("no agent is there to act")
        # `env.action_mask=auto` looks for this key.
        return turn.bytes.copy(), self._infos | ({MASK: True} if self._has_unused_masks() else {})

    def step(self, action: Array) -> Outcome:
        roster, turn = self._roster, self._turn_writer
        move, before = np.frombuffer(action, roster.move_type)[0], sum(turn.returns.tolist())
        actions = {}
        for number in turn.acting():
            (kind, place), space = roster.places[number], roster.action_spaces[number]
            chosen, is_plain = move[kind][place], type(space) is spaces.Discrete
            actions[self._agents[number]] = int(chosen) if is_plain else env_action(space, chosen)
            self._waiting.add(number)
        turn.begin_next()
        self._play(actions)
        self._steps += 1
        is_over = not turn.acting()
        if is_over and self._waiting:
            name = roster.names[min(self._waiting)]
            raise MisfitError(f"the game is over, and {name} was neither terminated nor truncated")
        if is_cut := not is_over and self._steps == self._max_steps:
            self._cut_short()
            turn.truncate_acting()
        reward = sum(turn.returns.tolist()) - before
        return turn.bytes.copy(), reward, is_over, is_cut, dict(self._infos)

    def _number(self, agent: Hashable) -> int:
        if agent not in self._numbers:
            raise MisfitError(f"the agent {agent!r} is not among its possible_agents")
        return self._numbers[agent]

    def _earn(self, agent: Hashable, reward: Any) -> float:
        """Add a reward to the agent's return, and return it as a float."""
        return self._turn_writer.earn(self._number(agent), reward)

    def _report(
        self, agent: Hashable, obs: Any, reward: float, terminated: Any, truncated: Any, info: Any
    ) -> None:
        """Write into the turn that the agent acts next, or that it has ended."""
        number = self._number(agent)
        self._infos[self._roster.names[number]] = info = {} if info is None else info
        self._turn_writer.report(number, obs, reward, (terminated, truncated), info)
        self._waiting.discard(number)

    def _read_state(self) -> None:
        if self._roster.state_space is not None:
            try:
                self._turn_writer.write_state(self.played.state())
            except NotImplementedError as error:
                raise MisfitError(f"policy.critic_only=[{STATE}] needs a method state()") from error

    def _has_unused_masks(self) -> bool:
        roster = self._roster
        numbers = (n for n, name in enumerate(roster.names) if MASK in self._infos.get(name, ()))
        return any(
            choice_count(roster.action_spaces[each])
            and not has_mask(roster.observation_spaces[each])
            for each in numbers
        )

    def render(self) -> Any:
        return self.played.render()

    def close(self) -> None:
        self.played.close()


class SavesItself:
    """Goes before a Game whose PettingZoo env has `state_dict` and `load_state_dict`."""

    played: Any
    _turn_writer: TurnWriter

    def state_dict(self) -> dict[str, Any]:
        return {"env": self.played.unwrapped.state_dict(), "turn": self._turn_writer.bytes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.played.unwrapped.load_state_dict(state["env"])
        self._turn_writer.bytes[:] = state["turn"]


def _with_mask_beside(observation_space: Space, action_space: Space) -> Space:
    if has_mask(observation_space) or not (count := choice_count(action_space)):
        return observation_space
    return spaces.Dict({UNMASKED: observation_space, MASK: spaces.MultiBinary(count)})


def _state_space(env: Any) -> Space:
    space = getattr(env, "state_space", None)
    if not isinstance(space, spaces.Space):
        raise UsageError(
            f"policy.critic_only=[{STATE}] gives the critics the env's state(), so the env needs "
            "that method and an attribute state_space."
        )
    check_size(space, "The env's state")
    return space
