"""Torch's side of the random streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from runner.core.streams import (
    python_and_numpy_states,
    restore_python_and_numpy,
    seed_python_and_numpy,
)


class Noise:
    """Draws random tensors from one stream.

    A compiled graph draws the same numbers as eager code.
    """

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self._device = torch.device(device)
        self._generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> torch.Tensor:
        """Draw a tensor of standard normal numbers."""
        return torch.empty(shape, device=self._device).normal_(generator=self._generator)

    def uniform(self, *shape: int) -> torch.Tensor:
        """Draw a tensor of numbers that are uniform in [0, 1)."""
        return torch.empty(shape, device=self._device).uniform_(generator=self._generator)

    def state_dict(self) -> dict[str, Any]:
        return {"device": self._device.type, "generator": self._generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Each kind of device has its own generator. The run reports such a move as inexact.
        if state["device"] == self._device.type:
            self._generator.set_state(state["generator"])


class GlobalStreams:
    """The process-wide generators of Python, NumPy and torch, as one stateful part."""

    @staticmethod
    def seed(seed: int) -> None:
        """Seed all of them."""
        seed_python_and_numpy(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)

    @staticmethod
    def state_dict() -> dict[str, Any]:
        python, numpy = python_and_numpy_states()
        return {
            "python": python,
            "numpy": numpy,
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        }

    @staticmethod
    def load_state_dict(state: dict[str, Any]) -> None:
        restore_python_and_numpy(state["python"], state["numpy"])
        torch.set_rng_state(state["torch"])
        if state["cuda"] is not None and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(state["cuda"])

    @classmethod
    @contextmanager
    def forked(cls, seed: int) -> Iterator[None]:
        """Seed the global generators for the block, and put their states back afterwards."""
        state = cls.state_dict()
        cls.seed(seed)
        try:
            yield
        finally:
            cls.load_state_dict(state)
