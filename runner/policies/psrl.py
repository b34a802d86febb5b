"""PSRL, in tables."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from runner.core.memory import check_fits
from runner.core.settings import NonNegative, Number, Positive
from runner.core.spaces import Array, Space, leaves, pick
from runner.core.spaces.masks import MASK, choice_sizes
from runner.engine.mirror import Mirror
from runner.policies.base import Act, Noise, Obs, Update
from runner.policies.on_policy import OnPolicy, Rollout

_TABLES_AT_ONCE = 4  # the counts, and the copies that a draw makes


def solve(probs: Array, rewards: Array, allowed: Array, gamma: float) -> Array:
    """Return the optimal Q of an MDP, by policy iteration.

    Where a state and action's `probs` sum to less than 1, the rest ends the episode.
    """
    states = np.arange(len(rewards))
    policy = allowed.argmax(-1)
    while True:
        flow = np.eye(len(states)) - gamma * probs[states, policy]
        q: Array = rewards + gamma * (probs @ np.linalg.solve(flow, rewards[states, policy]))
        best = np.where(allowed, q, -np.inf).argmax(-1)
        # The margin keeps rounding from swapping two equal actions for ever.
        better = q[states, best] > q[states, policy] + 1e-9 * np.abs(q).max()
        if not better.any():
            return q
        policy = np.where(better, best, policy)


class PSRL(OnPolicy):
    """Posterior sampling for reinforcement learning (Strens, 2000; Osband et al., 2013).

    Each collect follows the optimal policy of one MDP, drawn from the posterior. Tests follow that
    of the posterior's mean.
    """

    action_spaces = (spaces.Discrete,)
    tabular = True
    step_cost = 0
    visits: Tensor  # [state, action, next state]; the last next state is the episode's end
    reward_sums: Tensor
    masks: Tensor  # each state's latest
    drawn_q: Tensor
    mean_q: Tensor
    place_values: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        gamma: Annotated[NonNegative, Field(lt=1)],
        transition_prior: Positive,
        reward_prior_mean: Number,
        reward_prior_std: Positive,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.gamma, self.transition_prior = gamma, transition_prior
        self.reward_prior_mean, self.reward_prior_std = reward_prior_mean, reward_prior_std
        parts = [(path, leaf) for path, leaf in leaves(observation_space) if path != (MASK,)]
        self._paths = [path for path, _ in parts]
        sizes = [size for _, leaf in parts for size in choice_sizes(leaf)]
        states, (actions,) = math.prod(sizes), choice_sizes(action_space)
        size = _TABLES_AT_ONCE * 8 * states * actions * (states + 1)
        check_fits(size, f"PSRL's model of {states:,} states", "Use policy=dqn.")

        # A state's number has one digit for each discrete value in the observation.
        places = np.cumprod([1, *sizes[:-1]])
        starts = [np.broadcast_to(getattr(leaf, "start", 0), leaf.shape or 1) for _, leaf in parts]
        self._first = int(np.concatenate(starts, axis=None) @ places)
        self.register_buffer("place_values", torch.tensor(places), persistent=False)
        self.register_buffer("visits", torch.zeros(states, actions, states + 1, dtype=torch.int64))
        self.register_buffer("reward_sums", torch.zeros(states, actions, dtype=torch.float64))
        self.register_buffer("masks", torch.ones(states, actions, dtype=torch.bool))
        # Before any data, all actions tie. Zeros would always choose the first.
        self.register_buffer("drawn_q", torch.randn(states, actions))
        self.register_buffer("mean_q", torch.randn(states, actions))

    def state(self, obs: Obs) -> Tensor:
        """Return each observation's row in the tables."""
        parts = [pick(obs, path).long() for path in self._paths]
        digits = torch.cat([part.reshape(part.shape[0], -1) for part in parts], -1)
        return (digits * self.place_values).sum(-1) - self._first

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        q = self.mean_q if noise is None else self.drawn_q
        scores = q.gather(0, self.state(obs)[:, None].expand(-1, q.shape[1]))
        return Act(self.allowed(scores, obs).argmax(-1))

    def updates(self) -> list[tuple[Update, int]]:
        return []

    def count(self, rows: Array) -> None:
        """Add these transitions to the counts of visits and the sums of rewards."""
        mirror = Mirror(rows.copy(), self.visits.device)
        mirror.upload()
        row: Any = mirror.tensors
        state, next_state = self.state(row["obs"]), self.state(row["next_obs"])
        outcome = torch.where(row["terminated"], len(self.visits), next_state)
        self.visits.index_put_((state, row["action"], outcome), torch.ones_like(state), True)
        self.reward_sums.index_put_((state, row["action"]), row["reward"].double(), True)
        if self._masked:
            self.masks[state] = row["obs"][MASK] != 0

    def learn(self, rollout: Rollout) -> None:
        self.count(rollout.rows)
        visits, sums, masks = (t.cpu().numpy() for t in (self.visits, self.reward_sums, self.masks))
        # Next states have a Dirichlet posterior. Mean rewards have a Gaussian one, whose prior
        # counts as one visit.
        weights, tries = visits + self.transition_prior / visits.shape[-1], 1 + visits.sum(-1)
        rewards = (self.reward_prior_mean + sums) / tries
        drawn_weights = rollout.rng.standard_gamma(weights) + np.finfo(float).tiny
        drawn_rewards = rollout.rng.normal(rewards, self.reward_prior_std / np.sqrt(tries))
        for q, w, r in (
            (self.mean_q, weights, rewards),
            (self.drawn_q, drawn_weights, drawn_rewards),
        ):
            probs = w[..., :-1] / w.sum(-1, keepdims=True)
            q.copy_(torch.from_numpy(solve(probs, r, masks, self.gamma)))
