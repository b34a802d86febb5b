"""From a config section with a `_target_` to something that can be called."""

import contextlib
import functools
import inspect
import itertools
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

import hydra.utils

from runner.core import passwords, trees
from runner.core.errors import UsageError
from runner.core.settings import TAKES_AN_ARGUMENT, check_settings, check_value, parameters_of

# For what conf/ names, and an older version of its library lacks.
_STAND_INS = {"gymnasium.wrappers.RepeatAction": "runner.envs.wrappers.shipped.RepeatAction"}


def targets_in(tree: Any) -> list[str]:
    """Return the `_target_` of each section below the root."""
    return [str(value) for key, value in trees.walk(tree) if key.endswith("._target_")]


def locate(section: dict[str, Any], key: str) -> Any:
    """Import and return what the section's `_target_` names."""
    path = section.get("_target_")
    if not isinstance(path, str):
        raise UsageError(f"{key} needs a _target_, such as my_module.MyClass.")
    try:
        return hydra.utils.get_object(path)
    except (ImportError, ValueError) as error:
        if path in _STAND_INS:
            return hydra.utils.get_object(_STAND_INS[path])
        if path.startswith("__main__."):
            raise UsageError(
                f"{key}._target_={path} names something of a script or a notebook, which this "
                "process has not defined. Call runner.run there, after its definition, or move "
                "it into a module."
            ) from error
        raise UsageError(
            f"{key}._target_={path} cannot be imported: {error.__cause__ or error}. "
            "Check the name, and run the command in the folder that holds the module."
        ) from error


def prepare(
    section: dict[str, Any], key: str, supplied: int = 0, skip: tuple[str, ...] = ()
) -> "functools.partial[Any]":
    """Return the target with its checked settings bound. It still takes `supplied` arguments."""
    target = locate(section, key)
    given = {
        name: prepare(value, f"{key}.{name}", supplied=1)
        if isinstance(value, dict) and _takes_an_argument(target, name)
        else nested(value, f"{key}.{name}")
        for name, value in section.items()
        if name not in ("_target_", "_partial_", *skip)
    }
    return functools.partial(target, **check_settings(target, given, key, supplied))


def _takes_an_argument(target: Any, name: str) -> bool:
    annotation = getattr(parameters_of(target, 0)[0].get(name), "annotation", None)
    return TAKES_AN_ARGUMENT in getattr(annotation, "__metadata__", ())


def with_typed_numbers(value: Any) -> Any:
    """Return the config with each number as its `_target_` takes it: 1e6 becomes 1000000."""
    value = trees.map_children(with_typed_numbers, value)
    if isinstance(value, dict) and "_target_" in value and not value.get("_partial_"):
        with contextlib.suppress(UsageError):  # of a section that this run does not use
            for name, parameter in parameters_of(locate(value, ""), 0)[0].items():
                if isinstance(value.get(name), str | int | float):
                    typed = check_value(parameter.annotation, value[name], name)
                    value[name] = typed if type(typed) in (int, float, bool) else value[name]
    return value


def nested(value: Any, key: str) -> Any:
    """Return the value as a constructor gets it: each `_target_` built, each password revealed."""
    if isinstance(value, list):
        return [nested(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return passwords.reveal(value)
    if "_target_" not in value:
        return {name: nested(item, f"{key}.{name}") for name, item in value.items()}
    if key.endswith("encoder"):
        return prepare(value, key, supplied=1)  # called with the observation space
    if value.get("_partial_"):
        settings = {k: nested(v, f"{key}.{k}") for k, v in value.items() if not k.startswith("_")}
        return functools.partial(locate(value, key), **settings)
    return construct(prepare(value, key), key)


def construct(make: Callable[..., Any], key: str, *arguments: Any) -> Any:
    """Call a prepared target. If it objects to its settings, that is the user's mistake."""
    try:
        return make(*arguments)
    except ValueError as error:
        raise UsageError(f"{key}: {error}") from error
    except TypeError as error:
        # A subclass may fix its base's settings, so only this call shows that one is missing.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if _leaves_base_short(make, frame.f_code):
            raise UsageError(f"{key} lacks a setting: {error}.") from error
        raise


def _leaves_base_short(make: Any, failed: CodeType) -> bool:
    """Return whether the base of the constructor that `failed` requires more than `make` gives."""
    classes = getattr(make.func, "__mro__", ())
    inits = [vars(base)["__init__"] for base in classes if "__init__" in vars(base)]
    return any(
        each.kind is each.KEYWORD_ONLY and each.default is each.empty and name not in make.keywords
        for own, base in itertools.pairwise(inits)
        if getattr(own, "__code__", None) is failed
        for name, each in inspect.signature(base).parameters.items()
    )
