"""Hindsight experience replay (Andrychowicz et al., 2017)."""

import functools
from typing import Literal

import numpy as np

from runner.core.errors import UsageError
from runner.core.settings import Count
from runner.core.spaces import Array, Space, children
from runner.core.spaces.records import record_type
from runner.replay.buffer import Buffer
from runner.replay.episodes import EpisodeIndex
from runner.replay.goal_checks import GoalChecks
from runner.replay.goals import ACHIEVED, DESIRED, GoalFunction
from runner.replay.samplers import Sampler


class HindsightBuffer(Buffer):
    """A buffer from which a run draws `goals` relabelled rows for each real one.

    A relabelled row's desired goal is one that its episode achieved: at that step or a later one
    (`future`), at its last step (`final`), or at any (`episode`). The stored rows never change.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        num_envs: int = 1,
        *,
        size: Count,
        goals: Count,
        strategy: Literal["future", "final", "episode"],
    ) -> None:
        _check_has_goals(observation_space)
        super().__init__(observation_space, action_space, num_envs, size=size)
        self._goals, self._strategy = goals, strategy
        # The env's, which a run fills in.
        self._compute_reward: GoalFunction | None = None
        self._compute_terminated: GoalFunction | None = None

    @functools.cached_property
    def _checks(self) -> GoalChecks:
        assert self._compute_reward is not None
        return GoalChecks(self, self._compute_reward, self._compute_terminated)

    def _as_replayed(self, obs: Array) -> list[Array]:
        relabelled = obs.copy()
        relabelled[DESIRED] = obs[ACHIEVED]
        return [obs, relabelled]

    def _goal(self, indices: Array, side: str, name: str) -> Array:
        """Return one goal of each of these rows, from its `obs` or its `next_obs`."""
        if self._frames is not None and (name,) in self._frames.pools:
            return self.get(indices)[side][name]
        goals: Array = self.rows[side][name][indices]
        return goals


def _check_has_goals(space: Space) -> None:
    parts = children(space) or {}
    if not {ACHIEVED, DESIRED} <= parts.keys():
        raise UsageError(
            f"buffer=hindsight needs Dict observations with {ACHIEVED} and {DESIRED}, and the "
            f"env, with its wrappers, has {space}."
        )
    achieved, desired = parts[ACHIEVED], parts[DESIRED]
    if children(achieved) is not None or record_type(achieved) != record_type(desired):
        raise UsageError(
            f"buffer=hindsight needs {ACHIEVED} and {DESIRED} to be arrays of one shape and type, "
            f"and they are {achieved} and {desired}."
        )


class HindsightSampler(Sampler):
    """Draws uniformly, and gives the first rows of each batch the goals of `sources`.

    Their rewards and terminations are worked out anew for each step of an n-step return.
    """

    buffer: HindsightBuffer

    def __init__(self, buffer: HindsightBuffer, batch_size: int) -> None:
        super().__init__(buffer, batch_size)
        assert buffer._compute_reward is not None
        self._reward, self._terminated = buffer._compute_reward, buffer._compute_terminated
        count = batch_size * buffer._goals // (buffer._goals + 1)
        if not count:
            raise UsageError(
                "buffer=hindsight relabels a part of a batch. Raise trainer.batch_size, or that of "
                "reward=."
            )
        self.sources = np.zeros(count, np.int64)  # the rows whose steps achieved the new goals
        self._episodes = EpisodeIndex(buffer)

    def draw(self, rng: np.random.Generator) -> None:
        super().draw(rng)
        buffer, indices = self.buffer, self.sample.indices[: len(self.sources)]
        before, steps = self._episodes.around(indices)
        if buffer._strategy != "final":
            first = -before if buffer._strategy == "episode" else 0
            steps = first + (rng.random(len(indices)) * (steps - first + 1)).astype(np.int64)
        self.sources[:] = buffer._place(indices // buffer._capacity, indices + steps)

    def read(self, gamma: float, n_step: int) -> None:
        self.buffer._checks.catch_up()
        super().read(gamma, n_step)
        buffer, count = self.buffer, len(self.sources)
        rows, goals = self.sample.rows[:count], buffer._goal(self.sources, "next_obs", ACHIEVED)
        window, inside = buffer._window(self.sample.indices[:count], n_step)
        rewards, stops = np.zeros(window.shape), np.zeros(window.shape, bool)
        rewards[inside], stops[inside] = self._outcomes(window[inside], goals[inside.nonzero()[1]])
        inside[1:] &= ~np.logical_or.accumulate(stops[:-1])
        steps, powers = inside.sum(0), gamma ** np.arange(n_step + 1)
        last, terminated = (each[steps - 1, np.arange(count)] for each in (window, stops))
        if n_step > 1:
            rows["next_obs"] = buffer.get(last)["next_obs"]
        rows["obs"][DESIRED] = rows["next_obs"][DESIRED] = goals
        rows["reward"], rows["terminated"] = (
            (powers[:-1, None] * rewards * inside).sum(0),
            terminated,
        )
        # An episode that ended at its own goal was merely cut short on the way to another.
        rows["truncated"] = buffer._truncated[last] | (buffer._terminated[last] & ~terminated)
        self.sample.discount[:count] = np.where(terminated, 0, powers[steps])

    def _outcomes(self, indices: Array, goals: Array) -> tuple[Array, Array]:
        """Return the reward of each row's step under a goal, and whether it would terminate."""
        buffer = self.buffer
        achieved, stops = buffer._goal(indices, "next_obs", ACHIEVED), buffer._terminated[indices]
        if self._terminated is not None:
            # An end that the row's own goal does not explain, such as a fall, holds for any goal.
            if len(ended := stops.nonzero()[0]):
                own = buffer._goal(indices[ended], "obs", DESIRED)
                stops[ended] = self._terminated(achieved[ended], own) == 0
            stops |= self._terminated(achieved, goals) != 0
        return self._reward(achieved, goals), stops
