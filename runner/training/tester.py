"""Test episodes: on envs of their own, without exploration, and without a trace on training."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector
from runner.collect.steps import Step, Summary, extra_metrics
from runner.core.errors import TrainingError
from runner.core.noise import GlobalStreams
from runner.core.streams import Stream, spawn_seed
from runner.engine.graphs import Engine
from runner.envs.pools.base import Pool
from runner.policies.base import Policy

log = logging.getLogger(__name__)

_ENDLESS = 100_000  # steps, where the env has no limit of its own
_FIRST_PATIENCE = 10_000  # steps of one such episode, for which the start of training waits
_SOME_OBSERVATIONS = 32  # at least, and fewer than twice as many
_FIRST_NOTICE, _LATER_NOTICES = 10.0, 30.0  # seconds


class _NoEndInSight(Exception):  # noqa: N818
    pass


class BaseTester(ABC):
    """Plays test episodes.

    Every test with one seed starts from the same states, so that checkpoints compare fairly.
    """

    doubts: Sequence[str] = ()  # reasons why the last test's scores may mislead

    def __init__(self, envs: Pool, max_steps: int | None, *, watches_bounds: bool) -> None:
        self.envs, self._watches_bounds = envs, watches_bounds
        max_steps = max_steps or (None if envs.time_limits else envs.usual_test_limit)
        self._is_open_ended = not (max_steps or envs.time_limits)
        self._max_steps = _ENDLESS if self._is_open_ended else max_steps
        self._patience: int | None = None
        self._has_warned = False
        self._alone = False  # only the first env is used
        self._used = False  # the envs are those of the last test
        self._left: dict[str, Any] | None = None
        self.observations = envs.rows["obs"][:0].copy()  # spread over the last test

    @abstractmethod
    def _collector(self, on_step: Callable[[Step], None]) -> Collector:
        """Return a new collector of the envs, for one test."""

    def test(self, episodes: int, seed: int, poll: Callable[[], None] = lambda: None) -> Summary:
        """Play exactly this many episodes. `poll` is called at each step, and may raise to stop."""
        summary = self._run(episodes, seed, poll)
        ran_out = len(summary.episodes) < episodes
        if ran_out and self.envs.num_envs > 1 and not (self.envs.sharded or self._alone):
            self._alone = True
            log.warning(
                "The test envs run out of episodes, and each has walked all of them. Tests now use "
                "one env. With a method shard(index, count), the envs could share the work."
            )
            summary = self._run(episodes, seed, poll)
        elif ran_out and self._used:
            # They went on from where the last test stopped. Having run out, they are made anew.
            summary = self._run(episodes, seed, poll)
        self._used = len(summary.episodes) == episodes
        if not summary.episodes:
            raise TrainingError("In a test: the env has run out of episodes before its first.")
        if (cut := sum(episode.cut for episode in summary.episodes)) and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{cut} of {episodes} test episodes did not end, and were cut at "
                f"{self._max_steps:,} steps. trainer.test_max_steps sets that limit."
            )
        return summary

    def test_before_training(self, episodes: int, seed: int, poll: Callable[[], None]) -> Summary:
        """Test, but return no episodes if one has no limit and goes on for long.

        An untrained agent often goes round in circles. A score that was cut earlier than the later
        ones would not compare with them, so there is none.
        """
        self._patience = _FIRST_PATIENCE if self._is_open_ended else None
        try:
            return self.test(episodes, seed, poll)
        except _NoEndInSight:
            self._used = True
            log.warning(
                f"The test at step 0 is left out, since an episode had not ended after "
                f"{_FIRST_PATIENCE:,} steps and the env declares no time limit. Later tests cut an "
                f"episode at {_ENDLESS:,} steps. trainer.test_max_steps sets that limit."
            )
            return Summary()
        finally:
            self._patience = None

    def note_state(self) -> None:
        """Note what a finished test has left in the envs. One that is abandoned must not count."""
        self._left = {
            "envs": self.envs.state_dict(),
            "flags": (self._has_warned, self._alone, self._used),
            "observations": self.observations,
        }

    def state_dict(self) -> dict[str, Any] | None:
        return self._left

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Return, in words, what could not be restored."""
        self._left, self.observations = state, state["observations"]
        self._has_warned, self._alone, self._used = state["flags"]
        if state["envs"].get("count", self.envs.num_envs) != self.envs.num_envs:
            return ["the number of test envs has changed"]
        self.envs.load_state_dict(state["envs"])
        return [f"in tests, {reason}" for reason in self.envs.inexact_reasons]

    def _run(self, episodes: int, seed: int, poll: Callable[[], None]) -> Summary:
        seeds = [spawn_seed(seed, Stream.TEST_ENVS, n) for n in range(self.envs.num_envs)]
        finished, notice_at = 0, time.monotonic() + _FIRST_NOTICE

        seen, turns, stride = [], 0, 1
        lengths = np.zeros(self.envs.num_envs, int)

        def watch(step: Step) -> None:
            nonlocal finished, notice_at, turns, stride
            poll()
            if turns % stride == 0:
                seen.append(step.rows["obs"][[turns % len(step.rows)]])
                if len(seen) == 2 * _SOME_OBSERVATIONS:
                    seen[:], stride = seen[::2], 2 * stride
            turns += 1
            finished += len(step.episodes)
            if self._patience:
                lengths[step.env_ids] += 1
                lengths[list(step.episodes)] = 0
                if lengths.max() >= self._patience:
                    raise _NoEndInSight
            if time.monotonic() > notice_at:
                notice_at = time.monotonic() + _LATER_NOTICES
                log.info(
                    f"Still testing: {finished} of {episodes} episodes, {collector.steps:,} steps. "
                    "trainer.episode_per_test and trainer.test_max_steps shorten a test."
                )

        collector = self._collector(watch)
        collector.bounds.is_on = self._watches_bounds
        collector.retired = list(range(1, self.envs.num_envs)) if self._alone else []
        try:
            with GlobalStreams.forked(spawn_seed(seed, Stream.TEST_GLOBAL)):
                self.envs.restart(seeds, self._max_steps)  # which may make an env anew
                summary = collector.collect(episodes=episodes)
        except TrainingError as error:
            raise TrainingError(f"In a test: {error}") from error
        collector.bounds.look()
        self._watches_bounds = collector.bounds.is_on
        self.observations = np.concatenate(seen) if seen else self.observations
        return summary


class Tester(BaseTester):
    """Plays test episodes with a policy."""

    def __init__(
        self,
        policy: Policy,
        envs: Pool,
        engine: Engine,
        max_steps: int | None,
        *,
        watches_bounds: bool = True,
    ) -> None:
        super().__init__(envs, max_steps, watches_bounds=watches_bounds)
        self._actor = PolicyActor(policy, envs.num_envs, engine, None)

    def _collector(self, on_step: Callable[[Step], None]) -> Collector:
        return Collector(self.envs, self._actor, on_step=on_step)


def metrics_of(test: Summary) -> dict[str, float]:
    """Return a test's metrics, by the names under which they are logged."""
    values = {
        "test/return": test.return_mean,
        "test/return_std": test.return_std,
        "test/length": test.length_mean,
        "test/length_std": test.length_std,
        "test/cut_episodes": sum(episode.cut for episode in test.episodes) or None,
    }
    known = {name: value for name, value in values.items() if value is not None}
    return known | extra_metrics(test, "test")
