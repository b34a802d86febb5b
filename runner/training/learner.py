"""Runs a policy's updates on the batches that a sampler fills, and counts them."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.ownership import users_classes
from runner.core.spaces import Array
from runner.core.spaces.records import EXTRAS, blank_extras
from runner.core.streams import Stream, spawn_seed
from runner.engine.graphs import Engine, Graph
from runner.engine.inspection import dry_run
from runner.engine.mirror import Mirror
from runner.nets.diagnostics import gathered
from runner.nets.optimizers import Optimizer
from runner.nets.target import modules_outside_targets
from runner.policies.acting import stored_fields
from runner.policies.base import Policy, Update
from runner.policies.on_policy import OnPolicy
from runner.training.broadcasts import RowsAgainstRows
from runner.training.tally import LossTally

# From a policy and a Batch or a Minibatch to another. It is traced with the update.
Transform: TypeAlias = Callable[[Policy, Any], Any]


def preprocess(policy: Policy, batch: Any) -> Any:
    """Return the batch as the policy sees it: observations normalised, and actions flat."""
    names = [name for name in ("obs", "next_obs") if name in batch._fields]
    seen = {name: policy.observe(getattr(batch, name)) for name in names}
    return batch._replace(action=policy.action_map.flat(batch.action), **seen)


class BatchTensors:
    """A sampler's `rows` and `factors` as fixed tensors, from which it makes a `batch_type`.

    A policy with memory also needs the sampler's `context`, which says how the rows hang together.
    """

    def __init__(
        self,
        learner: "Learner",
        batch_type: Any,
        rows: Array,
        factors: Array,
        context: Mapping[str, Array],
    ) -> None:
        self._transforms, self._batch_type, device = (
            learner.transforms,
            batch_type,
            learner.engine.device,
        )
        self._rows, self._factors = Mirror(rows, device), Mirror(factors, device)
        self._columns = self._rows.tensors | self._factors.tensors
        self._context = {name: Mirror(array, device) for name, array in context.items()}
        self._mirrors = [self._rows, self._factors, *self._context.values()]
        blank = blank_extras(stored_fields(learner.policy))
        if blank is not None and EXTRAS not in self._columns:  # a dataset has none
            self._columns[EXTRAS] = Mirror(blank.repeat(len(rows)), device).tensors

    def upload(self) -> None:
        """Bring the tensors up to date, after the sampler has filled its arrays."""
        for mirror in self._mirrors:
            mirror.upload()

    def batch(self, policy: Policy) -> Any:
        """Return the batch, after the learner's transforms."""
        fields = (self._columns[name] for name in self._batch_type._fields)
        batch = self._batch_type(*fields, extras=dict(self._columns.get(EXTRAS, {})))
        for transform in self._transforms:
            batch = transform(policy, batch)
        if (recurrence := policy._recurrence) is None:
            return batch
        context = {name: mirror.tensors for name, mirror in self._context.items()}
        if isinstance(policy, OnPolicy):
            return recurrence.in_chunks(batch, context["restart"])
        return recurrence.in_windows(batch, context, policy.observe)


class Learner:
    """A policy, its batch transforms, and the counters and random streams of its updates.

    A subclass adds a sampler, and a method `learn` for the trainer to call.
    """

    def __init__(self, policy: Policy, engine: Engine, seed: int) -> None:
        self.policy, self.engine = policy, engine
        self.transforms: list[Transform] = [preprocess]
        self.gradient_steps = 0
        self.rng = np.random.default_rng(spawn_seed(seed, Stream.SAMPLING))
        self._noise = Noise(spawn_seed(seed, Stream.UPDATES), engine.device)
        self._tallies = {update: LossTally(engine.device) for update, _ in policy.updates()}
        self._norm_names = norm_names(policy)
        self._unchecked = set(self._tallies) if any(users_classes(policy)) else set()
        # Module.train() costs as much as a small update, so it is called only where it may do
        # more than set these flags.
        modules = list(modules_outside_targets(policy))
        self._module_dicts = [vars(module) for module in modules]
        self.calls_train = any(type(module).train is not nn.Module.train for module in modules)

    def _graph(
        self, engine: Engine, update: Update, tensors: BatchTensors, errors: Tensor | None = None
    ) -> Graph:
        """Return the update as a graph over the tensors. It leaves any `td_error` in `errors`."""
        tally = self._tallies[update]
        if update in self._unchecked:
            self._unchecked.remove(update)
            self._check_shapes(update, tensors)

        def function() -> None:
            self._set_training(True)
            try:
                with gathered() as noted:
                    losses = dict(update(tensors.batch(self.policy), self._noise))
            finally:
                self._set_training(False)
            with torch.no_grad():
                td_error = losses.pop("td_error", None)
                if td_error is not None and errors is not None:
                    errors.copy_(td_error)
                tally.add(losses, named_means(noted, self._norm_names))

        return engine.graph(update.__name__, function)

    def _check_shapes(self, update: Update, tensors: BatchTensors) -> None:
        """Refuse a user's update that broadcasts [batch, 1] against [batch], on a blank batch.

        Any other fault shows when it runs in earnest.
        """
        with dry_run(self.policy), warnings.catch_warnings(action="ignore"):
            try:
                self._set_training(True)
                with RowsAgainstRows(blank := tensors.batch(self.policy), update.__qualname__):
                    update(blank, Noise(0, self.engine.device))
            except UsageError:
                raise
            except Exception:
                return

    def _set_training(self, training: bool) -> None:
        if self.calls_train:
            self.policy.train(training)
            return
        for attributes in self._module_dicts:
            attributes["training"] = training

    def drain_losses(self) -> dict[str, float]:
        """Return the mean of each loss and diagnostic since the last call."""
        return {k: mean for tally in self._tallies.values() for k, mean in tally.drain().items()}

    def state_dict(self) -> dict[str, Any]:
        tallies = [tally.state() for tally in self._tallies.values()]
        updates = {"noise": self._noise.state_dict(), "tallies": tallies}
        return {"rng": self.rng.bit_generator.state, "updates": updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self._noise.load_state_dict(state["updates"]["noise"])
        for tally, saved in zip(self._tallies.values(), state["updates"]["tallies"], strict=True):
            tally.load(saved)


def named_means(noted: dict[Any, Tensor], of_norms: dict[Any, str]) -> dict[str, Tensor]:
    """Return the mean of each diagnostic that was noted, by its name."""
    names = (key if isinstance(key, str) else of_norms.get(key) for key in noted)
    pairs = zip(names, noted.values(), strict=True)
    return {name: value.mean() if value.dim() else value for name, value in pairs if name}


def norm_names(model: nn.Module) -> dict[Any, str]:
    """Return the name of each optimizer's gradient norm, as critic_grad_norm for a critic's."""
    optimizers = ((n, each) for n, each in model.named_modules() if isinstance(each, Optimizer))
    return {
        each: name.removesuffix("optimizer") + "_" * (not name.endswith("optimizer")) + "grad_norm"
        for name, each in optimizers
    }
