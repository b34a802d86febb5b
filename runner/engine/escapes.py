"""Finds the ways in which a function gets values that no recorded operation would supply."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner.core import trees
from runner.core.ownership import is_standard, is_users, names_in
from runner.engine.program import UntraceableError

# These reach a tensor's memory without a dispatch, so the recorder would miss them.
_LEAVES_TORCH = {"numpy", "tolist", "__array__", "data_ptr", "__dlpack__"}
_LEAVES_TORCH |= {"__float__", "__int__", "__index__"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
# By the module of a function in C: the clock, the system, files and Python's generators.
_OUTSIDE = {"time", "posix", "nt", "io", "_io", "datetime", "_random"}


class TensorEscapes(TorchFunctionMode):
    """Refuses what takes a tensor's values into Python. `refusals` keeps what a caller swallows."""

    def __init__(self) -> None:
        super().__init__()
        self.refusals: list[UntraceableError] = []
        self.has_rewritten = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if reason := _escape(func, name, [*args, *kwargs.values()]):
            self.refusals.append(UntraceableError(reason))
            raise self.refusals[-1]
        if name == "one_hot" and (result := _one_hot(*args, **kwargs)) is not None:
            self.has_rewritten = True
            return result
        try:
            return func(*args, **kwargs)
        except UntraceableError as error:
            if name.isidentifier() and not name.startswith("_") and name not in str(error):
                error.args = (f"{error}, inside torch's {name}",)
            raise


def _escape(func: Any, name: str, args: list[Any]) -> str | None:
    if name in _LEAVES_TORCH:
        return f"it reads a tensor's values in Python, with {name}"
    if name == "__set__" and func.__self__ is Tensor.data:
        return "it assigns to a tensor's .data; use copy_"
    if name in _FROM_DATA and trees.find(Tensor, [x for x in args if isinstance(x, list | tuple)]):
        return f"it gives torch.{name} a list of tensors, which reads their values; use torch.stack"
    return None


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor | None:
    """Torch's own reads the indices in Python, to check them. A scatter checks them as well."""
    if num_classes < 0 or input.dtype != torch.int64:
        return None
    index = input.unsqueeze(-1)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, index, torch.ones_like(index))


class Calls:
    """What ran inside `watched`: its code, and the user's calls that ask the outside world."""

    def __init__(self) -> None:
        self._code: set[CodeType] = set()
        self.outside: list[str] = []

    def names(self) -> set[str]:
        """Return every attribute and global that the code could have read."""
        return set().union(*map(names_in, self._code))

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Record the calls that are made inside the block."""
        profiler: Any = sys.getprofile()
        collects = gc.isenabled()
        gc.disable()  # what a collection runs is no part of the function
        sys.setprofile(self._note)
        try:
            yield
        finally:
            if collects:
                gc.enable()
            # cProfile's object cannot be called, and installs itself.
            profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)

    def _note(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            self._code.add(frame.f_code)
            if frame.f_globals.get("__name__") == "os" and _on_behalf_of_user(frame):
                self.outside.append("os")
        elif event == "c_call":
            owner = function.__self__
            kind = owner if isinstance(owner, type) else type(owner)
            module = function.__module__ or kind.__module__
            if module in _OUTSIDE and function.__name__ != "write" and _on_behalf_of_user(frame):
                self.outside.append(f"{module.lstrip('_')}.{function.__name__}")


def _on_behalf_of_user(frame: FrameType | None) -> bool:
    while frame is not None and is_standard(module := frame.f_globals.get("__name__", "")):
        if "importlib" in module or module in ("warnings", "linecache"):
            return False
        frame = frame.f_back
    return frame is not None and is_users(module)
