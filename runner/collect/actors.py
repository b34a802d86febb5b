"""What chooses a collector's actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from runner.engine.graphs import Engine
from runner.engine.mirror import Mirror
from runner.noise import Noise
from runner.policies.base import Policy
from runner.spaces import Array, Space
from runner.spaces.records import action_type, record_type


class Actor(ABC):
    @abstractmethod
    def act(self, obs: Array, env_ids: Sequence[int]) -> tuple[Array, Array]:
        """The actions as they are stored, and as the envs take them.

        All three arrays have an entry for every env, of which only `env_ids` will be used.
        """

    def begin_episodes(self, env_ids: Sequence[int]) -> None:  # noqa: B027
        """Forget whatever was carried from step to step in these envs."""


class FunctionActor(Actor):
    """Any function from a batch of observations to a batch of the env's actions."""

    def __init__(self, function: Callable[[Array], Any], action_space: Space) -> None:
        self._function, self._space = function, action_space

    def act(self, obs: Array, env_ids: Sequence[int]) -> tuple[Array, Array]:
        actions = np.asarray(self._function(obs.copy()), self._space.dtype)
        expected = (len(obs), *(self._space.shape or ()))
        if actions.shape != expected:
            raise ValueError(f"the actions have the shape {actions.shape}, not {expected}")
        return actions, actions


class PolicyActor(Actor):
    """Runs a policy as one graph. Without `noise`, it does not explore."""

    def __init__(self, policy: Policy, num_envs: int, engine: Engine, noise: Noise | None) -> None:
        self._policy, self._noise = policy, noise
        space, device = policy.action_space, engine.device
        self._obs = Mirror(np.zeros(num_envs, record_type(policy.observation_space)), device)
        both = [("stored", action_type(space)), ("env", np.dtype((space.dtype, space.shape or ())))]
        self._actions = Mirror(np.zeros(num_envs, np.dtype(both, align=True)), device)
        self._result = self._actions.array["stored"], self._actions.array["env"]
        self._state, self._next_state = torch.zeros(2, num_envs, policy.state_size, device=device)
        self._stateful = policy.state_size > 0
        self._graph = engine.graph("acting", self._act)

    def _act(self) -> None:
        policy, out = self._policy, self._actions.tensors
        with torch.no_grad():
            action, state = policy.act_from(
                self._state, policy.observe(self._obs.tensors), self._noise
            )
            out["stored"].copy_(action.reshape(out["stored"].shape))
            out["env"].copy_(policy.action_map(action))
            if state is not None:
                self._next_state.copy_(state)

    def act(self, obs: Array, env_ids: Sequence[int]) -> tuple[Array, Array]:
        self._obs.array[...] = obs
        self._obs.upload()
        self._graph.run()
        self._actions.download()
        if self._stateful:
            self._state[list(env_ids)] = self._next_state[list(env_ids)]
        return self._result

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        if self._stateful:
            self._state[list(env_ids)] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.copy_(state["state"])


class Handover(Actor):
    """`first` takes exactly `steps` env steps, and `second` the rest."""

    def __init__(self, first: Actor, steps: int, second: Actor) -> None:
        self._first, self._left, self._second = first, steps, second

    def act(self, obs: Array, env_ids: Sequence[int]) -> tuple[Array, Array]:
        early, late = env_ids[: self._left], list(env_ids[self._left :])
        self._left -= len(early)
        if not early:
            return self._second.act(obs, env_ids)
        stored, actions = self._first.act(obs, early)
        if late:
            stored[late], actions[late] = (part[late] for part in self._second.act(obs, late))
        return stored, actions

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        self._first.begin_episodes(env_ids)
        self._second.begin_episodes(env_ids)
