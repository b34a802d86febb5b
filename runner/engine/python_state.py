"""The Python objects that a policy's code can reach. A trace takes their values for constants."""

import functools
import io
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from xxhash import xxh3_128_digest

from runner.core import generators
from runner.core.ownership import is_installed, is_standard, is_users, names_in, users_classes

_SCALARS = (type(None), bool, int, float, str, bytes, np.generic)
_LARGEST_ARRAY = 1 << 24  # bytes. Larger ones are left to the comparison with an eager step.
_BY_ANY_NAME = {"getattr", "vars", "__dict__", "globals", "attrgetter"}
_CHILDREN = ("_modules", "_parameters", "_buffers")
_ABSENT = object()


class _Container(NamedTuple):
    path: str
    live: Any
    copy: Any
    owner: Any  # the object whose attributes these are, if any
    names: Collection[str] | None = None  # of the attributes that matter; None for all


class _Probe(NamedTuple):
    path: str
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    value: Any


class PythonState:
    """A shallow copy of everything reachable from `roots`, which are keyed by their names.

    With `names`, only attributes of those names count. With `draws`, so do generators.
    """

    def __init__(
        self, roots: Mapping[str, Any], names: Collection[str] | None = None, *, draws: bool = False
    ) -> None:
        self._names, self._draws = names, draws
        self._containers: list[_Container] = []
        self._probes: list[_Probe] = []
        self._generators: list[tuple[str, Any, bytes, Any]] = []
        self._seen: dict[int, Any] = {}
        self._foreign: tuple[str, ...] = ()  # the paths of other libraries' objects
        self.tensors: dict[str, Tensor] = {}
        self.iterators: list[str] = []  # whose position cannot be read
        self.code: dict[str, Any] = {}  # the user's classes and functions
        self._queue = deque(roots.items())
        for root in roots.values():
            if isinstance(root, nn.Module):  # so that its weights go by their usual names
                self._queue.extendleft(reversed(list(root.named_parameters())))
        if draws:
            self._queue.append(("Python's generator", random.random.__self__))  # type: ignore[attr-defined]
            self._queue.append(("NumPy's global generator", np.random.mtrand._rand))
        while self._queue:
            self._visit(*self._queue.popleft())
        self._live = [each.live for each in self._containers]
        self._copies = [each.copy for each in self._containers]
        self._tensors = list(self.tensors.values())
        self._places, self._trained = self._of_tensors()
        self._hooks_made = RemovableHandle.next_id

    def __bool__(self) -> bool:
        return bool(self._containers or self._probes or self._tensors)

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, _SCALARS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            if value.layout == torch.strided:
                self.tensors[path] = value
        elif isinstance(value, np.ndarray):
            if value.nbytes <= _LARGEST_ARRAY and value.flags.writeable:
                kept = value.copy()
                self._probe(path, lambda: _digest(value), lambda _: np.copyto(value, kept))
        elif generators.is_generator(value):
            if self._draws:
                state = generators.state_of(value)
                self._generators.append((path, value, pickle.dumps(state), state))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(path)
        elif isinstance(value, dict | list | tuple | set | deque):
            self._visit_items(path, value)
        else:
            self._visit_code(path, value)
            self._visit_object(path, value)

    def _visit_items(self, path: str, value: Any) -> None:
        if not isinstance(value, tuple):
            kind = next(kind for kind in (dict, list, set, deque) if isinstance(value, kind))
            self._containers.append(_Container(path, value, kind(value), None))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, _SCALARS):
                self._queue.append((_item_path(path, key), item))

    def _visit_code(self, path: str, value: Any) -> None:
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, functools.partial):
            self._queue += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._queue += [(path, value.__self__), (path, getattr(value, "__func__", None))]
        elif isinstance(value, property | staticmethod | classmethod):
            self._queue.append((path, getattr(value, "fget", None) or value.__func__))  # type: ignore[union-attr]

    def _visit_function(self, function: types.FunctionType) -> None:
        name = function.__qualname__
        if is_users(module := function.__globals__.get("__name__")):
            self.code[f"{module}.{name}"] = function
            names = names_in(function.__code__)
            self._attributes(
                module or "", function.__globals__, None, None if "globals" in names else names
            )
            self._queue += [
                (each, sys.modules[each]) for each in names & sys.modules.keys()
            ]  # imports
            self._queue.append((name, (function.__defaults__, function.__kwdefaults__)))
            self._attributes(name, vars(function), function, self._names)
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for variable, cell in cells:
                if variable != "__class__":  # super() reads it, and nothing writes it
                    self._slot(f"{name}.{variable}", cell, "cell_contents")
        else:  # perhaps a decorator's
            self._queue.append((name, getattr(function, "__wrapped__", None)))

    def _visit_object(self, path: str, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            # The insides of an installed library would be too many to watch.
            if is_users(value.__name__) and not is_installed(vars(value).get("__file__")):
                self._attributes(value.__name__, vars(value), value, self._names)
            return
        kinds, names = list(users_classes(value)), self._names
        is_network = isinstance(value, nn.Module) or (
            isinstance(value, type) and issubclass(value, nn.Module)
        )
        if not is_network and kinds and all(map(_is_library_s, kinds)):
            kinds = []
            self._foreign += (f"{path}.",)
        if any(_BY_ANY_NAME & _names_in_methods(kind) for kind in kinds):
            names = None
        for kind in kinds:
            if f"{kind.__module__}.{kind.__qualname__}" not in self.code or kind is value:
                self.code[f"{kind.__module__}.{kind.__qualname__}"] = kind
                self._attributes(kind.__qualname__, vars(kind), kind, names)
            for name, member in vars(kind).items():
                if isinstance(member, types.MemberDescriptorType) and not isinstance(value, type):
                    self._slot(f"{path}.{name}", value, name)
        plain = type(value).__name__ in ("SimpleNamespace", "Namespace")
        ours = plain or not is_standard(type(value).__module__)
        if ours and hasattr(value, "__dict__") and not isinstance(value, type):
            self._attributes(path, vars(value), value, names)

    def _attributes(
        self, path: str, live: Mapping[str, Any], owner: Any, names: Collection[str] | None
    ) -> None:
        key = id(owner if isinstance(owner, type) else live) + 1  # apart from the objects' own
        if key not in self._seen and (live or not isinstance(owner, types.FunctionType)):
            self._seen[key] = live
            # Many functions share a module's globals, each with names of its own.
            owner, watched = (live, self._names) if owner is None else (owner, names)
            self._containers.append(_Container(path, live, dict(live), owner, names and watched))
        for name, item in live.items():
            if isinstance(owner, nn.Module) and name in vars(_BARE):
                # Hooks that are added to an empty dict show in the count of handles.
                if item:
                    self._queue.append((f"{path}.{name}".lstrip("."), item))
            elif (names is None or name in names) and not name.startswith("__builtins"):
                self._queue.append((f"{path}.{name}".lstrip("."), item))

    def _slot(self, path: str, owner: Any, name: str) -> None:
        def read() -> Any:
            try:
                return getattr(owner, name)
            except (AttributeError, ValueError):  # it is empty
                return _ABSENT

        self._probe(path, read, lambda value: setattr(owner, name, value))
        self._queue.append((path, read()))

    def _probe(self, path: str, read: Callable[[], Any], write: Callable[[Any], Any]) -> None:
        self._probes.append(_Probe(path, read, write, read()))

    def _of_tensors(self) -> tuple[list[int], list[bool]]:
        return list(map(Tensor.data_ptr, self._tensors)), [t.requires_grad for t in self._tensors]

    def is_current(self) -> bool:
        """Return whether nothing has changed, in a few microseconds. It leaves out generators."""
        try:
            if self._live != self._copies:
                return False
        except (RuntimeError, ValueError, TypeError):  # an array took the place of something else
            return False
        if self._probes and not all(_same(each.read(), each.value) for each in self._probes):
            return False
        return not self._tensors or (
            self._hooks_made == RemovableHandle.next_id
            and self._of_tensors() == (self._places, self._trained)
        )

    def changes(self) -> list[str]:
        """Return the name of each thing that has changed."""
        changed = [path for each in self._containers for path in self._changes_in(each)]
        changed += [each.path for each in self._probes if not _same(each.read(), each.value)]
        now = zip(self.tensors, *self._of_tensors(), self._places, self._trained, strict=True)
        for path, place, trained, old_place, was_trained in now:
            changed += [f"{path}.data"] * (place != old_place)
            changed += [f"{path}.requires_grad"] * (trained != was_trained)
        return changed

    def assignments(self) -> list[str]:
        """Return the changes, but for modes and for the caches that other libraries fill."""
        changes = (path for path in self.changes() if not path.startswith(self._foreign))
        return [path for path in changes if not path.endswith("training")]

    def has_new_hooks(self) -> bool:
        """Return whether a hook has been registered since this state was taken."""
        return self._hooks_made != RemovableHandle.next_id

    def _changes_in(self, container: _Container) -> Iterator[str]:
        path, live, copy, owner, names = container
        if isinstance(copy, dict):
            for key in _changed_keys(live, copy):
                if owner is None:
                    yield _item_path(path, key)
                elif not key.startswith("__") and (names is None or key in names):
                    yield f"{path}.{key}".lstrip(".")
        elif len(live) != len(copy) or not (
            live == copy if isinstance(copy, set) else all(map(_same, live, copy))
        ):
            yield path

    def drawn_from(self) -> list[str]:
        """Return the generators that have moved on."""
        return [
            path
            for path, generator, before, _ in self._generators
            if pickle.dumps(generators.state_of(generator)) != before
        ]

    def undo(self) -> None:
        """Put everything back, but for the contents of tensors."""
        for container in self._containers:
            _, live, copy, owner, _ = container
            if isinstance(owner, type):
                for key in _changed_keys(live, copy):
                    setattr(owner, key, copy[key]) if key in copy else delattr(owner, key)
            elif isinstance(copy, dict):
                for key in _changed_keys(live, copy):
                    live.__setitem__(key, copy[key]) if key in copy else live.pop(key)
            elif any(self._changes_in(container)):
                live.clear()
                live.update(copy) if isinstance(copy, set) else live.extend(copy)
        for probe in self._probes:
            if probe.value is not _ABSENT and not _same(probe.read(), probe.value):
                probe.write(probe.value)
        for _, generator, _, state in self._generators:
            generators.set_state(generator, state)
        for tensor, trained in zip(self._tensors, self._trained, strict=True):
            if tensor.is_leaf and tensor.requires_grad != trained:
                tensor.requires_grad_(trained)


_BARE = nn.Module()


def _is_library_s(kind: type) -> bool:
    return is_installed(getattr(sys.modules.get(kind.__module__), "__file__", None))


def _names_in_methods(kind: type) -> set[str]:
    methods = (each for name, each in vars(kind).items() if name != "__init__")
    return set().union(
        *(names_in(m.__code__) for m in methods if isinstance(m, types.FunctionType))
    )


def _digest(array: Any) -> bytes:
    return xxh3_128_digest(array.tobytes())


def _item_path(path: str, key: Any) -> str:
    parent, _, last = path.rpartition(".")
    return f"{parent}.{key}".lstrip(".") if last in _CHILDREN else f"{path}[{key!r}]"


def _changed_keys(live: Mapping[Any, Any], copy: dict[Any, Any]) -> list[Any]:
    new = [key for key, item in live.items() if not _same(item, copy.get(key, _ABSENT))]
    return new + [key for key in copy if key not in live]


def _same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(new, _SCALARS) and bool(new == old))
