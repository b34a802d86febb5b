"""Sequence observations, padded to one length so that a record can hold them."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from runner.core.errors import TrainingError, UsageError
from runner.core.spaces import Space
from runner.core.spaces.padding import ITEMS, PRESENT, padded
from runner.core.spaces.sizes import check_size, numbers_in


def has_sequence(space: Space) -> bool:
    """Return whether any part of the space is a Sequence."""
    if isinstance(space, spaces.Dict):
        return any(map(has_sequence, space.values()))
    if isinstance(space, spaces.Tuple):
        return any(map(has_sequence, space))
    return isinstance(space, spaces.Sequence)


def _padded_space(space: Space, length: int) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _padded_space(part, length) for key, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_padded_space(part, length) for part in space)
    if not isinstance(space, spaces.Sequence):
        return space
    if has_sequence(space.feature_space):
        raise UsageError(
            f"{space} has a Sequence inside a Sequence. Add a wrapper that pads the inner one."
        )
    check_size(
        length * numbers_in(space.feature_space), "Padded to env.max_sequence_length, a Sequence"
    )
    items = batch_space(space.feature_space, length)
    return spaces.Dict({ITEMS: items, PRESENT: spaces.MultiBinary(length)})


class PadSequences(gym.ObservationWrapper[Any, Any, Any]):
    """Pads each Sequence in the observation to `length` items."""

    def __init__(self, env: gym.Env[Any, Any], length: int) -> None:
        super().__init__(env)
        self.observation_space = _padded_space(env.observation_space, length)

    def observation(self, observation: Any) -> Any:
        try:
            return padded(self.observation_space, observation)
        except ValueError as error:
            raise TrainingError(f"The env's observation does not fit: {error}.") from error
