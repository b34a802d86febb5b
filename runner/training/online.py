"""What the on-policy and off-policy trainers share: collecting."""

from typing import Any

import numpy as np

from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector
from runner.envs.episode import Episode
from runner.noise import Noise
from runner.settings import Count
from runner.streams import Stream, spawn_seed
from runner.training.trainer import Parts, Trainer


class OnlineTrainer(Trainer):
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
        self.step_per_collect = step_per_collect or self.envs.num_envs
        self.episode_per_collect = episode_per_collect
        self.exploration = Noise(spawn_seed(parts.seed, Stream.EXPLORATION), parts.engine.device)
        self.actor = PolicyActor(self.policy, self.envs.num_envs, parts.engine, self.exploration)
        self.collector = Collector(self.envs, self.actor, on_step=parts.callbacks.on_step())
        self._unlogged: list[Episode] = []

    def collect(self) -> None:
        if self.episode_per_collect:
            summary = self.collector.collect(episodes=self.episode_per_collect)
        else:
            left = self.total_steps - self.env_steps
            summary = self.collector.collect(steps=min(self.step_per_collect, left))
        self.env_steps += summary.steps
        if summary.episodes:
            self.episodes += len(summary.episodes)
            self._unlogged += summary.episodes

    def drain_metrics(self) -> dict[str, float]:
        metrics = super().drain_metrics()
        if self._unlogged:
            metrics["train/return"] = float(np.mean([e.total_reward for e in self._unlogged]))
            metrics["train/length"] = float(np.mean([e.length for e in self._unlogged]))
            self._unlogged.clear()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "exploration": self.exploration.state_dict(),
            "actor": self.actor.state_dict(),
            "collector": self.collector.state_dict(),
            "unlogged": [tuple(episode) for episode in self._unlogged],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.exploration.load_state_dict(state["exploration"])
        self.actor.load_state_dict(state["actor"])
        self.lost_envs = self.collector.load_state_dict(state["collector"])
        self._unlogged = [Episode(*episode) for episode in state["unlogged"]]
