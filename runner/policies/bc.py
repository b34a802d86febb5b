"""Behaviour cloning: supervised learning of a dataset's actions."""

from typing import Any

from runner.nets.encoders import Obs
from runner.nets.heads import ActionHead
from runner.noise import Noise
from runner.policies.base import Act, Batch, Losses
from runner.policies.neural import NeuralPolicy
from runner.spaces import Space


class BC(NeuralPolicy):
    """Squared error on continuous actions, and cross-entropy on discrete ones."""

    trainers = ("offline",)

    def __init__(self, observation_space: Space, action_space: Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.head = None if self.action_map.continuous else ActionHead(action_space)
        self.actor = self.network(self.action_map.size if self.head is None else self.head.size)
        self.optimizer = self.optimize(self.actor)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        outputs = self.allowed(self.actor(obs), obs)
        return Act(outputs if self.head is None else self.head(outputs).sample(noise))

    def update(self, batch: Batch, noise: Noise) -> Losses:
        outputs = self.allowed(self.actor(batch.obs), batch.obs)
        if self.head is None:
            loss = (outputs - batch.action).square().mean()
        else:
            loss = -self.head(outputs).log_prob(batch.action).mean()
        self.optimizer.step(loss)
        return {"actor": loss}
