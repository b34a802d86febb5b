"""Users' hooks into a run."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.collect.steps import Step
from runner.data.buffer import Buffer
from runner.errors import UsageError
from runner.policies.base import Policy


@dataclass
class Run:
    """What a hook sees of the run. `epoch` counts the epochs that are complete."""

    path: Path
    policy: Policy
    buffer: Buffer | None
    epoch: int = 0
    env_step: int = 0
    gradient_step: int = 0
    _logged: dict[str, float] = field(default_factory=dict)

    def log(self, name: str, value: float) -> None:
        """Add a metric to the next point that is logged."""
        if name in ("step", "time"):
            raise ValueError(f"every point already has a {name}; choose another name")
        self._logged[name] = float(value)


class Callback:
    """Define the hooks that you need. Deriving from this class is optional."""

    def before_collect(self, run: Run) -> None:
        """Offline runs have no collects."""

    def on_step(self, step: Step) -> None:
        """Before a training step is stored. Changes to `step.rows` are what is stored."""

    def before_test(self, run: Run) -> None: ...

    def on_best(self, run: Run, test_return: float) -> None:
        """After a test that beat all before it."""

    def on_checkpoint(self, run: Run, path: Path) -> None:
        """After the file is written, so what this hook changes goes into the next one."""

    def should_stop(self, run: Run) -> bool:
        """After each collect and its updates, and after each test. True finishes the run."""
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


_HOOKS = [name for name in vars(Callback) if not name.startswith("_")]


class Callbacks:
    """For each hook, the methods that were really defined, so that the rest cost nothing."""

    def __init__(self, callbacks: Mapping[str, Any]) -> None:
        self._callbacks = callbacks
        for name, callback in callbacks.items():
            _check(name, callback)

    def __getitem__(self, hook: str) -> list[Callable[..., Any]]:
        return [getattr(c, hook) for c in self._callbacks.values() if _defines(c, hook)]

    def on_step(self) -> Callable[[Step], None] | None:
        hooks = self["on_step"]

        def call_all(step: Step) -> None:
            for hook in hooks:
                hook(step)

        return call_all if hooks else None

    def state_dict(self) -> dict[str, Any]:
        return {n: c.state_dict() for n, c in self._callbacks.items() if _defines(c, "state_dict")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in state.keys() & self._callbacks.keys():
            self._callbacks[name].load_state_dict(state[name])


def _defines(callback: Any, hook: str) -> bool:
    inherited = getattr(Callback, hook)
    return getattr(type(callback), hook, inherited) is not inherited


def _check(name: str, callback: Any) -> None:
    for method in dir(type(callback)):
        near = difflib.get_close_matches(method, _HOOKS, n=1, cutoff=0.85)
        if near and not _defines(callback, near[0]) and method not in _HOOKS:
            raise UsageError(f"callbacks.{name} has no hook {method}. Did you mean {near[0]}?")
    if not any(_defines(callback, hook) for hook in _HOOKS):
        raise UsageError(f"callbacks.{name} defines none of the hooks: {', '.join(_HOOKS)}.")
    if _defines(callback, "state_dict") != _defines(callback, "load_state_dict"):
        raise UsageError(f"callbacks.{name} needs both state_dict and load_state_dict, or neither.")
