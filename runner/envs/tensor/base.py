"""The base class of an env that is written in torch."""

from typing import Any

from torch import nn

from runner.core.noise import Noise
from runner.core.spaces import Space


class TensorEnv(nn.Module):
    """An env as pure functions on a batch of states, which `collector=tensor` steps all at once.

    A subclass sets `observation_space` and `action_space`, which are those of one env. A state is
    a tensor or a dict of tensors, with the batch first. It holds all that changes: the env's own
    attributes and buffers are constants. All randomness comes from `noise`.
    """

    observation_space: Space
    action_space: Space
    render_fps: float = 30

    def reset(self, count: int, noise: Noise) -> Any:
        """Return the first states of `count` episodes."""
        raise NotImplementedError(f"{type(self).__name__} needs reset(self, count, noise)")

    def step(self, state: Any, action: Any, noise: Noise) -> tuple[Any, Any, Any, Any, Any]:
        """Return the next state, the reward, terminated, truncated and an info dict.

        The reward, the flags and the info's entries have the shape [batch], or are plain constants.
        """
        raise NotImplementedError(f"{type(self).__name__} needs step(self, state, action, noise)")

    def observe(self, state: Any) -> Any:
        """Return the batch of observations: by default, the state. A Dict space takes a dict."""
        return state

    def render(self, state: Any) -> Any:
        """Return a uint8 image, [height, width, 3], of one state, which has no batch axis."""
        raise NotImplementedError
