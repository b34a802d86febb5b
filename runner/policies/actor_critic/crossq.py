"""CrossQ, with the additions of XQC."""

import functools
from typing import Annotated, Any, Literal, cast

import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor, nn

from runner.core.settings import Count, CountOrZero, Multiplicity
from runner.nets import Network, Target
from runner.nets.batch_norm import BatchRenorm, batch_statistics, normalized_mlp, rescale_units
from runner.nets.diagnostics import note
from runner.nets.normalizers import ReturnScale
from runner.policies.actor_critic.base import critic_loss
from runner.policies.actor_critic.sac import SAC
from runner.policies.base import Batch, Losses, Noise, Obs, Space, Update
from runner.policies.losses import bootstrap, categorical_loss, project

_REACH = 5.0  # of the atoms on either side of 0, in units of the return's scale


class CrossQ(SAC):
    """CrossQ (Bhatt et al., 2024), with the additions of XQC (Palenicek et al., 2025) as settings.

    It is SAC with batch norm in every network. (s, a) and (s', a') pass through the critics as one
    batch, so that both are normalised alike. With a `tau` of 1 that pass gives the target too.
    XQC adds target critics, `norm_first`, `weight_norm`, and critics over `num_atoms` returns.
    """

    action_spaces = (spaces.Box,)
    support: Tensor

    def __init__(
        self,
        *env_spaces: Space,
        policy_delay: Count,
        batch_norm: Literal["before", "after"],
        renorm_delay: CountOrZero | None,
        weight_norm: bool,
        num_atoms: Annotated[Multiplicity, Field(ge=2)] | None,
        **settings: Any,
    ) -> None:
        # First, since SAC's constructor builds the networks.
        self._norm_first, self._renorm_delay = batch_norm == "before", renorm_delay
        self._weight_norm, self._num_atoms = weight_norm, num_atoms
        super().__init__(*env_spaces, **settings)
        self.policy_delay = policy_delay
        if self._layer_norm:
            raise ValueError("layer_norm does not apply: its networks have batch norm.")
        if num_atoms:
            self.return_scale = ReturnScale()
            support = torch.linspace(-_REACH, _REACH, num_atoms)
            self.register_buffer("support", support, persistent=False)
        self._keep_length(self.actor)
        self._keep_length(self.critics)
        self._has_targets = not (self.tau.schedule.constant and self.tau.schedule.start == 1)
        del self.target_critics
        if self._has_targets:
            self.target_critics = Target(self.critics)
            for norm in self.target_critics.modules():
                if isinstance(norm, BatchRenorm):
                    norm.warmup = None  # its running statistics would be of the critics' weights
        else:
            del self.tau

    def _new_body(
        self, inputs: int, outputs: int | None, members: int | None = None, **options: Any
    ) -> tuple[nn.Sequential, int]:
        kind, hidden, dropout = self._body_plan
        norm = functools.partial(BatchRenorm, members=members, warmup=self._renorm_delay)
        if kind == "mlp":
            options = {"norm_first": self._norm_first, "dropout": dropout, "members": members}
            body = normalized_mlp([inputs, *hidden], outputs, self._activation, norm, **options)
            return nn.Sequential(norm(inputs), *body), outputs or [inputs, *hidden][-1]
        if self._weight_norm:
            raise ValueError("weight_norm is for an mlp body. Set weight_norm=false.")
        body, size = super()._new_body(inputs, outputs, members, **options)
        return nn.Sequential(norm(inputs, members=None), *body), size

    def use_critics(self, outputs: int = 1) -> None:
        super().use_critics(outputs * (self._num_atoms or 1))

    def _keep_length(self, network: Network) -> None:
        if self._weight_norm:
            rescale_units(network.layers)

    def _atoms(self) -> Tensor:
        return self.support * self.return_scale.value()

    def _expected(self, outputs: Tensor) -> Tensor:
        """Return Q from the critics' outputs, as [critics, batch]."""
        if self._num_atoms:
            return (outputs.softmax(-1) * self._atoms()).sum(-1)
        return outputs.squeeze(-1)

    def q(self, critics: Network | Target, obs: Obs, action: Tensor) -> Tensor:
        with batch_statistics(critics, used=False):
            return self._expected(critics(obs, action))

    def q_and_entropy(
        self, critics: Network | Target, obs: Obs, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        action, log_pi = self.pi(obs).squashed_sample(noise)
        return self.q(critics, obs, action).amin(0), -log_pi

    def update_critics(self, batch: Batch, noise: Noise) -> Losses:
        with torch.no_grad(), batch_statistics(self.actor, used=False):
            next_action, log_pi = self.pi(batch.next_obs).squashed_sample(noise)
        bonus = -self.temperature() * log_pi
        pairs = (batch.obs, batch.action), (batch.next_obs, next_action)
        outputs, next_outputs = self.critics.jointly(*pairs)
        if self._has_targets:
            target = cast(Network, self.target_critics.network)
            with torch.no_grad(), batch_statistics(target.layers, used=True):
                _, next_outputs = target.jointly(*pairs)
        fit = self._categorical_losses if self._num_atoms else self._squared_losses
        losses = fit(batch, outputs, next_outputs.detach(), bonus)
        self.critic_optimizer.step(losses["critic"])
        self._keep_length(self.critics)
        if self._has_targets:
            self.target_critics.follow(self.tau.value)
        return losses

    def _squared_losses(self, batch: Batch, q: Tensor, next_q: Tensor, bonus: Tensor) -> Losses:
        target = bootstrap(batch, next_q.squeeze(-1).amin(0) + bonus)
        return critic_loss(q.squeeze(-1), target, batch.weight)

    def _categorical_losses(
        self, batch: Batch, logits: Tensor, next_logits: Tensor, bonus: Tensor
    ) -> Losses:
        """The target is the distribution of whichever critic expects the least."""
        self.return_scale.add(batch.reward + batch.discount * bonus, self.gamma**self.n_step)
        atoms, probs = self._atoms(), next_logits.softmax(-1)
        lowest = (probs * atoms).sum(-1, keepdim=True).argmin(0, keepdim=True)
        probs = probs.gather(0, lowest.expand(-1, -1, len(atoms)))[0]
        returns = bootstrap(batch, atoms + bonus[:, None])
        note("clipped_share", (probs * (returns.abs() > atoms[-1])).sum(-1))
        note("q_mean", self._expected(logits.detach()))
        kl = categorical_loss(logits.log_softmax(-1), project(returns, probs, atoms))
        return {"critic": (batch.weight * kl).mean(1).sum(), "td_error": kl.abs().mean(0)}

    def update_actor(self, batch: Batch, noise: Noise) -> Losses:
        losses = super().update_actor(batch, noise)
        self._keep_length(self.actor)
        return losses

    def updates(self) -> list[tuple[Update, int]]:
        return [(self.update_critics, 1), (self.update_actor, self.policy_delay)]
