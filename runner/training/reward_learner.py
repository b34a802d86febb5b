"""Runs one learned reward's updates, and adds what it pays to the rewards of a batch."""

import logging
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core import ranks, trees
from runner.core.errors import TrainingError, UsageError
from runner.core.memory import check_fits
from runner.core.noise import Noise
from runner.core.ownership import users_classes
from runner.core.spaces import pick
from runner.core.streams import Stream, spawn_seed
from runner.datasets.dataset import Dataset
from runner.engine.graphs import Engine, Graph
from runner.engine.inspection import dry_run
from runner.engine.mirror import Mirror
from runner.nets.actions import ActionMap, action_map_for
from runner.nets.diagnostics import gathered
from runner.replay.buffer import Sample
from runner.rewards.base import Reward, Transitions
from runner.training.learner import named_means, norm_names
from runner.training.policy_state import PolicyState
from runner.training.tally import LossTally

log = logging.getLogger(__name__)

# Fills a sample's rows with single steps of the run, drawn uniformly.
Draw = Callable[[Sample, np.random.Generator], None]


class RewardLearner:
    """A reward, with the batches, the counts and the random streams of its updates.

    `actions` is the policy's map, and `row_type` that of the run's rows.
    """

    def __init__(
        self,
        name: str,
        reward: Reward,
        engine: Engine,
        seed: int,
        actions: ActionMap,
        row_type: np.dtype[Any],
        dataset: Dataset | None,
    ) -> None:
        self.name, self.reward, self._engine, self._actions = name, reward, engine, actions
        with engine.device:
            self._plain_actions = action_map_for(reward.action_space)
        self.gradient_steps = 0
        self._ratio = Fraction(reward.update_per_step).limit_denominator(10**9)
        self._rng = np.random.default_rng(spawn_seed(seed, Stream.SAMPLING))
        self._noise = Noise(spawn_seed(seed, Stream.UPDATES), engine.device)
        self._tally = LossTally(engine.device)
        self._norm_names = norm_names(reward)
        self._paid = torch.zeros(2, dtype=torch.float64, device=engine.device)  # sum, and count
        self._attributes = PolicyState(reward, prefix=f"reward.{name}")
        self._may_warn = reward.replaces_env_reward

        size, key = reward.batch_size // ranks.size(), f"reward.{name}"
        check_fits(
            size * row_type.itemsize, f"A batch of {size:,} rows", f"Lower {key}.batch_size."
        )
        self._sample = Sample(row_type, size)
        self._own = Mirror(self._sample.rows, engine.device)
        self._expert = None
        if reward.needs_dataset:
            assert dataset is not None
            # A policy that learns from the dataset too brings its actions to its own scale.
            self._dataset, self._expert_actions = dataset, dataset.rows["action"].copy()
            self._expert = Mirror(np.zeros(size, dataset.row_type), engine.device)
        self._graph = None
        if reward._learns() or reward._normalizer is not None:
            self._graph = engine.graph(f"{key}.update", self._update, reward)
        if any(users_classes(reward)):
            self._try_on_blank_rows()

    def _transitions(self, rows: dict[str, Any], env_action: Any) -> Transitions:
        """Actions come in as the env's, so that no scale tells the policy from the expert."""
        features = [
            part.features(part.flat(part.inverse(pick(env_action, path))))
            for path, part in self._plain_actions.arrays().items()
        ]
        # Copies, since the policy goes on to learn from these rows, whatever a reward does to them.
        obs, next_obs, terminated = trees.mapped(
            Tensor, torch.clone, (rows["obs"], rows["next_obs"], rows["terminated"])
        )
        if (normalizer := self.reward._normalizer) is not None:
            obs, next_obs = normalizer(obs), normalizer(next_obs)
        return Transitions(obs, torch.cat(features, -1), next_obs, terminated)

    def _played(self, rows: dict[str, Any]) -> Transitions:
        return self._transitions(rows, self._actions(self._actions.flat(rows["action"])))

    def _update(self) -> None:
        reward, own = self.reward, self._own.tensors
        expert = self._expert.tensors if self._expert else None
        if reward._normalizer is not None:
            for rows in filter(None, (own, expert)):
                reward._normalizer.add(rows["obs"])
                reward._normalizer.add(rows["next_obs"])
        if not reward._learns():
            return
        batch = self._played(own)
        if expert:
            batch = batch._replace(expert=self._transitions(expert, expert["action"]))
        reward.train()
        try:
            with gathered() as noted:
                losses = reward.update(batch, self._noise)
        finally:
            reward.eval()
        if not isinstance(losses, dict):
            raise UsageError(
                f"reward.{self.name}: update must return its losses in a dict, such as "
                f'{{"model": loss}}, and not {type(losses).__name__}.'
            )
        with torch.no_grad():
            reported = losses, named_means(noted, self._norm_names)
            self._tally.add(*({f"{self.name}_{k}": v for k, v in d.items()} for d in reported))

    def learn(self, env_steps: int, draw: Draw) -> None:
        """Take the gradient steps that are due. They are rounded up, so the first comes at once."""
        while self.gradient_steps < math.ceil(env_steps * self._ratio):
            draw(self._sample, self._rng)
            self._own.upload()
            self._warn_of_survival_bias()
            if self._expert:
                chosen = self._rng.integers(len(self._dataset), size=len(self._expert.array))
                self._expert.array[:] = self._dataset.rows[chosen]
                self._expert.array["action"] = self._expert_actions[chosen]
                self._expert.upload()
            if self._graph:
                self._graph.run()
                self._tally.count += 1
            self.gradient_steps += 1

    def last_quiet_step(self) -> int:
        """Return the highest count of env steps at which no further update is due."""
        return math.floor(self.gradient_steps / self._ratio)

    def _warn_of_survival_bias(self) -> None:
        if self._may_warn and self._sample.rows["terminated"].any():
            self._may_warn = False
            log.warning(
                f"reward={self.name} replaces the env's reward, and episodes terminate. So its "
                "sign alone teaches the policy to put their end off, or to hurry to it, and a good "
                "return does not show that it has learned anything else."
            )

    def _scores(self, rows: dict[str, Any]) -> Tensor:
        scores, count = self.reward(self._played(rows)), len(rows["reward"])
        if not isinstance(scores, Tensor) or scores.shape != (count,):
            found = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise UsageError(
                f"reward.{self.name}: forward must return one number for each row, [{count}], "
                f"and not {found}."
            )
        return scores.float()

    def _try_on_blank_rows(self) -> None:
        """Refuse a user's `forward` of the wrong shape. Any other fault shows in earnest."""
        with dry_run(self.reward), torch.no_grad():
            try:
                self._scores(self._own.tensors)
            except UsageError:
                raise
            except Exception:
                return

    def paying(self, rows: dict[str, Any], discounts: Tensor, total: Tensor, clears: bool) -> Graph:
        """Return a graph that adds the discounted rewards of `rows` to `total`.

        `discounts` is [steps, batch], with 0 for a step that does not count, and `rows` lie in that
        order. With `clears`, what `total` held is dropped.
        """

        @torch.no_grad()
        def pay() -> None:
            counts = discounts > 0
            scores = self._scores(rows).reshape(counts.shape)
            paid = torch.where(counts, self.reward.weight.value * scores, 0)
            self._paid.add_(torch.stack([paid.sum(), counts.float().sum()]))
            sums = (discounts * paid).sum(0)
            total.copy_(sums if clears else total + sums)

        return self._engine.graph(f"reward.{self.name}", pay, self.reward)

    def drain_metrics(self) -> dict[str, float]:
        """Return the means of its losses, and of what it paid for a step, since the last call."""
        paid, count = map(sum, zip(*ranks.gather(self._paid.tolist()), strict=True))
        self._paid.zero_()
        losses = self._tally.drain()
        if not all(map(math.isfinite, [paid, *losses.values()])):
            raise TrainingError(
                f"reward={self.name} has given a payment or a loss that is not finite. The last "
                "checkpoint is intact. Look at what its forward computes, or try a lower "
                f"reward.{self.name}.lr."
            )
        mean = {f"diagnostics/{self.name}_reward": paid / count} if count else {}
        return losses | mean

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.reward.state_dict(),
            "attributes": self._attributes.state_dict(),
            "gradient_steps": self.gradient_steps,
            "rng": self._rng.bit_generator.state,
            "noise": self._noise.state_dict(),
            "tally": self._tally.state(),
            "paid": self._paid,
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Return, in words, what could not be restored."""
        try:
            self.reward.load_state_dict(state["weights"])
        except RuntimeError as error:
            raise UsageError(
                f"The code of reward.{self.name} no longer fits its saved weights: {error}"
            ) from error
        self.gradient_steps, self._rng.bit_generator.state = state["gradient_steps"], state["rng"]
        self._noise.load_state_dict(state["noise"])
        self._tally.load(state["tally"])
        self._paid.copy_(state["paid"])
        return self._attributes.load_state_dict(state["attributes"], ())
