"""Users' hooks into a run."""

import difflib
import logging
from collections.abc import Callable, ItemsView, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from runner.collect.steps import Step, Summary
from runner.core.errors import UsageError
from runner.core.ownership import names_in, users_classes
from runner.policies.base import Policy
from runner.replay.buffer import Buffer
from runner.training.curriculum import TrainingEnvs

log = logging.getLogger(__name__)


@dataclass
class Run:
    """What a hook sees of the run. `epoch` counts the epochs that are complete.

    `envs` are the training envs, which an offline run lacks.
    """

    path: Path
    policy: Policy
    buffer: Buffer | None
    epoch: int = 0
    env_step: int = 0
    gradient_step: int = 0
    _logged: dict[str, float] = field(default_factory=dict)
    envs: TrainingEnvs | None = None
    _best_score: float | None = None

    def log(self, name: str, value: float) -> None:
        """Add a metric to the next point that is logged."""
        if name in ("step", "time"):
            raise ValueError(f"every point already has a {name}; choose another name")
        self._logged[name] = float(value)


class Callback:
    """The optional base of a user's hooks into a run. Define the ones that you need."""

    def before_collect(self, run: Run) -> None:
        """Called before each collect. Offline runs have none."""

    def on_step(self, step: Step) -> None:
        """Called before a training step is stored. Changes to `step.rows` are stored."""

    def before_test(self, run: Run) -> None:
        """Called before each test."""

    def after_test(self, run: Run, summary: Summary) -> None:
        """Called after each test, with its episodes."""

    def on_best(self, run: Run, test_return: float) -> None:
        """Called after a test at which `trainer.best_metric` beat all before it."""

    def on_checkpoint(self, run: Run, path: Path) -> None:
        """Called after the file is written. A resume from an epoch's checkpoint calls it again."""

    def should_stop(self, run: Run) -> bool:
        """Return True to finish the run.

        Called after each collect's updates, and after each test.
        """
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


_HOOKS = [name for name in vars(Callback) if not name.startswith("_")]
_METHODS = (FunctionType, staticmethod, classmethod)


class Callbacks:
    """A run's callbacks. Only the hooks that they define are called, so the rest cost nothing."""

    def __init__(self, callbacks: Mapping[str, Any]) -> None:
        self._callbacks = callbacks
        self.after_hooks: Callable[[], None] = lambda: None
        for name, callback in callbacks.items():
            _check(name, callback)

    def __getitem__(self, hook: str) -> list[Callable[..., Any]]:
        return [getattr(c, hook) for c in self._callbacks.values() if _defines(c, hook)]

    def items(self) -> ItemsView[str, Any]:
        return self._callbacks.items()

    def call(self, hook: str, *arguments: Any) -> None:
        """Call one hook of each callback."""
        for method in self[hook]:
            method(*arguments)
        self.after_hooks()

    def on_step(self) -> Callable[[Step], None] | None:
        """Return one function that calls each `on_step`, or None if there are none."""
        hooks = self["on_step"]

        def call_all(step: Step) -> None:
            for hook in hooks:
                hook(step)
            self.after_hooks()

        return call_all if hooks else None

    def state_dict(self) -> dict[str, Any]:
        return {n: c.state_dict() for n, c in self._callbacks.items() if _defines(c, "state_dict")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in state.keys() & self._callbacks.keys():
            if _defines(self._callbacks[name], "load_state_dict"):
                self._callbacks[name].load_state_dict(state[name])


def _defines(callback: Any, hook: str) -> bool:
    method = getattr(callback, hook, None)
    return callable(method) and getattr(method, "__func__", method) is not getattr(Callback, hook)


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _check(name: str, callback: Any) -> None:
    members = {key: value for kind in users_classes(callback) for key, value in vars(kind).items()}
    codes = {key: value.__code__ for key, value in members.items() if hasattr(value, "__code__")}
    # A method that another one calls is a helper, whatever its name.
    called = {used for key, code in codes.items() for used in names_in(code) - {key}}
    hooks = {_plain(hook): hook for hook in _HOOKS}
    for method in sorted(members.keys() - called - set(_HOOKS)):
        if method.startswith("__") or not isinstance(members[method], _METHODS):
            continue
        near = difflib.get_close_matches(_plain(method), hooks, n=1, cutoff=0.81)
        if near and not _defines(callback, hooks[near[0]]):
            raise UsageError(
                f"callbacks.{name} has no hook {method}. Did you mean {hooks[near[0]]}?"
            )
        if method.startswith(("on_", "before_", "after_", "should_")):
            log.warning(
                f"callbacks.{name}.{method} is no hook, so the runner never calls it. "
                f"The hooks are: {', '.join(_HOOKS)}."
            )
    if not any(_defines(callback, hook) for hook in _HOOKS):
        raise UsageError(f"callbacks.{name} defines none of the hooks: {', '.join(_HOOKS)}.")
    if _defines(callback, "state_dict") != _defines(callback, "load_state_dict"):
        raise UsageError(f"callbacks.{name} needs both state_dict and load_state_dict, or neither.")
