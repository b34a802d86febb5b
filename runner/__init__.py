"""Declarative reinforcement-learning experiments. Imports wait until they are needed."""

import importlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from runner.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from runner.policies import Agent
    from runner.runs import Result

__all__ = ["TrainingError", "UsageError", "load", "run"]

_PUBLIC_PACKAGES = ("collect", "data", "envs", "nets", "policies", "training")


def run(overrides: Sequence[str]) -> "Result":
    """Train, or resume, as the command line would with these overrides."""
    from runner.config.launch import launch

    return launch(overrides)


def load(run: str | os.PathLike[str], checkpoint: Literal["best", "last"] = "best") -> "Agent":
    """The agent of a run folder, a checkpoint file or an MLflow run id, on the CPU."""
    from runner.config.saved import SavedRun
    from runner.policies import Agent

    return Agent(SavedRun.find(run).policy(checkpoint))


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_PACKAGES:
        return importlib.import_module(f"runner.{name}")
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
