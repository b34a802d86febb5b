"""Setting the scheduled rates of a policy and its learned rewards."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from torch import nn

from runner.engine.cpu.native import NativeCall, Tape
from runner.nets.rate import Rate


class MovingRates:
    """The rates that follow a schedule, by name."""

    def __init__(self, policy: nn.Module, rewards: Mapping[str, nn.Module]) -> None:
        modules = dict(policy.named_modules())
        for name, reward in rewards.items():
            modules.update(reward.named_modules(prefix=f"reward.{name}"))
        self.rates = {
            name: module
            for name, module in modules.items()
            if isinstance(module, Rate) and not module.schedule.constant
        }
        self.latest: dict[str, float] = {}  # the value that each was last given
        self._tapes = {name: Tape() for name in self.rates}

    def follow(self, step: int, total_steps: int) -> None:
        """Set each to its value at this step."""
        for name, rate in self.rates.items():
            self.latest[name] = value = rate.schedule(step, total_steps)
            rate.value.fill_(value)

    @cached_property
    def steps(self) -> list[NativeCall]:
        """The calls that give each rate the next of its planned values."""
        return [self._tapes[name].reader(rate.value) for name, rate in self.rates.items()]

    def plan(self, steps: range, total_steps: int) -> None:
        """Work out each one's values at these steps, for `steps` to set."""
        for name, rate in self.rates.items():
            values = [rate.schedule(step, total_steps) for step in steps]
            self._tapes[name].load(np.array(values, rate.value.numpy().dtype))
            self.latest[name] = values[-1]
