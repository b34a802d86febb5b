"""Deep deterministic policy gradient."""

from typing import Any, Literal

import torch
from torch import Tensor

from runner.core.settings import Scheduled, ScheduledFraction
from runner.nets import Rate, Target
from runner.policies.actor_critic.base import ActorCritic
from runner.policies.base import Act, Batch, Losses, Noise, Obs, Space
from runner.policies.losses import bootstrap


class DDPG(ActorCritic):
    """Deep deterministic policy gradient (Lillicrap et al., 2016).

    The critic regresses on r + discount * Q'(s', μ'(s')), where ' marks the target networks. The
    actor maximises Q(s, μ(s)), and explores with noise on its actions.
    """

    def __init__(
        self,
        *env_spaces: Space,
        exploration: Literal["gaussian", "ou"],
        exploration_std: Scheduled,
        ou_theta: ScheduledFraction,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.exploration_std, self.ou_theta = Rate(exploration_std), Rate(ou_theta)
        self.state_size = self.action_map.size if exploration == "ou" else 0
        self.actor = self.network(self.action_map.size)
        self.actor.init_output(3e-3)  # as in the paper: far from where tanh is flat
        self.target_actor = Target(self.actor)
        self.actor_optimizer = self.optimize(self.actor)
        self.use_critics()

    def mu(self, obs: Obs) -> Tensor:
        """Return the deterministic policy's action, μ(s)."""
        return self.actor(obs).tanh()

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        action = self.mu(obs)
        if noise is None:
            return Act(action)
        return Act((action + self.exploration_std.value * noise.normal(*action.shape)).clamp(-1, 1))

    def act_from(self, state: Tensor, obs: Obs, noise: Noise | None) -> Act:
        """Act with Ornstein-Uhlenbeck noise, which is the state, and starts each episode from 0."""
        if noise is None or not self.state_size:
            return self.act(obs, noise)
        shock = self.exploration_std.value * noise.normal(*state.shape)
        state = (1 - self.ou_theta.value) * state + shock
        return Act((self.mu(obs) + state).clamp(-1, 1), state)

    def next_action(self, batch: Batch, noise: Noise) -> Tensor:
        """Return the action at which the target values the next observation."""
        return self.target_actor(batch.next_obs).tanh()

    def td_target(self, batch: Batch, noise: Noise) -> Tensor:
        """Return each row's Bellman target, with the minimum over the target critics."""
        with torch.no_grad():
            next_q = self.target_critics(batch.next_obs, self.next_action(batch, noise))
            return bootstrap(batch, next_q.squeeze(-1).amin(0))

    def first_q(self, obs: Obs, action: Tensor) -> Tensor:
        """Return the first critic's Q for each row."""
        return self.critics.first_member(obs, action)[0, :, 0]

    def actor_loss(self, batch: Batch) -> Tensor:
        """Return -E[Q(s, μ(s))]."""
        return -self.first_q(batch.obs, self.mu(batch.obs)).mean()

    def update_critics(self, batch: Batch, noise: Noise) -> Losses:
        """Step the critics."""
        return self.fit_critics(batch, self.td_target(batch, noise))

    def update_actor(self, batch: Batch, noise: Noise) -> Losses:
        """Step the actor, and move both targets."""
        loss = self.actor_loss(batch)
        self.actor_optimizer.step(loss)
        self.target_actor.follow(self.tau.value)
        self.target_critics.follow(self.tau.value)
        return {"actor": loss}

    def update(self, batch: Batch, noise: Noise) -> Losses:
        return self.update_critics(batch, noise) | self.update_actor(batch, noise)
