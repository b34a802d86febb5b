"""Keeps a copy of an env that was given as a class or a factory, in a run's or a sweep's folder.

Gymnasium is imported only where there is such an env, so that other commands do not wait for it.
"""

import functools
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.config.overrides import key_of
from runner.core.errors import UsageError

log = logging.getLogger(__name__)

FOLDER = "env_code"
_ID = re.compile(r"(\w+)-[0-9a-f]{8}\b", re.ASCII)
_KEYS = ("env", "env.id", "test_env.id")


def register_from(folder: Path) -> None:
    """Register the envs that the folder holds. None is loaded until it is made."""
    for file in (folder / FOLDER).glob("*.pkl"):
        if _ID.fullmatch(file.stem):
            from runner.envs.own import stored

            stored.register(file.stem, file)


def save_named(folder: Path, *settings: Any) -> None:
    """Put in the folder each such env whose id occurs in the configs or the overrides."""
    for env_id in {match[0] for match in _ID.finditer(repr(settings))}:
        from runner.envs.own import stored

        if (env := stored.find(env_id)) and env.exists():
            env.save(folder / FOLDER / f"{env_id}.pkl")


def check_is_at_hand(env_id: str | None) -> None:
    """Refuse the id of such an env, if this process has no copy of it."""
    if match := _ID.fullmatch(env_id or ""):
        from runner.envs.own import stored

        if not stored.is_usable(match[0]):
            raise UsageError(
                f"env={env_id} stands for a class or a factory that was given from Python. Its "
                f"copy, {FOLDER}/{env_id}.pkl in the run's folder, is not at hand. Give it "
                f"again, as in runner.run({{'env': {match[1]}, ...}})."
            )


def advice_after_failure(folder: Path) -> list[str]:
    """Return the line that says what a resume cannot mend, if the folder holds such an env."""
    line = "A resume uses the saved copy of the env. If the fault is in a cell's env, start anew."
    return [line] if (folder / FOLDER).is_dir() else []


def warn_of_no_copy(config: dict[str, Any]) -> None:
    """Warn, once for each id, of an env that the running script or notebook has registered."""
    if "gymnasium" in sys.modules:
        from runner.envs.own.fingerprint import is_registered_in_main

        for section in (config["env"], config.get("test_env") or {}):
            if section.get("id") and is_registered_in_main(section["id"]):
                _warn_once(section["id"])


@functools.cache
def _warn_once(env_id: str) -> None:
    log.warning(
        f"{env_id} is registered only in this script or notebook, so the run keeps no copy of it, "
        "and reports pool all its versions. Give the class in place of the id, to keep one."
    )


def refuse_another_version(original: Sequence[str], overrides: Sequence[str]) -> None:
    """Refuse a resume with such an env, unless the first command had the very same."""
    known = {match[0] for match in _ID.finditer(repr(original))}
    for word in overrides:
        ids = [match[0] for match in _ID.finditer(word)] if key_of(word) in _KEYS else []
        if known and (new := [each for each in ids if each not in known]):
            raise UsageError(
                f"{key_of(word)}={new[0]} has other code or data than the env that this began "
                f"with ({', '.join(sorted(known))}). Leave {key_of(word)} out, to continue on the "
                "saved copy, or start anew."
            )
