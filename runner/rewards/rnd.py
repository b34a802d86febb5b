"""Random network distillation: a bonus for observations that have seldom been seen."""

from typing import Any

from torch import Tensor

from runner.core.noise import Noise
from runner.core.settings import Multiplicity, Widths
from runner.core.spaces import Space
from runner.nets.normalizers import Moments
from runner.rewards.base import Reward, Transitions


class RND(Reward):
    """Random network distillation (Burda et al., 2018).

    A predictor f minimises e(s') = mean((f(s') - g(s'))²), where g is a fixed random network. A
    step's reward is e(s'), divided by the mean of e over all the updates so far.
    """

    def __init__(
        self, *env_spaces: Space, hidden_sizes: Widths, output_size: Multiplicity, **settings: Any
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.target = self.network(output_size, hidden_sizes).requires_grad_(False)
        self.predictor = self.network(output_size, hidden_sizes)
        for network in (self.target, self.predictor):
            network.init_layers(2**0.5)  # so that the outputs vary as much as the inputs do
        self.errors = Moments()
        self.optimizer = self.optimize(self.predictor)

    def error(self, batch: Transitions) -> Tensor:
        """Return the predictor's mean squared error on each row's next observation."""
        return (self.predictor(batch.next_obs) - self.target(batch.next_obs)).square().mean(-1)

    def forward(self, batch: Transitions) -> Tensor:
        return self.error(batch) / (self.errors.mean.float() + 1e-8)

    def update(self, batch: Transitions, noise: Noise) -> dict[str, Tensor]:
        error = self.error(batch)
        self.errors.add(error.detach())
        self.optimizer.step(loss := error.mean())
        return {"prediction": loss}
