"""What every policy is: how to act, and which updates to run."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from gymnasium import spaces
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.spaces import Space, children, leaves
from runner.core.spaces.hiding import Path
from runner.core.spaces.masks import MASK, choice_count, has_mask
from runner.nets.actions import action_map_for
from runner.nets.encoders import Obs
from runner.nets.normalizers import Normalizer
from runner.policies.recurrence import Recurrence
from runner.replay.buffer import Buffer
from runner.replay.samplers import Sampler
from runner.replay.windows import WindowSampler

__all__ = ["Act", "Batch", "Losses", "Noise", "Obs", "Policy", "Space", "Update"]

# Scalars are logged as loss/NAME. An entry `td_error`, with one value per row, sets priorities.
Losses: TypeAlias = dict[str, Tensor]
Update: TypeAlias = Callable[[Any, Noise], Losses]

ALL_ACTIONS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MIXED_ACTIONS = (spaces.Dict, spaces.Tuple)  # that have both discrete and continuous parts
ANY_ACTIONS = (*ALL_ACTIONS, *MIXED_ACTIONS)
# Finite, so that a masked action's probability of 0 times its log is 0 and not NaN.
_FORBIDDEN = -1e30


class CarriesExtras:
    """Gives a named tuple `extras`. They are no field of it, so that it unpacks as without them."""

    extras: Mapping[str, Tensor] = MappingProxyType({})

    def __new__(
        cls, *fields: Any, extras: Mapping[str, Tensor] | None = None, **named: Any
    ) -> Self:
        self = super().__new__(cls, *fields, **named)
        self.extras = extras or {}
        return self

    def _replace(self: Any, **changes: Any) -> Any:
        return type(self)(**self._asdict() | {"extras": self.extras} | changes)


class _Act(NamedTuple):
    action: Tensor
    state: Tensor | None = None


class Act(CarriesExtras, _Act):
    """What acting returns: `action`, any next `state`, and `extras` for the declared fields."""


class _Batch(NamedTuple):
    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    discount: Tensor
    weight: Tensor


class Batch(CarriesExtras, _Batch):
    """Replayed transitions. A target is `reward + discount * value(next_obs)`."""


class Policy(nn.Module):
    """The base of every algorithm: it acts, and lists the updates that train it.

    `act` and the updates are plain PyTorch on fixed shapes, with no branch on data. They take their
    randomness from `noise`, and change state only in tensors, in place.
    """

    trainers: ClassVar[tuple[str, ...]] = ("offpolicy", "offline")
    action_spaces: ClassVar[tuple[type[Space], ...]] = ALL_ACTIONS
    tabular: ClassVar[bool] = False  # it can take discrete observations only
    # What a replayed batch is built with, for policies that have no such settings.
    gamma = 1.0
    n_step = 1
    state_size = 0  # numbers that `act_from` carries through an episode, from zeros
    # What acting stores in each row, by name: the default, for rows that the policy did not choose.
    extra_fields: Mapping[str, Any] = MappingProxyType({})
    _joint_actions: ClassVar[bool] = False  # it takes several choices as one Discrete action
    _recurrence: Recurrence | None = None
    _critic_only: Sequence[Path] = ()

    def __init__(
        self, observation_space: Space, action_space: Space, *, normalize_obs: bool = False
    ) -> None:
        super().__init__()
        if reason := self.refusal(observation_space, action_space):
            raise UsageError(f"The policy {type(self).__name__} {reason}.")
        self.observation_space, self.action_space = observation_space, action_space
        self.action_map = action_map_for(action_space, joint=self._joint_actions)
        self.normalizer = Normalizer(observation_space) if normalize_obs else None
        self._masked = has_mask(observation_space) and not self.action_map.continuous

    @classmethod
    def refusal(cls, observation_space: Space, action_space: Space) -> str | None:
        """Return why it cannot handle these spaces, in words that follow its name, or None."""
        if not issubclass(flat_kind(action_space), cls.action_spaces):
            return f"cannot act in {action_space}"
        if cls.tabular:
            parts = [leaf for path, leaf in leaves(observation_space) if path != (MASK,)]
            if not parts or any(isinstance(leaf, spaces.Box) for leaf in parts):
                return f"needs discrete observations, not {observation_space}"
        return None

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        """Choose actions in [-1, 1], or counted from 0. Without noise, it must not explore."""
        raise NotImplementedError

    def act_from(self, state: Tensor, obs: Obs, noise: Noise | None) -> Act:
        """Act with the state that the episode has carried so far. By default there is none."""
        return self.act(obs, noise)

    def update(self, batch: Any, noise: Noise) -> Losses:
        """Take one gradient step on a batch, and return the losses."""
        raise NotImplementedError

    def updates(self) -> list[tuple[Update, int]]:
        """Return each function of a gradient step, in order, with the period at which it runs."""
        return [(self.update, 1)]

    def make_sampler(self, buffer: Buffer, batch_size: int) -> Sampler:
        """Return what draws its batches from a buffer or a dataset."""
        if (memory := self._recurrence) is None:
            return Sampler(buffer, batch_size)
        return WindowSampler(buffer, batch_size, memory.length, memory.burn_in, self.n_step)

    def observe(self, raw: Obs) -> Obs:
        """Return raw observations as `act` and the updates get them, normalised if need be."""
        return raw if self.normalizer is None else self.normalizer(raw)

    def allowed(self, scores: Tensor, obs: Obs) -> Tensor:
        """Return the actions' scores, made hugely negative where the mask forbids them."""
        if not self._masked:
            return scores
        return scores.masked_fill(self.action_map.forbidden(obs[MASK]), _FORBIDDEN)

    def _check_built(self) -> None:
        """Raise ValueError for a setting that the finished policy has made no use of."""


def flat_kind(action_space: Space) -> type[Space]:
    """Return the kind of space that a policy sees: a Dict or Tuple of one kind counts as that."""
    if not isinstance(action_space, MIXED_ACTIONS) or not children(action_space):
        return type(action_space)
    if not choice_count(action_space):
        return spaces.Box
    mixed = any(isinstance(leaf, spaces.Box) for _, leaf in leaves(action_space))
    return type(action_space) if mixed else spaces.MultiDiscrete
