"""The process in which a sweep's jobs train, one after another. A launcher's worker starts it."""

import contextlib
import dataclasses
import gc
import logging
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from runner import cores
from runner.cli import progress, terminal
from runner.config import changes, launch
from runner.config.compose import Job
from runner.config.saved import SavedRun
from runner.config.sweeps import passwords
from runner.config.sweeps.folder import JobFiles, Note, SweepFolder
from runner.config.sweeps.worker import GRACE, Order
from runner.errors import TrainingError, UsageError
from runner.runs.result import Result
from runner.tracking.uris import without_password

if TYPE_CHECKING:
    from runner.training.loop import Loop


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line = Connection(descriptor)
    # The sweep's process answers Ctrl-C. SLURM sends SIGUSR2 ahead of a time-out.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, _stop_once)
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    inbox: queue.Queue[tuple[Order, int]] = queue.Queue()
    threading.Thread(target=_listen, args=(line, inbox), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        goes_on = True
        while goes_on:
            note, goes_on = _do(*inbox.get())
            with contextlib.suppress(OSError):  # the worker is gone, so SIGTERM is on its way
                line.send((dataclasses.asdict(note), goes_on))
            gc.collect()  # the run's buffer, before the next is made
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _stop_once(number: int, frame: object) -> None:
    """SIGTERM may come from the scheduler, the worker and the listener, all for one reason."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _listen(line: Connection, inbox: "queue.Queue[tuple[Order, int]]") -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(line.recv())
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)  # the worker is gone
    time.sleep(GRACE)
    os._exit(1)


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(without_password(record.getMessage()))


def _do(order: Order, number: int) -> tuple[Note, bool]:
    """The job's note, and whether this process is fit for another job."""
    sweep = SweepFolder(order.sweep)
    job = sweep.job(number)
    if order.logged:
        with job.log_file.open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
    terminal.show_log()
    logging.getLogger("runner").addHandler(warnings := _Warnings())
    terminal.out.print(f"\nJob {number}", style="bold")
    try:
        progress.tell_result(_train(order, sweep, job))
        return Note("finished", None, warnings.messages), True
    except KeyboardInterrupt:
        return Note("interrupted", None, warnings.messages), False
    except (UsageError, TrainingError) as error:
        terminal.error(text := without_password(str(error)))
        refused = isinstance(error, UsageError)
        return Note("refused" if refused else "failed", text, warnings.messages), True
    except (Exception, SystemExit) as error:
        terminal.err.print(without_password(traceback.format_exc()), end="")
        text = without_password(f"{type(error).__name__}: {error}")
        return Note("failed", text, warnings.messages), False  # CUDA's errors stay with a process


def _train(order: Order, sweep: SweepFolder, job: JobFiles) -> Result:
    @contextlib.contextmanager
    def display(loop: "Loop") -> Iterator[None]:
        # Fewer threads would round differently, so a job waits for the cores that it wants.
        threads = int(loop.arithmetic["thread count"])
        with cores.reserved(threads, sweep.core_locks, order.slots), progress.show(loop):
            yield

    plan, run, changed = job.plan(), job.run(), sweep.settings()["changes"]
    if not run.exists():
        config: dict[str, Any] = passwords.restored(plan.config())
        changes.apply(config, changed)
        new = Job(
            config,
            run.path,
            plan.overrides,
            plan.name,
            plan.preset,
            order.project,
            sweep.path,
            plan.passwords,
        )
        return launch.start(new, display)
    if run.about()["overrides"] != plan.overrides:
        raise UsageError(f"{run.path} holds another run. Move it away, and resume the sweep.")
    return launch.resume(SavedRun(run), changed, display, list(passwords.known().values()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
