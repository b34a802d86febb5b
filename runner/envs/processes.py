"""Pools whose envs live in worker processes, and report through shared memory."""

import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any

import cloudpickle

from runner.cores import core_ids
from runner.envs.layers import Env
from runner.envs.pool import Arrivals, BlockingPool, Ended, Pool, StaggeredPool, check_alike
from runner.envs.remote import Remote
from runner.envs.worker import share
from runner.errors import UsageError
from runner.settings import Count, NonNegative, Positive
from runner.spaces import Array

_CHECK_EVERY = 0.5  # seconds, while an answer is late
_CLOSING = 5.0  # seconds
_IN_MEMORY = "/dev/shm"


class _Workers(Pool):
    def __init__(
        self,
        make_env: Callable[[], Env],
        seed: int,
        restore: bool,
        num_envs: int,
        num_workers: int,
        worker_timeout: float | None,
    ) -> None:
        self.num_envs, self._worker_timeout = num_envs, worker_timeout
        self.num_workers = min(num_workers, num_envs)
        self.infos = [{} for _ in range(num_envs)]
        self._remotes: list[Remote] = []
        self._file: str | None = None
        try:
            pickled = cloudpickle.dumps(make_env)
        except Exception as error:
            raise UsageError(
                f"The env's settings cannot be sent to a worker ({error}). Use collector=sync."
            ) from error
        try:
            self._start(pickled, seed, restore, self.num_workers)
        except BaseException:
            self.close()
            raise

    def _start(self, pickled: bytes, seed: int, restore: bool, count: int) -> None:
        cuts = [self.num_envs * number // count for number in range(count + 1)]
        for number, (first, end) in enumerate(itertools.pairwise(cuts)):
            self._remotes.append(Remote(number, range(first, end)))
        for remote in self._remotes:
            remote.connect()
            remote.order("make", pickled, seed, restore, remote.env_ids, self.num_envs)
        made = self._answers(self._remotes, None)
        check_alike([answer[:2] for answer in made])
        self.observation_space, self.action_space, self.time_limits, self.sharded = made[0]
        folder = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
        descriptor, self._file = tempfile.mkstemp(prefix="runner-envs-", dir=folder)
        os.close(descriptor)
        spaces = self.observation_space, self.action_space
        self.rows, self._actions = share(self._file, *spaces, self.num_envs)
        for remote in self._remotes:
            remote.order("attach", self._file)
        self._answers(self._remotes, None)
        self._remove_file()  # now, so that not even a kill leaves it behind

    def _remove_file(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # Windows refuses while it is mapped
                os.remove(self._file)
                self._file = None

    def _ready(self, remotes: list[Remote], seconds: float, limit: float | None) -> list[Remote]:
        """Those that answer within `seconds`. It sleeps meanwhile."""
        ready = wait([remote.connection for remote in remotes], seconds)
        if not ready:
            for remote in remotes:
                remote.check_alive(limit)
        return [remote for remote in remotes if remote.connection in ready]

    def _answers(self, remotes: list[Remote], limit: float | None) -> list[Any]:
        """Taken as they come, so that one worker's failure never waits for another's step."""
        answers, due = {}, remotes
        while due:
            for remote in self._ready(due, _CHECK_EVERY, limit):
                answers[remote] = remote.answer()
            due = [remote for remote in due if remote not in answers]
        return [answers[remote] for remote in remotes]

    def first_info(self) -> dict[str, Any]:
        self._remotes[0].order("first_info")
        ((_, infos),) = self._answers(self._remotes[:1], self._worker_timeout)
        return dict(infos[0])

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        for remote in self._remotes:
            remote.order("restart", [seeds[env_id] for env_id in remote.env_ids], max_steps)
        self._answers(self._remotes, None)

    def state_dict(self) -> dict[str, Any]:
        for remote in self._remotes:
            remote.order("state_dict")
        envs, streams, own = zip(*self._answers(self._remotes, self._worker_timeout), strict=True)
        return {
            "envs": list(itertools.chain(*envs)),
            "count": self.num_envs,
            "global_streams": list(streams),
            "workers": list(own),
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        streams, count, reasons = state["global_streams"], len(self._remotes), []
        workers = state.get("workers") or [None] * len(streams)
        if len(streams) != count:
            reasons.append(f"there were {len(streams)} env workers, and are now {count}")
            streams = workers = [None] * count
        for remote, *own in zip(self._remotes, streams, workers, strict=True):
            remote.order("load_state_dict", [state["envs"][i] for i in remote.env_ids], *own)
        answers = list(zip(self._remotes, self._answers(self._remotes, None), strict=True))
        self.inexact_reasons = reasons + [each for _, (_, told) in answers for each in told]
        return [remote.env_ids[place] for remote, (lost, _) in answers for place in lost]

    def close(self) -> None:
        remotes, self._remotes = self._remotes, []
        for remote in remotes:
            remote.hang_up()
        deadline = time.monotonic() + _CLOSING
        for remote in remotes:
            remote.join(deadline)
        self._remove_file()


class SubprocessPool(_Workers, BlockingPool):
    """Steps its envs side by side. A run is the same as with a SyncPool."""

    def __init__(
        self,
        make_env: Callable[[], Env],
        seed: int = 0,
        restore: bool = True,
        *,
        num_envs: Count,
        num_workers: Count | None = None,
        worker_timeout: Positive | None = None,
    ) -> None:
        count = num_workers or len(core_ids())
        super().__init__(make_env, seed, restore, num_envs, count, worker_timeout)
        self._homes = [(r, place) for r in self._remotes for place in range(len(r.env_ids))]

    def _run(self, name: str, env_ids: Sequence[int]) -> Iterator[tuple[range, Any]]:
        places: dict[Remote, list[int]] = {}
        for env_id in env_ids:
            remote, place = self._homes[env_id]
            places.setdefault(remote, []).append(place)
        for remote, own in places.items():
            remote.order(name, own)
        answers = self._answers(list(places), self._worker_timeout)
        for (remote, own), (result, infos) in zip(places.items(), answers, strict=True):
            for place, info in zip(own, infos, strict=True):
                self.infos[remote.env_ids[place]] = info
            yield remote.env_ids, result

    def reset(self, env_ids: Sequence[int]) -> list[int]:
        return [ids[place] for ids, places in self._run("reset", env_ids) for place in places]

    def step(self, env_ids: Sequence[int], actions: Array) -> Ended:
        self._actions[...] = actions
        answers = self._run("step", env_ids)
        return {ids[place]: episode for ids, ended in answers for place, episode in ended.items()}


class AsyncPool(_Workers, StaggeredPool):
    """One worker per env. It goes on once `wait_num` are ready, or after `timeout` with fewer."""

    repeatable = False

    def __init__(
        self,
        make_env: Callable[[], Env],
        seed: int = 0,
        restore: bool = True,
        *,
        num_envs: Count,
        wait_num: Count,
        timeout: NonNegative | None = None,
        worker_timeout: Positive | None = None,
    ) -> None:
        super().__init__(make_env, seed, restore, num_envs, num_envs, worker_timeout)
        self._wait_num, self._timeout = wait_num, timeout
        self._orders: dict[Remote, str] = {}

    def order_resets(self, env_ids: Sequence[int]) -> list[int]:
        self._order("reset", env_ids)
        return []

    def order_steps(self, env_ids: Sequence[int], actions: Array) -> None:
        for env_id in env_ids:
            self._actions[env_id] = actions[env_id]
        self._order("step", env_ids)

    def _order(self, name: str, env_ids: Sequence[int]) -> None:
        for env_id in env_ids:
            self._remotes[env_id].order(name, [0])
            self._orders[self._remotes[env_id]] = name

    def receive(self) -> Arrivals:
        arrivals, began = Arrivals([], [], [], {}), time.monotonic()
        missing = wanted = min(self._wait_num, len(self._orders))
        while missing > 0:
            seconds = _CHECK_EVERY
            if self._timeout is not None and missing < wanted:
                seconds = min(seconds, began + self._timeout - time.monotonic())
                if seconds <= 0:
                    break
            for remote in self._ready(list(self._orders), seconds, self._worker_timeout):
                self._take(remote, arrivals)
                missing -= 1
        # The others may keep the run going while one hangs. The first order is the oldest.
        if (oldest := next(iter(self._orders), None)) and oldest.is_late(self._worker_timeout):
            self._ready([oldest], 0, self._worker_timeout)
        return arrivals

    def _take(self, remote: Remote, arrivals: Arrivals) -> None:
        (env_id,) = remote.env_ids
        name = self._orders.pop(remote)
        result, (self.infos[env_id],) = remote.answer()
        if name == "reset":
            (arrivals.exhausted if result else arrivals.started).append(env_id)
        else:
            arrivals.stepped.append(env_id)
            if result:
                arrivals.ended[env_id] = result[0]

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        self._drain()
        super().restart(seeds, max_steps)

    def state_dict(self) -> dict[str, Any]:
        self._drain()
        return super().state_dict()

    def _drain(self) -> None:
        while self._orders:  # left by a test
            self.receive()
