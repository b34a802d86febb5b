"""Runs a function once and records the operations that torch dispatches, backward included.

This is the only module that uses torch's private API.
"""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from runner.engine import convolutions
from runner.engine.lower import lower
from runner.engine.program import C_TYPES, Program, TorchCall, UntraceableError, views_in
from runner.engine.rewrites import REWRITES
from runner.engine.views import View

_READS_DATA = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_ALLOCATES = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_DRAWS = {"normal_", "uniform_"}
_LARGE_BYTES = 1 << 16  # from here on, a trace lets a temporary be freed, as eager code does
_MASKS = (torch.bool, torch.uint8)


def trace(function: Callable[[], None], mode: TorchFunctionMode | None = None) -> Program:
    """Record one call, and then undo what it did to tensors and generators."""
    recorder = _Recorder()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    validating = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)  # it branches on data
    try:
        with torch.random.fork_rng(devices), mode or contextlib.nullcontext(), recorder:
            function()
    finally:
        torch.distributions.Distribution.set_default_validate_args(validating)
        recorder.undo()
    for refusal in recorder.refusals:  # which the function has caught
        raise refusal
    return recorder.program


def users_of(storage: torch.UntypedStorage) -> int:
    """Return a number that rises and falls with that of the tensors which view the storage."""
    return torch._C._storage_Use_Count(storage._cdata)


def generator_id(generator: torch.Generator) -> int:
    """Return a number that is alike for two handles on one generator."""
    return int(generator._cdata)  # type: ignore[attr-defined]


class _Recorder(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch.compile, which takes seconds

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.program = Program()
        # By address and size. A storage that has been freed may see those go to another.
        self._storages: dict[tuple[int, int], tuple[int, weakref.ref[torch.UntypedStorage]]] = {}
        self._held: list[torch.UntypedStorage] = []
        self._backups: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        self._generator_states: list[torch.Tensor] = []
        self._from_numpy: set[int] = set()  # the copies of memory that NumPy owns
        self.refusals: list[UntraceableError] = []

    def undo(self) -> None:
        for storage, backup in reversed(self._backups):
            storage.copy_(backup)
        drawn = zip(self.program.generators, self._generator_states, strict=True)
        for generator, state in reversed(list(drawn)):
            generator.set_state(state)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._dispatch(func, args, kwargs or {})
        except UntraceableError as error:
            self.refusals.append(error)
            raise

    def _rewrite(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Return the results of simpler operations, laid out as torch's own are."""
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if func._schema.is_mutable or not all(t.dtype in C_TYPES and t.numel() for t in given):
            return NotImplemented
        theirs = func(*args, **kwargs)
        with self:
            ours = REWRITES[name](*args, **kwargs)
            if ours is NotImplemented:
                return ours
            several = isinstance(theirs, tuple)
            pairs = list(zip(ours, theirs, strict=True)) if several else [(ours, theirs)]
            if any(_kind(mine) != _kind(right) for mine, right in pairs):
                return NotImplemented
            results = [_laid_out_like(right, mine) for mine, right in pairs]
        return tuple(results) if several else results[0]

    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = func.overloadpacket.__name__ if func.namespace == "aten" else str(func)
        _refuse_if_dynamic(func, name, args)
        if name in REWRITES:
            rewritten = self._rewrite(func, name, args, kwargs)
            if rewritten is not NotImplemented:
                return rewritten
        if name == "lift_fresh":
            # Copied on each call, in case the function goes on to change it.
            self.program.constants.add(self._view(args[0], outside=True).storage)
            with self:
                copy = args[0].clone()
            if copy.numel() and not args[0].untyped_storage().resizable():
                self._from_numpy.add(self._view(copy, outside=False).storage)
            return copy
        if (generator := kwargs.get("generator")) is not None:
            self.program.generators.append(generator)
            self.program.generator_ids.append(generator_id(generator))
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
        for arg in schema if self._from_numpy else ():
            written = views_in(named[arg.name]) if arg.is_write else []
            if any(view.storage in self._from_numpy for view in written):
                raise UntraceableError("it writes to a NumPy array, through torch.from_numpy")
        nodes = None
        if name in convolutions.NAMES and not mutates:
            nodes = convolutions.lower_convolution(name, named, outs, self.program)
        elif len(outs) == 1 and outs[0] is not None and not any(arg.is_out for arg in schema):
            nodes = lower(name.removesuffix("_"), named, outs[0])
        if nodes is None:
            # The method skips the slow boxed call, and noise is drawn at every step.
            function = getattr(torch.Tensor, name) if name in _DRAWS else func
            nodes = [TorchCall(function, args, kwargs, fresh)]
        self.program.nodes += nodes

    def _view(self, tensor: torch.Tensor, *, outside: bool) -> View:
        unusual = tensor.is_complex() or tensor.is_neg() or tensor.is_nested or tensor.is_quantized
        if tensor.layout != torch.strided or unusual:
            raise UntraceableError("it uses a sparse, nested, quantised or complex tensor")
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._storages or self._storages[key][1]() is None:
            self._storages[key] = (len(self.program.nbytes), weakref.ref(storage))
            if storage.nbytes() < _LARGE_BYTES:  # empty ones, for instance, all share an address
                self._held.append(storage)
            self.program.nbytes.append(storage.nbytes())
            if outside:
                self.program.outside[self._storages[key][0]] = storage
                self._backups.append((storage, storage.clone()))
        shape, offset = tuple(tensor.shape), int(tensor.storage_offset())
        return View(self._storages[key][0], tensor.dtype, shape, tensor.stride(), offset)


def _kind(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else (tensor.shape, tensor.dtype)


def _laid_out_like(model: torch.Tensor | None, tensor: torch.Tensor) -> torch.Tensor | None:
    """Later code may depend on the strides, as `view` does."""
    if model is None:
        return None
    dims = zip(model.shape, model.stride(), tensor.stride(), strict=True)
    if all(size == 1 or right == ours for size, right, ours in dims):
        return tensor
    return tensor.new_empty_strided(model.shape, model.stride()).copy_(tensor)


def _refuse_if_dynamic(func: Any, name: str, args: Any) -> None:
    if name == "index":  # tagged as dynamic, but only a boolean index makes it so
        dynamic = any(index is not None and index.dtype in _MASKS for index in args[1])
    else:
        dynamic = any(tag in func.tags for tag in _READS_DATA)
    if dynamic:
        what = ".item(), or a branch on a tensor" if name == "_local_scalar_dense" else name
        raise UntraceableError(f"its course depends on a tensor's values ({what})")
    if name in ("resize_", "set_"):
        raise UntraceableError(f"it moves a tensor's memory with {name}")
