"""A list of overrides as an experiment file."""

import shlex
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf


def as_experiment(overrides: Sequence[str], loader: ConfigLoader, heading: str) -> str:
    """Return the text of an experiment file that does what these overrides do."""
    bases: list[Any] = []
    choices: list[Any] = []
    values, deletions = OmegaConf.create(), []
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, value = override.key_or_group, override.value()
        is_group = any(source.is_group(key) for source in loader.get_sources())
        if key == "experiment":
            bases[:0] = [f"/experiment/{value}@_global_"] if value else []
        elif is_group and not isinstance(value, dict):
            group = override.get_key_element().lstrip("+~")
            if override.is_add():
                bases.append({f"/{group}": value})
            else:
                choices.append({f"override /{group}": None if override.is_delete() else value})
        elif override.is_delete():
            deletions.append(f"~{key}")
        else:
            OmegaConf.update(values, key, value)
    content: Any = OmegaConf.to_container(values)
    lines = ["@package _global_", heading]
    if deletions:
        lines.append(f"A file cannot delete a key, so add to the command: {shlex.join(deletions)}")
    whole = {"defaults": [*bases, *choices, "_self_"], **content}
    body = OmegaConf.to_yaml(whole)  # it quotes the text that it would read as a number
    return "".join(f"# {line}\n" for line in lines) + body
