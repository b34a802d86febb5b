"""Reads an RL Zoo hyperparameter file, and finds the entry for an env."""

import re
from pathlib import Path
from typing import Any

import yaml

from runner.config.families import family_of_any
from runner.config.yaml_files import read_text
from runner.core.errors import UsageError, suggest


def read_entries(file: Path) -> dict[str, Any]:
    """Return a file's entries by name, with their anchors written out."""
    if file.suffix == ".py":
        raise UsageError(f"{file} is Python, which is not run. Save its dict as a YAML file.")
    text = read_text(file)
    try:
        content = yaml.safe_load(text)
    except Exception as error:  # PyYAML's constructors raise whatever Python's own do
        raise UsageError(f"{file} cannot be read: {error}") from error
    if not isinstance(content, dict) or not content or "n_timesteps" in content:
        raise UsageError(
            f"{file} is not a hyperparameter file of RL Zoo's, which has a line such as "
            "`CartPole-v1:` for each env, and the env's settings indented below it."
        )
    return {str(name): entry for name, entry in content.items()}


def entry_name(names: list[str], env_id: str) -> tuple[str, str | None]:
    """Return the name of the entry that serves an env, and a warning if that may surprise."""
    bare = env_id.rpartition(":")[2]
    if own := next((name for name in (env_id, bare) if name in names), None):
        return own, None
    if family_of_any(env_id) == "atari" and "atari" in names:
        return "atari", None
    stem, _ = _stem_and_version(bare)
    if versions := [name for name in names if _stem_and_version(name)[0] == stem]:
        newest = max(versions, key=_stem_and_version)
        return newest, f"There is no entry for {bare}, so this is that of {newest}."
    hint = suggest(bare, names)
    if "default" not in names:
        raise UsageError(f"There is no entry for {bare}, and none named default. {hint}")
    hint = f" {hint}" if hint.startswith("Did") else ""
    return "default", f"There is no entry for {bare}, so this is the one named default.{hint}"


def _stem_and_version(env_id: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*)-v(\d{1,9})", env_id)
    return (found[1], int(found[2])) if found else (env_id, -1)
