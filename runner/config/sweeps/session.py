"""Opens a sweep's folder, new or old, and closes it again."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.config import changes
from runner.config.overrides import key_of
from runner.config.schema import check_outline
from runner.config.sweeps import passwords
from runner.config.sweeps.dispatch import Dispatcher
from runner.config.sweeps.folder import JobFiles, Note, Plan
from runner.config.sweeps.grid import Grid
from runner.config.sweeps.launchers import Launcher
from runner.config.sweeps.multirun import Multirun
from runner.errors import UsageError, import_extra
from runner.files import write_json
from runner.runs import provenance
from runner.runs.folder import RunFolder, remove_if_empty
from runner.runs.result import Status
from runner.settings import check_settings
from runner.tracking.feed import Feed
from runner.tracking.uris import without_password

if TYPE_CHECKING:
    from runner.config.sweeps.study import Study


@dataclass
class Request:
    """What Hydra does not pass on from the command line."""

    flags: list[str]
    resumes: bool = False
    changes: Sequence[str] = ()  # to every job


class Session:
    def __init__(self, multirun: Multirun, request: Request, job_module: str) -> None:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise UsageError("torchrun starts one run. Leave out -m.")
        if os.name != "posix":
            raise UsageError("Sweeps need POSIX signals and pipes. On Windows, use WSL.")
        self._multirun, self._request, self.folder = multirun, request, multirun.folder
        self.search = _search(multirun)
        self.launcher = Launcher(multirun, job_module)
        self._space = [without_password(word) for word in multirun.space]
        self._feed: Feed | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """A sweep that is refused, or all of whose jobs are, leaves the folder as it was."""
        folder = self.folder
        self._refuse_if_taken()
        plans = [] if folder.exists() else self._first_plans()
        with folder.owned():
            self._refuse_if_taken()  # by a process that was quicker
            if is_new := not folder.exists():
                self._create(plans)
            before = folder.settings()
            self._take_settings(before["changes"])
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

    def run(self, on_news: Callable[[JobFiles, Note], None]) -> None:
        def pass_on(job: JobFiles, note: Note) -> None:
            # From here on, the trackers learn of it even if this process is killed.
            if self._feed is None and job.run().exists():
                self._tracker_feed().notify()
            on_news(job, note)

        try:
            self.search.run(Dispatcher(self.folder, self.launcher, pass_on))
        finally:
            self.launcher.close()

    def has_runs(self) -> bool:
        return any(job.run().exists() for job in self.folder.planned_jobs())

    def end(self, status: Status) -> None:
        write_json(self.folder.result_file, {"status": status})
        if self.has_runs():
            self._tracker_feed().finish()

    def _tracker_feed(self) -> Feed:
        self._feed = self._feed or Feed(self.folder, list(passwords.known().values()))
        return self._feed

    def _refuse_if_taken(self) -> None:
        folder = self.folder
        if folder.is_sweep():
            about = folder.about()
            same = about["space"] == self._space and about["tunes"] != isinstance(self.search, Grid)
            plans = (job.plan() for job in folder.planned_jobs())
            if self._request.resumes or (same and all(map(self._multirun.is_unchanged, plans))):
                return
        # Beside the lock, they are what is left of a start that was killed.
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
        for plan in plans:
            folder.job(plan.number).write_plan(plan)
        folder.write_settings(hydra=multirun.hydra_overrides, changes=[])
        swept = [str(each.input_line) for each in multirun.parsed() if each.is_sweep_override()]
        tunes = not isinstance(self.search, Grid)
        folder.create(
            {
                "kind": "sweep",
                "name": without_password(" ".join(["tuning" if tunes else "sweep", *swept])),
                "overrides": [without_password(word) for word in multirun.overrides],
                "space": self._space,
                "tunes": tunes,
                "flags": self._request.flags,
                "project": str(multirun.project),
                "trackers": plans[0].config()["tracker"],
                "versions": provenance.versions(),
                "git": provenance.git_state(),
            }
        )

    def _take_settings(self, old_changes: list[str]) -> None:
        new = [word for word in self._request.changes if word not in old_changes]
        kept = [word for word in old_changes if key_of(word) not in map(key_of, new)]
        if new:
            self._check_changes(new, kept)
            for job in self.folder.planned_jobs():
                job.drop_note()  # none is finished any more
        self.folder.write_settings(hydra=self._multirun.hydra_overrides, changes=[*kept, *new])

    def _check_changes(self, new: list[str], kept: list[str]) -> None:
        if not isinstance(self.search, Grid):
            raise UsageError(
                f"{key_of(new[0])} cannot change in a study, whose trials must compare. "
                "For more trials, give hydra.sweeper.n_trials."
            )
        swept = {each.key_or_group for each in self._multirun.parsed() if each.is_sweep_override()}
        if both := swept & set(map(key_of, new)):
            raise UsageError(f"{min(both)} is swept, so it cannot change. Start a new sweep.")
        for job in self.folder.planned_jobs():
            if job.is_busy():
                raise UsageError(f"Job {job.number} is still running. Let it end, or stop it.")
            config = job.plan().config()
            changes.check_resumable(changes.apply(config, [*kept, *new]))
            check_outline(config)

    def _remove(self) -> None:
        folder = self.folder
        for tree in (folder.jobs, folder.path / ".submitit"):
            shutil.rmtree(tree, ignore_errors=True)
        for file in [*folder.own_files(), folder.lock_file]:
            file.unlink(missing_ok=True)
        remove_if_empty(folder.path, self._multirun.project)


def _search(multirun: Multirun) -> "Grid | Study":
    kind: Any = Grid
    if multirun.sweeper_target == "runner.config.sweeps.study.Study":
        import_extra("optuna", "optuna", "hydra/sweeper=optuna")
        from runner.config.sweeps.study import Study as kind  # noqa: N813
    elif not multirun.sweeper_target.endswith(".BasicSweeper"):
        raise UsageError(
            f"The sweeper {multirun.sweeper_target} cannot be resumed, so it is not supported. "
            "Use hydra/sweeper=basic or hydra/sweeper=optuna."
        )
    search: Grid | Study = kind(
        multirun, **check_settings(kind, multirun.sweeper, "hydra.sweeper", 1)
    )
    return search
