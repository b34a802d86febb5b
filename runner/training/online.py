"""What the on-policy and off-policy trainers share: collecting."""

import logging
from typing import Any

import numpy as np

from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector
from runner.collect.rounds import NativeRounds
from runner.collect.steps import Summary, extra_metrics
from runner.core import ranks
from runner.core.noise import Noise
from runner.core.settings import Count
from runner.core.spaces import Array
from runner.core.spaces.masks import MASK, choice_count, has_mask
from runner.core.streams import Stream, spawn_seed
from runner.envs.episode import Episode
from runner.training.curriculum import TrainingEnvs
from runner.training.reward_learner import RewardLearner
from runner.training.trainer import Parts, Trainer

log = logging.getLogger(__name__)

_FEWEST_ROUNDS = 8  # for one native call to be worth planning


class OnlineTrainer(Trainer):
    """The base of trainers that collect. Its counts are totals over the ranks, in equal shares."""

    works_ahead = False  # whether a step may be begun before an update, and stored after it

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
        # Before a subclass changes any row.
        self._fingerprint = None if parts.dataset is None else parts.dataset.fingerprint
        self.step_per_collect = step_per_collect or self.envs.num_envs * self.ranks
        self.episode_per_collect = episode_per_collect
        self.exploration = Noise(spawn_seed(parts.seed, Stream.EXPLORATION), parts.engine.device)
        self.actor = PolicyActor(self.policy, self.envs.num_envs, parts.engine, self.exploration)
        self.collector = Collector(self.envs, self.actor, on_step=parts.callbacks.on_step())
        self._rounds = NativeRounds.of(self.collector, self.actor, parts.engine)
        self.training_envs = TrainingEnvs(self.envs, self.collector._settle, parts.curriculum)
        self._rewards = [
            RewardLearner(
                name,
                reward,
                parts.engine,
                spawn_seed(parts.seed, Stream.REWARD_UPDATES, place),
                self.policy.action_map,
                self.collector.row_type,
                parts.dataset,
            )
            for place, (name, reward) in enumerate(parts.rewards.items())
        ]
        self._planned: dict[str, float] = {}  # the curriculum's values in the last collect
        self._unlogged: list[Episode] = []
        discrete = choice_count(self.envs.action_space) > 0
        self._may_miss_masks = discrete and not has_mask(self.envs.observation_space)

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
        ahead = (left - steps) * self.works_ahead
        if self._rounds and steps >= _FEWEST_ROUNDS * self.envs.num_envs:
            collector = self.collector
            if (
                self.parts.engine.is_native
                and collector.actor is self.actor
                and not collector.on_step
            ):
                rounds, steps = divmod(steps, self.envs.num_envs)
                self._rounds.take(rounds, self._count)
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

    def drain_metrics(self) -> dict[str, float]:
        self.collector.bounds.look()
        # First, so that a reward that is not finite is named, and not a loss that it has spoiled.
        metrics = {k: v for each in self._rewards for k, v in each.drain_metrics().items()}
        metrics |= super().drain_metrics()
        metrics |= {f"curriculum/{name}": value for name, value in self._planned.items()}
        if saturation := self.actor.saturation:
            at_bounds, total = map(sum, zip(*ranks.gather(saturation.counts()), strict=True))
            saturation.start_from(0, 0)
            if total:
                metrics["diagnostics/actions_at_bounds"] = at_bounds / total
        episodes = [episode for part in ranks.gather(self._unlogged) for episode in part]
        self.episodes += len(episodes) - len(self._unlogged)
        self._unlogged = []
        if episodes:
            summary = Summary(episodes=episodes)
            metrics["train/return"] = float(np.mean(summary.returns))
            metrics["train/length"] = float(np.mean(summary.lengths))
            metrics |= extra_metrics(summary, "train")
        if self._may_miss_masks and any(MASK in info for info in self.envs.infos):
            self._may_miss_masks = False
            log.warning(f"This run ignores the env's info['{MASK}']. env.action_mask=true uses it.")
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "exploration": self.exploration.state_dict(),
            "actor": self.actor.state_dict(),
            "collector": self.collector.state_dict(),
            "dataset": self._fingerprint,
            "planned": self._planned,
            "rewards": {each.name: each.state_dict() for each in self._rewards},
            "unlogged": [tuple(episode) for episode in self._unlogged],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.exploration.load_state_dict(state["exploration"])
        self.actor.load_state_dict(state["actor"])
        self.lost_envs = self.collector.load_state_dict(state["collector"])
        self.inexact_reasons += self.envs.inexact_reasons
        if not self.envs.repeatable:
            self.inexact_reasons.append(
                "this collector takes the envs' steps in whatever order they come"
            )
        if self.parts.dataset is not None and state["dataset"] != self._fingerprint:
            self.inexact_reasons.append(
                f"the dataset has changed: {self.parts.dataset.name} has other rows than before"
            )
        for each in self._rewards:
            self.inexact_reasons += each.load_state_dict(state["rewards"][each.name])
        self._planned = state.get("planned", {})
        self._unlogged = [Episode(*episode) for episode in state["unlogged"]]
