"""From overrides to a plain, resolved config, with Hydra's errors put in the user's terms."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from runner.config import sources
from runner.config.sweeps.handover import Handover
from runner.errors import UsageError, install_hint, suggest

_SWEEP_HOOK = "++hydra.callbacks.sweep._target_=runner.config.sweeps.SweepWatcher"
_VERSION = "1.3"
_LAUNCHERS = ("joblib", "submitit_local", "submitit_slurm", "ray")
_GROUPS = ("env", "wrapper", "policy", "collector", "buffer", "trainer", "tracker", "experiment")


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


def compose(overrides: Sequence[str]) -> Job:
    with plain_errors(overrides), _own_hydra():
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
            # A run's config.yaml, given as --config-path, has no hook.
            words = [*map(_first_choice, overrides), _SWEEP_HOOK]
        sys.argv[1:] = [*words, *flags]
        try:
            hydra.main(None, sources.PRIMARY, _VERSION)(main)()
        except Handover as sweep:
            return Handover(sweep.config, sweep.loader, overrides)
    if failures:
        raise failures[0]
    return None


def _first_choice(word: str) -> str:
    """Hydra leaves a swept group out of the sweep's own config, and then knows none of its keys."""
    group = word.partition("=")[0]
    if group not in _GROUPS:
        return word
    override = OverridesParser.create().parse_override(word)
    if not override.is_discrete_sweep():
        return word
    glob: Any = override.value()
    is_glob = isinstance(glob, Glob)
    choices = glob.filter(sources.options(group)) if is_glob else override.sweep_string_iterator()
    return next((f"{group}={choice}" for choice in choices), word)


def split_flags(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Hydra wants the overrides together, and users put flags between them."""
    overrides = [word for word in arguments if not word.startswith("-") and "=" in word]
    flags = [word for word in arguments if word not in overrides and not word.startswith("~")]
    overrides += [word for word in arguments if word.startswith("~") and "=" not in word]
    for place, flag in enumerate(flags[:-1]):
        # Hydra would look for a --config-path beside this module.
        if flag in ("--config-path", "-cp", "--config-dir", "-cd"):
            flags[place + 1] = os.path.abspath(flags[place + 1])
    return overrides, flags


def _adjust_launchers() -> None:
    """Changed in Hydra's store, so that a user's file which builds on a launcher has them too."""
    store = ConfigStore.instance()
    ours = yaml.safe_load((sources.BUILT_IN / "hydra/launchers.yaml").read_bytes())
    for name, values in ours.items():
        if f"{name}.yaml" in store.list("hydra/launcher"):
            theirs = store.load(f"hydra/launcher/{name}.yaml")
            store.store(name, OmegaConf.merge(theirs.node, values), theirs.group)


def prepared(overrides: Sequence[str]) -> list[str]:
    words = [quoted(word) for word in overrides]
    # A preset is tuned for the policy's own trainer, and Hydra would merge it into any other.
    if "trainer=offline" in words and not any(re.match(r"~?preset\b", word) for word in words):
        words.append("~preset")
    return words


def quoted(word: str) -> str:
    """Hydra's grammar refuses accents and brackets, which paths may have."""
    key, _, value = word.partition("=")
    is_path = key in ("dataset", "init_from", "buffer.load", "hydra.run.dir", "hydra.sweep.dir")
    if not is_path or re.fullmatch(r"[\w/.,:${}%-]*|['\"].*", value, re.ASCII):
        return word
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + m[2].replace("'", r"\'"), value)
    return f"{key}='{escaped}'"


@contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be a Hydra program itself, whose state must come back."""
    sources.register()
    theirs = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize(None, "runner", version_base=_VERSION):
            yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = theirs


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
    )


@contextmanager
def plain_errors(overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(_explain(error, overrides)) from error


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).partition("/")
        if name.startswith("launcher/") and group == "hydra":
            return _explain_launcher(name.removeprefix("launcher/"))
        if group != "hydra":
            known = suggest(name, sources.options(group))
            return f"There is no {group} {name}. {known} Your own goes in conf/{group}/{name}.yaml."
    if match := re.match(r"Could not override '([^']+)'", text):
        return _explain_unknown_key(match[1], overrides)
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override} is not an override. Write KEY=VALUE, and put quotes around a value "
            "with special characters. `python -m runner --help` has examples."
        )
    if isinstance(error.__cause__, OmegaConfBaseException):
        text += f": {error.__cause__}"
    return re.split(r"\n\s*(?:Config search path|full_key:)", text)[0].strip()


def _explain_launcher(name: str) -> str:
    if name in _LAUNCHERS:
        return f"hydra/launcher={name} is not installed. {install_hint(name.partition('_')[0])}"
    return f"There is no hydra/launcher {name}. {suggest(name, ['basic', *_LAUNCHERS])}"


def _explain_unknown_key(key: str, overrides: Sequence[str]) -> str:
    # In a sweep, the first of each group's choices stands for the others.
    groups = {*_GROUPS, "hydra/launcher", "hydra/sweeper"} - {key}
    chosen = [_first_choice(word) for word in overrides if word.partition("=")[0] in groups]
    known = {*_GROUPS, "preset", "resume"}
    try:
        with _own_hydra():
            config = hydra.compose(sources.PRIMARY, chosen, key.startswith("hydra."))
            known |= set(keys_of(OmegaConf.to_container(config)))
    except HydraException:
        pass  # that fault gets its message once this one is mended
    return unknown_key(key, known)


def unknown_key(key: str, known: set[str]) -> str:
    section, _, name = key.rpartition(".")
    if section.endswith("kwargs") or key.startswith(("callbacks.", "policy.encoder.")):
        return f"{key} is not in the config yet. To add it, write +{key}=VALUE."
    elsewhere = sorted(other for other in known - {key} if other.endswith(f".{name}"))
    if elsewhere:
        return f"There is no key {key}. Did you mean {elsewhere[0]}?"
    siblings = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == section]
    if not siblings:
        return f"There is no key {key}, since this config has no {section} settings."
    return f"There is no key {key}. {suggest(name, siblings, f'{section}.' if section else '')}"


def keys_of(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{prefix}{name}"
            yield from keys_of(inner, f"{prefix}{name}.")
