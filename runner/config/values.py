"""Python values in the grammar of Hydra's overrides, so that each is read back as it was given."""

import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import yaml

from runner.config import changes
from runner.config.overrides import in_quotes
from runner.config.schema import Config
from runner.config.sources import LITERAL, read_literal
from runner.core import trees
from runner.core.errors import UsageError
from runner.core.passwords import hide, reveal

_PUBLIC = [
    f"runner.{name}" for name in ("data", "envs", "policies", "rewards", "training", "tracking")
]
_BARE = re.compile(r"[A-Za-z_/][\w./:-]*", re.ASCII)
_KEY = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_NOT_TEXT = ("null", "true", "false", "inf", "nan")
_ENCODED = re.compile(rf"\$\{{{LITERAL}:([^}}]*)\}}")


def plain(value: Any, key: str) -> Any:
    """Return the value as a config holds it: a path as text, and a NumPy number as Python's."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufU":
        value = float(value) if value.dtype.kind == "f" else value.item()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        if not all(type(plain(name, key)) in (str, int, float, bool) for name in value):
            raise UsageError(f"{key}: the keys of a dict must be text or numbers.")
        return {plain(name, key): plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, f"{key}.{place}") for place, item in enumerate(value)]
    if key.endswith("._target_") and hasattr(value, "__qualname__"):
        return _import_path(value, key)
    if ".kwargs." in key:
        cure = "Bind it to the env instead: 'env': functools.partial(MyEnv, NAME=VALUE)."
    elif isinstance(value, Iterable):
        cure = "Give a list."
    else:
        cure = "Give an object as its class with its arguments: {'_target_': MyClass, NAME: VALUE}."
    kind = "class" if isinstance(value, type) else type(value).__name__
    raise UsageError(
        f"{key} is a {kind}, and a config holds only None, numbers, text, lists and dicts. {cure}"
    )


def _import_path(code: Any, key: str) -> str:
    module, name = code.__module__, code.__qualname__
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError):
        found = None
    if found != code and getattr(found, "__qualname__", None) == name:
        raise UsageError(
            f"{key}: {name} has been defined again since these settings were made, and they hold "
            "the old one. Make the settings again."
        )
    if found != code:
        raise UsageError(
            f"{key}: {name} cannot be found by its name. Define it at the top level "
            "of a module, a script or a cell."
        )
    # A saved config names our classes by their package, so that their files can move.
    if module.startswith("runner."):
        for package in map(importlib.import_module, _PUBLIC):
            if name in package.__all__:
                return f"{package.__name__}.{name}"
    return f"{module}.{name}"


def written(value: Any) -> str:
    """Return a plain value as the part of an override that follows its `=`."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict) and all(_is_bare(name, _KEY) for name in value):
        return "{" + ",".join(f"{name}:{written(item)}" for name, item in value.items()) + "}"
    if not isinstance(value, str | dict):
        return "null" if value is None else repr(value).lower()
    if _is_bare(value, _BARE):
        return str(value)
    if isinstance(value, str) and value.isprintable() and "${" not in value and value != "???":
        return in_quotes(value)
    # The grammar has no way to say it. A URL stays one, so that its password is still hidden.
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=sys.maxsize)
    encoded = quote(text.strip(), safe=":/@").replace("~", "%7E")
    return f"'${{{LITERAL}:{encoded}}}'"


def _is_bare(text: Any, pattern: re.Pattern[str]) -> bool:
    return isinstance(text, str) and bool(pattern.fullmatch(text)) and text.lower() not in _NOT_TEXT


def is_key(name: Any) -> bool:
    """Return whether a dict's key can be a part of a dotted key."""
    return isinstance(name, str) and bool(_KEY.fullmatch(name))


def decoded(value: Any) -> Any:
    """Return an override's parsed value, with each part that `written` had to encode read back."""

    def decode(text: str) -> Any:
        encoded = _ENCODED.fullmatch(text)
        return read_literal(encoded[1]) if encoded else text

    return trees.mapped(str, decode, value)


def with_changes(
    config: Config, overrides: Sequence[str]
) -> tuple[Config, dict[str, tuple[Any, Any]]]:
    """Return what `changes.apply` does, for overrides that may have been `written`."""
    config, changed = changes.apply(config, overrides)
    for key, (old, encoded) in changed.items():
        if (new := hide(decoded(reveal(encoded)))) != encoded:
            config, changed[key] = trees.with_values(config, {key: new}), (old, new)
    return config, {key: (old, new) for key, (old, new) in changed.items() if old != new}
