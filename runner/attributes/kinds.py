"""Sorts Python values by how their state can be read and put back."""

import datetime
import decimal
import enum
import fractions
import functools
import io
import itertools
import pathlib
import sys
import types
from collections import deque
from typing import Any

import numpy as np

from runner.core.generators import is_generator
from runner.core.ownership import is_standard, is_users

# A replay or a seeded reset rebuilds what these hold, and the replay is checked.
_SIMULATORS = {"mujoco", "ale_py", "vizdoom", "Box2D", "pygame", "dm_control", "glfw"}
_RENDERERS = "gymnasium.envs.mujoco.mujoco_rendering"
_STATELESS = {"logging", "re", "tempfile", "threading", "_thread", "weakref", "typing"}
_STATELESS |= {"tqdm", "rich", "tensorboardX", "wandb", "mlflow"}  # they only show or record
_WRITERS = ("runner.training", "torch.utils.tensorboard", "_csv.writer", "csv.DictWriter")
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_VALUES = (
    *(enum.Enum, pathlib.PurePath, fractions.Fraction, decimal.Decimal),
    *(complex, range, itertools.count),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.timezone, frozenset),
    *(type(iter([0])), type(iter((0,))), type(iter(range(1)))),
)
OF_FUNCTIONS = ("__closure__", "__defaults__", "__kwdefaults__")
_HOLDERS = (types.SimpleNamespace, types.MethodType, types.CellType, functools.partial)
# They say how they are pickled, yet their attributes are their state.
_OPEN = ("torch.nn", "torch.optim", "gymnasium")


def kind_of(value: Any) -> str:
    """Return the name of the way in which `value` is written down. Scalars need none."""
    kind: type = type(value)
    torch = sys.modules.get("torch")
    for name, kinds in (("dict", dict), ("list", list | deque), ("set", set), ("tuple", tuple)):
        if isinstance(value, kinds):
            return name
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return "array" if isinstance(value, np.ndarray) else "number"
    if torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return "tensor"
    if is_generator(value):
        return "generator"
    modules = [base.__module__ for base in kind.__mro__]
    if any(name.partition(".")[0] in _SIMULATORS or name == _RENDERERS for name in modules):
        return "simulator"
    if isinstance(value, types.FunctionType) and value.__closure__ and is_users(value.__module__):
        return "object"
    if isinstance(value, _CODE):
        return "code"
    writes_only = isinstance(value, io.IOBase) and (value.closed or not value.readable())
    is_writer = f"{kind.__module__}.{kind.__name__}".startswith(_WRITERS)
    if writes_only or is_writer or kind.__module__.partition(".")[0] in _STATELESS:
        return "stateless"
    if isinstance(value, _VALUES):
        return "value"
    return "object" if isinstance(value, _HOLDERS) or _is_plain(kind) else "opaque"


@functools.cache
def _is_plain(kind: Any) -> bool:
    """Return whether the attributes of such an object are all that it holds."""
    if kind.__new__ is not object.__new__ or is_standard(kind.__module__):
        return False
    usual = kind.__getstate__ is object.__getstate__ and kind.__reduce__ is object.__reduce__
    return usual or any(base.__module__.startswith(_OPEN) for base in kind.__mro__)


def fields_of(value: Any) -> dict[str, Any]:
    """Return the attributes that hold the state of a value whose kind is "object"."""
    if isinstance(value, types.FunctionType):
        return vars(value) | {name: getattr(value, name) for name in OF_FUNCTIONS}
    if isinstance(value, types.CellType):
        return {} if value == types.CellType() else {"cell_contents": value.cell_contents}
    if isinstance(value, types.MethodType):
        return {"__self__": value.__self__}
    slots = (name for name in _slots(type(value)) if hasattr(value, name))  # type: ignore[arg-type]
    return getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in slots}


@functools.cache
def _slots(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    slots = (name for name, member in members if isinstance(member, types.MemberDescriptorType))
    return [name for name in slots if not name.startswith("__")]


def name_of(code: Any) -> str:
    """Return MODULE:NAME for a class, a function or a module."""
    return f"{getattr(code, '__module__', '')}:{getattr(code, '__qualname__', code.__name__)}"


def find(name: str) -> Any:
    """Return what `name_of` named, if its module has been imported already. None if not."""
    module, _, path = name.partition(":")
    if not module:
        return sys.modules.get(path)
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found
