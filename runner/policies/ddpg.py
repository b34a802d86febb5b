"""Deep deterministic policy gradient (Lillicrap et al., 2016)."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from runner.nets.encoders import Obs
from runner.nets.rate import Rate
from runner.nets.target import Target
from runner.noise import Noise
from runner.policies.actor_critic import ActorCritic
from runner.policies.base import Act, Batch, Losses
from runner.settings import Scheduled, ScheduledFraction
from runner.spaces import Space


class DDPG(ActorCritic):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        exploration: Literal["gaussian", "ou"],
        exploration_std: Scheduled,
        ou_theta: ScheduledFraction,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.exploration_std, self.ou_theta = Rate(exploration_std), Rate(ou_theta)
        self.state_size = self.action_map.size if exploration == "ou" else 0
        self.actor = self.network(self.action_map.size)
        for parameter in self.actor.layers[-1].parameters():
            nn.init.uniform_(parameter, -3e-3, 3e-3)  # as in the paper: far from where tanh is flat
        self.target_actor = Target(self.actor)
        self.actor_optimizer = self.optimize(self.actor)
        self.use_critics()

    def mu(self, obs: Obs) -> Tensor:
        action: Tensor = self.actor(obs).tanh()
        return action

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        action = self.mu(obs)
        if noise is None:
            return Act(action)
        return Act((action + self.exploration_std.value * noise.normal(*action.shape)).clamp(-1, 1))

    def act_from(self, state: Tensor, obs: Obs, noise: Noise | None) -> Act:
        """The state is an Ornstein-Uhlenbeck process, which each episode starts from 0."""
        if noise is None or not self.state_size:
            return self.act(obs, noise)
        kick = self.exploration_std.value * noise.normal(*state.shape)
        state = (1 - self.ou_theta.value) * state + kick
        return Act((self.mu(obs) + state).clamp(-1, 1), state)

    def next_action(self, batch: Batch, noise: Noise) -> Tensor:
        action: Tensor = self.target_actor(batch.next_obs).tanh()
        return action

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        with torch.no_grad():
            next_q: Tensor = self.target_critics(batch.next_obs, self.next_action(batch, noise))
            return batch.reward + batch.discount * next_q.squeeze(-1).amin(0)

    def first_q(self, obs: Obs, action: Tensor) -> Tensor:
        """By the first critic, without the work of the others."""
        first = {name: part[:1] for name, part in self.critics.layers.named_parameters("layers")}
        q: Tensor = functional_call(self.critics, first, (obs, action))
        return q[0, :, 0]

    def actor_loss(self, batch: Batch) -> Tensor:
        return -self.first_q(batch.obs, self.mu(batch.obs)).mean()

    def update_critics(self, batch: Batch, noise: Noise) -> Losses:
        return self.fit_critics(batch, self.td_target(batch, noise))

    def update_actor(self, batch: Batch, noise: Noise) -> Losses:
        loss = self.actor_loss(batch)
        self.actor_optimizer.step(loss)
        self.target_actor.follow(self.tau.value)
        self.target_critics.follow(self.tau.value)
        return {"actor": loss}

    def update(self, batch: Batch, noise: Noise) -> Losses:
        return self.update_critics(batch, noise) | self.update_actor(batch, noise)
