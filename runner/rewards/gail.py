"""Generative adversarial imitation: a reward for steps that pass for an expert's."""

from typing import Any, Literal

from torch import Tensor
from torch.nn.functional import softplus

from runner.core.noise import Noise
from runner.core.settings import Widths
from runner.core.spaces import Space
from runner.nets.diagnostics import note
from runner.rewards.base import Reward, Transitions


class GAIL(Reward):
    """Generative adversarial imitation learning (Ho and Ermon, 2016).

    D(s, a), the probability that a step is the expert's, minimises -E_expert[log D] -
    E_policy[log(1 - D)]. By `sign`, the reward is -log(1 - D) as in the paper, log D, or their sum.
    """

    needs_dataset = True

    def __init__(
        self,
        *env_spaces: Space,
        hidden_sizes: Widths,
        sign: Literal["positive", "negative", "both"],
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.sign = sign
        self.discriminator = self.network(1, hidden_sizes, action_size=self.action_size)
        self.optimizer = self.optimize(self.discriminator)

    def logit(self, batch: Transitions) -> Tensor:
        """Return log D - log(1 - D) for each row."""
        return self.discriminator(batch.obs, batch.action).squeeze(-1)

    def forward(self, batch: Transitions) -> Tensor:
        logit = self.logit(batch)
        if self.sign == "both":
            return logit
        return softplus(logit) if self.sign == "positive" else -softplus(-logit)

    def update(self, batch: Transitions, noise: Noise) -> dict[str, Tensor]:
        assert batch.expert is not None
        own, expert = self.logit(batch), self.logit(batch.expert)
        self.optimizer.step(loss := softplus(-expert).mean() + softplus(own).mean())
        note("accuracy", ((expert > 0).float() + (own <= 0).float()) / 2)
        return {"discriminator": loss}
