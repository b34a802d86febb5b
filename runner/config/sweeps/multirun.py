"""A multirun as Hydra has read it, from which the jobs are composed."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict

from runner.config.compose import job_in, without_hydra
from runner.config.later_keys import later_keys, without_keys
from runner.config.messages import plain_errors
from runner.config.overrides import is_hydras, key_of, prepared
from runner.config.schema import check_outline
from runner.config.sweeps import passwords
from runner.config.sweeps.folder import Plan, SweepFolder
from runner.config.sweeps.handover import Handover
from runner.config.trackers import resolve_trackers
from runner.errors import UsageError
from runner.tracking.uris import without_password


class Multirun:
    def __init__(self, handover: Handover) -> None:
        config = self.config = handover.config
        self.loader, self.project = handover.loader, Path.cwd()
        with plain_errors(()):
            self.folder = SweepFolder(Path(os.path.abspath(config.hydra.sweep.dir)))
            self.sweeper: dict[str, Any] = _content(config.hydra.sweeper)
        self.sweeper_target: str = self.sweeper.pop("_target_", "")
        self.overrides = [word for word in handover.overrides if not is_hydras(word)]
        self.hydra_overrides = [
            word
            for word in filter(is_hydras, handover.overrides)
            if key_of(word) not in ("hydra.mode", "hydra.sweep.dir")
        ]
        params = self.sweeper.pop("params", None) or {}
        self.space = [*(f"{key}={value}" for key, value in params.items()), *self.overrides]
        passwords.hidden(_content(without_hydra(config)))  # a resume composes no job again

    def parsed(self) -> list[Override]:
        """One for each key, where the command line wins over hydra.sweeper.params."""
        with plain_errors(()):
            parsed = OverridesParser.create(self.loader).parse_overrides(self.space)
        return list({override.get_key_element(): override for override in parsed}.values())

    def plan(self, number: int, overrides: Sequence[str]) -> Plan:
        """Refuses what can be refused without making an env."""
        with plain_errors(overrides):
            whole = self.loader.load_sweep_config(self.config, prepared(overrides))
            with open_dict(whole):
                whole.hydra.job.id = whole.hydra.job.num = number
            job = job_in(whole, lambda: self._job_folder(whole))
        check_outline(job.config)
        later = self._later_keys(job.config)
        digest, job.config = _digest(whole, later), without_keys(job.config, later)
        passwords.hidden(resolve_trackers(job.config))
        text = yaml.safe_dump(passwords.hidden(job.config), sort_keys=False, allow_unicode=True)
        words = [without_password(word) for word in job.overrides]
        subfolder = os.path.relpath(job.folder, self.folder.path)
        return Plan(
            number, words, subfolder, job.name, job.preset, digest, text, None, job.passwords
        )

    def _later_keys(self, config: dict[str, Any]) -> set[str]:
        """Return the keys that came after this sweep began, which none of its jobs may have."""
        if not self.folder.exists() or not (first := self.folder.job(0)).is_planned():
            return set()
        return later_keys(config, first.plan().config()).keys() - set(map(key_of, self.space))

    def _job_folder(self, whole: DictConfig) -> str:
        name = without_password(str(whole.hydra.sweep.subdir))
        path = Path(os.path.abspath(self.folder.path / name))
        if self.folder.path not in path.parents or path.is_relative_to(self.folder.jobs):
            raise UsageError(
                f"hydra.sweep.subdir came to {name}. It must name a new folder inside the sweep's."
            )
        return str(path)

    def is_unchanged(self, plan: Plan) -> bool:
        """Whether its overrides still compose to the same config."""
        with plain_errors(plan.overrides):
            whole = self.loader.load_sweep_config(self.config, plan.overrides)
        later = later_keys(_content(without_hydra(whole)), plan.config())
        return _digest(whole, later) == plan.digest


def word_of(override: Override, value: str | None = None) -> str:
    """The override as one job gets it: with this value, or else as it was written."""
    return str(override.input_line) if value is None else f"{override.get_key_element()}={value}"


def with_callback(plan: Plan, name: str, section: dict[str, Any]) -> Plan:
    config = plan.config()
    config["callbacks"][name] = section
    return dataclasses.replace(plan, config_text=yaml.safe_dump(config, sort_keys=False))


def _content(config: DictConfig) -> Any:
    return OmegaConf.to_container(config)


def _digest(whole: DictConfig, left_out: Iterable[str]) -> str:
    text = without_password(repr(without_keys(_content(whole), ["hydra", *left_out])))
    return hashlib.sha256(text.encode()).hexdigest()
