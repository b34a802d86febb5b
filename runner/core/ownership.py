"""Tells the user's code from that of the runner, its libraries and Python."""

import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType
from typing import Any

_OURS = frozenset(("runner", "torch", "numpy", "gymnasium"))


def is_standard(module: str | None) -> bool:
    """Return whether a module, by its name, is of Python's standard library."""
    return (module or "").partition(".")[0] in sys.stdlib_module_names


def is_users(module: str | None) -> bool:
    """Return whether a module, by its name, is one that the user wrote or brought."""
    return not is_standard(module) and (module or "").partition(".")[0] not in _OURS


def is_installed(file: str | None) -> bool:
    """Return whether a module's file belongs to an installed package, and not to a project."""
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file or "").parts)


def users_classes(value: Any) -> Iterator[type]:
    """Yield the user's classes among those of a value, or among the bases of a class."""
    kind = value if isinstance(value, type) else type(value)
    return (base for base in kind.__mro__ if is_users(base.__module__))


def names_in(code: CodeType) -> set[str]:
    """Return each name and string in a function's code: all that it can look up by name."""
    names = {code.co_name, *code.co_names}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= names_in(constant)
        elif isinstance(constant, str):
            names.add(constant)
    return names
