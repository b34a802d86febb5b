"""The collector: a lazy stream of steps, cut to exact counts."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from runner.collect.actors import Actor, FunctionActor
from runner.collect.dispatcher import Dispatcher
from runner.collect.shares import Shares
from runner.collect.steps import Step, Summary, summarise
from runner.core.errors import TrainingError
from runner.core.spaces import Array
from runner.core.spaces.conformance import BoundsWatch
from runner.core.spaces.records import EXTRAS, columns_of, with_extras
from runner.envs.pools.base import BlockingPool, Ended, Pool, StaggeredPool


class Store(Protocol):
    """What a collector can add its steps to, such as a Buffer."""

    def add(self, env_ids: Sequence[int], rows: Array) -> None:
        """Append `rows[k]` to the steps of env `env_ids[k]`."""

    def truncate(self, env_id: int) -> None:
        """End the env's open episode at its newest row."""

    def clear(self) -> None:
        """Remove all rows."""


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
        self.retired: list[int] = []  # envs that are asked for no episodes
        self._all = list(range(envs.num_envs))
        self._turn = 0  # the env that is first in line where a count does not divide
        self._unstarted = set(self._all)
        # With extra fields, the rows that are stored are a wider copy of the pool's.
        self._rows = with_extras(envs.rows, self.actor.blank_extras)
        self.row_type = self._rows.dtype
        self._extras = None if self._rows is envs.rows else self._rows[EXTRAS]
        self._pool_fields = self._rows[list(envs.rows.dtype.names or ())]
        self._before, self._action = envs.rows["obs"], envs.rows["action"]
        self._after = envs.rows["next_obs"]
        self._obs, self._reached = self._before.copy(), self._rows["next_obs"]
        self._finite = _FiniteCheck(envs.rows)
        self.bounds = BoundsWatch(envs.observation_space, self._after)
        self._step = Step(self._all, self._rows, envs.infos, {})
        self._dispatcher = None
        if isinstance(envs, StaggeredPool):
            self._dispatcher = Dispatcher(envs, self._unstarted, self._begin, self._choose)
        elif isinstance(
            envs, BlockingPool
        ):  # a game's seats are neither: their SeatPlayer steps them
            self._blocking = envs

    @property
    def under_way(self) -> int:
        """Steps that the envs have been given, and that a later collect will count."""
        return self._dispatcher.under_way if self._dispatcher else 0

    def observations(self) -> Array:
        """Return the observation of each env that is in the middle of an episode."""
        return self._obs[[env_id for env_id in self._all if env_id not in self._unstarted]]

    def take_steps(self, count: int) -> Iterator[Step]:
        """Yield exactly `count` env steps, each drawn when it is asked for.

        Open episodes carry on.
        """
        return map(_copied, self._take_steps(count))

    def take_episodes(self, count: int) -> Iterator[Step]:
        """Yield the steps of exactly `count` episodes, or of all that finite envs have left."""
        return map(_copied, self._take_episodes(count))

    def collect(
        self, *, steps: int | None = None, episodes: int | None = None, ahead: int = 0
    ) -> Summary:
        """Take exactly this many steps or episodes, and return their summary.

        Envs that need not wait for each other may begin `ahead` steps of later collects.
        """
        if steps is not None and episodes is None:
            return summarise(self._take_steps(steps, ahead))
        if episodes is not None and steps is None:
            return summarise(self._take_episodes(episodes))
        raise ValueError("give either steps or episodes")

    def reset(self, *, clear_buffer: bool = False) -> None:
        """Abandon the open episodes. In the buffer they end as truncated."""
        self._abandon_all()
        self._turn = 0
        if clear_buffer and self.buffer is not None:
            self.buffer.clear()

    def _settle(self) -> None:
        """Wait until no env is in the middle of a step or a reset."""
        if self._dispatcher:
            self._dispatcher.settle()

    def _abandon_all(self) -> None:
        if self._dispatcher:
            self._dispatcher.abandon()
        self._abandon(self._all)

    def _abandon(self, env_ids: Sequence[int]) -> None:
        if self.buffer is not None:
            for env_id in set(env_ids) - self._unstarted:
                self.buffer.truncate(env_id)
        self._unstarted.update(env_ids)

    def _next_in_line(self, count: int) -> list[int]:
        first, self._turn = self._turn, (self._turn + count) % len(self._all)
        return sorted((first + k) % len(self._all) for k in range(count))

    def _take_steps(self, count: int, ahead: int = 0) -> Iterator[Step]:
        if self._dispatcher:
            yield from itertools.starmap(
                self._pass_on, self._dispatcher.steps(_whole(count), ahead)
            )
            _refuse(self._dispatcher.exhausted)
            return
        rounds, rest = divmod(_whole(count), len(self._all))
        for _ in range(rounds):
            yield self._advance(self._all)
        if rest:
            yield self._advance(self._next_in_line(rest))

    def _take_episodes(self, count: int) -> Iterator[Step]:
        each, rest = divmod(_whole(count), len(self._all))
        shares = Shares(len(self._all), each, self._next_in_line(rest))
        shares.release(self.retired)
        for step in self._steps_owed(shares):
            shares.pay(step.episodes)
            yield step

    def _steps_owed(self, shares: Shares) -> Iterator[Step]:
        if dispatcher := self._dispatcher:
            # In lockstep, an env that owes nothing cannot be held still, so none is left open.
            if dispatcher.lockstep:
                self._abandon_all()
            shares.release(dispatcher.exhausted)
            yield from itertools.starmap(self._pass_on, dispatcher.episodes(shares))
            if dispatcher.lockstep:
                self._abandon_all()
            return
        while owing := shares.owing():
            if self._unstarted and (exhausted := self._start(owing)):
                shares.release(exhausted)
            else:
                yield self._advance(owing)

    def _advance(self, env_ids: list[int]) -> Step:
        if self._unstarted:
            _refuse(self._start(env_ids))
        stored, actions, extras = self.actor.act(self._obs, env_ids)
        self._before[...] = self._obs
        self._action[...] = stored
        if self._extras is not None:
            self._extras[...] = extras
        return self._pass_on(env_ids, self._blocking.step(env_ids, actions))

    def _choose(self, env_ids: list[int]) -> Array:
        """Leave the other envs' rows alone, which may hold steps that are under way."""
        stored, actions, extras = self.actor.act(self._obs, env_ids)
        self._before[env_ids], self._action[env_ids] = self._obs[env_ids], stored[env_ids]
        if self._extras is not None and extras is not None:
            self._extras[env_ids] = extras[env_ids]
        return actions

    def _pass_on(self, env_ids: list[int], ended: Ended) -> Step:
        """Return the one Step object, which the next call overwrites."""
        if not self._finite():
            self._report_non_finite(env_ids)
        self.bounds.add(env_ids)
        self.steps += len(env_ids)
        if self._extras is not None:
            self._pool_fields[...] = self.envs.rows
        step, everyone = self._step, len(env_ids) == len(self._all)
        step.env_ids = env_ids
        step.rows = self._rows if everyone else self._rows[env_ids]
        step.infos = self.envs.infos if everyone else [self.envs.infos[i] for i in env_ids]
        if ended or step.episodes:
            step.episodes = {env_id: episode for env_id, episode in ended.items() if episode}
            self._unstarted.update(ended)
        if self.actor.fed_back:
            self._show_and_tell(step)
        elif self.on_step is not None:
            self.on_step(step)
        if self.buffer is not None:
            self.buffer.add(env_ids, step.rows)
        if everyone:
            self._obs[...] = self._reached
        else:
            self._obs[env_ids] = step.rows["next_obs"]
        return step

    def _show_and_tell(self, step: Step) -> None:
        """Call `on_step`, for an actor that has parts of each row as inputs."""
        self.actor.tell_rewards(step.env_ids, step.rows["reward"])
        if self.on_step is None:
            return
        before = {name: step.rows[name].copy() for name in self.actor.fed_back}
        self.on_step(step)
        for name in (name for name in before if (step.rows[name] != before[name]).any()):
            raise TrainingError(
                f"A callback's on_step has changed the {name} of a row. The policy has that as an "
                f"input, and would learn from another than it acts on. Change it in a wrapper, or "
                f"leave {name} out of policy.memory_inputs."
            )

    def _start_all(self) -> None:
        if self._unstarted:
            _refuse(self._start(self._all))

    def _start(self, env_ids: list[int]) -> list[int]:
        """Return those that have run out of episodes."""
        # Resets wait until a step is asked for, so that no episode is begun in vain.
        fresh = [env_id for env_id in env_ids if env_id in self._unstarted]
        exhausted = self._blocking.reset(fresh)
        self._begin([env_id for env_id in fresh if env_id not in exhausted])
        return exhausted

    def _begin(self, env_ids: list[int]) -> None:
        self.actor.begin_episodes(env_ids)
        self.bounds.add(env_ids)
        for env_id in env_ids:
            self._obs[env_id] = self._after[env_id]
        self._unstarted.difference_update(env_ids)

    def _report_non_finite(self, env_ids: list[int]) -> None:
        for step, env_id in enumerate(env_ids, self.steps + 1):
            for name, values in float_fields(self.envs.rows).items():
                if not np.isfinite(values[env_id]).all():
                    cause = (
                        "The policy has diverged" if name.startswith("action") else "Check the env"
                    )
                    raise TrainingError(
                        f"{name} is not finite in env {env_id} at step {step}: "
                        f"{np.array2string(values[env_id], threshold=20)}. {cause}."
                    )

    def state_dict(self) -> dict[str, Any]:
        return {
            "under_way": self._dispatcher and self._dispatcher.state_dict(),  # first: it waits
            "envs": self.envs.state_dict(),
            "obs": self._obs,
            "extras": self._extras,  # of the steps that are under way
            "steps": self.steps,
            "turn": self._turn,
            "unstarted": sorted(self._unstarted),
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Restore it, and return the envs that could not be restored.

        Their episodes are truncated.
        """
        self._obs[...] = state["obs"]
        if self._extras is not None:
            self._extras[...] = state["extras"]
        self.steps, self._turn = state["steps"], state["turn"]
        self._unstarted.intersection_update(state["unstarted"])
        self._unstarted.update(state["unstarted"])
        lost = self.envs.load_state_dict(state["envs"])
        if self._dispatcher:
            self._dispatcher.load_state_dict(state["under_way"], lost)
        self._abandon(lost)
        return lost


class _FiniteCheck:
    """Tells whether all of a record array's floats are finite, at the cost of one dot product.

    It may also say no where a square overflows; the caller then looks closely.
    """

    def __init__(self, rows: Array) -> None:
        self._words = np.frombuffer(rows, np.float32)
        marks = np.zeros(len(rows), rows.dtype)
        for field in float_fields(marks).values():
            field[...] = 1
        self.places = np.flatnonzero(np.frombuffer(marks, np.float32) == 1)

    def __call__(self) -> bool:
        floats = self._words[self.places]
        return math.isfinite(np.vdot(floats, floats))


def float_fields(rows: Array) -> dict[str, Array]:
    """Return the columns of records that hold floats, by name."""
    return {name: each for name, each in columns_of(rows).items() if each.dtype.kind == "f"}


def _refuse(exhausted: list[int]) -> None:
    if exhausted:
        raise TrainingError(f"Env {exhausted[0]} has run out of episodes.")


def _whole(count: int) -> int:
    if count < 0 or count != int(count):
        raise ValueError(f"a count must be a whole number, 0 or more, not {count}")
    return int(count)


def _copied(step: Step) -> Step:
    return Step(list(step.env_ids), step.rows.copy(), list(step.infos), step.episodes)
