"""The user's own modules: their source files, and the state in their globals and classes."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from xxhash import xxh3_128_hexdigest

from runner.attributes.tracker import Attributes
from runner.ownership import is_installed, is_standard, is_users, names_in

# The file may be edited while its old code runs on, so each is read when it is first seen.
_digests: dict[tuple[str, int], tuple[Any, str | None]] = {}


class UserModules:
    """Follows the modules named in `roots`, the user's that those use, and those imported later."""

    def __init__(self, roots: Iterable[str], known: Mapping[str, Any]) -> None:
        self._modules = _reached(roots)
        self._earlier = set(sys.modules)
        own = {name: module for name, module in self._modules.items() if is_own(name)}
        classes = {
            f"{name}.{kind.__qualname__}": kind
            for name, module in own.items()
            for kind in _defined_in(module, type)
        }
        # Only what some function mentions can change, or matter, while the run goes on.
        used = set[str]().union(*(names_in(f.__code__) for f in _functions(own, classes)))
        self._attributes = Attributes(
            own | classes, known, lambda name: name in used and not name.startswith("__")
        )
        self._sources()

    def _sources(self) -> dict[str, str | None]:
        later = {name: sys.modules[name] for name in sys.modules.keys() - self._earlier}
        self._earlier |= later.keys()
        self._modules |= {name: module for name, module in later.items() if is_own(name)}
        return {name: _digest_of(name) for name in self._modules}

    def state_dict(self) -> dict[str, Any]:
        return {"sources": self._sources(), "attributes": self._attributes.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Return, in words, each way in which the code or its state differs from the saved."""
        changed = [name for name, old in state["sources"].items() if _digest_of(name) != old]
        reasons = [f"the code of {name} has changed ({_file_of(name)})" for name in changed]
        return reasons + self._attributes.load_state_dict(state["attributes"])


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
    except (AttributeError, ImportError, OSError, SyntaxError):
        return set()
    names = names_in(code) if code else set()
    return names | {f"{module.__package__}.{name}" for name in names}


def _defined_in(module: ModuleType, kind: Any) -> list[Any]:
    values = vars(module).values()
    return [v for v in values if isinstance(v, kind) and v.__module__ == module.__name__]


def _functions(modules: Mapping[str, ModuleType], classes: Mapping[str, type]) -> Iterator[Any]:
    for holder in [*modules.values(), *classes.values()]:
        for value in list(vars(holder).values()):
            function = value.fget if isinstance(value, property) else value
            if isinstance(function, FunctionType | staticmethod | classmethod):
                function = inspect.unwrap(function)  # type: ignore[arg-type]
            if isinstance(function, FunctionType) and function.__module__ in modules:
                yield function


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
