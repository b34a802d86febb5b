"""What the Q-learning family shares: epsilon-greedy acting and a target network."""

import functools
import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from runner.core.settings import (
    Count,
    Fraction,
    Horizon,
    Positive,
    ScheduledFraction,
)
from runner.core.spaces.masks import choice_sizes
from runner.nets import Rate, Target
from runner.nets.layers import Dueling, Network
from runner.nets.noisy import NoisyLinear, perturbed
from runner.policies.base import Act, Batch, Losses, Noise, Obs, Space, Update
from runner.policies.losses import assert_shape
from runner.policies.neural import NeuralPolicy

_MOST_COMBINATIONS = 4096  # of several choices, since each needs outputs of its own


def combinations_refusal(action_space: Space) -> str | None:
    """Return why several choices cannot have a value for each combination, or None."""
    sizes = choice_sizes(action_space)
    if len(sizes) > 1 and math.prod(sizes) > _MOST_COMBINATIONS:
        return (
            f"needs a value for each combination of choices, and {action_space} has more than "
            f"{_MOST_COMBINATIONS:,}"
        )
    return None


def epsilon_scores(scores: Tensor, epsilon: Tensor, noise: Noise | None) -> Tensor:
    """Return the scores, with random ones in a share `epsilon` of the rows if there is noise."""
    if noise is None:
        return scores
    draws = noise.uniform(scores.shape[0], 1 + scores.shape[1])
    return torch.where(draws[:, :1] < epsilon, draws[:, 1:], scores)


class QLearning(NeuralPolicy):
    """The base of epsilon-greedy algorithms with a target network.

    A subclass calls `use_network`, and gives each row's `loss`.
    """

    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    _joint_actions = True

    def __init__(
        self,
        *env_spaces: Space,
        gamma: Fraction,
        n_step: Horizon,
        epsilon: ScheduledFraction,
        double: bool,
        dueling: bool,
        noisy: bool,
        noisy_std: Positive,
        target_update: Count,
        tau: ScheduledFraction,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        (self.num_actions,) = self.action_map.choices
        self.gamma, self.n_step = gamma, n_step
        self.double_q, self.target_update = double, target_update
        self.epsilon, self.tau = Rate(epsilon), Rate(tau)
        self._dueling, self._noisy = dueling, noisy
        self._linear = functools.partial(NoisyLinear, std=noisy_std) if noisy else nn.Linear

    @classmethod
    def refusal(cls, observation_space: Space, action_space: Space) -> str | None:
        reason = super().refusal(observation_space, action_space)
        return reason or combinations_refusal(action_space)

    def trunk_and_head(
        self, per_action: int = 1, *, wide: bool = False
    ) -> tuple[Network, nn.Sequential]:
        """Return a network cut before its last hidden layer, dueling and noisy as the settings ask.

        The head has `per_action` outputs for the first action, then for the second, and so on. With
        `wide`, a lone hidden layer is used twice if the trunk would be narrower without it.
        """
        encoder, inputs = self._encoder_and_memory()
        if self._body_plan.kind == "mlp":
            sizes = [inputs, *self._body_plan.hidden_sizes]
            if wide and len(sizes) == 2 and sizes[0] < sizes[1]:
                sizes.append(sizes[1])
            early, late = sizes[:-1] or sizes, sizes[-2:]
            trunk = Network(encoder, self._mlp(early, None, single=self._linear), early[-1])
        else:  # another body cannot be cut
            trunk = Network(encoder, *self._new_body(inputs, None, single=self._linear))
            late = [trunk.size] * (1 + wide)
        head = self._mlp(late, self.num_actions * per_action, single=self._linear)
        if self._dueling:
            head = nn.Sequential(Dueling(self._mlp(late, per_action, single=self._linear), head))
        return trunk, head

    def q_network(self, per_action: int = 1) -> Network:
        """Return a new network with `per_action` outputs for each action."""
        trunk, head = self.trunk_and_head(per_action)
        return trunk.with_head(head, self.num_actions * per_action)

    def use_network(self, network: nn.Module) -> None:
        """Make this the online network `q`, with a `target` and an `optimizer`."""
        kinds = set(map(type, network.modules()))
        if (self._dueling and Dueling not in kinds) or (self._noisy and NoisyLinear not in kinds):
            raise ValueError("dueling and noisy need a network from q_network or trunk_and_head")
        self.q, self.target = network, Target(network)
        self._noisy_layers = [part for part in self.modules() if isinstance(part, NoisyLinear)]
        self.optimizer = self.optimize(network)

    def q_values(self, obs: Obs) -> Tensor:
        """Return the online network's expected return for each action."""
        values: Tensor = self.q(obs)
        return values

    def loss(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return each row's loss, and the size of its error, which becomes its priority."""
        raise NotImplementedError

    def next_action(self, batch: Batch, target_values: Tensor) -> Tensor:
        """Return the best next action by the target's values, or by the online network's.

        The second is double Q-learning (van Hasselt et al., 2016).
        """
        values = self.q_values(batch.next_obs) if self.double_q else target_values
        return self.allowed(values, batch.next_obs).argmax(-1)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        with perturbed(self._noisy_layers, noise):
            scores = self.q_values(obs)
        scores = epsilon_scores(scores, self.epsilon.value, noise)
        return Act(self.allowed(scores, obs).argmax(-1))

    def update(self, batch: Batch, noise: Noise) -> Losses:
        with perturbed(self._noisy_layers, noise):
            row_losses, errors = self.loss(batch, noise)
        if row_losses.dim() > 1:
            assert_shape(batch.reward.shape, row_losses=row_losses)
        loss = (batch.weight * row_losses).mean()
        self.optimizer.step(loss)
        return {"q": loss, "td_error": errors}

    def update_target(self, batch: Batch, noise: Noise) -> Losses:
        """Move the target network toward the online one."""
        self.target.follow(self.tau.value)
        return {}

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update, 1), (self.update_target, self.target_update)]
