"""The words of a command line, before Hydra reads them."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob

from runner.config import sources

GROUPS = ("env", "wrapper", "policy", "collector", "buffer", "trainer", "tracker", "experiment")


def first_choice(word: str) -> str:
    """Return the override of a swept group with only its first choice.

    Hydra leaves a swept group out of the sweep's own config, and then knows none of its keys.
    """
    group = word.partition("=")[0]
    if group not in GROUPS:
        return word
    override = OverridesParser.create().parse_override(word)
    if not override.is_discrete_sweep():
        return word
    glob: Any = override.value()
    is_glob = isinstance(glob, Glob)
    choices = glob.filter(sources.options(group)) if is_glob else override.sweep_string_iterator()
    return next((f"{group}={choice}" for choice in choices), word)


def split_flags(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the overrides and the flags apart. Users mix them, and Hydra cannot take that."""
    overrides = [word for word in arguments if not word.startswith("-") and "=" in word]
    flags = [word for word in arguments if word not in overrides and not word.startswith("~")]
    overrides += [word for word in arguments if word.startswith("~") and "=" not in word]
    for place, flag in enumerate(flags[:-1]):
        # Hydra would look for a --config-path beside this module.
        if flag in ("--config-path", "-cp", "--config-dir", "-cd"):
            flags[place + 1] = os.path.abspath(flags[place + 1])
    return overrides, flags


def prepared(overrides: Sequence[str]) -> list[str]:
    """Return the overrides as Hydra needs them: paths quoted, and no preset for another trainer."""
    words = [quoted(word) for word in overrides]
    # A preset is tuned for the policy's own trainer, and Hydra would merge it into any other.
    if "trainer=offline" in words and not any(re.match(r"~?preset\b", word) for word in words):
        words.append("~preset")
    return words


def quoted(word: str) -> str:
    """Return the override with its path in quotes, if Hydra's grammar would refuse it without."""
    key, _, value = word.partition("=")
    is_path = key in ("dataset", "init_from", "buffer.load", "hydra.run.dir", "hydra.sweep.dir")
    if not is_path or re.fullmatch(r"[\w/.,:${}%-]*|['\"].*", value, re.ASCII):
        return word
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + m[2].replace("'", r"\'"), value)
    return f"{key}='{escaped}'"


def key_of(word: str) -> str:
    """Return an override's key, without + or ~."""
    return word.partition("=")[0].lstrip("+~")


def is_hydras(word: str) -> bool:
    """Return whether an override is one of Hydra's own settings."""
    return key_of(word).startswith(("hydra.", "hydra/"))
