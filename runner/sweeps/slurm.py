"""Submits a sweep's jobs to SLURM, and knows which of them it still has.

Hydra's launcher sends one array however large, gives up at the first job that dies, and tells
nobody what it has queued. So submitit is called directly, with that launcher's settings.
"""

import contextlib
import logging
import math
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from runner.core.files import read_json, write_json
from runner.sweeps.folder import ENDED, JobFiles, JobStatus, SweepFolder
from runner.sweeps.worker import JobTask

log = logging.getLogger(__name__)

_LARGEST_ARRAY = 1000  # SLURM's default allows 1,001
_ASK_EVERY = 30.0  # seconds. All of a cluster's users share its controller.
_USERS_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class _Requeueable:
    task: JobTask
    variables: dict[str, str]

    def __call__(self, number: int) -> None:
        os.environ.update(self.variables)
        self.task.run(number)

    def checkpoint(self, number: int) -> Any:
        """Return what submitit is to requeue at a time-out."""
        return submitit.helpers.DelayedSubmission(self, number)


class SlurmQueue:
    """The sweep's jobs that are waiting or running under SLURM, an earlier command's too.

    `settings` are those of `hydra.launcher`, and each job gets `variables` in its environment.
    """

    def __init__(
        self, sweep: SweepFolder, settings: dict[str, Any], task: JobTask, variables: dict[str, str]
    ) -> None:
        self._sweep, self._task = sweep, _Requeueable(task, variables)
        common = {field.name for field in fields(BaseQueueConf)}
        self._settings = {
            key if key in common else f"slurm_{key}": value
            for key, value in settings.items()
            if key != "_target_"
        }
        self._folder = self._settings.pop("submitit_folder")
        self._timeouts = self._settings.pop("slurm_max_num_timeout")
        cluster = settings["additional_parameters"].get("clusters")
        self._where = [f"--clusters={cluster}"] if cluster else []
        saved = read_json(sweep.queue_file)["ids"] if sweep.queue_file.exists() else {}
        self._ids: dict[int, str] = {int(number): name for number, name in saved.items()}
        self._asked_at = self._refused_at = -math.inf
        self._most_queued = math.inf
        limits = _output("scontrol", *self._where, "show", "config") or ""
        sizes = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", limits)
        self._array_size = max(1, min([_LARGEST_ARRAY, *map(int, sizes)]))

    def room(self, busy: int) -> int:
        """Return how many jobs to submit now, beside so many that have not ended."""
        if time.monotonic() - self._refused_at < _ASK_EVERY:
            return 0
        # SLURM throttles each array by itself, and the user's limit is meant for them all.
        parallel = self._settings["slurm_array_parallelism"] - busy if busy else math.inf
        return int(min(self._array_size, parallel, self._most_queued - busy))

    def submit(self, numbers: Sequence[int]) -> None:
        """Submit these jobs as one array, without waiting for them."""
        executor = submitit.AutoExecutor(
            self._folder, cluster="slurm", slurm_max_num_timeout=self._timeouts
        )
        executor.update_parameters(**self._settings)
        try:
            with _outside_this_allocation():
                submitted = executor.map_array(self._task, numbers)
        except submitit.core.utils.FailedJobError as error:
            # A cluster may limit the jobs that one user has in its queue.
            if not (busy := sum(self.has(self._sweep.job(n)) for n in list(self._ids))):
                raise
            if self._most_queued == math.inf:
                log.warning(f"SLURM takes no more jobs, so the rest wait for some to end. {error}")
            self._most_queued, self._refused_at = busy, time.monotonic()
            return
        self._most_queued += 1  # the refusal may have had another cause, which has passed
        self._ids |= {n: job.job_id for n, job in zip(numbers, submitted, strict=True)}
        self._save()

    def has(self, job: JobFiles) -> bool:
        """Return whether SLURM has this job, and is yet to see it through."""
        if job.number in self._ids and time.monotonic() - self._asked_at >= _ASK_EVERY:
            self._forget_those_gone()
        return job.number in self._ids and job.state() not in ENDED

    def withdraw(self) -> None:
        """Cancel the jobs that are waiting. Those that run are left to save and stop."""
        if arrays := {name.partition("_")[0] for name in self._ids.values()}:
            _output("scancel", *self._where, "--state=PENDING", *sorted(arrays))

    def _forget_those_gone(self) -> None:
        mine = "--all", "--array", "--noheader", "--format=%i", f"--user={os.getuid()}"
        answer = _output("squeue", *self._where, *mine)
        self._asked_at, listed = time.monotonic(), set((answer or "").split())
        for number, name in list(self._ids.items()):
            submitted = submitit.SlurmJob[None](self._folder, name)
            # While the controller is away, only a result or the accounts say that a job is over.
            if submitted.done() if answer is None else name not in listed:
                del self._ids[number]
                if (job := self._sweep.job(number)).status() is None:
                    why = f"SLURM's job {name} ended before it began. See {submitted.paths.folder}"
                    job.write_status(JobStatus("killed", why))
        self._save()

    def _save(self) -> None:
        write_json(self._sweep.queue_file, {"ids": self._ids})


def _output(*command: str) -> str | None:
    """Return what one of SLURM's commands prints, or None if it fails."""
    # The user's default filters could hide a job that is there.
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, env=variables, stderr=subprocess.DEVNULL, errors="replace", timeout=120
        )
    return None


@contextlib.contextmanager
def _outside_this_allocation() -> Iterator[None]:
    """If the sweep is itself one of SLURM's jobs, keep its limits from those that it submits."""
    is_job = "SLURM_JOB_ID" in os.environ
    kept = {k: v for k, v in os.environ.items() if k.startswith(_USERS_VARIABLES) or not is_job}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield
