"""What chooses a collector's actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from runner.collect.saturation import Saturation
from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.spaces import Array, Space, leaves, pick
from runner.core.spaces.records import (
    EXTRAS,
    action_type,
    blank_extras,
    entry_at,
    record_type,
    with_extras,
)
from runner.engine.graphs import Engine
from runner.engine.mirror import Mirror
from runner.nets.memory import joined
from runner.nets.sde import StateDependentHead
from runner.policies.acting import Decision, acting_space, carried_size, decide, stored_fields
from runner.policies.base import Policy

# The actions as they are stored, as the envs take them, and the extra fields to store, if any.
Actions: TypeAlias = tuple[Array, Array, Array | None]


class Actor(ABC):
    """Chooses the actions of a pool's envs."""

    blank_extras: Array | None = None  # the extra fields that it stores, with their defaults
    fed_back: tuple[str, ...] = ()  # the fields of each row that are inputs at the next step

    @abstractmethod
    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        """Choose actions. Each array has an entry for every env, and only `env_ids` are used."""

    def begin_episodes(self, env_ids: Sequence[int]) -> None:  # noqa: B027
        """Forget whatever was carried from step to step in these envs."""

    def tell_rewards(self, env_ids: Sequence[int], rewards: Array) -> None:  # noqa: B027
        """Take note of what these envs' last steps have earned: `rewards[k]` for `env_ids[k]`."""


class FunctionActor(Actor):
    """Acts with any function from a batch of observations to a batch of the env's actions."""

    def __init__(self, function: Callable[[Array], Any], action_space: Space) -> None:
        self._function, self._space = function, action_space
        self._action_type = action_type(action_space, for_env=True)

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        given = self._function(obs.copy())
        actions = np.zeros(len(obs), self._action_type)
        for path, _ in leaves(self._space):
            part, column = np.asarray(entry_at(self._space, given, path)), pick(actions, path)
            if part.shape != column.shape:
                raise ValueError(f"the actions have the shape {part.shape}, not {column.shape}")
            column[...] = part
        return actions, actions, None


class PolicyActor(Actor):
    """Runs a policy as one graph. Without `noise`, it does not explore.

    A policy that is no part of the run's own needs a `name` for its graph.
    """

    def __init__(
        self,
        policy: Policy,
        num_envs: int,
        engine: Engine,
        noise: Noise | None,
        name: str | None = None,
    ) -> None:
        self._policy, self._noise = policy, noise
        space, device = policy.action_space, engine.device
        seen = policy.observation_space if noise else acting_space(policy)
        self._obs = Mirror(np.zeros(num_envs, record_type(seen)), device)
        # A test's envs may or may not have what is for the critics only.
        self._paths = [path for path, _ in leaves(seen)] if policy._critic_only else [()]
        fields = [("stored", action_type(space)), ("env", action_type(space, for_env=True))]
        self.blank_extras = blank_extras(stored_fields(policy)) if noise else None
        actions = with_extras(np.zeros(num_envs, np.dtype(fields, align=True)), self.blank_extras)
        self._actions = Mirror(actions, device)
        extras = None if self.blank_extras is None else actions[EXTRAS]
        self._result = actions["stored"], actions["env"], extras
        # An env's state is what the policy carries, and then any noise matrix that it holds.
        self._sde = StateDependentHead.of(policy) if noise else None
        size = carried_size(policy) + (self._sde.state_size if self._sde else 0)
        self._state, self._next_state = torch.zeros(2, num_envs, size, device=device)
        self._stateful = size > 0
        self.fed_back = policy._recurrence.inputs if policy._recurrence else ()
        self._rewards = Mirror(np.zeros(num_envs, np.float32), device)
        self._graph = engine.graph(name or "acting", self._act, policy if name else None)
        self.saturation = Saturation.of(space, actions["env"]) if noise else None

    def _decide(self) -> Decision:
        policy, obs, rewards = self._policy, self._obs.tensors, self._rewards.tensors
        if self._sde is None or self._noise is None:
            return decide(policy, obs, self._state, rewards, self._noise)
        carried, held = self._state.tensor_split([carried_size(policy)], -1)
        noise, held = self._sde.hold(held, self._noise)
        decision = decide(policy, obs, carried, rewards, noise)
        noise.check_used(policy)
        carried = carried if decision.state is None else decision.state
        return decision._replace(state=joined(carried, held))

    def _act(self) -> None:
        out = self._actions.tensors
        with torch.no_grad():
            decision = self._decide()
            _copy_into(out["stored"], self._policy.action_map.stored(decision.action))
            _copy_into(out["env"], decision.env_action)
            if self._noise and (decision.extras or EXTRAS in out):
                _store_extras(decision.extras, out.get(EXTRAS, {}))
            if decision.state is not None:
                self._next_state.copy_(decision.state)

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        for path in self._paths:
            pick(self._obs.array, path)[...] = pick(obs, path)
        self._obs.upload()
        if "reward" in self.fed_back:
            self._rewards.upload()
        self._graph.run()
        self._actions.download()
        if self.saturation:
            self.saturation.add(env_ids)
        if self._stateful and len(env_ids) == len(obs):
            self._state.copy_(self._next_state)
        elif self._stateful:
            self._state[list(env_ids)] = self._next_state[list(env_ids)]
        return self._result

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        for env_id in env_ids if self._stateful else ():
            self._state[env_id].zero_()
            self._rewards.array[env_id] = 0

    def tell_rewards(self, env_ids: Sequence[int], rewards: Array) -> None:
        self._rewards.array[env_ids] = rewards

    def overrule(self, features: torch.Tensor) -> None:
        """Take note that the envs got other actions, given as `ActionMap.features`."""
        if recurrence := self._policy._recurrence:
            recurrence.overrule(self._state[:, self._policy.state_size :], features)

    def state_dict(self) -> dict[str, Any]:
        saturation = self.saturation and self.saturation.counts()
        return {"state": self._state, "rewards": self._rewards.array, "saturation": saturation}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.copy_(state["state"])
        self._rewards.array[...] = state.get("rewards", 0)
        if self.saturation and state.get("saturation"):
            self.saturation.start_from(*state["saturation"])


def _copy_into(target: Any, source: Any) -> None:
    if not isinstance(target, dict):
        target.copy_(source.reshape(target.shape))  # which refuses what would broadcast
        return
    for key, part in target.items():
        _copy_into(part, source[key])


def _store_extras(given: Mapping[str, torch.Tensor], fields: Mapping[str, torch.Tensor]) -> None:
    shapes = [{name: list(np.shape(each[name])) for name in each} for each in (given, fields)]
    if shapes[0] != shapes[1]:
        raise UsageError(
            f"The policy acts with extras of the shapes {shapes[0]}, and its extra_fields ask for "
            f"{shapes[1]}. Return Act(action, extras=...), with the batch as each first axis."
        )
    for name, field in fields.items():
        if given[name].is_floating_point() and not field.is_floating_point():
            raise UsageError(f"The extra field {name} gets floats, so its default must be a float.")
        field.copy_(given[name])


class WarmUpActor(Actor):
    """Acts with `random` for exactly `steps` env steps, and with `policy` after them."""

    def __init__(self, random: Actor, steps: int, policy: Actor) -> None:
        self._random, self._left, self._policy = random, steps, policy
        self.fed_back = policy.fed_back

    def act(self, obs: Array, env_ids: Sequence[int]) -> Actions:
        early, late = env_ids[: self._left], list(env_ids[self._left :])
        self._left -= len(early)
        if not early:
            return self._policy.act(obs, env_ids)
        stored, actions, _ = self._random.act(obs, early)
        blank = self._policy.blank_extras
        chosen = stored, actions, None if blank is None else blank.repeat(len(obs))
        for whole, part in zip(chosen, self._policy.act(obs, late), strict=True) if late else ():
            if whole is not None and part is not None:
                whole[late] = part[late]
        return chosen

    def begin_episodes(self, env_ids: Sequence[int]) -> None:
        self._policy.begin_episodes(env_ids)

    def tell_rewards(self, env_ids: Sequence[int], rewards: Array) -> None:
        self._policy.tell_rewards(env_ids, rewards)
