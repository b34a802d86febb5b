"""From overrides to a plain, resolved config."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, read_write

from runner.config import sources
from runner.config.expansion import check_references
from runner.config.games import without_unused
from runner.config.late_family import with_family
from runner.config.messages import plain_errors
from runner.config.overrides import prepared
from runner.config.passwords import Removed, removed_from
from runner.config.sources import own_hydra
from runner.core.errors import UsageError, suggest
from runner.core.passwords import hide, reveal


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
    """Return the job that these overrides describe."""
    words = prepared(reveal(list(overrides)))
    with plain_errors(overrides), own_hydra():
        whole = hydra.compose(sources.PRIMARY, words, return_hydra_config=True)
        return job_in(whole, lambda: whole.hydra.run.dir)


def job_in(whole: DictConfig, folder: Callable[[], str]) -> Job:
    """Return the job of a config that still has its `hydra` section. `folder` may refer to that."""
    before = HydraConfig.instance().cfg
    try:
        HydraConfig.instance().set_config(whole)
        with read_write(whole.hydra):
            whole.hydra.runtime.output_dir = escaped(os.path.abspath(folder()))
        HydraConfig.instance().set_config(whole)
        return job_of(without_hydra(whole))
    finally:
        HydraConfig.instance().cfg = before


def escaped(text: str) -> str:
    """Return the text so that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def without_hydra(whole: DictConfig) -> DictConfig:
    """Return the config without its `hydra` section."""
    return OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])


def job_of(config: DictConfig) -> Job:
    """Return Hydra's current job. Here a config enters the program, so its passwords are hidden."""
    settings = HydraConfig.get()
    check_references(unresolved := OmegaConf.to_container(config))
    content = hide(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    choices, overrides = settings.runtime.choices, hide(list(settings.overrides.task))
    content = without_unused(with_family(content, choices))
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
        passwords=removed_from(content, unresolved),
    )
