"""The state of an env's layers, as plain data."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from runner.attributes import Attributes, has_own_state, is_large
from runner.core import generators
from runner.envs.wrappers.layers import Env, Passive, game_layers, layers

# A reset clears all that these hold, so the snapshot before each reset can skip them.
_FORGETFUL = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
# The last is a game's, and is filled by a replay or from the game's own state.
_SETTINGS = {"_saved_kwargs", "_metadata", "_cached_spec", "spec", "env", "_turn_writer"}
# These keep one Box2D world for good, so a used env differs from a new one even after a reset.
_REMEMBERING = ("BipedalWalker", "CarRacing")


class Snapshots:
    """Saves the env's generator and its wrappers' state, and if `whole`, the env's own too.

    If `often`, as before each reset, it leaves out what is large. Only checkpoints have that.
    """

    def __init__(self, env: Env, *, whole: bool, often: bool) -> None:
        self._often = often
        self._base = base = env.unwrapped
        outer = _named([layer for layer in layers(env) if not isinstance(layer, Passive)])
        self.layers = outer | _named(game_layers(env))
        wrappers = {
            name: layer
            for name, layer in outer.items()
            if layer is not base and (whole or type(layer) not in _FORGETFUL)
        }
        self._kept = [*wrappers.values(), base] if whole else list(wrappers.values())
        self._own: list[Any] = [layer for layer in self._kept if has_own_state(layer)]
        self._large: set[int] = set()  # places in `_own`
        trusted = [name for name, layer in self.layers.items() if has_own_state(layer)]
        options: Any = {"known": self.layers, "counts": lambda name: name not in _SETTINGS}
        self._all = Attributes(self.layers, **options, trusted=trusted)
        self._wrappers = None
        if wrappers and not whole:
            # A wrapper may draw actions from the env's space.
            holders = wrappers | {"action_space": base.action_space}
            self._wrappers = Attributes(holders, **options, small_only=often)
        # ALE draws its sticky actions from a generator inside the emulator.
        self._emulator: Any = getattr(base, "ale", None)
        # So does MinAtar from one of its own, and its last action outlives a reset.
        is_minatar = type(base).__module__ == "minatar.gym"
        self._minatar: Any = vars(base)["game"] if is_minatar else None

    def take(self) -> dict[str, Any]:
        """Return what a replay of the next episode starts from, or if `whole`, all there is."""
        snapshot = {
            "generator": generators.state_of(self._base.np_random),
            "wrappers": self._wrappers and self._wrappers.state_dict(),
            "own": [self._own_state(place) for place in range(len(self._own))],
            "large": sorted(self._large),
        }
        if self._emulator is not None:
            snapshot["emulator"] = self._emulator.cloneState(include_rng=True).__getstate__()
        if game := self._minatar:
            snapshot["minatar"] = [generators.state_of(game.random), int(game.last_action)]
        return snapshot

    def _own_state(self, place: int) -> Any:
        if place not in self._large:
            state = self._own[place].state_dict()
            if not (self._often and is_large(state)):
                return copy.deepcopy(state)
            self._large.add(place)
        return None

    def take_large(self) -> dict[str, Any]:
        """Return the states that `take` leaves out, of the wrappers that have a `state_dict`."""
        return {str(n): copy.deepcopy(self._own[n].state_dict()) for n in sorted(self._large)}

    def restore_large(self, states: dict[str, Any]) -> None:
        """Put back what `take_large` returned."""
        for place, layer in enumerate(self._own):
            if str(place) in states:
                layer.load_state_dict(copy.deepcopy(states[str(place)]))

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Put back what `take` returned."""
        if "layers" in snapshot:
            for layer, state in zip(self._kept, copy.deepcopy(snapshot["layers"]), strict=True):
                _restore_plain_layer(layer, state)
        else:
            # Code that has changed since may have gained or lost the two methods.
            self._large = {n for n in snapshot.get("large", ()) if n < len(self._own)}
            for place, state in enumerate(copy.deepcopy(snapshot["own"][: len(self._own)])):
                if place not in self._large:
                    self._own[place].load_state_dict(state)
            if self._wrappers and snapshot["wrappers"]:
                self._wrappers.load_state_dict(snapshot["wrappers"])
        generators.set_state(self._base.np_random, snapshot["generator"])
        if self._emulator is not None:
            kind: Any = type(self._emulator.cloneState())
            saved = kind.__new__(kind)
            saved.__setstate__(snapshot["emulator"])
            self._emulator.restoreState(saved)
        if (game := self._minatar) and "minatar" in snapshot:
            state, game.last_action = snapshot["minatar"]
            game.env.random = game.random  # as they are once the game is seeded
            generators.set_state(game.random, state)

    def attributes(self) -> dict[str, Any]:
        """Return what has changed in any layer, which includes what no observation has shown."""
        return self._all.state_dict()

    def restore_attributes(self, state: dict[str, Any]) -> list[str]:
        """Return, in words, whatever still differs from the env that was saved."""
        reasons = self._all.load_state_dict(state)
        kinds = [kind.__name__ for kind in type(self._base).__mro__]
        hidden = [name for name in _REMEMBERING if name in kinds and not has_own_state(self._base)]
        return reasons + [f"{name}'s Box2D world cannot be saved" for name in hidden]


def is_partial(snapshot: dict[str, Any] | None) -> bool:
    """Return whether a snapshot has left out some of the wrappers' state."""
    found = snapshot or {}
    return bool(found.get("large")) or "left_out" in (found.get("wrappers") or {})


def _named(stack: list[Env]) -> dict[str, Env]:
    names = [type(layer).__name__ for layer in stack]
    return {
        name if names.count(name) == 1 else f"{name} {len(stack) - place}": layer
        for place, (name, layer) in enumerate(zip(names, stack, strict=True))
    }


def _restore_plain_layer(layer: Env, state: Any) -> None:
    """Read the first form of a snapshot: a `state_dict`, or the attributes that were plain data."""
    if has_own_state(layer):
        layer.load_state_dict(state)  # type: ignore[attr-defined]
        return
    for name, value in state.items():
        held = vars(layer).get(name)
        if isinstance(held, np.random.Generator):
            held.bit_generator.state = value
        elif isinstance(held, RunningMeanStd):
            vars(held).update(value)
        else:
            vars(layer)[name] = value
