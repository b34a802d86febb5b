"""The words of a command line, before Hydra reads them."""

import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob

from runner.config import sources
from runner.config.families import late_family
from runner.config.games import OPPONENT_KEYS
from runner.config.numbers import doubt_of_count
from runner.config.yaml_files import MOST_LEVELS
from runner.core.errors import UsageError

GROUPS = (
    *("env", "wrapper", "policy", "collector", "buffer", "reward", "trainer", "tracker"),
    "experiment",
)
_PATHS = ("dataset", "init_from", "buffer.load", "hydra.run.dir", "hydra.sweep.dir")
_OWN_WRAPPERS = re.compile(r"\+*(wrapper|experiment|env/family)=|\++wrapper\.\w+(\._target_)?=")
_QUOTED = re.compile(r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\"""")
# Quoted text, a dict's key, or a bare value with any ${KEY} in it.
_TOKEN = re.compile(
    rf"""{_QUOTED.pattern}|(?<=[{{,]) *[\w-]+:(?=[^{{]*\}})"""
    r"""|(?P<bare>(?:\$\{[^}]*\}|[^,()\[\]{}'"\\])+)"""
)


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
    if override.is_range_sweep():  # which may be too long to list
        span: Any = override.value()
        return f"{group}={span.start}"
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
    return [*words, *_family_for_keys(words)]


def _family_for_keys(words: list[str]) -> list[str]:
    """Return the choice of a family that would come too late for overrides of its wrappers."""
    env = dict(word.partition("=")[::2] for word in words).get("env", "")
    has_own = any(map(_OWN_WRAPPERS.match, words))
    if has_own or not any(re.match(r"~?wrapper\.", word) for word in words):
        return []
    return [f"+env/family={family}"] if (family := late_family(env)) else []


def quoted(word: str) -> str:
    """Return the override with the quotes that Hydra needs, or refuse a doubtful one."""
    key, _, value = word.partition("=")
    _check(key_of(word), value)
    # Unless it is a run's path, an opponent may be a list, a function, or the choices of a sweep.
    if key in OPPONENT_KEYS and (os.path.exists(value) or not re.search(r"""[][{(,'"\\]""", value)):
        return f"{key}={_path(value, may_be_several=True)}"
    if key in _PATHS and not value.startswith(("'", '"')):
        return f"{key}={_path(value, may_be_several=not key.startswith('hydra.'))}"
    if key == "experiment" and value.isdecimal():  # Hydra takes no number for a file's name
        return f"{key}={in_quotes(value)}"
    return word if value.isascii() else f"{key}={_TOKEN.sub(_with_letters_quoted, value)}"


def _check(key: str, value: str) -> None:
    bare = _QUOTED.sub("", value)
    steps = ((each in "[{(") - (each in "]})") for each in bare)
    if max(itertools.accumulate(steps), default=0) + key.count(".") > MOST_LEVELS:
        raise UsageError(f"{key[:100]} is nested more than {MOST_LEVELS} levels deep.")
    for number in re.findall(r"[\w.+-]+", value):
        if doubt := doubt_of_count(key, number):
            raise UsageError(f"{key}: {doubt}")


def _path(value: str, *, may_be_several: bool) -> str:
    """Commas part the choices of a sweep, unless they belong to the name of one file."""
    parts = value.split(",")
    if len(parts) > 1 and "${" not in value:
        if not may_be_several or os.path.exists(os.path.expanduser(value)):
            return in_quotes(value)
        if all(os.path.exists(os.path.expanduser(part)) for part in parts):
            return ",".join(_path(part, may_be_several=False) for part in parts)
    return value if re.fullmatch(r"[\w/.,:${}%-]*", value, re.ASCII) else in_quotes(value)


def _with_letters_quoted(token: re.Match[str]) -> str:
    """Hydra takes only ASCII bare. Curly quotes and other slips of a keyboard stay refused."""
    text = token["bare"] or ""
    kinds = {unicodedata.category(each)[0] for each in text if not each.isascii()}
    return in_quotes(text.strip()) if kinds and kinds <= set("LMN") else token[0]


def in_quotes(text: str) -> str:
    """Return the text as a quoted value of an override."""
    escaped = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + m[2].replace("'", r"\'"), text)
    return f"'{escaped}'"


def key_of(word: str) -> str:
    """Return an override's key, without + or ~."""
    return word.partition("=")[0].lstrip("+~")


def is_hydras(word: str) -> bool:
    """Return whether an override is one of Hydra's own settings."""
    return key_of(word).startswith(("hydra.", "hydra/"))
