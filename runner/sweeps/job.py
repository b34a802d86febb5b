"""The process in which a sweep's jobs train, one after another. A launcher's worker starts it."""

import contextlib
import gc
import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from runner.config.compose import Job
from runner.config.sources import make_importable
from runner.config.values import with_changes
from runner.core import cores, gpus, signals
from runner.core.errors import ExplainedError, UsageError, describe_error
from runner.core.passwords import complete
from runner.core.workers import Parent
from runner.deploy.attachments import make_attachments
from runner.launch import own_envs, starting
from runner.launch.saved import SavedRun
from runner.sweeps import passwords
from runner.sweeps.folder import JobFiles, JobStatus, State, SweepFolder
from runner.terminal import console, pipes, progress

GRACE = 120.0  # seconds in which a job that was told to stop may save


@dataclass(frozen=True)
class JobOptions:
    """All that a job's process is told, beside the job's number."""

    sweep: Path
    project: Path
    logged: bool  # whether output goes to the job's log, or to the terminal
    slots: int  # jobs that the user wants at a time, even on fewer cores
    owner: int | None  # the sweep's process, where workers must not outlive it
    threads: str | None = None  # the user's OMP_NUM_THREADS, where the launcher replaces it


def train_jobs(parent: Parent) -> None:
    """Train each job that the launcher's worker sends, and answer with its status."""
    signals.stop_at_first_sigterm()
    pipes.outlive_readers()
    main_thread = threading.get_ident()
    with contextlib.suppress(KeyboardInterrupt):
        parent.exit_without_it(GRACE, lambda: signal.pthread_kill(main_thread, signal.SIGTERM))
        for options, number in parent.messages():
            answer = _train_job(options, number)
            with contextlib.suppress(OSError):  # the worker is gone, so SIGTERM is on its way
                parent.connection.send(answer)
            gc.collect()  # the run's buffer, before the next is made
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _train_job(options: JobOptions, number: int) -> tuple[JobStatus, bool]:
    """Train one job. Return its status, and whether this process is fit for another."""
    sweep = SweepFolder(options.sweep)
    job = sweep.job(number)
    if options.logged:
        with job.log_file.open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
    warnings = console.show_log().warnings
    reached: State = "interrupted"
    try:
        console.out.print(f"\nJob {number}", style="bold")
        with gpus.shared_through(sweep.core_locks), _open(options, sweep, job) as launch:
            # Compiled code gives the same numbers on fewer threads, and whole jobs scale better.
            team = launch.loop.trainer.parts.engine.team
            team.size = min(team.size, max(1, len(cores.core_ids()) // max(1, options.slots)))
            # Torch would round differently, so a job waits for the cores that torch wants.
            threads = max(team.size, int(launch.loop.numerics["thread count"]))
            with (
                cores.reserved(threads, sweep.core_locks, options.slots),
                progress.show(launch.loop),
            ):
                launch.loop.train()
            make_attachments(launch.folder)
        reached = "finished"
        progress.tell_result(launch.result())
        return JobStatus("finished", None, warnings), True
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the worker may be about to send another
        return JobStatus(reached, None, warnings), False
    except ExplainedError as error:
        console.error(text := str(error))
        state: State = "refused" if isinstance(error, UsageError) else "failed"
        return JobStatus(state, text, warnings), True
    except (Exception, SystemExit) as error:
        console.print_traceback(error)
        return JobStatus("failed", describe_error(error), warnings), False  # CUDA's errors persist


def _open(
    options: JobOptions, sweep: SweepFolder, job: JobFiles
) -> contextlib.AbstractContextManager[starting.Launch]:
    make_importable(options.project, first=True)
    own_envs.register_from(sweep.path)
    plan, run, changed = job.plan(), job.run(), sweep.settings()["changes"]
    if not run.exists():
        config, _ = with_changes(complete(plan.config(), passwords.shared()), changed)
        origin = plan.overrides, plan.name, plan.preset, options.project, sweep.path
        return starting.start(Job(config, run.path, *origin, plan.passwords))
    if run.about()["overrides"] != plan.overrides:
        raise UsageError(f"{run.path} holds another run. Move it away, and resume the sweep.")
    return starting.resume(SavedRun(run), changed, passwords.shared())
