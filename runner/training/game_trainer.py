"""Trains the agents of a game: one collector for its steps, and a trainer for each group."""

from collections.abc import Mapping
from typing import Any

from runner.collect.games.past_selves import PastSelves
from runner.collect.games.seating import GameCollector, Seating
from runner.core.noise import Noise
from runner.training.collecting import CollectingTrainer
from runner.training.curriculum import TrainingEnvs
from runner.training.learner import Learner
from runner.training.online import OnlineTrainer
from runner.training.trainer import Parts


class GameTrainer(CollectingTrainer):
    """Steps the games, and then has each of the `members` learn from its own seats' rows.

    They all follow its count of steps. `noise` is that of the opponents.
    """

    def __init__(
        self,
        parts: Parts,
        members: Mapping[str, OnlineTrainer],
        seating: Seating,
        noise: Noise,
        **settings: Any,
    ) -> None:
        super().__init__(parts, **settings)
        self.members, self._seating, self._noise = members, seating, noise
        first = next(iter(members.values()))
        self.kind, self.works_ahead = first.kind, first.works_ahead  # type: ignore[misc]
        self.batch_rows, seating.warm_up = first.batch_rows, first._warmup_steps
        self.collector = GameCollector(self.envs, seating)
        self.training_envs = TrainingEnvs(self.envs, self.collector._settle, parts.curriculum)
        self._pools = [each for each in seating.lineups.values() if isinstance(each, PastSelves)]
        self._suffixes = {f"/{name}" * (len(members) > 1): each for name, each in members.items()}

    @property
    def learners(self) -> dict[str, Learner]:
        return {suffix: member.learner for suffix, member in self._suffixes.items()}

    @property
    def gradient_steps(self) -> int:
        """The sum of the groups' counts."""
        return sum(member.gradient_steps for member in self.members.values())

    def advance(self) -> None:
        self.follow_schedules()
        for pool in self._pools:
            pool.follow(self.step)
        self.collect()
        for member in self.members.values():
            member.env_steps = self.env_steps
            if member._has_rows():
                member._learn()

    def planned_calls(self) -> tuple[int, int]:
        updates = sum(member.planned_calls()[1] for member in self.members.values())
        return self.total_steps // self.envs.num_envs, updates

    def drain_metrics(self) -> dict[str, float]:
        of_groups = {
            name + suffix: value
            for suffix, member in self._suffixes.items()
            for name, value in member.drain_metrics().items()
        }
        return of_groups | self._drain_episodes()

    def state_dict(self) -> dict[str, Any]:
        return self._collecting_state() | {
            "counts": (self.env_steps, self.gradient_steps, self.episodes),
            "groups": [member.state_dict() for member in self.members.values()],
            "seating": self._seating.state_dict(),
            "noise": self._noise.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env_steps, _, self.episodes = state["counts"]
        for member, saved in zip(self.members.values(), state["groups"], strict=True):
            member.load_state_dict(saved)
            self.inexact_reasons += member.inexact_reasons
        self._seating.load_state_dict(state["seating"])
        self._noise.load_state_dict(state["noise"])
        self._load_collecting_state(state)
