"""A sweep's folder: what each job is to do, and how far it has got. It holds no path to itself."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml
from filelock import FileLock, Timeout

from runner.core.files import read_json, write_json
from runner.runs.folder import RunFolder
from runner.runs.result import Result

State = Literal["running", "finished", "failed", "refused", "interrupted", "killed"]
ENDED = ("finished", "failed", "refused")  # trying again at once would change nothing


@dataclass
class Plan:
    """A job, composed before it starts, so that no later edit of conf/ reaches it."""

    number: int
    overrides: list[str]
    subfolder: str
    name: str
    preset: str | None
    digest: str  # of the config before interpolation, to tell whether conf/ has changed
    config_text: str  # YAML, since JSON would turn a key that is a number into text
    trial: dict[str, Any] | None = None  # its number and its values, in a study
    passwords: dict[str, str | None] = field(default_factory=dict)  # what the config lacks

    def config(self) -> dict[str, Any]:
        """Return the job's config."""
        return dict(yaml.safe_load(self.config_text))


@dataclass
class JobStatus:
    """The state that a job last reported, with its error and its warnings."""

    state: State
    error: str | None = None
    warnings: list[str] = field(default_factory=list)


class JobFiles:
    """One job's plan, status, lock and log.

    Jobs run side by side, and on several machines, so no two share a file.
    """

    def __init__(self, sweep: "SweepFolder", number: int) -> None:
        self.number = number
        self._plan_file = sweep.jobs / f"{number}.json"
        self._status_file = sweep.jobs / f"{number}.state.json"
        self.lock_file = sweep.jobs / f".{number}.lock"
        self.log_file = sweep.jobs / f"{number}.log"
        self._sweep = sweep

    def is_planned(self) -> bool:
        return self._plan_file.exists()

    def plan(self) -> Plan:
        return Plan(**read_json(self._plan_file))

    def write_plan(self, plan: Plan) -> None:
        write_json(self._plan_file, asdict(plan))

    def run(self) -> RunFolder:
        """Return the folder of the job's run."""
        return RunFolder(self._sweep.path / self.plan().subfolder)

    def result(self) -> Result | None:
        """Return its run's result so far, or None if it has not begun."""
        run = self.run()
        return run.result() if run.exists() else None

    def step(self) -> int:
        """Return how far its run has got."""
        result = self.result()
        return (result.env_steps or result.gradient_steps) if result else 0

    def status(self) -> JobStatus | None:
        """Return what it last reported, or None if it is yet to be started."""
        try:
            return JobStatus(**read_json(self._status_file))
        except FileNotFoundError:
            return None

    def state(self) -> State | None:
        status = self.status()
        return status.state if status else None

    def write_status(self, status: JobStatus) -> None:
        write_json(self._status_file, asdict(status))

    def drop_status(self) -> None:
        """Mark it as yet to be started."""
        self._status_file.unlink(missing_ok=True)

    def is_finished(self) -> bool:
        """Return whether it has finished. A job whose run was deleted is to be done again."""
        result = self.result() if self.state() == "finished" else None
        return result is not None and result.status == "finished"

    def is_training(self) -> bool:
        """Return whether a process is training its run."""
        run = self.run()
        return run.exists() and run.is_owned()

    def is_busy(self) -> bool:
        """Return whether a process is working on it, even one that outlived an earlier launch."""
        try:
            with FileLock(self.lock_file, timeout=0):
                return self.is_training()
        except Timeout:
            return True


class SweepFolder(RunFolder):
    """The files of a sweep. In the trackers, it is the parent of its jobs' runs."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.jobs = self.path / "jobs"
        self.stop_file = self.jobs / ".stop"  # reaches the jobs under any launcher
        self.core_locks = self.jobs / ".cores"  # and those of GPUs
        self.queue_file = self.jobs / "slurm.json"  # SLURM's id of each job that it was given
        self.study_file = self.path / "study.db"
        self.best_experiment = self.path / "best.yaml"
        self.report_page = self.path / "report.html"
        self._settings_file = self.path / "sweep.json"

    def job(self, number: int) -> JobFiles:
        return JobFiles(self, number)

    def planned_jobs(self) -> list[JobFiles]:
        """Return the jobs that have a plan, in order."""
        numbers = (int(file.stem) for file in self.jobs.glob("*.json") if file.stem.isdigit())
        return [self.job(number) for number in sorted(numbers)]

    def settings(self) -> dict[str, list[str]]:
        """Return what a resume may change: the `hydra` overrides, and every job's `changes`."""
        return read_json(self._settings_file)

    def write_settings(self, *, hydra: list[str], changes: list[str]) -> None:
        write_json(self._settings_file, {"hydra": hydra, "changes": changes})

    def own_files(self) -> list[Path]:
        """Return what the sweep itself writes, beside its jobs' runs."""
        ours = [self.about_file, self.result_file, self._settings_file, self.study_file]
        return [*ours, self.best_experiment, self.report_page, self.jobs]
