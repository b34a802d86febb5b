"""From overrides to a plain, resolved config."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, read_write

from runner.config import sources
from runner.config.messages import plain_errors
from runner.config.overrides import first_choice, prepared, split_flags
from runner.config.passwords import Removed, removed_from
from runner.config.rerun import flags_for
from runner.config.sources import own_hydra
from runner.config.sweeps.handover import Handover
from runner.errors import UsageError, suggest

_SWEEP_HOOK = "++hydra.callbacks.sweep._target_=runner.config.sweeps.SweepWatcher"


@dataclass
class Job:
    """A composed config, and how it came about."""

    config: dict[str, Any]
    folder: Path
    overrides: list[str]
    name: str
    preset: str | None
    project: Path
    sweep: Path | None = None
    passwords: Removed = field(default_factory=dict)


def compose(overrides: Sequence[str]) -> Job:
    with plain_errors(overrides), own_hydra():
        whole = hydra.compose(sources.PRIMARY, prepared(overrides), return_hydra_config=True)
        return job_in(whole, lambda: whole.hydra.run.dir)


def job_in(whole: DictConfig, folder: Callable[[], str]) -> Job:
    """Of a config that still has its `hydra` section, which the folder's name may refer to."""
    before = HydraConfig.instance().cfg
    try:
        HydraConfig.instance().set_config(whole)
        with read_write(whole.hydra):
            whole.hydra.runtime.output_dir = os.path.abspath(folder())
        HydraConfig.instance().set_config(whole)
        return job_of(without_hydra(whole))
    finally:
        HydraConfig.instance().cfg = before


def without_hydra(whole: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])


def run_hydra(arguments: Sequence[str], task: Callable[[Job], Any]) -> Handover | None:
    """Hand the command line to Hydra, which calls `task`, or just prints, or hands back a sweep."""

    failures: list[Exception] = []

    def main(config: DictConfig) -> Any:
        try:
            with plain_errors(()):
                job = job_of(config)
            return task(job)
        except Exception as error:  # Hydra would print the overrides, with any password in them
            failures.append(error)
            return None

    sources.register()
    _adjust_launchers()
    overrides, flags = split_flags(arguments)
    words = overrides = prepared(overrides)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, and do not print and exit
    with plain_errors(overrides):
        if {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments):
            # A config of the user's, given by --config-path, has no hook.
            words = [*map(first_choice, overrides), _SWEEP_HOOK]
        sys.argv[1:] = [*words, *flags_for(flags, overrides)]
        try:
            hydra.main(None, sources.PRIMARY, sources.HYDRA_VERSION)(main)()
        except Handover as sweep:
            return Handover(sweep.config, sweep.loader, overrides)
    if failures:
        raise failures[0]
    return None


def _adjust_launchers() -> None:
    """Changed in Hydra's store, so that a user's file which builds on a launcher has them too."""
    store = ConfigStore.instance()
    ours = yaml.safe_load((sources.BUILT_IN / "hydra/launchers.yaml").read_bytes())
    for name, values in ours.items():
        if f"{name}.yaml" in store.list("hydra/launcher"):
            theirs = store.load(f"hydra/launcher/{name}.yaml")
            store.store(name, OmegaConf.merge(theirs.node, values), theirs.group)


def job_of(config: DictConfig) -> Job:
    settings = HydraConfig.get()
    content: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    choices, overrides = settings.runtime.choices, list(settings.overrides.task)
    asked = choices.get("preset")
    preset = asked and sources.preset_for(asked)
    # Hydra ignores an optional file that is missing, even one that was asked for by name.
    if asked and not preset and asked != f"{choices.get('policy')}/{choices.get('env')}":
        raise UsageError(f"There is no preset {asked}. {suggest(asked, sources.options('preset'))}")
    return Job(
        config=content,
        folder=Path(settings.runtime.output_dir),
        overrides=overrides,
        name=f"{choices.get('policy', 'run')} on {(content.get('env') or {}).get('id') or 'data'}",
        preset=preset,
        project=Path(settings.runtime.cwd),
        passwords=removed_from(content, OmegaConf.to_container(config)),
    )
