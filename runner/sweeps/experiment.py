"""A list of overrides as an experiment file."""

import shlex
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from runner.core.passwords import hide
from runner.core.trees import mapped, without_keys

_OF_THE_SWEEP = ("hydra.mode", "hydra.sweeper", "hydra.sweep")


def as_experiment(overrides: Sequence[str], loader: ConfigLoader, heading: str) -> str:
    """Return the text of an experiment file that does what these overrides do, as one run.

    It holds what their own experiment does, so it can take that one's place.
    """
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    names = [each.value() for each in parsed if each.key_or_group == "experiment"]
    bases, choices, start, notes = _parts_of(names[-1] if names else None, loader)
    values, deletions = OmegaConf.create(start), []
    for override in parsed:
        key, value = override.key_or_group, override.value()
        if key == "experiment":
            continue
        if any(source.is_group(key) for source in loader.get_sources()) and not isinstance(
            value, dict
        ):
            group = "/" + override.get_key_element().lstrip("+~")
            value = None if override.is_delete() else value
            if added := [entry for entry in bases if _group_of(entry) == group]:
                added[-1].update(dict.fromkeys(added[-1], value))
            elif override.is_add():
                bases.append({group: value})
            else:
                choices = [entry for entry in choices if _group_of(entry) != group]
                choices.append({f"override {group}": value})
        elif override.is_delete():
            deletions.append(f"~{key}")
        else:
            OmegaConf.update(values, key, value)
    content: Any = OmegaConf.to_container(values)
    if deletions:
        notes.append(f"A file cannot delete a key, so add to the command: {shlex.join(deletions)}")
    whole = {"defaults": [*bases, *choices, "_self_"], **content}
    # It quotes the text that it would read as a number.
    body = OmegaConf.to_yaml(mapped(str, str, hide(whole)))
    return "".join(f"# {line}\n" for line in ["@package _global_", heading, *notes]) + body


def _parts_of(
    name: Any, loader: ConfigLoader
) -> tuple[list[Any], list[Any], dict[str, Any], list[str]]:
    """Return what an experiment includes, chooses and sets, and any note for the user."""
    if not name:
        return [], [], {}, []
    path = f"experiment/{name}"
    source = next(source for source in loader.get_sources() if source.is_config(path))
    file = source.load_config(path)
    content: Any = OmegaConf.to_container(file.config)
    entries = [
        entry for entry in content.pop("defaults", []) if _group_of(entry) != "/hydra/sweeper"
    ]
    choices = [entry for entry in entries if _key_of(entry).startswith("override ")]
    bases = [entry for entry in entries if entry not in choices]
    if "_self_" in bases[:-1] or file.header["package"] != "_global_":
        # Its own values do not come last, or lie elsewhere, so they cannot join the new ones.
        note = f"It builds on {path}, so it needs another name."
        return [f"/{path}@_global_"], [], {}, [note]
    content = without_keys(content, _OF_THE_SWEEP)
    if not content.get("hydra"):
        content.pop("hydra", None)
    return [entry for entry in bases if entry != "_self_"], choices, content, []


def _key_of(entry: Any) -> str:
    return str(next(iter(entry), "")) if isinstance(entry, dict) else ""


def _group_of(entry: Any) -> str:
    """Return the group that an entry of a defaults list chooses from, if it does."""
    return _key_of(entry).rpartition(" ")[2]
