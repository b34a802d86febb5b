"""Keeps a staggered pool busy, and cuts what arrives to exact counts."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from runner.collect.shares import Shares
from runner.core.spaces import Array
from runner.envs.episode import Episode
from runner.envs.pools.base import Ended, StaggeredPool

Delivery: TypeAlias = tuple[list[int], Ended]


class Dispatcher:
    """Sends actions to a staggered pool's idle envs, and delivers their steps as they are wanted.

    Each env is idle, busy with a step or a reset, or holds a step that has not been delivered yet.
    """

    def __init__(
        self,
        envs: StaggeredPool,
        unstarted: set[int],
        begin: Callable[[list[int]], None],
        choose: Callable[[list[int]], Array],
    ) -> None:
        self._envs, self._unstarted, self._begin, self._choose = envs, unstarted, begin, choose
        self.lockstep = envs.lockstep
        self.exhausted: list[int] = []
        self._idle = list(range(envs.num_envs))  # whoever has waited longest is first
        self._busy: set[int] = set()
        self._held: list[int] = []
        self._ended: Ended = {}

    @property
    def under_way(self) -> int:
        """Steps that have been sent and not delivered."""
        return len(self._busy - self._unstarted) + len(self._held)

    def steps(self, count: int, ahead: int) -> Iterator[Delivery]:
        """Deliver exactly `count` steps. Up to `ahead` more may be begun."""
        while count and not self.exhausted:
            if self._held:
                now = self._held[:count]
                count -= len(now)
                yield self._deliver(now)
                continue
            room = len(self._idle) if self.lockstep else max(0, count + ahead - len(self._busy))
            self._send(sorted(self._idle, key=self._unstarted.__contains__)[:room])
            self._receive()

    def episodes(self, shares: Shares) -> Iterator[Delivery]:
        """Deliver steps until no env owes an episode."""
        while owing := set(shares.owing()):
            if now := [env_id for env_id in self._held if env_id in owing]:
                yield self._deliver(now)
                continue
            self._send([env_id for env_id in self._idle if env_id in owing])
            known = len(self.exhausted)
            self._receive()
            if len(self.exhausted) > known:
                shares.release(self.exhausted[known:])

    def _send(self, env_ids: list[int]) -> None:
        self._idle = _without(self._idle, env_ids)
        self._busy.update(env_ids)
        if fresh := self._unstarted.intersection(env_ids):
            self._begin(self._envs.send_resets(sorted(fresh)))
        if going := sorted(set(env_ids) - self._unstarted):
            self._envs.send_actions(going, self._choose(going))

    def _receive(self) -> None:
        started, exhausted, stepped, ended = self._envs.receive()
        self._busy.difference_update(started, exhausted, stepped)
        if started:
            self._begin(started)
        self._idle += started
        self.exhausted += exhausted
        self._held += stepped
        self._ended |= ended

    def _deliver(self, env_ids: list[int]) -> Delivery:
        self._held = _without(self._held, env_ids)
        self._idle += env_ids
        env_ids.sort()
        return env_ids, {i: self._ended.pop(i) for i in env_ids if i in self._ended}

    def settle(self) -> None:
        """Wait for the steps that are under way, and hold them for delivery."""
        while self._busy and not self.lockstep:
            self._receive()

    def abandon(self) -> None:
        """Drop every step that is under way."""
        self.settle()
        self._envs.abandon()
        self._idle, self._busy = list(range(self._envs.num_envs)), set()
        self._held, self._ended, self.exhausted = [], {}, []

    def state_dict(self) -> dict[str, Any]:
        self.settle()
        return {
            "held": list(self._held),
            "rows": self._envs.rows[self._held],
            "ended": {i: episode and tuple(episode) for i, episode in self._ended.items()},
        }

    def load_state_dict(self, state: dict[str, Any], lost: list[int]) -> None:
        self._envs.rows[state["held"]] = state["rows"]
        self._held = _without(state["held"], lost)
        self._idle = _without(self._idle, self._held)
        ended, gone = state["ended"].items(), set(lost)
        self._ended = {i: episode and Episode(*episode) for i, episode in ended if i not in gone}


def _without(env_ids: list[int], others: list[int]) -> list[int]:
    left_out = set(others)
    return [env_id for env_id in env_ids if env_id not in left_out]
