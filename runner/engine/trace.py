"""Runs a function once and records the operations that torch dispatches, backward included.

This is the only module that uses torch's private API.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from runner.engine.lower import lower
from runner.engine.program import Program, TorchCall, UntraceableError, View
from runner.engine.rewrites import REWRITES

_READS_DATA = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_ALLOCATES = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# These reach a tensor's memory without a dispatch, so the recorder would miss them.
_LEAVES_TORCH = {"numpy", "tolist", "__array__", "data_ptr", "__dlpack__"}
_DRAWS = {"normal_", "uniform_"}


def trace(function: Callable[[], None], threads: int) -> Program:
    """Record one call, and then undo what it did to tensors and generators."""
    recorder = _Recorder(threads)
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    validating = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)  # it branches on data
    try:
        with torch.random.fork_rng(devices), _Guard(), recorder:
            function()
    finally:
        torch.distributions.Distribution.set_default_validate_args(validating)
        recorder.undo()
    return recorder.program


class _Guard(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _LEAVES_TORCH:
            raise UntraceableError(f"it reads a tensor's values in Python, with {name}")
        if name == "__set__" and func.__self__ is torch.Tensor.data:
            raise UntraceableError("it assigns to a tensor's .data; use copy_")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch.compile, which takes seconds

    def __init__(self, threads: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.program = Program()
        self._threads = threads
        # Holding each storage keeps its address from being used again.
        self._storages: dict[tuple[int, int], tuple[int, torch.UntypedStorage]] = {}
        self._backups: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        self._generator_states: list[torch.Tensor] = []

    def undo(self) -> None:
        for storage, backup in reversed(self._backups):
            storage.copy_(backup)
        drawn = zip(self.program.generators, self._generator_states, strict=True)
        for generator, state in reversed(list(drawn)):
            generator.set_state(state)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__ if func.namespace == "aten" else str(func)
        if name in REWRITES:
            with self:
                rewritten = REWRITES[name](*args, **kwargs)
            if rewritten is not NotImplemented:
                return rewritten
        _refuse_if_dynamic(func, name, args)
        if name == "lift_fresh":
            # Copied on each call, in case the function goes on to change it.
            self.program.constants.add(self._view(args[0], outside=True).storage)
            with self:
                return args[0].clone()
        if (generator := kwargs.get("generator")) is not None:
            self.program.generators.append(generator)
            self._generator_states.append(generator.get_state())
        view_args, view_kwargs = tree_map_only(
            torch.Tensor, lambda tensor: self._view(tensor, outside=True), (args, kwargs)
        )
        result = func(*args, **kwargs)
        self._record(func, name, view_args, view_kwargs, result)
        return result

    def _record(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> None:
        given = {leaf.storage for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, View)}
        outs = [
            self._view(leaf, outside=False) if isinstance(leaf, torch.Tensor) else None
            for leaf in (result if isinstance(result, list | tuple) else [result])
        ]
        fresh = tuple(out if out and out.storage not in given else None for out in outs)
        mutates = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if name in _ALLOCATES or not (mutates or any(fresh)):
            return  # an allocation or a view: the strides of later operands say it all
        schema = func._schema.arguments
        named = {arg.name: arg.default_value for arg in schema}
        named |= dict(zip((arg.name for arg in schema), args, strict=False)) | kwargs
        nodes = None
        if len(outs) == 1 and outs[0] is not None and not any(arg.is_out for arg in schema):
            nodes = lower(name.removesuffix("_"), named, outs[0], self._threads)
        if nodes is None:
            # The method skips the slow boxed call, and noise is drawn at every step.
            function = getattr(torch.Tensor, name) if name in _DRAWS else func
            nodes = [TorchCall(function, args, kwargs, fresh)]
        self.program.nodes += nodes

    def _view(self, tensor: torch.Tensor, *, outside: bool) -> View:
        if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_neg():
            raise UntraceableError("it uses a sparse or complex tensor")
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._storages:
            self._storages[key] = (len(self._storages), storage)
            self.program.nbytes.append(storage.nbytes())
            if outside:
                self.program.outside[self._storages[key][0]] = storage
                self._backups.append((storage, storage.clone()))
        shape, offset = tuple(tensor.shape), int(tensor.storage_offset())
        return View(self._storages[key][0], tensor.dtype, shape, tensor.stride(), offset)


def _refuse_if_dynamic(func: Any, name: str, args: Any) -> None:
    if name == "index":  # tagged as dynamic, but only a boolean index makes it so
        dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        dynamic = any(tag in func.tags for tag in _READS_DATA)
    if dynamic:
        what = ".item(), or a branch on a tensor" if name == "_local_scalar_dense" else name
        raise UntraceableError(f"its course depends on a tensor's values ({what})")
    if name in ("resize_", "set_"):
        raise UntraceableError(f"it moves a tensor's memory with {name}")
