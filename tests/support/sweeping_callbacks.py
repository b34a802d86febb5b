"""Callbacks that act inside a sweep's jobs."""

import os
import signal
import time
from pathlib import Path

import psutil


class Hold:
    """While the file `hold` says so, a job waits at step 30, past its checkpoint at 20."""

    def __init__(self, url=None):
        pass

    def should_stop(self, run):
        notes = run.path.parent.glob("jobs/*.state.json")
        if run.env_step == 30 and Path("hold").exists():
            finished = sum("finished" in note.read_text() for note in notes)
            if finished >= int(Path("hold").read_text()):
                (run.path / "held").touch()
                while Path("hold").exists():
                    time.sleep(0.05)
        return False


class Notice:
    """At step 30, the first time, sends a signal to all that the command has started, and to it."""

    def __init__(self, name):
        self.name = name

    def should_stop(self, run):
        if run.env_step == 30 and not Path("noticed").exists():
            Path("noticed").touch()
            command = psutil.Process(os.getsid(0))
            for process in [*command.children(recursive=True), command]:
                process.send_signal(signal.Signals[self.name])
        return False


class Slow:
    """Crawls through a job's first try, so that its time runs out."""

    def should_stop(self, run):
        time.sleep(0 if os.environ.get("SLURM_RESTART_COUNT") else 2)
        return False


class Fault:
    def __init__(self, kind, url=None):
        self.kind, self.url = kind, url

    def should_stop(self, run):
        before = run.path / "faulted"
        if run.env_step != 30 or (before.exists() and self.kind != "always"):
            return False
        before.touch()
        if self.kind == "raises":
            raise RuntimeError(f"{self.url} has {len(self.url)} characters")
        if self.kind in ("once", "always"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.kind == "worker":
            os.kill(os.getppid(), signal.SIGKILL)
        if self.kind == "requeue":  # as SLURM does, to each of the job's processes
            os.kill(os.getppid(), signal.SIGUSR2)
            os.kill(os.getpid(), signal.SIGUSR2)
        return False
