"""Looks after the policy once a callback has had it in hand."""

import logging
import math
from typing import Any

from runner.nets.weight_guard import WeightGuard
from runner.training.callbacks import Run
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


class PolicyWatch:
    """Checks the policy after each hook, once a callback has asked for it.

    Callbacks that never ask for `run.policy` cannot change it, and so cost nothing here.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._engine = trainer, trainer.parts.engine
        self.weights = WeightGuard(trainer.policy)
        self._is_handed_out = False
        self._warned: set[str] = set()

    def hand_out(self) -> None:
        """Note that a callback has asked for the policy, and start to check it."""
        if not self._is_handed_out:
            self._is_handed_out = True
            self.weights.count_views()
            for learner in self._trainer.learners.values():
                learner.calls_train = True  # a callback may add modules
            self._trainer.parts.callbacks.after_hooks = self._after_hooks

    def _after_hooks(self) -> None:
        if not self._engine.is_current():
            self.weights.settle()
            self._engine.notice_changes()
        if self._engine.device.type == "cpu":  # elsewhere, reading a value would stall the GPU
            self._warn_of_lost_rates()

    def _warn_of_lost_rates(self) -> None:
        moving = self._trainer.moving_rates
        for name, value in moving.latest.items():
            held = moving.rates[name].value.item()
            if name not in self._warned and not math.isclose(held, value, rel_tol=1e-6):
                self._warned.add(name)
                log.warning(
                    f"A callback has set policy.{name}, but its schedule sets it again before each "
                    f"collect. Give policy.{name} a number, and the callback's value stays."
                )


class WatchedRun(Run):
    """A Run that tells the watch when its policy is asked for."""

    def __init__(self, watch: PolicyWatch, *fields: Any) -> None:
        self._watch = watch
        super().__init__(*fields)

    @property
    def policy(self) -> Any:
        self._watch.hand_out()
        return self._policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        self._policy = policy
