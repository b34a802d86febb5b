"""Hydra's launchers, given nothing but the numbers of the jobs."""

import copy
import os
from collections.abc import Sequence
from multiprocessing import resource_tracker
from typing import Any

from hydra.conf import HydraConf
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.config.messages import plain_errors
from runner.core.cores import core_ids
from runner.core.errors import UsageError
from runner.core.signals import ctrl_c_blocked
from runner.sweeps.job import JobOptions
from runner.sweeps.multirun import Multirun
from runner.sweeps.worker import JobTask, close_process, exit_with

_KINDS = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
    "RayLauncher": "ray",
}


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
        self.submit_limit = cores if self.kind == "submitit_local" else None
        works_here = self.kind in ("basic", "joblib") and self.parallel_jobs == 1
        self.shows_jobs = works_here and not logs_jobs
        has_local_workers = self.parallel_jobs is not None and not works_here
        self._options = JobOptions(
            sweep=multirun.folder.path,
            project=multirun.project,
            logged=not self.shows_jobs,
            slots=self.parallel_jobs or 0,
            owner=os.getpid() if has_local_workers else None,
        )

    def launch(self, numbers: Sequence[int]) -> None:
        """Run these jobs, and return when they have ended. If it raises, some may still run."""
        nothing: Any = _NothingToCompose()
        launcher: Any = Plugins.instance().instantiate_launcher(
            HydraContext(nothing, nothing), JobTask(self._options), self._config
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
    folder = str(multirun.folder.jobs).replace("${", r"\${")
    hydra = OmegaConf.structured(HydraConf)
    hydra.defaults, hydra.output_subdir = [], None
    hydra.sweep.dir, hydra.sweep.subdir = folder, "."
    hydra.job.name, hydra.job.chdir = theirs.job.name, False
    for key in ("launcher", "hydra_logging", "job_logging"):
        hydra[key] = OmegaConf.to_container(theirs[key], resolve=True)
    hydra.job.env_set = OmegaConf.to_container(theirs.job.env_set, resolve=True)
    return OmegaConf.create({"hydra": hydra, "job": None})


def _start_resource_trackers() -> None:
    """Each unblocks Ctrl-C as it starts. Left to joblib, that would expose the workers to it."""
    from joblib.externals.loky.backend import resource_tracker as joblib_tracker

    with ctrl_c_blocked():  # which restores the signal mask on exit
        resource_tracker.ensure_running()
        joblib_tracker.ensure_running()


def _check(kind: str, settings: DictConfig) -> None:
    if kind == "joblib" and settings.n_jobs == 0:
        raise UsageError("hydra.launcher.n_jobs=0: give a number of jobs, or -1 for one per core.")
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
