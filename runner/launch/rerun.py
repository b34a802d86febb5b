"""`--config-path RUN`: a saved run's config as the start of a new run or sweep."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from hydra.core.config_store import ConfigStore

from runner.config import sources
from runner.config.overrides import key_of
from runner.core import trees
from runner.core.errors import UsageError
from runner.launch.saved import SavedRun
from runner.runs.folder import RunFolder

_NAME = "saved_run"
# A new choice replaces their sections.
_REPLACED = ("wrapper", "collector", "buffer", "reward", "tracker")


def flags_for(flags: list[str], overrides: Sequence[str]) -> list[str]:
    """Return Hydra's flags, with a config of ours in place of a --config-path that names a run.

    A run's config.yaml lacks Hydra's own settings, and the choices from which it was composed.
    """
    words = [part for flag in flags for part in _split(flag)]
    place = next((n for n, word in enumerate(words[:-1]) if word in ("--config-path", "-cp")), None)
    if place is None or {"--config-name", "-cn"} & set(words):
        return flags
    folder = RunFolder(Path(words[place + 1]))
    if not folder.exists():
        return flags
    run, about = SavedRun(folder), folder.about()
    removed, chosen = (
        about.get("passwords", {}),
        [key_of(w) for w in overrides if w[:1] not in "+~"],
    )
    for group in {"policy", "trainer", "experiment", "preset"}.intersection(chosen):
        raise UsageError(
            f"{group}= cannot be chosen on top of a saved config. Change its keys one by one, or "
            f"repeat the run's own command: {' '.join(about['overrides'])}"
        )

    def as_written(text: str) -> str:
        return (removed[text] or "???") if text in removed else text.replace("${", r"\${")

    config = trees.mapped(str, as_written, run.as_saved())
    callbacks = config.get("callbacks") or {}
    if callbacks.get("pruner", {}).get("_target_") == "runner.config.sweeps.Pruner":
        del callbacks["pruner"]  # a study added it, and it would cut further seeds short
    run.config()  # which checks it, and makes its modules importable
    primary = yaml.safe_load((sources.BUILT_IN / f"{sources.PRIMARY}.yaml").read_bytes())
    entries = [each for each in primary["defaults"] if isinstance(each, dict)]
    kept = [e for e in entries for group in e if group in chosen or "hydra/" in group]
    for group in set(_REPLACED).intersection(chosen):
        config.pop(group, None)
    choices = {"policy": about["name"].partition(" on ")[0]}
    if preset := about.get("preset"):
        choices["preset"] = preset
    hydra = primary["hydra"] | {"runtime": {"choices": choices}}
    node = {"defaults": ["_self_", *kept], **config, "hydra": hydra}
    ConfigStore.instance().store(_NAME, node)
    return [*words[:place], "--config-name", _NAME, *words[place + 2 :]]


def _split(flag: str) -> list[str]:
    return flag.split("=", 1) if flag.startswith("--config-") else [flag]
