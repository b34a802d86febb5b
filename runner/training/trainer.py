"""What the three trainers share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import Field

from runner.core.goal import RETURN, Direction, Goal, MetricName
from runner.core.settings import Count, CountOrZero, Number
from runner.core.spaces import Array
from runner.datasets.dataset import Dataset
from runner.engine.graphs import Engine
from runner.envs.pools.base import Pool
from runner.policies.base import Policy
from runner.replay.buffer import Buffer
from runner.rewards.base import Reward
from runner.training.callbacks import Callbacks
from runner.training.curriculum import Curriculum, TrainingEnvs
from runner.training.learner import Learner
from runner.training.rates import MovingRates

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
    curriculum: Curriculum = field(default_factory=dict)
    dataset: Dataset | None = None  # of an online run, handed over with the env's own actions
    rewards: dict[str, Reward] = field(default_factory=dict)


class Trainer(ABC):
    """Decides when to collect and when to learn. docs/configuration.md explains its settings."""

    kind: ClassVar[str]
    unit: ClassVar[str] = "env steps"
    learner: Learner
    training_envs: TrainingEnvs | None = None

    def __init__(
        self,
        parts: Parts,
        *,
        total_steps: Count,
        step_per_epoch: Count,
        step_per_log: Count | None,
        episode_per_test: Annotated[CountOrZero, Field(le=10_000_000)],
        test_max_steps: Count | None,
        stop_return: Number | None,
        reward_metric: Any,  # the envs apply it
        keep_checkpoints: Count,
        best_metric: MetricName = RETURN,
        best_mode: Direction = "max",
    ) -> None:
        self.parts, self.policy = parts, parts.policy
        self.total_steps, self.step_per_epoch = total_steps, step_per_epoch
        self.step_per_log = step_per_log or max(1, total_steps // _POINTS_PER_RUN)
        self.episode_per_test, self.test_max_steps = episode_per_test, test_max_steps
        self.stop_return, self.keep_checkpoints = stop_return, keep_checkpoints
        self.goal = Goal(best_metric, best_mode)
        self.env_steps = self.episodes = 0
        self.batch_rows = 1
        self.lost_envs: list[int] = []  # those that a resume could not restore
        self.inexact_reasons: list[str] = []  # other reasons why a resume is not exact
        self.moving_rates = MovingRates(self.policy, parts.rewards)

    @property
    def learners(self) -> dict[str, Learner]:
        """Each learner, by what follows the names of its metrics."""
        return {"": self.learner}

    @property
    def gradient_steps(self) -> int:
        """The learner's count."""
        return self.learner.gradient_steps

    @property
    def step(self) -> int:
        """Progress, in the unit of the budget."""
        return self.env_steps

    @abstractmethod
    def advance(self) -> None:
        """Do one collect and its updates. A run can be saved between any two calls."""

    def advance_many(self, most: int, until: int) -> int:
        """Do what 1 to `most` calls of `advance` do, stop at the step `until`, and say how many.

        That number changes no result, so `most` may follow the clock.
        """
        self.advance()
        return 1

    @abstractmethod
    def planned_calls(self) -> tuple[int, int]:
        """Return about how often the whole run will act, and update."""

    @abstractmethod
    def observations(self) -> Array:
        """Return some real observations, as records."""

    def has_cut_a_collect(self) -> bool:
        """Return whether the last collect was made shorter, to fit the budget."""
        return False

    def follow_schedules(self) -> None:
        """Set each scheduled rate to its value at this step."""
        self.moving_rates.follow(self.step, self.total_steps)

    def drain_metrics(self) -> dict[str, float]:
        """Return the metrics of what has happened since the last call."""
        rates = self.moving_rates.rates.items()
        now = {f"rate/{name}": rate.schedule(self.step, self.total_steps) for name, rate in rates}
        return self.learner.drain_losses() | now

    def state_dict(self) -> dict[str, Any]:
        counts = self.env_steps, self.gradient_steps, self.episodes
        return {"counts": counts} | self.learner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env_steps, self.learner.gradient_steps, self.episodes = state["counts"]
        self.learner.load_state_dict(state)
