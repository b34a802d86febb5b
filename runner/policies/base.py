"""What every policy is: how to act, and which updates to run."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

from gymnasium import spaces
from torch import Tensor, nn

from runner.errors import UsageError
from runner.nets.actions import ActionMap
from runner.nets.encoders import Obs
from runner.nets.normalizers import Normalizer
from runner.noise import Noise
from runner.spaces import Space, leaves
from runner.spaces.masks import MASK, has_mask

# Scalars are logged as loss/NAME. An entry `td_error`, with one value per row, sets priorities.
Losses: TypeAlias = dict[str, Tensor]
Update: TypeAlias = Callable[[Any, Noise], Losses]

ALL_ACTIONS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Finite, so that a masked action's probability of 0 times its log is 0 and not NaN.
_FORBIDDEN = -1e30


class Act(NamedTuple):
    action: Tensor
    state: Tensor | None = None


class Batch(NamedTuple):
    """Replayed transitions. A target is `reward + discount * value(next_obs)`."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    discount: Tensor
    weight: Tensor


class Policy(nn.Module):
    """`act` and the updates are plain PyTorch on fixed shapes, with no branch on data.

    They take their randomness from `noise`, and change state only in tensors, in place.
    """

    trainers: ClassVar[tuple[str, ...]] = ("offpolicy", "offline")
    action_spaces: ClassVar[tuple[type[Space], ...]] = ALL_ACTIONS
    tabular: ClassVar[bool] = False  # it can take discrete observations only
    # What a replayed batch is built with, for policies that have no such settings.
    gamma = 1.0
    n_step = 1
    state_size = 0  # numbers that `act_from` carries through an episode, from zeros

    def __init__(
        self, observation_space: Space, action_space: Space, *, normalize_obs: bool = False
    ) -> None:
        super().__init__()
        if reason := self.refusal(observation_space, action_space):
            raise UsageError(f"The policy {type(self).__name__} {reason}.")
        self.observation_space, self.action_space = observation_space, action_space
        self.action_map = ActionMap(action_space)
        self.normalizer = Normalizer(observation_space) if normalize_obs else None
        self._masked = has_mask(observation_space) and not self.action_map.continuous

    @classmethod
    def refusal(cls, observation_space: Space, action_space: Space) -> str | None:
        """Why it cannot handle these spaces, in words that follow its name; None if it can."""
        if not isinstance(action_space, cls.action_spaces):
            return f"cannot act in {action_space}"
        if cls.tabular:
            parts = [leaf for path, leaf in leaves(observation_space) if path != (MASK,)]
            if not parts or any(isinstance(leaf, spaces.Box) for leaf in parts):
                return f"needs discrete observations, not {observation_space}"
        return None

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        """Actions in [-1, 1], or counted from 0. Without noise, it must not explore."""
        raise NotImplementedError

    def act_from(self, state: Tensor, obs: Obs, noise: Noise | None) -> Act:
        return self.act(obs, noise)

    def update(self, batch: Any, noise: Noise) -> Losses:
        """One gradient step."""
        raise NotImplementedError

    def updates(self) -> list[tuple[Update, int]]:
        """Each function of a gradient step, in order, with the period at which it runs."""
        return [(self.update, 1)]

    def observe(self, raw: Obs) -> Obs:
        """What `act` and the updates are given for raw observations."""
        return raw if self.normalizer is None else self.normalizer(raw)

    def allowed(self, scores: Tensor, obs: Obs) -> Tensor:
        """One score per action, with those that the observation's mask forbids out of reach."""
        return scores.masked_fill(obs[MASK] == 0, _FORBIDDEN) if self._masked else scores
