"""What all trainers with envs share: taking collects, and counting their steps and episodes."""

from typing import Any

import numpy as np

from runner.collect.collector import Collector
from runner.collect.steps import Summary, extra_metrics
from runner.core import ranks
from runner.core.settings import Count
from runner.core.spaces import Array
from runner.envs.episode import Episode
from runner.training.trainer import Parts, Trainer


class CollectingTrainer(Trainer):
    """The base of trainers that collect. Its counts are totals over the ranks, in equal shares."""

    works_ahead = False  # whether a step may be begun before an update, and stored after it
    collector: Collector

    def __init__(
        self,
        parts: Parts,
        *,
        step_per_collect: Count | None,
        episode_per_collect: Count | None,
        **settings: Any,
    ) -> None:
        super().__init__(parts, **settings)
        assert parts.envs is not None
        self.envs = parts.envs
        self.ranks = ranks.size()
        self.step_per_collect = step_per_collect or self.envs.num_envs * self.ranks
        self.episode_per_collect = episode_per_collect
        self._planned: dict[str, float] = {}  # the curriculum's values in the last collect
        self._unlogged: list[Episode] = []

    def collect(self) -> None:
        """Take one collect's steps or episodes, and count them."""
        if self.parts.curriculum:
            schedules = self.parts.curriculum.items()
            self._planned = {name: each(self.step, self.total_steps) for name, each in schedules}
            self.envs.plan_resets(self._planned)
        if self.episode_per_collect:
            self._count(self.collector.collect(episodes=self.episode_per_collect))
            return
        left = (self.total_steps - self.env_steps) // self.ranks
        steps = min(self.step_per_collect // self.ranks, left)
        self._take_steps(steps, (left - steps) * self.works_ahead)

    def _take_steps(self, steps: int, ahead: int) -> None:
        self._count(self.collector.collect(steps=steps, ahead=ahead))

    def _count(self, summary: Summary) -> None:
        self.env_steps += summary.steps * self.ranks
        if summary.episodes:
            self.episodes += len(summary.episodes)
            self._unlogged += summary.episodes

    def observations(self) -> Array:
        return self.collector.observations()

    def has_cut_a_collect(self) -> bool:
        return not self.episode_per_collect and self.env_steps % self.step_per_collect > 0

    def _drain_episodes(self) -> dict[str, float]:
        """Return the curriculum's values, and the means of the episodes since the last call."""
        metrics = {f"curriculum/{name}": value for name, value in self._planned.items()}
        episodes = [episode for part in ranks.gather(self._unlogged) for episode in part]
        self.episodes += len(episodes) - len(self._unlogged)
        self._unlogged = []
        if episodes:
            summary = Summary(episodes=episodes)
            metrics["train/return"] = float(np.mean(summary.returns))
            metrics["train/length"] = float(np.mean(summary.lengths))
            metrics |= extra_metrics(summary, "train")
        return metrics

    def _collecting_state(self) -> dict[str, Any]:
        return {
            "collector": self.collector.state_dict(),
            "planned": self._planned,
            "unlogged": [tuple(episode) for episode in self._unlogged],
        }

    def _load_collecting_state(self, state: dict[str, Any]) -> None:
        self.lost_envs = self.collector.load_state_dict(state["collector"])
        self.inexact_reasons += self.envs.inexact_reasons
        if not self.envs.repeatable:
            self.inexact_reasons.append(
                "this collector takes the envs' steps in whatever order they come"
            )
        self._planned = state.get("planned", {})
        self._unlogged = [Episode(*episode) for episode in state["unlogged"]]
