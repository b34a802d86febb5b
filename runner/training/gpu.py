"""Whether a GPU is worth taking, and getting one result from one seed on it."""

import contextlib
import logging
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

log = logging.getLogger(__name__)

_LEAST_WORK = 2**24  # parameters times rows
# Torch says so in a warning, and in no other way.
_NONDETERMINISTIC = re.compile(
    r"(.+?) (does not have a deterministic implementation|defaults to a non-deterministic)"
)


def work_of(policy: nn.Module, rows: int) -> int:
    """Return about how many multiplications a pass over a batch takes, convolutions aside."""
    return rows * sum(p.numel() for p in policy.parameters() if p.requires_grad)


def convolves(policy: nn.Module) -> bool:
    """Return whether the policy has a 2D or 3D convolution."""
    return any(isinstance(module, nn.Conv2d | nn.Conv3d) for module in policy.modules())


def gains_from_gpu(policy: nn.Module, rows: int) -> bool:
    """Return whether the policy would train faster on a GPU.

    On small networks, launching kernels and moving each step's data cost more than they save.
    """
    return convolves(policy) or work_of(policy, rows) >= _LEAST_WORK


@contextlib.contextmanager
def deterministic() -> Iterator[set[str]]:
    """Ask torch for deterministic kernels. Yields the operations that turn out to have none."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    settings: Any = torch.utils.deterministic
    was_on, only_warned, filled, tuned = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        settings.fill_uninitialized_memory,
        torch.backends.cudnn.benchmark,
    )
    found: set[str] = set()
    with warnings.catch_warnings():
        show = warnings.showwarning

        def note(message: Any, *where: Any, **more: Any) -> None:
            if not (match := _NONDETERMINISTIC.match(str(message))):
                show(message, *where, **more)
            elif match[1] not in found:
                found.add(match[1])
                log.warning(
                    f"{match[1]} has no deterministic kernel on a GPU. So one seed gives many "
                    "runs, and a resume is not exact."
                )

        warnings.showwarning = note
        warnings.filterwarnings("always", _NONDETERMINISTIC.pattern)
        torch.use_deterministic_algorithms(True, warn_only=True)
        settings.fill_uninitialized_memory = torch.backends.cudnn.benchmark = False
        try:
            yield found
        finally:
            torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
            settings.fill_uninitialized_memory, torch.backends.cudnn.benchmark = filled, tuned
