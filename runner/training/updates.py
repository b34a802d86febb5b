"""A policy's updates as functions over fixed tensors, and the losses that they report."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from runner.engine import ranks
from runner.engine.inspection import dry_run
from runner.errors import UsageError
from runner.nets.target import modules_outside_targets
from runner.noise import Noise
from runner.ownership import users_classes
from runner.policies.base import Policy, Update
from runner.training.broadcasts import RowsAgainstRows

_MOST_LOSSES = 32


class Tally:
    """Sums what one update returns on its device, so that no step has to wait for a number."""

    def __init__(self, device: torch.device) -> None:
        self.names: list[str] = []
        self.count = 0
        self.latest = torch.zeros(_MOST_LOSSES, device=device)
        self.sums = torch.zeros(_MOST_LOSSES, dtype=torch.float64, device=device)

    def add(self, losses: dict[str, Tensor]) -> None:
        for name, loss in losses.items():
            if not isinstance(loss, Tensor) or loss.dim():
                raise TypeError(f"an update returned {name}, which is not a tensor of one number")
        if len(losses) > _MOST_LOSSES:
            raise ValueError(f"an update may return at most {_MOST_LOSSES} values")
        self.names = list(losses)
        if losses:
            # Averaged, so that all ranks take the same turn at a KL stop or in a line search.
            self.latest[: len(losses)].copy_(ranks.average_(torch.stack(list(losses.values()))))
            self.sums.add_(self.latest)


class Updates:
    def __init__(self, policy: Policy, noise: Noise, device: torch.device) -> None:
        self._policy, self._noise, self._device = policy, noise, device
        self.tallies = {update: Tally(device) for update, _ in policy.updates()}
        self._unchecked = set(self.tallies) if any(users_classes(policy)) else set()
        # Module.train() costs as much as a small update, so it is called only where it may do
        # more than set these flags.
        modules = list(modules_outside_targets(policy))
        self._modes = [vars(module) for module in modules]
        self.calls_train = any(type(module).train is not nn.Module.train for module in modules)

    def bind(
        self, update: Update, batch: Callable[[], Any], errors: Tensor | None = None
    ) -> Callable[[], None]:
        """The update as a function for the engine. It leaves any `td_error` in `errors`."""
        tally = self.tallies[update]
        if update in self._unchecked:
            self._unchecked.remove(update)
            self._check_shapes(update, batch)

        def function() -> None:
            self._set_training(True)
            try:
                losses = dict(update(batch(), self._noise))
            finally:
                self._set_training(False)
            with torch.no_grad():
                td_error = losses.pop("td_error", None)
                if td_error is not None and errors is not None:
                    errors.copy_(td_error)
                tally.add(losses)

        return function

    def _check_shapes(self, update: Update, batch: Callable[[], Any]) -> None:
        """Try a user's update on a blank batch. Any other fault shows when it runs in earnest."""
        with dry_run(self._policy), warnings.catch_warnings(action="ignore"):
            try:
                self._set_training(True)
                with RowsAgainstRows(blank := batch(), update.__qualname__):
                    update(blank, Noise(0, self._device))
            except UsageError:
                raise
            except Exception:
                return

    def _set_training(self, training: bool) -> None:
        if self.calls_train:
            self._policy.train(training)
            return
        for attributes in self._modes:
            attributes["training"] = training

    def drain(self) -> dict[str, float]:
        """The mean of each loss since the last call."""
        means: dict[str, float] = {}
        for tally in self.tallies.values():
            if tally.count:
                totals = zip(tally.names, tally.sums.tolist(), strict=False)
                means |= {f"loss/{name}": total / tally.count for name, total in totals}
                tally.sums.zero_()
                tally.count = 0
        return means

    def state_dict(self) -> dict[str, Any]:
        tallies = [(tally.names, tally.count, tally.sums) for tally in self.tallies.values()]
        return {"noise": self._noise.state_dict(), "tallies": tallies}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._noise.load_state_dict(state["noise"])
        for tally, (names, count, sums) in zip(
            self.tallies.values(), state["tallies"], strict=True
        ):
            tally.names, tally.count = names, count
            tally.sums.copy_(sums)
