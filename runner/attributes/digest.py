"""A digest of a Python value, with the code in it and the data that this code reads.

A pickle's bytes would not do. They hold line numbers, the names of a kernel's temporary files and
the order of sets, so the same value would have another digest in each session.
"""

import bisect
import contextlib
import copy
import dis
import hashlib
import io
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from runner.attributes.pickling import CodePickler
from runner.core.generators import is_generator

_SCALARS = (type(None), bool, int, float, complex, type(...))
_OF_CODE = ("co_varnames", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount")
# These follow the code's layout, and whether its imports were compiled along with it.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__"),
    *("__slotnames__", "_abc_impl", "__abstractmethods__"),
}


class Digest:
    """Hashes the values that are added. What can be imported counts by its name alone."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.names: list[str] = []  # of the variables that lead to the present value
        self.generators: list[str] = []  # the variables that hold random generators
        self.imported: list[Any] = []  # the modules, classes and functions that count by name
        self.code: list[CodeType] = []  # of the other functions
        self._seen: dict[int, tuple[int, Any]] = {}  # it keeps them alive, so ids stay their own
        self._pickler = CodePickler(io.BytesIO())

    def _write(self, kind: str, content: Any = b"") -> None:
        self.hash.update(f"{kind} {len(content)} ".encode())
        self.hash.update(content)

    def add(self, value: Any) -> None:
        """Add a value. One that cannot be pickled raises whatever its class does."""
        kind = type(value)
        if kind in _SCALARS:
            self._write(repr(value))
        elif kind is str:
            self._add_text(value)
        elif kind in (bytes, bytearray):
            self._write("bytes", value)
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind in (set, frozenset):
            self._add_all("set", sorted(value, key=self._order))
        elif kind is CodeType:
            self._add_all("code", _instructions(value))
        elif isinstance(value, np.dtype):
            self._write(repr(value))
        elif id(value) in self._seen:
            self._write(f"again {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _order(self, item: Any) -> str:
        if type(item) in (*_SCALARS, str):
            return repr(item)
        alone = copy.copy(self)
        alone.hash, alone._seen = hashlib.sha256(), dict(self._seen)
        alone.add(item)
        return alone.hash.hexdigest()

    def _add_all(self, kind: str, items: Any) -> None:
        self._write(f"{kind} of {len(items)}")
        for item in items:
            self.add(item)

    def _add_named(self, values: dict[str, Any]) -> None:
        self._write(f"{len(values)} names")
        for name in sorted(values):
            self.names.append(name)
            self._add_all(name, [values[name]])
            self.names.pop()

    def _add_object(self, value: Any) -> None:
        torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
        if type(value) is list:
            self._add_all("list", value)
        elif type(value) is dict:
            self._add_all("dict", list(value.items()))
        elif type(value) is np.ndarray and value.dtype.kind != "O" and not value.dtype.hasobject:
            self._write(f"array {value.dtype!r} {value.shape}", value.tobytes())
        elif torch and isinstance(value, torch.Tensor):  # its pickle holds an address
            raw = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
            self._write(f"tensor {value.dtype} {value.shape}", raw.numpy().tobytes())
        elif isinstance(value, gym.Space):  # trying it out in a cell seeds its generator
            self.add(type(value))
            self._add_named({k: v for k, v in vars(value).items() if k != "_np_random"})
        elif pandas and (
            type(value) in (pandas.DataFrame, pandas.Series) or isinstance(value, pandas.Index)
        ):
            self._add_table(value, pandas)
        elif isinstance(value, ModuleType | type | FunctionType):
            self._add_code(value)
        else:
            self._add_reduced(value)

    def _add_table(self, table: Any, pandas: Any) -> None:
        """Add what a table holds. Showing it fills caches, which its pickle would include."""
        if isinstance(table, pandas.DataFrame):
            self._add_all("table", [table.columns, table.index, table.attrs])
            columns = [column for _, column in table.items()]
        elif isinstance(table, pandas.Series):
            self._add_all("series", [table.name, table.index, table.attrs])
            columns = [table]
        else:
            self._add_all("index", [*table.names, getattr(table, "freqstr", None)])
            columns = [table.get_level_values(level) for level in range(table.nlevels)]
        for column in columns:
            self._add_all(repr(column.dtype), getattr(column.dtype, "categories", ()))
            values = np.asarray(column.values)
            self._add_object(values.tolist() if values.dtype.hasobject else values)

    def _add_text(self, text: str) -> None:
        self._write("str", text.encode(errors="surrogatepass"))

    def _add_code(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self._write(f"module {value.__name__}")
            self.imported.append(value)
        elif self._pickler.reducer_override(value) is NotImplemented or not _is_python(value):
            self._write(f"import {value.__module__}:{value.__qualname__}")
            self.imported.append(value)
        elif isinstance(value, type):
            self._add_all(f"class {value.__name__}", [type(value), *value.__bases__])
            self._add_named({k: v for k, v in vars(value).items() if k not in _BOOKKEEPING})
        else:
            self.code.append(value.__code__)
            self._add_all("function", [value.__code__, vars(value)])
            self._add_bound(value)
            self._add_named(globals_of(value))

    def _add_bound(self, function: FunctionType) -> None:
        self._add_all("defaults", [function.__defaults__, function.__kwdefaults__])
        enclosed = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # the cell is empty
                enclosed[name] = cell.cell_contents
        self._add_named(enclosed)

    def _add_reduced(self, value: Any) -> None:
        if type(value).__name__ in ("member_descriptor", "getset_descriptor"):
            return self._write(f"slot {value.__name__}")
        reduced = self._pickler.reducer_override(value)
        if reduced is NotImplemented:
            reduce = self._pickler.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            if (module := getattr(value, "__module__", None)) == "__main__":
                raise TypeError(f"only the name of a {type(value).__name__} would be saved")
            self.imported.append(value)
            return self._write(f"import {module}:{reduced}")
        if isinstance(value, TypeVar):  # cloudpickle gives it a random id
            return self._write(repr(value))
        if is_generator(value) and self.names:
            self.generators.append(self.names[-1])
        self._add_all("reduced", reduced[:3])
        return self._add_all("items", [list(items or ()) for items in reduced[3:5]])


def _is_python(code: Any) -> bool:
    """Return whether a function or a class was written in Python, unlike the type of None."""
    return not isinstance(code, type) or code.__module__ != "builtins" or "__module__" in vars(code)


def _instructions(code: CodeType) -> list[Any]:
    """Return what the code does, which is the same in a script as in a cell."""
    listing: Any = dis.Bytecode(code)
    kept = [each for each in listing if each.opname not in _PADDING]
    offsets = [each.offset for each in kept]

    def argument(each: dis.Instruction) -> Any:
        if each.opcode in dis.hasconst:
            return code.co_consts[each.arg or 0]
        if each.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, each.argval)
        return each.argval if isinstance(each.argval, str) else each.arg

    steps = [(each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(each)) for each in kept]
    handlers = [
        tuple(bisect.bisect_left(offsets, offset) for offset in (each.start, each.end, each.target))
        for each in listing.exception_entries
    ]
    return [*steps, *handlers, *(getattr(code, name) for name in _OF_CODE)]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of each function and class inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def operands(code: CodeType, *operations: str) -> list[str]:
    """Return the names on which the code, or any inside it, does one of these operations."""
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    return [step.argval for step in steps if step.opname in operations]


def globals_of(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function reads."""
    names, known = operands(function.__code__, "LOAD_GLOBAL", "LOAD_NAME"), function.__globals__
    return {name: known[name] for name in names if name in known}
