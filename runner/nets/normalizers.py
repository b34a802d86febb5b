"""Running statistics, and observations scaled by them."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core import ranks
from runner.core.spaces import Space, is_image, leaves, pick
from runner.core.spaces.masks import MASK
from runner.core.spaces.padding import ITEMS, PRESENT
from runner.nets.encoders import Obs

_CLIP = 10.0  # standard deviations
_LONGEST_HORIZON, _BATCHES_KEPT = 1000, 1000


class Moments(nn.Module):
    """The mean and variance of all rows seen, merged as in Chan et al., 1979."""

    count: Tensor
    mean: Tensor
    var: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("var", torch.ones(shape, dtype=torch.float64))

    def add(self, rows: Tensor) -> None:
        """Merge a batch of rows in. Under torchrun, all ranks must call this together."""
        rows = rows.to(self.mean)
        count = ranks.average_(rows.new_full((), len(rows))) * ranks.size()
        each = ranks.size() / count.clamp(min=1)
        mean = ranks.average_(rows.sum(0)) * each
        share, shift = count / self.count.add_(count).clamp(min=1), mean - self.mean
        spread = ranks.average_((rows - mean).square().sum(0)) * each + (1 - share) * shift.square()
        self.var.lerp_(spread, share)
        self.mean.lerp_(mean, share)

    def std(self) -> Tensor:
        """Return the standard deviation, which is never 0."""
        return (self.var + 1e-8).sqrt().float()

    def forward(self, x: Tensor) -> Tensor:
        mean, std = self.mean.float(), self.std()
        return ((x.float() - mean) / std).clamp(-_CLIP, _CLIP)


class ReturnScale(nn.Module):
    """A running scale of returns: half of what the root mean square reward earns for ever.

    It needs batches and no episodes, so it also follows rewards that are relabelled or learned.
    """

    batches: Tensor
    square: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("batches", torch.zeros(()))
        self.register_buffer("square", torch.ones(()))

    def add(self, rewards: Tensor, discount: float) -> None:
        """Merge in a batch of rewards, each of which is followed by this `discount`."""
        horizon = 1 / max(1 - discount, 1 / _LONGEST_HORIZON)
        square = ranks.average_((0.5 * horizon * rewards).square().mean())
        self.square.lerp_(square, 1 / self.batches.add_(1).clamp_(max=_BATCHES_KEPT))

    def value(self) -> Tensor:
        """Return the scale, which is never 0."""
        return (self.square + 1e-12).sqrt()


class Normalizer(nn.Module):
    """Standardises the Box parts of an observation, but for images and action masks."""

    def __init__(self, observation_space: Space) -> None:
        super().__init__()
        shapes = {
            path: leaf.shape[1:] if ITEMS in path else leaf.shape
            for path, leaf in leaves(observation_space)
            if isinstance(leaf, spaces.Box) and not is_image(leaf) and path != (MASK,)
        }
        self._paths = list(shapes)
        self.moments: Any = nn.ModuleList(map(Moments, shapes.values()))

    def add(self, obs: Obs) -> None:
        """Merge a batch of observations into the statistics."""
        for path, moments in zip(self._paths, self.moments, strict=True):
            rows = torch.as_tensor(pick(obs, path))
            if ITEMS in path:  # the padding of a Sequence is no observation
                rows = rows[torch.as_tensor(pick(obs, (*path[: path.index(ITEMS)], PRESENT))) != 0]
            moments.add(rows)

    def forward(self, obs: Obs) -> Obs:
        for path, moments in zip(self._paths, self.moments, strict=True):
            obs = _with_leaf(obs, path, moments)
        return obs


def _with_leaf(tree: Obs, path: tuple[str, ...], moments: Moments) -> Obs:
    if not path:
        return moments(tree)
    if path[0] not in tree:  # an agent need not be given what is for its critics only
        return tree
    return {**tree, path[0]: _with_leaf(tree[path[0]], path[1:], moments)}
