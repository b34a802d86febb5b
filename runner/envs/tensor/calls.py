"""Calls a TensorEnv on copies of its arguments, and checks the shapes and types of its results.

No check reads a tensor's values, so all of them drop out of a trace.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from runner.core import trees
from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.spaces import leaves
from runner.core.spaces.records import as_value, entry_at
from runner.envs.tensor.base import TensorEnv

Leaves: TypeAlias = dict[tuple[str, ...], Tensor]  # by their paths. A lone tensor's is empty.

_STEP = "(state, reward, terminated, truncated, info)"


class TensorStep(NamedTuple):
    """What a step of a batch returns. The reward, the flags and the info's leaves are [batch]."""

    state: Leaves
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    info: Leaves


def flat(tree: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """Return the leaves of nested dicts."""
    if not isinstance(tree, Mapping):
        return {path: tree}
    parts = (flat(part, (*path, key)) for key, part in tree.items())
    return {inner: leaf for part in parts for inner, leaf in part.items()}


def nested(parts: Mapping[tuple[str, ...], Any]) -> Any:
    """Return the tree that has these leaves: the inverse of `flat`."""
    return parts[()] if () in parts else trees.nested(parts, {})


def label(root: str, path: tuple[str, ...]) -> str:
    """Return a leaf's name for a message, such as state/goal."""
    return "/".join(map(str, (root, *path)))


def by_row(flags: Tensor, like: Tensor) -> Tensor:
    """Return the flags, [batch], in a shape that broadcasts over the rows of `like`."""
    return flags.view(-1, *[1] * (like.dim() - 1))


class CheckedEnv:
    """A TensorEnv's functions, on flat dicts of tensors. They never change their arguments."""

    def __init__(self, env: TensorEnv) -> None:
        self.env, self.name = env, type(env).__name__
        if "_buffers" not in vars(env):
            raise UsageError(f"{self.name}'s __init__ must first call super().__init__().")
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise UsageError(f"{self.name} needs an {name}: a Gymnasium space, of one env.")
        self._observed = {path: leaf.shape or () for path, leaf in leaves(env.observation_space)}

    def reset(self, count: int, noise: Noise) -> Leaves:
        """Return `count` first states."""
        state = self._state("reset", self.env.reset(count, noise))
        for path, part in state.items():
            if part.shape[:1] != (count,):
                raise self._fault(
                    f"reset gives {label('state', path)} the shape {list(part.shape)} in a batch "
                    f"of {count}. The batch is the first axis"
                )
        return state

    def step(self, state: Leaves, action: Leaves, noise: Noise) -> TensorStep:
        """Return the outcome of a step, with any plain constant in it as a tensor."""
        own = as_value(self.env.action_space, _copy(action), lambda _, part: part)
        outcome: Any = self.env.step(_copy(state), own, noise)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 5):
            raise self._fault(f"step must return {_STEP}")
        after, count = self._state("step", outcome[0]), _count(state)
        self.check_alike("step", after, state)
        info = {} if outcome[4] is None else outcome[4]
        if not isinstance(info, Mapping):
            raise self._fault(f"info must be a dict, not a {type(info).__name__}")
        if "action_mask" in info:
            raise self._fault("action_mask belongs in a Dict observation, and not in the info")
        return TensorStep(
            after,
            self._column("reward", outcome[1], count),
            self._flags("terminated", outcome[2], count),
            self._flags("truncated", outcome[3], count),
            {path: self._column(label("info", path), x, count) for path, x in flat(info).items()},
        )

    def observe(self, state: Leaves) -> Leaves:
        """Return the observations, in the types that the env gave them."""
        obs, count, parts = self.env.observe(_copy(state)), _count(state), {}
        for path, shape in self._observed.items():
            name = label("observation", path)
            if path and isinstance(obs, Tensor):
                raise self._fault(f"observe gives one tensor, and its space has the part {name}")
            try:
                part = parts[path] = entry_at(self.env.observation_space, obs, path)
            except ValueError:
                raise self._fault(f"observe gives no {name}, which its space has") from None
            if not isinstance(part, Tensor) or part.is_complex():
                raise self._fault(
                    f"{name} is a {type(part).__name__}, and its space needs a real tensor. "
                    "Return one from observe(state)"
                )
            if part.shape != (count, *shape):
                raise self._fault(
                    f"{name} has the shape {list(part.shape)} in a batch of {count}, and its "
                    f"space needs {[count, *shape]}"
                )
        for path in flat(obs):
            if not any(known[: len(path)] == path for known in self._observed):
                name = label("observation", path)
                raise self._fault(f"observe gives {name}, which its observation_space lacks")
        return parts

    def check_alike(self, method: str, state: Leaves, first: Leaves) -> None:
        """Refuse a state whose entries, shapes or types are not those of `first`."""
        if state.keys() != first.keys():
            new, old = (sorted(label("state", path) for path in each) for each in (state, first))
            raise self._fault(f"{method} returns {new}, and reset {old}. They must be the same")
        for path, part in state.items():
            if part.shape != first[path].shape or part.dtype != first[path].dtype:
                raise self._fault(
                    f"{method} returns {label('state', path)} as {_kind(part)}, and reset as "
                    f"{_kind(first[path])}. They must be the same"
                )

    def _state(self, method: str, tree: Any) -> Leaves:
        state = flat(tree)
        if not state or not all(isinstance(key, str) for path in state for key in path):
            raise self._fault(f"{method} must return a tensor, or a dict of them by name")
        for path, part in state.items():
            if not isinstance(part, Tensor):
                raise self._fault(
                    f"{method} returns a {type(part).__name__} as {label('state', path)}. "
                    "A state is a tensor, or a dict of tensors"
                )
        return state

    def _column(self, name: str, value: Any, count: int) -> Tensor:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, int | float):
            dtype = torch.float64 if isinstance(value, float) else None
            return torch.full((count,), value, dtype=dtype)
        if not isinstance(value, Tensor) or value.is_complex():
            raise self._fault(f"{name} is a {type(value).__name__}, and must be a real tensor")
        if value.shape != (count,):
            hint = ". Does a sum, a norm or a squeeze lack its dim?" if not value.dim() else "."
            raise UsageError(
                f"{self.name}'s {name} has the shape {list(value.shape)} in a batch of {count}, "
                f"and must have [{count}]{hint}"
            )
        return value

    def _flags(self, name: str, value: Any, count: int) -> Tensor:
        flags = self._column(name, value, count)
        if flags.dtype != torch.bool:
            raise self._fault(f"{name} is {flags.dtype}, and must be torch.bool, or plain False")
        return flags

    def _fault(self, what: str) -> UsageError:
        return UsageError(f"{self.name}'s {what}.")


def _copy(state: Leaves) -> Any:
    return nested({path: part.clone() for path, part in state.items()})


def _count(state: Leaves) -> int:
    return next(iter(state.values())).shape[0]


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} of the shape {list(tensor.shape)}"
