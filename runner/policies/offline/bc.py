"""Behaviour cloning: supervised learning of a dataset's actions."""

from typing import Any

from runner.nets.heads import ActionHead
from runner.policies.base import ANY_ACTIONS, Act, Batch, Losses, Noise, Obs, Space
from runner.policies.losses import mean_squared_error
from runner.policies.neural import NeuralPolicy


class BC(NeuralPolicy):
    """Behaviour cloning (Pomerleau, 1988).

    It minimises the squared error to the data's actions, or their cross-entropy if discrete.
    Where they have parts of both kinds, it adds half the one to the other.
    """

    trainers = ("offline",)
    action_spaces = ANY_ACTIONS

    def __init__(self, *env_spaces: Space, **settings: Any) -> None:
        super().__init__(*env_spaces, **settings)
        self.head = None if self.action_map.continuous else ActionHead(self.action_space)
        self.actor = self.network(self.action_map.size if self.head is None else self.head.size)
        self.optimizer = self.optimize(self.actor)

    def act(self, obs: Obs, noise: Noise | None) -> Act:
        outputs = self.allowed(self.actor(obs), obs)
        return Act(outputs if self.head is None else self.head(outputs).sample(noise))

    def update(self, batch: Batch, noise: Noise) -> Losses:
        outputs = self.allowed(self.actor(batch.obs), batch.obs)
        if self.head is None:
            loss = mean_squared_error(outputs, batch.action)
        else:
            loss = -self.head(outputs).log_prob(batch.action).mean()
        self.optimizer.step(loss)
        return {"actor": loss}
