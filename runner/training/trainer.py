"""What the three trainers share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from runner.data.buffer import Buffer
from runner.engine.graphs import Engine
from runner.envs.pool import Pool
from runner.nets.rate import Rate
from runner.noise import Noise
from runner.policies.base import Policy
from runner.settings import Count, CountOrZero, Number
from runner.spaces import Array
from runner.streams import Stream, spawn_seed
from runner.training.callbacks import Callbacks
from runner.training.updates import Updates

_POINTS_PER_RUN = 200


@dataclass
class Parts:
    """What a trainer is given. Each kind needs only some of the optional ones."""

    seed: int
    policy: Policy
    engine: Engine
    callbacks: Callbacks
    envs: Pool | None = None
    buffer: Buffer | None = None  # for the offline trainer, the dataset
    nondeterministic: Collection[str] = ()  # the GPU's operations that have turned out to be so


class Trainer(ABC):
    kind: ClassVar[str]
    unit: ClassVar[str] = "env steps"

    def __init__(
        self,
        parts: Parts,
        *,
        total_steps: Count,
        step_per_epoch: Count,
        step_per_log: Count | None,
        episode_per_test: CountOrZero,
        test_max_steps: Count | None,
        stop_return: Number | None,
        reward_metric: Any,  # the envs apply it
        keep_checkpoints: Count,
    ) -> None:
        self.parts, self.policy = parts, parts.policy
        self.total_steps, self.step_per_epoch = total_steps, step_per_epoch
        self.step_per_log = step_per_log or max(1, total_steps // _POINTS_PER_RUN)
        self.episode_per_test, self.test_max_steps = episode_per_test, test_max_steps
        self.stop_return, self.keep_checkpoints = stop_return, keep_checkpoints
        self.env_steps = self.gradient_steps = self.episodes = 0
        self.batch_rows = 1
        self.lost_envs: list[int] = []  # those that a resume could not restore
        self.doubts: list[str] = []  # other reasons why a resume is not exact
        device = parts.engine.device
        self.rng = np.random.default_rng(spawn_seed(parts.seed, Stream.SAMPLING))
        noise = Noise(spawn_seed(parts.seed, Stream.UPDATES), device)
        self.updates = Updates(self.policy, noise, device)
        self.moving_rates = {
            name: module
            for name, module in self.policy.named_modules()
            if isinstance(module, Rate) and not module.schedule.constant
        }
        self.scheduled: dict[str, float] = {}  # the value that each was last given

    @property
    def step(self) -> int:
        """Progress, in the unit of the budget."""
        return self.env_steps

    @abstractmethod
    def advance(self) -> None:
        """One collect and its updates. A run can be saved between any two calls."""

    @abstractmethod
    def planned_calls(self) -> tuple[int, int]:
        """About how often the whole run will act, and update."""

    @abstractmethod
    def observations(self) -> Array:
        """Return some real observations, as records."""

    def has_cut_a_collect(self) -> bool:
        """Return whether the last collect was made shorter, to fit the budget."""
        return False

    def follow_schedules(self) -> None:
        for name, rate in self.moving_rates.items():
            self.scheduled[name] = value = rate.schedule(self.step, self.total_steps)
            rate.value.fill_(value)

    def drain_metrics(self) -> dict[str, float]:
        """What has happened since the last call."""
        rates = self.moving_rates.items()
        now = {f"rate/{name}": rate.schedule(self.step, self.total_steps) for name, rate in rates}
        return self.updates.drain() | now

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": (self.env_steps, self.gradient_steps, self.episodes),
            "rng": self.rng.bit_generator.state,
            "updates": self.updates.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env_steps, self.gradient_steps, self.episodes = state["counts"]
        self.rng.bit_generator.state = state["rng"]
        self.updates.load_state_dict(state["updates"])
