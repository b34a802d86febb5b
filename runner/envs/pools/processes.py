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

from runner.core.cores import core_ids
from runner.core.errors import ExplainedError, UsageError
from runner.core.settings import Count, NonNegative, Positive
from runner.core.spaces import Array
from runner.envs import limits
from runner.envs.commands import Command
from runner.envs.pools.base import Arrivals, BlockingPool, Ended, Pool, StaggeredPool, check_alike
from runner.envs.pools.remote import EnvWorker
from runner.envs.pools.worker import share
from runner.envs.wrappers.layers import Env

_CHECK_EVERY = 0.5  # seconds, while an answer is late
_CLOSING = 5.0  # seconds
_IN_MEMORY = "/dev/shm"


class _WorkerPool(Pool):
    _WORKERS_KEY = "collector.num_workers"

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
        limits.check_num_envs(num_envs)
        limits.check_workers(self.num_workers, self._WORKERS_KEY)
        self.infos = [{} for _ in range(num_envs)]
        self._workers: list[EnvWorker] = []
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
            self._workers.append(EnvWorker(number, range(first, end)))
        for worker in self._workers:
            worker.request("make", pickled, seed, restore, worker.env_ids, self.num_envs)
        made = self._answers(self._workers, None)
        check_alike([answer[:2] for answer in made])
        self.observation_space, self.action_space, self.time_limits, self.sharded = made[0][:4]
        self.statistics, self.observation_wrappers = made[0][4:]
        folder = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
        descriptor, self._file = tempfile.mkstemp(prefix="runner-envs-", dir=folder)
        os.close(descriptor)
        spaces = self.observation_space, self.action_space
        self.rows, self._actions = share(self._file, *spaces, self.num_envs)
        for worker in self._workers:
            worker.request("attach", self._file)
        self._answers(self._workers, None)
        self._remove_file()  # now, so that not even a kill leaves it behind

    def _remove_file(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # Windows refuses while it is mapped
                os.remove(self._file)
                self._file = None

    def _ready(
        self, workers: list[EnvWorker], seconds: float, limit: float | None
    ) -> list[EnvWorker]:
        """Those that answer within `seconds`. It sleeps meanwhile."""
        ready = wait([worker.connection for worker in workers], seconds)
        if not ready:
            for worker in workers:
                worker.check_alive(limit)
        return [worker for worker in workers if worker.connection in ready]

    def _answers(self, workers: list[EnvWorker], limit: float | None) -> list[Any]:
        """Taken as they come, so that one worker's failure never waits for another's step."""
        answers, due = {}, workers
        while due:
            for worker in self._ready(due, _CHECK_EVERY, limit):
                answers[worker] = worker.answer()
            due = [worker for worker in due if worker not in answers]
        return [answers[worker] for worker in workers]

    def first_info(self) -> dict[str, Any]:
        self._workers[0].request("first_info")
        ((_, infos),) = self._answers(self._workers[:1], self._worker_timeout)
        return dict(infos[0])

    def send(self, command: Command) -> list[Any]:
        pickled, answers, failures = cloudpickle.dumps(command), [], []
        for worker in self._workers:
            worker.request("send", pickled)
        for worker in self._workers:  # each is heard out, since a callback may catch the error
            try:
                answers += self._answers([worker], self._worker_timeout)[0]
            except ExplainedError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return answers

    def restart(self, seeds: Sequence[int], max_steps: int | None = None) -> None:
        for worker in self._workers:
            worker.request("restart", [seeds[env_id] for env_id in worker.env_ids], max_steps)
        self._answers(self._workers, None)

    def state_dict(self) -> dict[str, Any]:
        for worker in self._workers:
            worker.request("state_dict")
        envs, streams, own = zip(*self._answers(self._workers, self._worker_timeout), strict=True)
        return {
            "envs": list(itertools.chain(*envs)),
            "count": self.num_envs,
            "global_streams": list(streams),
            "workers": list(own),
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        streams, count, reasons = state["global_streams"], len(self._workers), []
        workers = state.get("workers") or [None] * len(streams)
        if len(streams) != count:
            reasons.append(f"there were {len(streams)} env workers, and are now {count}")
            streams = workers = [None] * count
        for worker, *own in zip(self._workers, streams, workers, strict=True):
            worker.request("load_state_dict", [state["envs"][i] for i in worker.env_ids], *own)
        answers = list(zip(self._workers, self._answers(self._workers, None), strict=True))
        self.inexact_reasons = reasons + [each for _, (_, told) in answers for each in told]
        return [worker.env_ids[place] for worker, (lost, _) in answers for place in lost]

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.hang_up()
        deadline = time.monotonic() + _CLOSING
        for worker in workers:
            worker.close(max(0, deadline - time.monotonic()))
        self._remove_file()


class SubprocessPool(_WorkerPool, BlockingPool):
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
        self._homes = [(r, place) for r in self._workers for place in range(len(r.env_ids))]

    def _run(self, name: str, env_ids: Sequence[int]) -> Iterator[tuple[range, Any]]:
        places: dict[EnvWorker, list[int]] = {}
        for env_id in env_ids:
            worker, place = self._homes[env_id]
            places.setdefault(worker, []).append(place)
        for worker, own in places.items():
            worker.request(name, own, self._planned)
        answers = self._answers(list(places), self._worker_timeout)
        for (worker, own), (result, infos) in zip(places.items(), answers, strict=True):
            for place, info in zip(own, infos, strict=True):
                self.infos[worker.env_ids[place]] = info
            yield worker.env_ids, result

    def reset(self, env_ids: Sequence[int]) -> list[int]:
        return [ids[place] for ids, places in self._run("reset", env_ids) for place in places]

    def step(self, env_ids: Sequence[int], actions: Array) -> Ended:
        self._actions[...] = actions
        answers = self._run("step", env_ids)
        return {ids[place]: episode for ids, ended in answers for place, episode in ended.items()}


class AsyncPool(_WorkerPool, StaggeredPool):
    """Steps each env in a worker of its own, and does not wait for the slowest.

    It goes on once `wait_num` are ready, or after `timeout` seconds with fewer.
    """

    repeatable = False
    _WORKERS_KEY = "collector.num_envs"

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
        self._requests: dict[EnvWorker, str] = {}

    def send_resets(self, env_ids: Sequence[int]) -> list[int]:
        self._request("reset", env_ids)
        return []

    def send_actions(self, env_ids: Sequence[int], actions: Array) -> None:
        for env_id in env_ids:
            self._actions[env_id] = actions[env_id]
        self._request("step", env_ids)

    def _request(self, name: str, env_ids: Sequence[int]) -> None:
        for env_id in env_ids:
            self._workers[env_id].request(name, [0], self._planned)
            self._requests[self._workers[env_id]] = name

    def receive(self) -> Arrivals:
        arrivals, began = Arrivals([], [], [], {}), time.monotonic()
        missing = wanted = min(self._wait_num, len(self._requests))
        while missing > 0:
            seconds = _CHECK_EVERY
            if self._timeout is not None and missing < wanted:
                seconds = min(seconds, began + self._timeout - time.monotonic())
                if seconds <= 0:
                    break
            for worker in self._ready(list(self._requests), seconds, self._worker_timeout):
                self._take(worker, arrivals)
                missing -= 1
        # The others may keep the run going while one hangs. The first request is the oldest.
        if (oldest := next(iter(self._requests), None)) and oldest.is_late(self._worker_timeout):
            self._ready([oldest], 0, self._worker_timeout)
        return arrivals

    def _take(self, worker: EnvWorker, arrivals: Arrivals) -> None:
        (env_id,) = worker.env_ids
        name = self._requests.pop(worker)
        result, (self.infos[env_id],) = worker.answer()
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
        while self._requests:  # left by a test
            self.receive()
