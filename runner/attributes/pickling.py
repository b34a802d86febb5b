"""Pickles a class or a factory with all that it uses, and loads it as a module of its own.

cloudpickle copies what cannot be imported, such as a notebook's classes and their globals. Left to
itself, it would load such a class over the notebook's own, with globals that no checkpoint follows.
"""

import dataclasses
import functools
import io
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from runner.core.errors import UsageError
from runner.core.ownership import is_users

PYTHON = "{}.{}".format(*sys.version_info)
_CACHED = type(functools.cache(len))
# Dataclasses compare these by identity.
_MARKERS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if type(value).__module__ == "dataclasses"
}


@dataclasses.dataclass
class _Globals:
    """Stands for the globals that some copied functions share."""

    number: int
    module: str


class CodePickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """A pickler that notes, in `copied`, each class and function that it takes by value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.copied: list[Any] = []
        self._globals: dict[int, _Globals] = {}

    def persistent_id(self, value: Any) -> tuple[int, str] | None:
        return (value.number, value.module) if type(value) is _Globals else None

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _MARKERS:
            return getattr, (dataclasses, _MARKERS[id(value)])
        if type(value) is functools.cached_property:  # it holds a lock
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is _CACHED and value.__module__ == "__main__":
            return cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        make, arguments, *rest = reduced
        arguments = list(arguments)
        if isinstance(value, type):
            arguments[-2] = None  # the id by which cloudpickle would find the original
        elif is_users(module := value.__globals__.get("__name__", "__main__")):
            shared = _Globals(len(self._globals), module)
            arguments[1] = self._globals.setdefault(id(value.__globals__), shared)
        self.copied.append(value)
        return make, tuple(arguments), *rest


def cached(function: Any, settings: dict[str, Any]) -> Any:
    """Return the function with an empty cache. Stored envs name this function, so it stays here."""
    return functools.lru_cache(**settings)(function)


def dumps(make_env: Any) -> bytes:
    """Return the pickle of a class or a factory, behind a line that says which Python reads it."""
    file = io.BytesIO()
    pickler = CodePickler(file)
    pickler.dump(make_env)
    pickler.dump(list(pickler.copied))
    return f"{PYTHON if pickler.copied else 'any'}\n".encode() + file.getvalue()


class _CodeUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, name: str) -> None:
        super().__init__(file)
        self._name = name
        self.modules: dict[tuple[int, str], ModuleType] = {}

    def persistent_load(self, key: tuple[int, str]) -> dict[str, Any]:
        if key not in self.modules:
            self.modules[key] = module = ModuleType(f"{self._name}_{len(self.modules)}")
            module.__file__ = f"<{self._name}>"  # which marks a module as the user's own
        return vars(self.modules[key])


def loads(content: bytes, name: str) -> tuple[Any, dict[str, type]]:
    """Return a new copy of what `dumps` was given, and its classes from `__main__` by their names.

    Its modules' names begin with `name`.
    """
    file = io.BytesIO(content)
    if (python := file.readline().decode().strip()) not in ("any", PYTHON):
        raise UsageError(f"it holds the bytecode of Python {python}, and this is {PYTHON}")
    unpickler = _CodeUnpickler(file, name)
    make_env, copied = unpickler.load(), unpickler.load()
    classes = {
        each.__qualname__: each
        for each in copied
        if isinstance(each, type) and each.__module__ == "__main__"
    }
    for each in copied:
        if isinstance(each, type):
            known = (key for key in unpickler.modules if key[1] == each.__module__)
            unpickler.persistent_load(next(known, (-1, each.__module__)))
    homes: dict[Any, ModuleType] = {}
    for number, ((_, origin), module) in enumerate(unpickler.modules.items()):
        module.__name__ = f"{name}_{number}"  # code that reads it has brought its old one
        sys.modules[module.__name__] = homes[id(vars(module))] = module
        homes.setdefault(origin, module)
    # A checkpoint finds each class by its module and name.
    for each in copied:
        key = id(each.__globals__) if isinstance(each, FunctionType) else each.__module__
        if home := homes.get(key):
            each.__module__ = home.__name__
            if each.__qualname__.isidentifier():
                vars(home).setdefault(each.__qualname__, each)
    return make_env, classes


def with_classes(value: Any, classes: dict[str, type]) -> Any:
    """Return the value with these classes in place of their namesakes in `__main__`."""
    code: list[Any] = []

    class Swapper(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, type | FunctionType):
                return None
            is_main = part.__module__ == "__main__"
            code.append(classes.get(part.__qualname__, part) if is_main else part)
            return len(code) - 1

    class Loader(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return code[number]

    Swapper(file := io.BytesIO()).dump(value)
    is_due = any(each is twin for each in code for twin in classes.values())
    return Loader(io.BytesIO(file.getvalue())).load() if is_due else value


def unload(name: str) -> None:
    """Forget the modules that `loads` has made under this name, and so free their data."""
    for module in [each for each in sys.modules if each.rpartition("_")[0] == name]:
        del sys.modules[module]
