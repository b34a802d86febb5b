"""Callbacks that act inside a sweep's jobs."""

import os
import signal
import time
from pathlib import Path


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
