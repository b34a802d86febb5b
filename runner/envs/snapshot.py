"""The state of an env's layers, as plain data."""

import copy
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from runner.envs.layers import Env, layers

# A reset clears all that these hold, so the snapshot before each reset can skip them.
_FORGETFUL = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)


def has_own_state(layer: Env) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


class Snapshots:
    """Saves the env's generator and its wrappers' state, and if `whole`, the env's own too."""

    def __init__(self, env: Env, *, whole: bool) -> None:
        self._base = env.unwrapped
        *wrappers, _ = layers(env)
        kept = [layer for layer in wrappers if whole or type(layer) not in _FORGETFUL]
        self._layers = [*kept, self._base] if whole else kept
        # ALE draws its sticky actions from a generator inside the emulator.
        self._emulator: Any = getattr(self._base, "ale", None)

    def take(self) -> dict[str, Any]:
        generator = self._base.np_random.bit_generator.state
        snapshot = {"generator": generator, "layers": [_state_of(layer) for layer in self._layers]}
        if self._emulator is not None:
            snapshot["emulator"] = self._emulator.cloneState(include_rng=True).__getstate__()
        return snapshot

    def restore(self, snapshot: dict[str, Any]) -> None:
        for layer, state in zip(self._layers, copy.deepcopy(snapshot["layers"]), strict=True):
            if has_own_state(layer):
                layer.load_state_dict(state)  # type: ignore[attr-defined]
                continue
            for name, value in state.items():
                held = vars(layer).get(name)
                if isinstance(held, np.random.Generator):
                    held.bit_generator.state = value
                elif isinstance(held, RunningMeanStd):
                    vars(held).update(value)
                else:
                    vars(layer)[name] = value
        self._base.np_random.bit_generator.state = snapshot["generator"]
        if self._emulator is not None:
            kind: Any = type(self._emulator.cloneState())
            saved = kind.__new__(kind)
            saved.__setstate__(snapshot["emulator"])
            self._emulator.restoreState(saved)


def _state_of(layer: Env) -> Any:
    """Its own `state_dict`, or else those of its attributes that are data."""
    if has_own_state(layer):
        return copy.deepcopy(layer.state_dict())  # type: ignore[attr-defined]
    state: dict[str, Any] = {}
    for name, value in vars(layer).items():
        if isinstance(value, np.random.Generator):
            state[name] = value.bit_generator.state
        elif isinstance(value, RunningMeanStd):
            state[name] = copy.deepcopy(vars(value))
        elif name not in ("_saved_kwargs", "_metadata") and _is_data(value):
            state[name] = copy.deepcopy(value)
    return state


def _is_data(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_data, [*value, *value.values()]))
    if type(value) in (list, tuple, deque):
        return all(map(_is_data, value))
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    return value is None or type(value) in (bool, int, float, str)
