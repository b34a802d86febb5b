"""From a config section with a `_target_` to something that can be called."""

import functools
import re
from collections.abc import Callable
from typing import Any

import hydra.utils

from runner.errors import UsageError
from runner.settings import check_settings


def locate(section: dict[str, Any], key: str) -> Any:
    path = section.get("_target_")
    if not isinstance(path, str):
        raise UsageError(f"{key} needs a _target_, such as my_module.MyClass.")
    try:
        return hydra.utils.get_object(path)
    except (ImportError, ValueError) as error:
        raise UsageError(
            f"{key}._target_={path} cannot be imported: {error.__cause__ or error}. "
            "Check the name, and run the command in the folder that holds the module."
        ) from error


def prepare(
    section: dict[str, Any], key: str, supplied: int = 0, skip: tuple[str, ...] = ()
) -> "functools.partial[Any]":
    """The target with its checked settings bound. The caller supplies the first arguments."""
    target = locate(section, key)
    given = {
        name: nested(value, f"{key}.{name}")
        for name, value in section.items()
        if name not in ("_target_", "_partial_", *skip)
    }
    checked = check_settings(target, given, key, supplied)
    # So that 1e6 and 1_000_000 leave the same saved config.
    section |= {name: value for name, value in checked.items() if type(value) in (int, float, bool)}
    return functools.partial(target, **checked)


def nested(value: Any, key: str) -> Any:
    """The value, with each `_target_` inside it built."""
    if isinstance(value, list):
        return [nested(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {name: nested(item, f"{key}.{name}") for name, item in value.items()}
    if key.endswith("encoder"):
        return prepare(value, key, supplied=1)  # called with the observation space
    if value.get("_partial_"):
        settings = {k: nested(v, f"{key}.{k}") for k, v in value.items() if not k.startswith("_")}
        return functools.partial(locate(value, key), **settings)
    return construct(prepare(value, key), key)


def construct(make: Callable[..., Any], key: str, *arguments: Any) -> Any:
    """A constructor that objects to its settings is reporting the user's mistake."""
    try:
        return make(*arguments)
    except ValueError as error:
        raise UsageError(f"{key}: {error}") from error
    except TypeError as error:
        if missing := re.search(r"missing \d+ required keyword-only arguments?: (.*)", str(error)):
            raise UsageError(f"{key} lacks these settings: {missing[1]}.") from error
        raise
