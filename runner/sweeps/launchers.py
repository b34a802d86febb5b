"""Hydra's launchers, given nothing but the numbers of the jobs."""

import contextlib
import copy
import functools
import hashlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from multiprocessing import resource_tracker
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.conf import HydraConf
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.config.compose import escaped
from runner.config.messages import plain_errors
from runner.core import signals, trees
from runner.core.cores import core_ids
from runner.core.errors import UsageError
from runner.engine.cpu.cache import cache_folder
from runner.sweeps.folder import JobFiles
from runner.sweeps.job import JobOptions
from runner.sweeps.limits import MOST_AT_A_TIME
from runner.sweeps.multirun import Multirun
from runner.sweeps.worker import JobTask, close_process, exit_with

if TYPE_CHECKING:
    from runner.sweeps.slurm import SlurmQueue

_KINDS = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
    "RayLauncher": "ray",
}
_MISREAD = re.compile(r"""[%\\'"\n]""")  # in a path, by submitit or by sbatch
_plain: Any = OmegaConf.to_container


class Launcher:
    """Starts jobs through the Hydra launcher that the config names."""

    def __init__(self, multirun: Multirun, *, logs_jobs: bool = False) -> None:
        with plain_errors(()):
            self._config = _bare_config(multirun)
        settings = self._config.hydra.launcher
        self.kind = _KINDS.get(name := settings._target_.rpartition(".")[2], name)
        _check(self.kind, settings)
        cores, asked = len(core_ids()), settings.n_jobs if self.kind == "joblib" else 1
        # How many jobs run at a time, where that is known. joblib counts back from -1.
        self.parallel_jobs: int | None = {
            "basic": 1,
            "joblib": asked if asked > 0 else max(1, cores + 1 + asked),
            "submitit_local": cores,
        }.get(self.kind)
        # submitit's local executor starts at once all that it is given.
        self._submit_limit = cores if self.kind == "submitit_local" else sys.maxsize
        if self.kind == "joblib":  # whose own count of the cores misses most limits
            settings.n_jobs = self.parallel_jobs
        self._sweep, self._variables = multirun.folder, _variables(self._config)
        threads = self._variables.get("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", ""))
        works_here = self.kind in ("basic", "joblib") and self.parallel_jobs == 1
        self.shows_jobs = works_here and not logs_jobs
        has_local_workers = self.parallel_jobs is not None and not works_here
        self._options = JobOptions(
            sweep=multirun.folder.path,
            project=multirun.project,
            logged=not self.shows_jobs,
            slots=self.parallel_jobs or 0,
            owner=os.getpid() if has_local_workers else None,
            threads=threads if self.kind in ("joblib", "ray") else None,
        )

    @functools.cached_property
    def _slurm(self) -> "SlurmQueue | None":
        if self.kind != "submitit_slurm":
            return None
        from runner.sweeps.slurm import SlurmQueue

        settings = _plain(self._with_plain_folder().hydra.launcher, resolve=True)
        return SlurmQueue(self._sweep, settings, JobTask(self._options), self._variables)

    def _with_plain_folder(self) -> DictConfig:
        """Return the config, with a path to submitit's folder that it cannot misread."""
        config = copy.deepcopy(self._config)
        if self.kind.startswith("submitit"):
            folder = Path(
                os.path.abspath(os.path.expanduser(config.hydra.launcher.submitit_folder))
            )
            for known in (self._sweep.path, self._options.project):
                if folder.is_relative_to(known) and _MISREAD.search(str(known)):
                    folder = _link_to(known) / folder.relative_to(known)
            config.hydra.launcher.submitit_folder = escaped(str(folder))
        return config

    def room(self, busy: int) -> int:
        """Return how many jobs it can be given now, beside so many that have not ended."""
        return self._slurm.room(busy) if self._slurm else self._submit_limit - busy

    def has_queued(self, job: JobFiles) -> bool:
        """Return whether a cluster has this job, so that it must not be sent again."""
        return self._slurm is not None and self._slurm.has(job)

    def withdraw(self) -> None:
        """Take the jobs that are waiting out of a cluster's queue."""
        if self._slurm:
            self._slurm.withdraw()

    def launch(self, numbers: Sequence[int]) -> None:
        """Start these jobs. Unless SLURM queues them, return when they have ended.

        If it raises, some may still run.
        """
        if self._slurm:
            self._slurm.submit(numbers)
            return
        nothing: Any = _NothingToCompose()
        launcher: Any = Plugins.instance().instantiate_launcher(
            HydraContext(nothing, nothing), JobTask(self._options), self._with_plain_folder()
        )
        if self.kind == "joblib" and self._options.owner:
            _start_resource_trackers()
            # Workers that get no job must outlive a signal too, or joblib kills those that did.
            launcher.joblib.update(initializer=exit_with, initargs=(self._options.owner,))
        for returned in launcher.launch([[f"job={number}"] for number in numbers], 0):
            _ = returned.return_value  # raises what the worker raised

    def close(self, *, for_good: bool = False) -> None:
        """End the job process of a launcher that works in this process.

        `for_good` ends joblib's workers too. It would keep them, with the modules that their jobs
        have imported, for the program's next use of joblib.
        """
        close_process()
        if for_good and self.kind == "joblib" and self._options.owner:
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor(reuse=True).shutdown(wait=False)


class _NothingToCompose:
    """Stands in for Hydra's config loader and callbacks, since the jobs are composed already."""

    def load_sweep_config(self, config: DictConfig, overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(config)
        config.job = int(overrides[0].removeprefix("job="))
        return config

    def on_job_start(self, **kwargs: Any) -> None: ...

    def on_job_end(self, config: DictConfig, job_return: JobReturn) -> None:
        job_return.cfg = job_return.hydra_cfg = None  # launchers keep these for every job


def _bare_config(multirun: Multirun) -> DictConfig:
    """Launchers pickle and log their config, so it has none of the user's values."""
    theirs = multirun.config.hydra
    folder = escaped(str(multirun.folder.jobs))
    hydra = OmegaConf.structured(HydraConf)
    hydra.defaults, hydra.output_subdir = [], None
    hydra.sweep.dir, hydra.sweep.subdir = folder, "."
    hydra.job.name, hydra.job.chdir = theirs.job.name, False
    for key in ("launcher", "hydra_logging", "job_logging"):
        hydra[key] = _resolved(theirs[key])
    hydra.job.env_set = _resolved(theirs.job.env_set)
    return OmegaConf.create({"hydra": hydra, "job": None})


def _resolved(section: DictConfig) -> Any:
    return trees.mapped(str, escaped, _plain(section, resolve=True))


def _variables(config: DictConfig) -> dict[str, str]:
    return {name: str(value) for name, value in config.hydra.job.env_set.items()}


def _link_to(folder: Path) -> Path:
    """Return a link to the folder, in the user's cache, which a cluster's nodes share as a rule."""
    link = cache_folder().with_name("links") / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(folder)
    except OSError as error:
        raise UsageError(
            f"submitit would misread the path {folder}, and no link to it can be made: {error}. "
            "Give hydra.launcher.submitit_folder=FOLDER/%j, with a plain path that jobs can see."
        ) from error
    return link


def _start_resource_trackers() -> None:
    """Each unblocks Ctrl-C as it starts. Left to joblib, that would expose the workers to it."""
    from joblib.externals.loky.backend import resource_tracker as joblib_tracker

    with signals.blocked([signal.SIGINT, *signals.NOTICES]):  # a notice would end them
        resource_tracker.ensure_running()
        joblib_tracker.ensure_running()


def _check(kind: str, settings: DictConfig) -> None:
    if kind == "joblib" and settings.n_jobs == 0:
        raise UsageError("hydra.launcher.n_jobs=0: give a number of jobs, or -1 for one per core.")
    if kind == "joblib" and settings.n_jobs > MOST_AT_A_TIME:
        raise UsageError(
            f"hydra.launcher.n_jobs={settings.n_jobs}: at most {MOST_AT_A_TIME:,} jobs run at a "
            "time on one machine. -1 is one for each core."
        )
    if kind == "submitit_slurm" and settings.array_parallelism < 1:
        raise UsageError("hydra.launcher.array_parallelism is the jobs at a time: give 1 or more.")
    if kind.startswith("submitit") and settings.nodes * settings.tasks_per_node > 1:
        raise UsageError(
            "A job is one process. Leave hydra.launcher.nodes and tasks_per_node at 1."
        )
    if kind == "ray":
        if not (settings.ray.init.get("address") or os.environ.get("RAY_ADDRESS")):
            raise UsageError(
                "Name the Ray cluster with hydra.launcher.ray.init.address=HOST:PORT. `local` "
                "starts one, and Ray then contacts cloud metadata addresses: see docs/clusters.md. "
                "On one machine, hydra/launcher=joblib is simpler."
            )
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
