"""The user's own modules: their source files, and the state in their globals and classes."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from xxhash import xxh3_128_hexdigest

from runner.attributes.digest import operands
from runner.attributes.kinds import OF_FUNCTIONS, find
from runner.attributes.reach import Reach, digest_now
from runner.attributes.tracker import Attributes
from runner.core.ownership import is_installed, is_standard, is_users, names_in, users_classes

# The file may be edited while its old code runs on, so each is read when it is first seen.
_digests: dict[tuple[str, int], tuple[Any, str | None]] = {}


class UserModules:
    """Follows the modules named in `roots`, the user's that those use, and those imported later.

    A cell has no file, so the code in `__main__` goes by its digests: that of the classes of the
    `known` objects, and of each root such as `__main__.NAME`.
    """

    def __init__(self, roots: Collection[str], known: Mapping[str, Any]) -> None:
        kinds = {kind for each in known.values() for kind in users_classes(each)}
        code: list[Any] = [kind for kind in kinds if kind.__module__ == "__main__"]
        named = [name.replace(".", ":", 1) for name in roots if name.startswith("__main__.")]
        self._in_main = Reach(code + [find(name) for name in named]).values
        self._in_main |= {name: digest_now(name) or "" for name in named}
        self._modules = _reached(roots)
        self._earlier = set(sys.modules)
        self._known, self._used = known, set(OF_FUNCTIONS)
        self._attributes = self._follow([name for name in self._modules if is_own(name)])
        self._later: dict[str, Attributes] = {}
        self._sources()

    def _follow(self, names: list[str], *, saves_all: bool = False) -> Attributes:
        holders: dict[str, Any] = {}
        for name in names:
            holders |= _holders_in(sys.modules[name], name, name)
        # Only what some function mentions can change, or matter, while the run goes on.
        for function in (each for each in holders.values() if isinstance(each, FunctionType)):
            self._used |= {name for name in names_in(function.__code__) if name[:2] != "__"}
        counts = frozenset(self._used).__contains__
        return Attributes(holders, self._known, counts, saves_all=saves_all)

    def _sources(self) -> dict[str, str | None]:
        later = sys.modules.keys() - self._earlier
        self._earlier |= later
        for name in sorted(filter(is_own, later)):
            self._modules[name] = sys.modules[name]
            self._later[name] = self._follow([name], saves_all=True)
        return {name: _digest_of(name) for name in self._modules}

    def state_dict(self) -> dict[str, Any]:
        return {
            "sources": self._sources(),
            "attributes": self._attributes.state_dict(),
            "in_main": self._in_main,
            "later": {name: each.state_dict() for name, each in self._later.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Return, in words, each way in which the code or its state differs from the saved."""
        changed = [name for name, old in state["sources"].items() if _digest_of(name) != old]
        reasons = [f"the code of {name} has changed ({_file_of(name)})" for name in changed]
        restored = {f"{owner}.{name}" for owner, name in state["attributes"]["changed"]}
        for name, old in sorted(state.get("in_main", {}).items()):
            path = name.replace(":", ".")
            if self._in_main.get(name, old) != old and path not in restored:
                reasons.append(f"{path} has changed")
        reasons += self._attributes.load_state_dict(state["attributes"])
        for name, saved in state["later"].items():
            if _file_of(name):
                self._modules[name] = importlib.import_module(name)  # as the run had, by now
                self._later[name] = self._follow([name], saves_all=True)
                reasons += self._later[name].load_state_dict(saved)
        return reasons


def is_own(name: str) -> bool:
    """Return whether a module has been imported, and belongs to the user's project."""
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return is_users(name) and (not is_installed(file) if file else name == "__main__")


def _reached(roots: Iterable[str]) -> dict[str, ModuleType]:
    found: dict[str, ModuleType] = {}
    due = [name for name in roots if not is_standard(name) and not name.startswith("runner.")]
    while due:
        if (name := due.pop()) in found or name not in sys.modules:
            continue
        module = found[name] = sys.modules[name]
        if is_own(name):
            inner = map(inspect.getmodule, _code_in(module))
            due += [each.__name__ for each in inner if each and is_own(each.__name__)]
            due += [each for each in _imported_by(module) if is_own(each)]
    return dict(sorted(found.items()))


def _code_in(module: ModuleType) -> Iterator[Any]:
    return (v for v in vars(module).values() if isinstance(v, ModuleType | type | FunctionType))


def _imported_by(module: ModuleType) -> set[str]:
    """Return the names in its code. `from settings import LIMIT` leaves no other trace."""
    try:
        code = module.__loader__.get_code(module.__name__)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError, SyntaxError):  # cells, or an env's copy
        held = _holders_in(module, module.__name__, module.__name__).values()
        functions = [each for each in held if isinstance(each, FunctionType)]
        return {name for each in functions for name in operands(each.__code__, "IMPORT_NAME")}
    names = names_in(code) if code else set()
    return names | {f"{module.__package__}.{name}" for name in names}


def _holders_in(holder: Any, path: str, module: str) -> dict[str, Any]:
    """Return a module or a class, and the classes and functions that it defines, by path."""
    found = {path: holder}
    for name, value in list(vars(holder).items()):
        value = value.fget if isinstance(value, property) else value
        if isinstance(value, FunctionType | staticmethod | classmethod):
            value = inspect.unwrap(value)  # type: ignore[arg-type]
        if isinstance(value, FunctionType) and value.__module__ == module:
            found[f"{path}.{name}"] = value
        elif (
            isinstance(value, type)
            and f"{value.__module__}.{value.__qualname__}" == f"{path}.{name}"
        ):
            found |= _holders_in(value, f"{path}.{name}", module)
    return found


def _file_of(name: str) -> str | None:
    if name in sys.modules:
        return vars(sys.modules[name]).get("__file__")
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def _digest_of(name: str) -> str | None:
    spec = getattr(sys.modules.get(name), "__spec__", None)  # a reload makes a new one
    if (name, id(spec)) not in _digests or name not in sys.modules:
        file = _file_of(name)
        exists = file is not None and os.path.isfile(file)
        digest = xxh3_128_hexdigest(Path(file or "").read_bytes()) if exists else None
        _digests[name, id(spec)] = spec, digest
    return _digests[name, id(spec)][1]
