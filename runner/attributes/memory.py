"""Arrays and tensors that view another's memory, which a copy of their values would cut loose."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_IN_NUMPY = (np.ndarray, np.void)  # a record of a structured array is a view too
_LARGEST_OWNER = 1 << 20  # bytes. A larger temporary is not saved for the sake of a view of it.


def storage_of(value: Any) -> int | None:
    """Return the address of a tensor's memory. None for anything else."""
    torch = sys.modules.get("torch")
    is_tensor = torch and isinstance(value, torch.Tensor) and value.layout == torch.strided
    return (value.untyped_storage().data_ptr() or None) if is_tensor else None


def owner_of(value: Any, tensors: Mapping[int, Any], kept: Mapping[int, str]) -> Any:
    """Return the array or tensor whose memory this one views, if that can stand for it.

    `tensors` are those met so far, by their memory. `kept` has the ids of what was there at first.
    """
    if not isinstance(value, _IN_NUMPY):
        owner = tensors.get(storage_of(value) or 0)
        return owner if owner is not None and owner.dtype == value.dtype else None
    owner = value
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
        if id(owner) in kept and owner.flags.c_contiguous:
            return owner
    is_small = owner.nbytes <= _LARGEST_OWNER and not owner.dtype.hasobject
    return owner if owner is not value and owner.flags.c_contiguous and is_small else None


def layout_of(view: Any, owner: Any) -> list[Any]:
    """Return where a view lies in its owner's memory, as plain data."""
    if not isinstance(view, _IN_NUMPY):
        return [list(view.shape), list(view.stride()), view.storage_offset()]
    array = np.asarray(view)
    offset, kind = array.ctypes.data - owner.ctypes.data, np.lib.format.dtype_to_descr(view.dtype)
    return [list(view.shape), list(view.strides), offset, kind, isinstance(view, np.void)]


def view_of(owner: Any, layout: list[Any]) -> Any:
    """Return the view of `owner` that `layout_of` described."""
    if not isinstance(owner, np.ndarray):
        return owner.detach().as_strided(*layout)
    shape, strides, offset, kind, is_record = layout
    view = np.ndarray(shape, np.lib.format.descr_to_dtype(kind), owner, offset, strides)
    return view[()] if is_record else view
