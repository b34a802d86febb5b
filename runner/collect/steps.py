"""What a collector's stream is made of, and its summary."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runner.core.spaces import Array
from runner.envs.episode import Episode


@dataclass(slots=True)
class Step:
    """One step of each env in `env_ids`.

    `rows` has the fields obs, action, reward, terminated, truncated and next_obs, with one entry
    per env. `episodes` holds the episodes that this step finished, by env id.
    """

    env_ids: Sequence[int]
    rows: Array
    infos: list[dict[str, Any]]
    episodes: dict[int, Episode]


@dataclass(slots=True)
class Summary:
    """The steps and the finished episodes of a collect.

    The means and deviations are None where no episode has finished.
    """

    steps: int = 0
    episodes: list[Episode] = field(default_factory=list)

    @property
    def returns(self) -> list[float]:
        return [episode.total_reward for episode in self.episodes]

    @property
    def lengths(self) -> list[int]:
        return [episode.length for episode in self.episodes]

    @property
    def return_mean(self) -> float | None:
        return float(np.mean(self.returns)) if self.episodes else None

    @property
    def return_std(self) -> float | None:
        return float(np.std(self.returns)) if self.episodes else None

    @property
    def length_mean(self) -> float | None:
        return float(np.mean(self.lengths)) if self.episodes else None

    @property
    def length_std(self) -> float | None:
        return float(np.std(self.lengths)) if self.episodes else None

    @property
    def success_rate(self) -> float | None:
        """None where no episode says. Beside one that does, a silent one has not succeeded."""
        outcomes = [episode.success for episode in self.episodes]
        silent = all(outcome is None for outcome in outcomes)
        return None if silent else outcomes.count(True) / len(outcomes)

    @property
    def info_means(self) -> dict[str, float]:
        """Each number of the last steps' infos, over the episodes that have it."""
        values = defaultdict(list)
        for episode in self.episodes:
            for key, value in (episode.info or {}).items():
                values[key].append(value)
        return {key: float(np.mean(found)) for key, found in values.items()}


def extra_metrics(summary: Summary, prefix: str) -> dict[str, float]:
    """Return what the envs' infos add to the returns and lengths."""
    metrics = {f"{prefix}/info/{key}": mean for key, mean in summary.info_means.items()}
    rate = summary.success_rate
    return metrics if rate is None else metrics | {f"{prefix}/success_rate": rate}


def summarise(steps: Iterable[Step]) -> Summary:
    """Consume the steps, and return their count and their finished episodes."""
    summary = Summary()
    for step in steps:
        summary.steps += len(step.env_ids)
        if step.episodes:
            summary.episodes += step.episodes.values()
    return summary
