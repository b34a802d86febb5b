"""Checking a config's trackers."""

import contextlib
from pathlib import Path

from runner.config.schema import Config
from runner.config.targets import construct, prepare, with_typed_numbers
from runner.core.passwords import hide
from runner.core.trees import leaves, with_values
from runner.runs.folder import RunFolder

# Null in conf/, so that the services' own settings can apply. Stored digests have this name.
_NAMED_RUNNER = ("tracker.mlflow.experiment", "tracker.wandb.project")


def with_resolved_trackers(
    config: Config, project: Path = Path(), sweep: RunFolder | None = None
) -> Config:
    """Return the config with the place where each tracker writes, which may come from outside.

    Paths start at `project`. A job that joins a `sweep` goes where that began.
    """
    sections, began = {}, sweep.about()["trackers"] if sweep and sweep.exists() else {}
    with contextlib.chdir(project):
        for name, asked in config["tracker"].items():
            saved = began.get(name, {})
            section = {k: saved.get(k) if value is None else value for k, value in asked.items()}
            tracker = construct(prepare(section, f"tracker.{name}"), f"tracker.{name}")
            sections[name] = with_typed_numbers(section) | hide(tracker.resolved())
    return config | {"tracker": sections}


def as_digested(config: Config) -> Config:
    """Return an unresolved config as a sweep's digest covers it."""
    settings = leaves(config)
    return with_values(config, {k: "runner" for k in _NAMED_RUNNER if settings.get(k, "") is None})
