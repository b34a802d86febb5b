"""What the on-policy and off-policy trainers share: their actor and their learned rewards."""

import logging
from typing import Any

from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector
from runner.collect.rounds import NativeRounds
from runner.core import ranks
from runner.core.noise import Noise
from runner.core.spaces.masks import MASK, choice_count, has_mask
from runner.core.streams import Stream, spawn_seed
from runner.training.collecting import CollectingTrainer
from runner.training.curriculum import TrainingEnvs
from runner.training.reward_learner import RewardLearner
from runner.training.trainer import Parts

log = logging.getLogger(__name__)

_FEWEST_ROUNDS = 8  # for one native call to be worth planning


class OnlineTrainer(CollectingTrainer):
    """The base of trainers whose one policy acts in every env of their pool."""

    _warmup_steps = 0
    _random: PolicyActor | None = None  # the actor of those steps

    def __init__(self, parts: Parts, **settings: Any) -> None:
        super().__init__(parts, **settings)
        # Before a subclass changes any row.
        self._fingerprint = None if parts.dataset is None else parts.dataset.fingerprint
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
        discrete = choice_count(self.envs.action_space) > 0
        self._may_miss_masks = discrete and not has_mask(self.envs.observation_space)

    def _take_steps(self, steps: int, ahead: int) -> None:
        if self._rounds and steps >= _FEWEST_ROUNDS * self.envs.num_envs:
            collector = self.collector
            if (
                self.parts.engine.is_native
                and collector.actor is self.actor
                and not collector.on_step
            ):
                rounds, steps = divmod(steps, self.envs.num_envs)
                self._rounds.take(rounds, self._count)
        super()._take_steps(steps, ahead)

    def _has_rows(self) -> bool:
        """Return whether the store holds anything to learn from."""
        raise NotImplementedError

    def _learn(self) -> None:
        """Do the updates that are due after a collect."""
        raise NotImplementedError

    def drain_metrics(self) -> dict[str, float]:
        self.collector.bounds.look()
        # First, so that a reward that is not finite is named, and not a loss that it has spoiled.
        metrics = {k: v for each in self._rewards for k, v in each.drain_metrics().items()}
        metrics |= super().drain_metrics()
        if saturation := self.actor.saturation:
            at_bounds, total = map(sum, zip(*ranks.gather(saturation.counts()), strict=True))
            saturation.start_from(0, 0)
            if total:
                metrics["diagnostics/actions_at_bounds"] = at_bounds / total
        metrics |= self._drain_episodes()
        if self._may_miss_masks and any(MASK in info for info in self.envs.infos):
            self._may_miss_masks = False
            log.warning(f"This run ignores the env's info['{MASK}']. env.action_mask=true uses it.")
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "exploration": self.exploration.state_dict(),
            "actor": self.actor.state_dict(),
            **self._collecting_state(),
            "dataset": self._fingerprint,
            "rewards": {each.name: each.state_dict() for each in self._rewards},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.exploration.load_state_dict(state["exploration"])
        self.actor.load_state_dict(state["actor"])
        self._load_collecting_state(state)
        if self.parts.dataset is not None and state["dataset"] != self._fingerprint:
            self.inexact_reasons.append(
                f"the dataset has changed: {self.parts.dataset.name} has other rows than before"
            )
        for each in self._rewards:
            self.inexact_reasons += each.load_state_dict(state["rewards"][each.name])
