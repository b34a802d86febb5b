"""The collector: a lazy stream of steps, cut to exact counts."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from runner.collect.actors import Actor, FunctionActor
from runner.collect.steps import Step, Summary, summarise
from runner.envs.pool import Pool
from runner.errors import TrainingError
from runner.spaces import Array, float_fields


class Store(Protocol):
    def add(self, env_ids: Sequence[int], rows: Array) -> None: ...
    def truncate(self, env_id: int) -> None: ...
    def clear(self) -> None: ...


class Collector:
    """Steps `envs` with `actor`, and adds each step to `buffer` after `on_step` has seen it.

    `actor` may be any function from a batch of observations to a batch of actions.
    """

    def __init__(
        self,
        envs: Pool,
        actor: Actor | Callable[[Array], Any],
        buffer: Store | None = None,
        on_step: Callable[[Step], None] | None = None,
    ) -> None:
        self.envs, self.buffer, self.on_step = envs, buffer, on_step
        self.actor = actor if isinstance(actor, Actor) else FunctionActor(actor, envs.action_space)
        self.steps = 0
        self._all = list(range(envs.num_envs))
        self._turn = 0  # the env that is first in line where a count does not divide
        self._unstarted = set(self._all)
        self._rows = envs.rows
        self._before, self._action, self._after = (
            envs.rows[f] for f in ("obs", "action", "next_obs")
        )
        self._obs = self._before.copy()
        self._floats = list(float_fields(envs.rows))
        self._finite = _FiniteCheck(envs.rows)
        self._step = Step(self._all, self._rows, envs.infos, {})

    def take_steps(self, count: int) -> Iterator[Step]:
        """Exactly `count` env steps, drawn as they are asked for. Open episodes carry on."""
        return map(_copied, self._take_steps(count))

    def take_episodes(self, count: int) -> Iterator[Step]:
        """The steps of exactly `count` episodes, drawn as they are asked for."""
        return map(_copied, self._take_episodes(count))

    def collect(self, *, steps: int | None = None, episodes: int | None = None) -> Summary:
        if steps is not None and episodes is None:
            return summarise(self._take_steps(steps))
        if episodes is not None and steps is None:
            return summarise(self._take_episodes(episodes))
        raise ValueError("give either steps or episodes")

    def reset(self, *, clear_buffer: bool = False) -> None:
        """Abandon the open episodes. In the buffer they end as truncated."""
        self._abandon(self._all)
        self._turn = 0
        if clear_buffer and self.buffer is not None:
            self.buffer.clear()

    def _abandon(self, env_ids: Sequence[int]) -> None:
        if self.buffer is not None:
            for env_id in set(env_ids) - self._unstarted:
                self.buffer.truncate(env_id)
        self._unstarted.update(env_ids)

    def _next_in_line(self, count: int) -> list[int]:
        first, self._turn = self._turn, (self._turn + count) % len(self._all)
        return sorted((first + k) % len(self._all) for k in range(count))

    def _take_steps(self, count: int) -> Iterator[Step]:
        rounds, rest = divmod(_whole(count), len(self._all))
        for _ in range(rounds):
            yield self._advance(self._all)
        if rest:
            yield self._advance(self._next_in_line(rest))

    def _take_episodes(self, count: int) -> Iterator[Step]:
        # The shares are fixed first. Taking whichever episodes end first would favour short ones.
        share, rest = divmod(_whole(count), len(self._all))
        owed = [share] * len(self._all)
        for env_id in self._next_in_line(rest):
            owed[env_id] += 1
        while active := [env_id for env_id in self._all if owed[env_id]]:
            step = self._advance(active)
            for env_id in step.episodes:
                owed[env_id] -= 1
            yield step

    def _advance(self, env_ids: list[int]) -> Step:
        """Returns the one Step object, which the next call overwrites."""
        if self._unstarted:
            self._start([env_id for env_id in env_ids if env_id in self._unstarted])
        stored, actions = self.actor.act(self._obs, env_ids)
        self._before[...] = self._obs
        self._action[...] = stored
        ended = self.envs.step(env_ids, actions)
        if not self._finite():
            self._report_non_finite(env_ids)
        self.steps += len(env_ids)
        step, everyone = self._step, len(env_ids) == len(self._all)
        step.env_ids = env_ids
        step.rows = self._rows if everyone else self._rows[env_ids]
        step.infos = self.envs.infos if everyone else [self.envs.infos[i] for i in env_ids]
        if ended or step.episodes:
            step.episodes = {env_id: episode for env_id, episode in ended.items() if episode}
            self._unstarted.update(ended)
        if self.on_step is not None:
            self.on_step(step)
        if self.buffer is not None:
            self.buffer.add(env_ids, step.rows)
        if everyone:
            self._obs[...] = self._after
        else:
            self._obs[env_ids] = step.rows["next_obs"]
        return step

    def _start(self, env_ids: list[int]) -> None:
        # Resets wait until a step is asked for, so that no episode is begun in vain.
        self.envs.reset(env_ids)
        self.actor.begin_episodes(env_ids)
        for env_id in env_ids:
            self._obs[env_id] = self._after[env_id]
        self._unstarted.difference_update(env_ids)

    def _report_non_finite(self, env_ids: list[int]) -> None:
        for step, env_id in enumerate(env_ids, self.steps + 1):
            for name, values in self._floats:
                if not np.isfinite(values[env_id]).all():
                    cause = "The policy has diverged" if name == "action" else "Check the env"
                    raise TrainingError(
                        f"{name} is not finite in env {env_id} at step {step}: "
                        f"{np.array2string(values[env_id], threshold=20)}. {cause}."
                    )

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self.envs.state_dict(),
            "obs": self._obs,
            "steps": self.steps,
            "turn": self._turn,
            "unstarted": sorted(self._unstarted),
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Returns the envs that could not be restored, whose episodes now end as truncated."""
        self._obs[...] = state["obs"]
        self.steps, self._turn = state["steps"], state["turn"]
        self._unstarted = set(state["unstarted"])
        lost = self.envs.load_state_dict(state["envs"])
        self._abandon(lost)
        return lost


class _FiniteCheck:
    """Whether all of a record array's floats are finite, at the cost of one dot product.

    It may also say no where a square overflows; the caller then looks closely.
    """

    def __init__(self, rows: Array) -> None:
        self._words = np.frombuffer(rows, np.float32)
        marks = np.zeros(len(rows), rows.dtype)
        for _, field in float_fields(marks):
            field[...] = 1
        self._places = np.flatnonzero(np.frombuffer(marks, np.float32) == 1)

    def __call__(self) -> bool:
        floats = self._words[self._places]
        return math.isfinite(np.vdot(floats, floats))


def _whole(count: int) -> int:
    if count < 0 or count != int(count):
        raise ValueError(f"a count must be a whole number, 0 or more, not {count}")
    return int(count)


def _copied(step: Step) -> Step:
    return Step(list(step.env_ids), step.rows.copy(), list(step.infos), step.episodes)
