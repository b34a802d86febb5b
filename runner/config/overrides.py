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
    """Hydra leaves a swept group out of the sweep's own config, and then knows none of its keys."""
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
    """Hydra wants the overrides together, and users put flags between them."""
    overrides = [word for word in arguments if not word.startswith("-") and "=" in word]
    flags = [word for word in arguments if word not in overrides and not word.startswith("~")]
    overrides += [word for word in arguments if word.startswith("~") and "=" not in word]
    for place, flag in enumerate(flags[:-1]):
        # Hydra would look for a --config-path beside this module.
        if flag in ("--config-path", "-cp", "--config-dir", "-cd"):
            flags[place + 1] = os.path.abspath(flags[place + 1])
    return overrides, flags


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


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def is_hydras(word: str) -> bool:
    return key_of(word).startswith(("hydra.", "hydra/"))
