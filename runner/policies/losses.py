"""Small pure losses that several algorithms use."""

from torch import Tensor


def huber(error: Tensor, delta: float = 1.0) -> Tensor:
    """Half the square up to `delta`, and linear beyond it."""
    clipped = error.detach().clamp(-delta, delta)
    return clipped * (error - 0.5 * clipped)
