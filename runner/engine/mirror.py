"""The fixed tensors that graphs read and write, seen from NumPy as well."""

from typing import Any

import numpy as np
import torch

from runner.core.spaces import Array


class Mirror:
    """A contiguous array, and the same bytes as tensors: one, or a dict of them for records.

    On the CPU they share memory. On a GPU, one copy moves all the fields.
    """

    def __init__(self, array: Array, device: torch.device) -> None:
        self.array = array
        self._host = torch.from_numpy(np.frombuffer(array, np.uint8))
        self._device = self._host.to(device)
        self._shared = self._device is self._host
        self.tensors: Any = self._tensors(array)

    def _tensors(self, field: Array) -> Any:
        if field.dtype.names is not None:
            return {name: self._tensors(field[name]) for name in field.dtype.names}
        start, width = field.ctypes.data - self.array.ctypes.data, field.itemsize
        elements = self._device.view(torch.from_numpy(np.empty(0, field.dtype)).dtype)
        return elements.as_strided(field.shape, [s // width for s in field.strides], start // width)

    def upload(self) -> None:
        """Bring the tensors up to date with the array."""
        if not self._shared:
            # From pageable memory, CUDA has taken the bytes by the time that this returns.
            self._device.copy_(self._host, non_blocking=True)

    def download(self) -> None:
        """Bring the array up to date with the tensors."""
        if not self._shared:
            self._host.copy_(self._device)
