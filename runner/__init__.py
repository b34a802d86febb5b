"""Declarative reinforcement-learning experiments. Imports wait until they are needed."""

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from runner.core.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from runner.policies import Agent
    from runner.runs import Result
    from runner.sweeps.results import SweepResult

__all__ = ["TrainingError", "UsageError", "load", "run", "sweep"]

_PUBLIC_PACKAGES = ("collect", "data", "envs", "nets", "policies", "rewards", "training")


def run(overrides: Mapping[str, Any] | Sequence[str]) -> "Result":
    """Train, or resume, as the command line would with these overrides, and return the result.

    They are a list of the command line's words, or a dict with dotted keys or nested dicts. In a
    dict, `env` may be a Gymnasium id, an env's class, or a function that makes an env.
    """
    from runner.launch.from_dict import as_overrides
    from runner.terminal.training import train_from_python

    with as_overrides(overrides) as words:
        return train_from_python(words)


def sweep(
    overrides: Mapping[str, Any] | Sequence[str], over: Mapping[str, Any] | None = None
) -> "SweepResult":
    """Run a sweep, or resume one, and return a list with the result of each job.

    `overrides` are as for `run`. `over` maps each swept key to a list of its values, or to text in
    Hydra's syntax, such as "interval(0,1)" for `"hydra/sweeper": "optuna"`.
    """
    from runner.launch.from_dict import as_overrides
    from runner.sweeps import from_python

    with as_overrides(overrides, over) as words:
        return from_python.sweep(words)


def load(
    run: "str | os.PathLike[str] | Result",
    checkpoint: Literal["best", "last"] = "best",
    *,
    agent: str | int | None = None,
) -> "Agent":
    """Return the agent of a result, a run folder, a checkpoint or an MLflow run id, on the CPU.

    In a game, `agent` names the one that it is to play.
    """
    from runner.launch.policies import load_for_agent
    from runner.launch.saved import SavedRun
    from runner.launch.wrapper_state import warn_of_scaled_inputs
    from runner.policies import Agent
    from runner.runs import Result

    name = run.path if isinstance(run, Result) else run
    if not isinstance(name, str | os.PathLike):
        raise UsageError(
            f"runner.load takes one run's result or folder, not a {type(run).__name__}."
        )
    policy = load_for_agent(saved := SavedRun.find(name), checkpoint, agent, "agent=NAME")
    warn_of_scaled_inputs(saved, checkpoint)
    return Agent(policy)


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_PACKAGES:
        return importlib.import_module(f"runner.{name}")
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
