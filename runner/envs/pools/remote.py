"""The run's handle on one env worker."""

import os
import pickle
import subprocess
import time
from typing import Any, NoReturn

from runner.core.errors import TrainingError, UsageError
from runner.core.workers import ONE_THREAD, Worker
from runner.envs.pools.worker import serve_envs


class EnvWorker(Worker):
    """A process that holds the envs `env_ids`, and answers one request at a time."""

    def __init__(self, number: int, env_ids: range) -> None:
        super().__init__(
            serve_envs,
            stdin=subprocess.DEVNULL,
            stdout=2,  # what an env prints must not mix with a command's result
            env=ONE_THREAD | dict(os.environ),
            start_new_session=True,  # the terminal's Ctrl-C is for the run alone
        )
        self.env_ids = env_ids
        envs = f"envs {env_ids[0]} to {env_ids[-1]}" if len(env_ids) > 1 else f"env {env_ids[0]}"
        self._name = f"Env worker {number} ({envs})"
        self._asked_at: float | None = None  # while an answer is due

    def request(self, name: str, *arguments: Any) -> None:
        """Start a call of the EnvServer's method `name`."""
        self._asked_at = time.monotonic()
        try:
            self.connection.send_bytes(pickle.dumps((name, arguments)))  # quicker than send
        except OSError:
            self._report_death()

    def answer(self) -> Any:
        """Wait for the call's result, and raise what it raised."""
        try:
            failure, result = self.connection.recv()
        except (EOFError, OSError):
            self._report_death()
        self._asked_at = None
        if failure is UsageError:
            raise UsageError(result)
        if failure is not None:
            raise TrainingError(f"{self._name} failed: {result}")
        return result

    def is_late(self, timeout: float | None) -> bool:
        """Return whether an answer has been due for longer than `timeout` seconds."""
        return bool(timeout and self._asked_at and time.monotonic() - self._asked_at > timeout)

    def check_alive(self, timeout: float | None) -> None:
        """Raise if it has died or hangs. An env's child may hold a dead one's socket open."""
        if not self.is_alive():
            self._report_death()
        if self.is_late(timeout):
            self.close(0)
            raise TrainingError(
                f"{self._name} has not answered for {timeout:g} seconds. If the env is only slow, "
                "raise collector.worker_timeout."
            )

    def _report_death(self) -> NoReturn:
        how = self.close(2)
        raise TrainingError(f"{self._name} {how}. collector=sync runs the env in this process.")
