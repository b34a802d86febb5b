"""The run's handle on one worker process."""

import contextlib
import os
import pickle
import secrets
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Client, Connection
from typing import Any, NoReturn

from runner.errors import TrainingError, UsageError
from runner.subprocesses import ONE_THREAD

# A fresh interpreter: a fork is unsafe beside threads, and multiprocessing's spawn would run the
# user's script again.
_PROGRAM = (
    "import pickle, sys; sys.path[:], key = pickle.load(sys.stdin.buffer); "
    "from runner.envs.worker import main; main(key)"
)


class Remote:
    def __init__(self, number: int, env_ids: range) -> None:
        self.env_ids = env_ids
        envs = f"envs {env_ids[0]} to {env_ids[-1]}" if len(env_ids) > 1 else f"env {env_ids[0]}"
        self._name = f"Env worker {number} ({envs})"
        self.ordered_at: float | None = None  # while an answer is due
        self.connection: Connection
        self._key = secrets.token_bytes(32)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ONE_THREAD | dict(os.environ),
            start_new_session=True,  # the terminal's Ctrl-C is for the run alone
        )
        assert self._process.stdin is not None
        pickle.dump(([os.fspath(entry) for entry in sys.path], self._key), self._process.stdin)
        self._process.stdin.flush()

    def connect(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as announcement:
            address = os.fsdecode(announcement.read().rpartition(b"\n")[2])
        if not address:
            self._report_death()
        self.connection = Client(address, authkey=self._key)

    def order(self, name: str, *arguments: Any) -> None:
        self.ordered_at = time.monotonic()
        try:
            self.connection.send_bytes(pickle.dumps((name, arguments)))
        except OSError:
            self._report_death()

    def answer(self) -> Any:
        try:
            failure, result = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            self._report_death()
        self.ordered_at = None
        if failure is UsageError:
            raise UsageError(result)
        if failure is not None:
            raise TrainingError(f"{self._name} failed: {result}")
        return result

    def is_late(self, timeout: float | None) -> bool:
        return bool(timeout and self.ordered_at and time.monotonic() - self.ordered_at > timeout)

    def check_alive(self, timeout: float | None) -> None:
        """For a worker whose answer is late. An env's child may hold a dead one's socket open."""
        if self._process.poll() is not None:
            self._report_death()
        if self.is_late(timeout):
            self.kill()
            raise TrainingError(
                f"{self._name} has not answered for {timeout:g} seconds. If the env is only slow, "
                "raise collector.worker_timeout."
            )

    def _report_death(self) -> NoReturn:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.kill()
        status = self._process.returncode
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise TrainingError(f"{self._name} {how}. collector=sync runs the env in this process.")

    def hang_up(self) -> None:
        """The worker then closes its envs and exits."""
        if hasattr(self, "connection"):
            self.connection.close()
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def join(self, deadline: float) -> None:
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        if hasattr(os, "killpg"):  # with whatever its envs have started
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
