"""Creates or reopens a sweep's folder, and runs its search there."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.config import changes
from runner.config.overrides import key_of
from runner.config.schema import Config, check_outline
from runner.config.sweeps.study import Study
from runner.config.values import with_changes
from runner.core.errors import UsageError, import_extra
from runner.core.files import write_json
from runner.core.trees import walk
from runner.launch import own_envs
from runner.runs import provenance
from runner.runs.folder import RunFolder, remove_if_empty
from runner.runs.result import Status
from runner.sweeps import passwords
from runner.sweeps.folder import JobFiles, JobStatus, Plan
from runner.sweeps.grid import GridSearch, GridSettings
from runner.sweeps.launchers import Launcher
from runner.sweeps.multirun import Multirun
from runner.sweeps.scheduler import Scheduler
from runner.tracking.feed import Feed

if TYPE_CHECKING:
    from runner.sweeps.tuning import OptunaSearch


@dataclass
class CommandOptions:
    """What Hydra does not pass on from the command line."""

    flags: list[str]
    resumes: bool = False
    changes: Sequence[str] = ()  # overrides that a resume applies to every job
    from_python: bool = False  # the process goes on after the sweep
    logs_jobs: bool = False  # even one at a time, since there is no terminal for their output


class Session:
    """One command's work on a sweep: its folder, its search, its launcher and its trackers."""

    def __init__(self, multirun: Multirun, options: CommandOptions) -> None:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise UsageError("torchrun starts one run. Leave out -m.")
        if os.name != "posix":
            raise UsageError("Sweeps need POSIX signals and pipes. On Windows, use WSL.")
        self._multirun, self._options, self.folder = multirun, options, multirun.folder
        self.search = _search(multirun)
        self._tunes = not isinstance(self.search, GridSearch)
        self.launcher = Launcher(multirun, logs_jobs=options.logs_jobs)
        self._feed: Feed | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Create or reopen the folder, and lock it for the block.

        A sweep that is refused, or all of whose jobs are, leaves the folder as it was.
        """
        folder = self.folder
        self._refuse_if_taken()
        plans = [] if folder.exists() else self._first_plans()
        with folder.owned():
            self._refuse_if_taken()  # by a process that was quicker
            if is_new := not folder.exists():
                self._create(plans)
            before = folder.settings()
            self._apply_changes(before["changes"])
            folder.stop_file.unlink(missing_ok=True)
            write_json(folder.result_file, {"status": "running"})
            try:
                yield
            finally:
                states = {job.state() for job in folder.planned_jobs()}
                if refused := states == {"refused"}:
                    folder.write_settings(**before)
                if refused and is_new:
                    self._remove()

    def run(self, on_change: Callable[[JobFiles, JobStatus], None]) -> None:
        """Run the search. `on_change` is called whenever a job's status changes."""

        def pass_on(job: JobFiles, status: JobStatus) -> None:
            # From here on, the trackers learn of it even if this process is killed.
            if self._feed is None and job.run().exists():
                self._tracker_feed().notify()
            on_change(job, status)

        try:
            self.search.run(Scheduler(self.folder, self.launcher, pass_on))
        finally:
            self.launcher.close(for_good=self._options.from_python)

    def swept(self) -> list[str]:
        """Return the overrides that have several values."""
        return self._multirun.swept()

    def has_runs(self) -> bool:
        """Return whether any job has made its run's folder."""
        return any(job.run().exists() for job in self.folder.planned_jobs())

    def end(self, status: Status) -> None:
        """Write the sweep's status, and wait for the trackers."""
        write_json(self.folder.result_file, {"status": status})
        if self.has_runs():
            self._tracker_feed().finish()

    def _tracker_feed(self) -> Feed:
        self._feed = self._feed or Feed(self.folder, passwords.shared())
        return self._feed

    def _refuse_if_taken(self) -> None:
        folder = self.folder
        if folder.is_sweep():
            about = folder.about()
            same = about["space"] == self._multirun.space and about["tunes"] == self._tunes
            plans = (job.plan() for job in folder.planned_jobs())
            if self._options.resumes or (same and all(map(self._multirun.is_unchanged, plans))):
                return
        # Files next to a lock file are the leftovers of a start that was killed.
        elif not folder.exists() and (
            folder.lock_file.exists() or not any(map(Path.exists, folder.own_files()))
        ):
            return
        other = "another sweep" if folder.is_sweep() else "other files"
        cure = f", or continue it with resume={folder.path}" if folder.exists() else ""
        raise UsageError(
            f"{folder.path} already holds {other}. Choose another hydra.sweep.dir{cure}."
        )

    def _first_plans(self) -> list[Plan]:
        plans = self.search.first_plans()
        for plan in plans if self._options.from_python else ():
            _refuse_what_only_the_caller_has(plan.config())
        if len({plan.subfolder for plan in plans}) < len(plans):
            raise UsageError("hydra.sweep.subdir gives two jobs one folder. Use ${hydra.job.num}.")
        for plan in plans:
            if RunFolder(path := self.folder.path / plan.subfolder).exists():
                raise UsageError(f"{path} already holds a run. Choose another hydra.sweep.dir.")
        return plans

    def _create(self, plans: list[Plan]) -> None:
        folder, multirun = self.folder, self._multirun
        shutil.rmtree(folder.jobs, ignore_errors=True)
        folder.jobs.mkdir()
        own_envs.save_named(folder.path, multirun.space, [plan.config() for plan in plans[:1]])
        for plan in plans:
            folder.job(plan.number).write_plan(plan)
        folder.write_settings(hydra=multirun.hydra_overrides, changes=[])
        folder.create(
            {
                "kind": "sweep",
                "name": " ".join(["tuning" if self._tunes else "sweep", *multirun.swept()]),
                "overrides": multirun.overrides,
                "space": multirun.space,
                "tunes": self._tunes,
                "flags": self._options.flags,
                "project": str(multirun.project),
                "trackers": plans[0].config()["tracker"],
                "versions": provenance.versions(),
                "git": provenance.git_state(),
            }
        )

    def _apply_changes(self, old_changes: list[str]) -> None:
        new = [word for word in self._options.changes if word not in old_changes]
        kept = [word for word in old_changes if key_of(word) not in map(key_of, new)]
        if new:
            self._check_changes(new, kept)
            for job in self.folder.planned_jobs():
                job.drop_status()  # none is finished any more
        self.folder.write_settings(hydra=self._multirun.hydra_overrides, changes=[*kept, *new])

    def _check_changes(self, new: list[str], kept: list[str]) -> None:
        if self._tunes:
            raise UsageError(
                f"{key_of(new[0])} cannot change in a study, whose trials must be comparable. "
                "For more trials, give hydra.sweeper.n_trials."
            )
        if both := set(map(key_of, self._multirun.swept())) & set(map(key_of, new)):
            raise UsageError(f"{min(both)} is swept, so it cannot change. Start a new sweep.")
        for job in self.folder.planned_jobs():
            if job.is_busy():
                raise UsageError(f"Job {job.number} is still running. Let it end, or stop it.")
            config, changed = with_changes(job.plan().config(), [*kept, *new])
            changes.check_resumable(changed)
            check_outline(config)

    def _remove(self) -> None:
        folder = self.folder
        for tree in (folder.jobs, folder.path / ".submitit", folder.path / own_envs.FOLDER):
            shutil.rmtree(tree, ignore_errors=True)
        for file in [*folder.own_files(), folder.lock_file]:
            file.unlink(missing_ok=True)
        remove_if_empty(folder.path, self._multirun.project)


def _refuse_what_only_the_caller_has(config: Config) -> None:
    """A job runs in a process of its own, without the caller's script or cells."""
    from runner.envs.own.fingerprint import is_registered_in_main

    for key, value in walk(config):
        if key.endswith("._target_") and str(value).startswith("__main__."):
            raise UsageError(
                f"{key}={value} is defined in this script or notebook, and a sweep's jobs cannot "
                "import it. Move it into a module. Only an env's class or factory is copied."
            )
        if key in ("env.id", "test_env.id") and value and is_registered_in_main(value):
            raise UsageError(
                f"{key}={value} is registered only in this script or notebook, and a sweep's "
                "jobs cannot find it. Give the env's class in its place."
            )


def _search(multirun: Multirun) -> "GridSearch | OptunaSearch":
    if multirun.sweeper_target.endswith(".BasicSweeper"):
        return GridSearch(multirun, GridSettings.check(multirun.sweeper, "hydra.sweeper"))
    if multirun.sweeper_target != f"{Study.__module__}.{Study.__name__}":
        raise UsageError(
            f"The sweeper {multirun.sweeper_target} cannot be resumed, so it is not supported. "
            "Use hydra/sweeper=basic or hydra/sweeper=optuna."
        )
    import_extra("optuna", "optuna", "hydra/sweeper=optuna")
    from runner.sweeps.tuning import OptunaSearch

    return OptunaSearch(multirun, Study.check(multirun.sweeper, "hydra.sweeper"))
