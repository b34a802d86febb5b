"""Changing the training envs as a run goes: by schedules, and from callbacks."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from runner.core.schedules import Schedule
from runner.envs.commands import Command
from runner.envs.pools.base import Pool

Curriculum: TypeAlias = Mapping[str, Schedule]  # by the name of the env's attribute


class TrainingEnvs:
    """A callback's way to the training envs, wherever they run. The test envs are left alone.

    A name is looked up from the outermost wrapper inward, down to the env itself.
    """

    def __init__(self, envs: Pool, settle: Callable[[], None], curriculum: Curriculum) -> None:
        self._envs, self._settle, self._curriculum = envs, settle, curriculum

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each env, or read an attribute, and return one answer for each."""
        if name in ("step", "reset", "close"):
            raise ValueError(f"run.envs.call cannot {name} the envs, which the run does itself")
        return self._send(Command(name, args, kwargs))

    def set(self, name: str, value: Any) -> None:
        """Set an attribute that each env has already. It takes effect at once."""
        if name in self._curriculum:
            raise ValueError(
                f"env.curriculum.{name} would undo run.envs.set at the next reset. Use one of them."
            )
        self._send(Command(name, (value,)))

    def _send(self, command: Command) -> list[Any]:
        self._settle()
        return self._envs.send(command)
