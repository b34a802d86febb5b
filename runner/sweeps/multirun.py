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
from runner.config.games import without_unused
from runner.config.later_keys import later_keys
from runner.config.messages import plain_errors
from runner.config.overrides import is_hydras, key_of, prepared
from runner.config.schema import check_outline
from runner.config.sweeps.watcher import SweepRequested
from runner.core.errors import UsageError
from runner.core.passwords import hide, redact
from runner.core.trees import without_keys
from runner.launch.trackers import as_digested, with_resolved_trackers
from runner.sweeps import passwords
from runner.sweeps.folder import Plan, SweepFolder

_plain: Any = OmegaConf.to_container


class Multirun:
    """A sweep's config and overrides, from which it composes each job's plan."""

    def __init__(self, requested: SweepRequested) -> None:
        config = self.config = requested.config
        self.loader, self.project = requested.loader, Path.cwd()
        with plain_errors(()):
            self.folder = SweepFolder(Path(os.path.abspath(config.hydra.sweep.dir)))
            self.sweeper: dict[str, Any] = _plain(config.hydra.sweeper)
        self.sweeper_target: str = self.sweeper.pop("_target_", "")
        typed = [word for word in requested.overrides if not is_hydras(word)]
        self.hydra_overrides = [
            word
            for word in filter(is_hydras, requested.overrides)
            if key_of(word) not in ("hydra.mode", "hydra.sweep.dir")
        ]
        params = self.sweeper.pop("params", None) or {}
        self._words = [*(f"{key}={value}" for key, value in params.items()), *typed]
        self.overrides, self.space = hide([typed, self._words])  # as they are saved
        passwords.share(_plain(without_hydra(config)))  # a resume composes no job again

    def parsed(self) -> list[Override]:
        """Return one override for each key. The command line wins over hydra.sweeper.params."""
        with plain_errors(()):
            parsed = OverridesParser.create(self.loader).parse_overrides(self._words)
        return list({override.get_key_element(): override for override in parsed}.values())

    def swept(self) -> list[str]:
        """Return the overrides that have several values."""
        return [redact(str(each.input_line)) for each in self.parsed() if each.is_sweep_override()]

    def plan(self, number: int, overrides: Sequence[str]) -> Plan:
        """Compose one job, and refuse what can be refused without making an env."""
        with plain_errors(overrides):
            whole = self.loader.load_sweep_config(self.config, prepared(overrides))
            with open_dict(whole):
                whole.hydra.job.id = whole.hydra.job.num = number
            job = job_in(whole, lambda: self._job_folder(whole))
        config = check_outline(job.config)
        later = self._later_keys(config)
        digest = _digest(whole, later)
        config = with_resolved_trackers(without_keys(config, later), self.project, self.folder)
        passwords.share(config)
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        subfolder = os.path.relpath(job.folder, self.folder.path)
        origin = job.overrides, subfolder, job.name, job.preset
        return Plan(number, *origin, digest, text, passwords=job.passwords)

    def _later_keys(self, config: dict[str, Any]) -> set[str]:
        """Return the keys that came after this sweep began, which none of its jobs may have."""
        if not self.folder.exists() or not (first := self.folder.job(0)).is_planned():
            return set()
        return later_keys(config, first.plan().config()).keys() - set(map(key_of, self.space))

    def _job_folder(self, whole: DictConfig) -> str:
        name = redact(str(whole.hydra.sweep.subdir))
        path = Path(os.path.abspath(self.folder.path / name))
        if self.folder.path not in path.parents or path.is_relative_to(self.folder.jobs):
            raise UsageError(
                f"hydra.sweep.subdir came to {name}. It must name a new folder inside the sweep's."
            )
        return str(path)

    def is_unchanged(self, plan: Plan) -> bool:
        """Return whether its overrides still compose to the same config."""
        with plain_errors(plan.overrides):
            whole = self.loader.load_sweep_config(self.config, plan.overrides)
        later = later_keys(_plain(without_hydra(whole)), plan.config())
        return _digest(whole, later) == plan.digest


def word_of(override: Override, value: str | None = None) -> str:
    """Return the override as one job gets it: with this value, or else as it was written."""
    return str(override.input_line) if value is None else f"{override.get_key_element()}={value}"


def with_callback(plan: Plan, name: str, section: dict[str, Any]) -> Plan:
    """Return the plan with one more callback in its config."""
    config = plan.config()
    config["callbacks"][name] = section
    return dataclasses.replace(plan, config_text=yaml.safe_dump(config, sort_keys=False))


def _digest(whole: DictConfig, left_out: Iterable[str]) -> str:
    config = without_unused(without_keys(_plain(whole), ["hydra", *left_out]))
    text = redact(repr(as_digested(config)))
    return hashlib.sha256(text.encode()).hexdigest()
