"""What every learned reward is: how to score transitions, and how to learn from them."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field
from torch import Tensor, nn

from runner.core.noise import Noise
from runner.core.settings import Count, Positive, Scheduled
from runner.core.spaces import Space, children
from runner.core.spaces.padding import is_padded
from runner.nets import Network, Optimizer, Rate
from runner.nets.actions import action_map_for
from runner.nets.encoders import Encoder, Obs, feature_size
from runner.nets.layers import mlp
from runner.nets.normalizers import Normalizer
from runner.nets.optimizers import Adam


class Transitions(NamedTuple):
    """A batch of single steps, as a reward sees them.

    `action` is what the env got, as [batch, action_size]: one-hot, or scaled to [-1, 1]. In the
    update of a reward that `needs_dataset`, `expert` is a batch of the same size from that.
    """

    obs: Obs
    action: Tensor
    next_obs: Obs
    terminated: Tensor
    expert: "Transitions | None" = None


class Reward(nn.Module):
    """The base of learned rewards. `forward` and `update` follow the rules of a policy's update."""

    __call__: Callable[..., Tensor]
    needs_dataset: ClassVar[bool] = False

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        weight: Scheduled = 1.0,
        replaces_env_reward: bool = False,
        update_per_step: Annotated[Positive, Field(ge=1e-9, le=1000)] = 0.01,
        batch_size: Count = 256,
        lr: Scheduled = 3e-4,
        normalize_obs: bool | None = None,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.action_size = action_map_for(action_space).feature_size
        self.weight, self.lr = Rate(weight), Rate(lr)
        self.replaces_env_reward = replaces_env_reward
        self.update_per_step, self.batch_size = update_per_step, batch_size
        self._seen_space, self._normalizer = observation_space, None
        # A fixed reward is a formula in the env's units.
        if self._learns() if normalize_obs is None else normalize_obs:
            self._seen_space = _with_floats(observation_space, padded=lambda space: space)
            # How many items a Sequence has depends on the data, which no graph may.
            fixed = _with_floats(observation_space, padded=lambda _: spaces.Discrete(1))
            self._normalizer = Normalizer(fixed)

    def forward(self, batch: Transitions) -> Tensor:
        """Return each row's reward, before `weight`. It must change nothing."""
        raise NotImplementedError

    def update(self, batch: Transitions, noise: Noise) -> dict[str, Tensor]:
        """Take one gradient step, and return the losses by name. A fixed reward leaves this out."""
        raise NotImplementedError

    @classmethod
    def _learns(cls) -> bool:
        return cls.update is not Reward.update

    def network(
        self, outputs: int, hidden_sizes: Sequence[int], *, action_size: int = 0
    ) -> Network:
        """Return a new network: the default encoder, layers with ReLUs, and `outputs` units."""
        encoder = Encoder(self._seen_space)
        inputs = feature_size(encoder, self._seen_space) + action_size
        return Network(encoder, mlp([inputs, *hidden_sizes], outputs, "relu"), outputs, inputs)

    def optimize(self, *networks: nn.Module) -> Optimizer:
        """Return Adam at `lr` for these networks. Keep it in an attribute."""
        return Optimizer((p for each in networks for p in each.parameters()), Adam, self.lr)


def _with_floats(space: Space, padded: Callable[[Space], Space]) -> Space:
    """Return the space with floats in each Box, so that a normaliser takes its images too."""
    if is_padded(space):
        return padded(space)
    if parts := children(space):
        return spaces.Dict({key: _with_floats(part, padded) for key, part in parts.items()})
    return spaces.Box(-np.inf, np.inf, space.shape) if isinstance(space, spaces.Box) else space
