"""FQF, and the loss of its fractions."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from runner.core.settings import Multiplicity, Scheduled
from runner.nets import Rate
from runner.nets.diagnostics import note
from runner.nets.distributions import Categorical, select_row
from runner.nets.implicit import ImplicitQuantiles
from runner.nets.layers import init_orthogonal
from runner.nets.noisy import perturbed
from runner.policies.base import Batch, Losses, Noise, Obs, Space
from runner.policies.losses import assert_shape, bootstrap, quantile_loss
from runner.policies.q_learning.base import QLearning


def fraction_loss(edges: Tensor, at_edges: Tensor, at_middles: Tensor) -> Tensor:
    """Return, for each row, a loss with the 1-Wasserstein error's gradient (proposition 1)."""
    assert_shape(edges.shape, at_edges=at_edges)
    slopes = (2 * at_edges - at_middles[:, 1:] - at_middles[:, :-1]).detach()
    return (slopes * edges).sum(-1)


class FQF(QLearning):
    """The fully parameterised quantile function (Yang et al., 2019).

    For each state, a proposal cuts [0, 1] into parts, with one quantile of the return for each. The
    quantiles minimise the quantile loss, and the proposal the 1-Wasserstein error.
    """

    q: ImplicitQuantiles
    running_sum: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        num_quantiles: Annotated[Multiplicity, Field(ge=2)],
        num_cosines: Multiplicity,
        huber: bool,
        fraction_lr: Scheduled,
        fraction_entropy_coef: Scheduled,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        self.huber, self.fraction_entropy_coef = huber, Rate(fraction_entropy_coef)
        self.use_network(ImplicitQuantiles(*self.trunk_and_head(wide=True), num_cosines))
        self.proposal = nn.Linear(self.q.trunk.size, num_quantiles)
        init_orthogonal(self.proposal, 0.01)  # the parts start out nearly equal
        self.fraction_lr = Rate(fraction_lr)
        self.fraction_optimizer = self.optimize(self.proposal, lr=self.fraction_lr)
        # As a product, a cumulative sum is compiled, and is deterministic on a GPU.
        triangle = torch.ones(num_quantiles, num_quantiles).triu()
        self.register_buffer("running_sum", triangle, persistent=False)

    def propose(self, features: Tensor) -> tuple[Categorical, Tensor, Tensor]:
        """Return the parts' widths, as a distribution; their upper edges; and their middles."""
        parts = Categorical(self.proposal(features.detach()))
        widths = parts.log_probs.exp()
        edges = widths @ self.running_sum
        return parts, edges, (edges - widths / 2).detach()

    def mean_return(self, network: nn.Module, features: Tensor) -> Tensor:
        """Return each action's Q: its quantiles, weighted by the widths of their parts."""
        parts, _, middles = self.propose(features)
        quantiles: Tensor = network(features, middles)
        return (quantiles * parts.log_probs.exp().unsqueeze(1)).sum(-1)

    def q_values(self, obs: Obs) -> Tensor:
        return self.mean_return(self.q, self.q.trunk(obs))

    def td_target(self, batch: Batch, middles: Tensor) -> Tensor:
        """Return the target's quantiles at the fractions `middles`."""
        network: Any = self.target.network
        with torch.no_grad():
            features = network.trunk(batch.next_obs)
            best = self.next_action(batch, self.mean_return(network, features))
            return bootstrap(batch, select_row(network(features, middles), best))

    def update(self, batch: Batch, noise: Noise) -> Losses:
        with perturbed(self._noisy_layers, noise):
            features = self.q.trunk(batch.obs)
            parts, edges, middles = self.propose(features)
            edges = edges[:, :-1]  # the last is always 1
            # In one call, so that noisy layers give both the same weights.
            both = self.q(features, torch.cat([middles, edges.detach()], -1))
            quantiles, at_edges = select_row(both, batch.action).split(middles.shape[-1], -1)
            target = self.td_target(batch, middles)
        note("q_mean", (parts.log_probs.exp() * quantiles).detach().sum(-1))
        row_losses = quantile_loss(quantiles, middles, target, self.huber)
        loss = (batch.weight * row_losses).mean()

        entropy = parts.entropy()
        fraction_losses = (
            fraction_loss(edges, at_edges, quantiles) - self.fraction_entropy_coef.value * entropy
        )
        self.fraction_optimizer.step((batch.weight * fraction_losses).mean())
        self.optimizer.step(loss)
        return {"q": loss, "fraction_entropy": entropy.mean(), "td_error": row_losses}
