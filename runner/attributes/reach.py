"""What some code reaches in the user's modules and cells, with a digest for each name."""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from runner.attributes.digest import Digest, globals_of, nested_code, operands
from runner.attributes.kinds import kind_of
from runner.core.ownership import is_installed, is_users, names_in
from runner.core.passwords import redact

_CHANGING = ("append", "appendleft", "extend", "add", "update", "setdefault", "pop", "clear")
_METHODS = (FunctionType, staticmethod, classmethod, property, functools.cached_property)


class Reach:
    """Follows `roots`, and the names that `code` mentions, through the user's code.

    `values` has a digest for each global and class attribute, by MODULE:NAME. `sources` has one for
    each module's file. `stale` are the functions that their files no longer hold. With `imports`, a
    module that a function imports is imported now, or it would count only once that has run.
    """

    def __init__(
        self, roots: Iterable[Any], code: Iterable[CodeType] = (), *, imports: bool = False
    ) -> None:
        self._imports = imports
        self.values: dict[str, str] = {}
        self.stale: set[str] = set()
        self._mentioned = {"observation_space", "action_space"}  # the runner reads these
        self._called = {"__init__", "__call__", "reset", "step"}
        self._holders: dict[str, Any] = {}
        self._modules: set[str] = set()
        self._due: dict[str, Any] = {}
        self._note_code(code)
        for root in roots:
            self._called.add(getattr(root, "__name__", ""))
            self._visit(root, "")
        while due := self._unvisited():
            self.values |= {name: self._visit(value, name) for name, value in due.items()}
        self.sources = {name: source_digest(name) for name in self._modules if file_of(name)}
        # What the code itself writes, such as a cache or a count, is its state and no setting.
        state = {each for name in self.sources for each in _written(name, self._called)}
        self.values = {
            name: digest
            for name, digest in self.values.items()
            if name.replace(":", ".").rpartition(".")[2] not in state
        }

    def _unvisited(self) -> dict[str, Any]:
        for prefix, holder in self._holders.items():
            for name, value in vars(holder).items():
                is_method = isinstance(holder, type) and isinstance(value, _METHODS)
                if is_method or (name in self._mentioned and not name.startswith("__")):
                    self._due[prefix + name] = value
        return {name: value for name, value in self._due.items() if name not in self.values}

    def _visit(self, value: Any, name: str) -> str:
        digest = _OneValue(value, name)
        self._holders |= digest.holders
        self._modules |= {prefix.partition(":")[0] for prefix in digest.holders}
        for function in digest.functions:
            self._modules.add(module := function.__globals__["__name__"])
            self._due |= {f"{module}:{k}": v for k, v in globals_of(function).items()}
            if _is_stale(function):
                self.stale.add(f"{module}.{function.__qualname__}")
        self._note_code(function.__code__ for function in digest.functions)
        return digest.text

    def _note_code(self, code: Iterable[CodeType]) -> None:
        for each in code:
            self._mentioned |= names_in(each)
            self._called.update(*(inner.co_names for inner in nested_code(each)))
            for name in filter(None, operands(each, "IMPORT_NAME")) if self._imports else ():
                with contextlib.suppress(Exception):  # the function may well do without it
                    spec: Any = importlib.util.find_spec(name.partition(".")[0])
                    if is_users(name) and not is_installed(spec.origin):
                        self._visit(importlib.import_module(name), "")


def digest_now(name: str) -> str | None:
    """Return the digest that one of a Reach's `values` has in this process, if it is there."""
    module, _, path = name.partition(":")
    holder, _, last = path.rpartition(".")
    try:
        return _OneValue(vars(pkgutil.resolve_name(f"{module}:{holder}"))[last], name).text
    except (ImportError, AttributeError, KeyError):
        return None


class _OneValue(Digest):
    """The digest of a value, in which the user's classes, modules and globals count by name."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__()
        self.holders: dict[str, Any] = {}
        self.functions: list[FunctionType] = []
        self._folder = os.path.dirname(file_of(name.partition(":")[0]) or "")
        with contextlib.suppress(Exception):  # what cannot be pickled counts as far as it was read
            self.add(value)
        self.text = self.hash.hexdigest()[:8]

    def _add_text(self, text: str) -> None:
        # A path that is made from `__file__` moves with the project.
        super()._add_text(str(redact(text)).removeprefix(self._folder))

    def _add_code(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self._write(f"module {value.__name__}")
            self.holders |= {f"{value.__name__}:": value} if file_of(value.__name__) else {}
        elif isinstance(value, type):
            self._write(f"class {value.__module__}:{value.__qualname__}")
            if _is_own(value.__module__):
                members = {k: v for k, v in vars(value).items() if isinstance(v, _METHODS)}
                self._add_all("class", [*value.__bases__, *sorted(members)])
                if "<locals>" in value.__qualname__:  # no name leads to it
                    self._add_named(members)
                else:
                    self.holders[f"{value.__module__}:{value.__qualname__}."] = value
        else:
            module = value.__globals__.get("__name__", "")
            self._write(f"function {module}:{value.__qualname__}")
            if not _is_own(module):
                return self.add(vars(value).get("__wrapped__"))
            self.functions.append(value)
            self.add(None if file_of(module) else value.__code__)
            self._add_bound(value)
        return None

    def _add_reduced(self, value: Any) -> None:
        if isinstance(value, PurePath):
            self._add_text(str(value))
        elif isinstance(value, Iterator) or kind_of(value) in ("generator", "stateless"):
            self.add(type(value))
        elif "__wrapped__" in getattr(value, "__dict__", ()):  # as of a cache, or a JIT
            self.add(value.__wrapped__)
        else:
            super()._add_reduced(value)


def file_of(module: str) -> str | None:
    """Return the file of an imported module of the user's project, other than the script."""
    file: str = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    is_own = module != "__main__" and is_users(module) and not is_installed(file)
    return file if is_own and file.endswith(".py") else None


def _is_own(module: str) -> bool:
    return module == "__main__" or bool(file_of(module))


def _source_of(module: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(file_of(module) or "").read_bytes()
    return b""


def _tree_of(source: bytes) -> ast.Module:
    with contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(source)
    return ast.parse("")


def source_digest(module: str) -> str:
    """Return the digest of a module's file as it is now, without its comments and layout."""
    with contextlib.suppress(ImportError):
        importlib.import_module(module)
    return hashlib.sha256(ast.unparse(_tree_of(_source_of(module))).encode()).hexdigest()[:16]


def _is_stale(function: FunctionType) -> bool:
    code, module = function.__code__, function.__globals__["__name__"]
    if type(function.__globals__.get("__loader__")) is not SourceFileLoader:
        return False  # another loader may rewrite the code
    if code.co_filename != file_of(module) or not (source := _source_of(module)):
        return False
    named = [each for each in _compiled(source) if each.co_name == code.co_name]
    return code not in named and _OneValue(code, "").text not in (
        _OneValue(each, "").text for each in named
    )


@functools.lru_cache(maxsize=16)
def _compiled(source: bytes) -> list[CodeType]:
    with contextlib.suppress(SyntaxError, ValueError):
        return list(nested_code(compile(source, "<file>", "exec", dont_inherit=True)))
    return []


def _written(module: str, functions: set[str]) -> Iterator[str]:
    """Yield the globals and the shared attributes that these functions of a module write to."""
    tree = ast.walk(_tree_of(_source_of(module)))
    bodies = (each for each in tree if isinstance(each, ast.FunctionDef) and each.name in functions)
    for node in (inner for body in bodies for inner in ast.walk(body)):
        match node:
            case ast.Global(names):
                yield from names
            case ast.Attribute(ast.Name("self"), _, ast.Store()):
                pass
            case ast.Attribute() | ast.Subscript() if (
                isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in _CHANGING
            ):
                part: Any = node
                while isinstance(part, ast.Attribute | ast.Subscript):
                    yield getattr(part, "attr", "")
                    part = part.value
                yield getattr(part, "id", "")
