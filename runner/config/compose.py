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
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from runner.config import sources
from runner.errors import UsageError, suggest

_VERSION = "1.3"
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
    number: int = 0  # in the sweep


def compose(overrides: Sequence[str]) -> Job:
    with _plain_errors(overrides), _own_hydra():
        whole = hydra.compose(sources.PRIMARY, _prepared(overrides), return_hydra_config=True)
        HydraConfig.instance().set_config(whole)
        with read_write(whole.hydra):
            whole.hydra.runtime.output_dir = os.path.abspath(whole.hydra.run.dir)
        HydraConfig.instance().set_config(whole)
        return _job(OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"]))


def run_hydra(arguments: Sequence[str], task: Callable[[Job], Any]) -> None:
    """Hand the command line to Hydra, which calls `task` once, for each job, or not at all."""

    failures: list[Exception] = []

    def main(config: DictConfig) -> Any:
        try:
            with _plain_errors(()):
                job = _job(config)
            return task(job)
        except Exception as error:  # Hydra would print the overrides, with any password in them
            failures.append(error)
            return None

    sources.register()
    overrides = [word for word in arguments if not word.startswith("-") and "=" in word]
    # Hydra wants the overrides together, and users put flags between them.
    flags = [word for word in arguments if word not in overrides and not word.startswith("~")]
    overrides += [word for word in arguments if word.startswith("~") and "=" not in word]
    for place, flag in enumerate(flags[:-1]):
        if flag in ("--config-path", "-cp"):  # Hydra would look for it beside this module
            flags[place + 1] = os.path.abspath(flags[place + 1])
    sys.argv[1:] = [*_prepared(overrides), *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, and do not print and exit
    with _plain_errors(overrides):
        hydra.main(None, sources.PRIMARY, _VERSION)(main)()
    if failures:
        raise failures[0]


def _prepared(overrides: Sequence[str]) -> list[str]:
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


def _job(config: DictConfig) -> Job:
    settings = HydraConfig.get()
    content: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    choices, overrides = settings.runtime.choices, list(settings.overrides.task)
    preset, presets = choices.get("preset"), sources.options("preset")
    if preset is not None and preset not in presets:
        # Hydra ignores an optional file that is missing, even one that was asked for by name.
        if preset != f"{choices.get('policy')}/{choices.get('env')}":
            raise UsageError(f"There is no preset {preset}. {suggest(preset, presets)}")
        preset = None
    in_sweep = settings.mode == RunMode.MULTIRUN
    project = Path(settings.runtime.cwd)
    return Job(
        config=content,
        folder=Path(settings.runtime.output_dir),
        overrides=overrides,
        name=f"{choices.get('policy', 'run')} on {(content.get('env') or {}).get('id') or 'data'}",
        preset=preset,
        project=project,
        sweep=project / settings.sweep.dir if in_sweep else None,
        number=int(settings.job.num) if in_sweep else 0,
    )


@contextmanager
def _plain_errors(overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(_explain(error, overrides)) from error


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).partition("/")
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


def _explain_unknown_key(key: str, overrides: Sequence[str]) -> str:
    # In a sweep, the first of each group's choices stands for the others.
    chosen = [
        word if "[" in word else word.partition(",")[0]
        for word in overrides
        if word.partition("=")[0] in _GROUPS and not word.startswith(f"{key}=")
    ]
    known = {*_GROUPS, "preset", "resume"}
    try:
        with _own_hydra():
            known |= set(keys_of(OmegaConf.to_container(hydra.compose(sources.PRIMARY, chosen))))
    except HydraException:
        pass  # that fault gets its message once this one is mended
    return unknown_key(key, known)


def unknown_key(key: str, known: set[str]) -> str:
    section, _, name = key.rpartition(".")
    if section.endswith("kwargs") or key.startswith(("callbacks.", "policy.encoder.")):
        return f"{key} is not in the config yet. To add it, write +{key}=VALUE."
    elsewhere = sorted(other for other in known if other.endswith(f".{name}"))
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
