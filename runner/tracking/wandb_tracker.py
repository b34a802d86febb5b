"""A run folder as a Weights & Biases run."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import NAMESPACE_URL, uuid5

from filelock import BaseFileLock, FileLock
from pydantic import Field

from runner.core.errors import require
from runner.core.settings import check_value
from runner.runs.folder import RunFolder
from runner.runs.metrics import read_points
from runner.tracking import wandb_artifacts, wandb_settings
from runner.tracking.base import Record, Tracker, metrics_in

_X_AXIS = "global_step"
# The process that W&B would describe is not the one that trains.
_SETTINGS = {
    "console": "off",
    "silent": True,
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_REMARKS = {
    "offline": "W&B is offline, so nothing was uploaded",
    "disabled": "W&B is disabled, so it was given nothing",
}
_Project = Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$", coerce_numbers_to_str=True)]


@dataclass
class _Session:
    run: Any
    lock: BaseFileLock
    offline: bool
    lines: int  # of metrics.jsonl, that W&B has
    stored: tuple[Path, int] | None = None  # the last checkpoint, and when it was written


_sessions: dict[Path, _Session] = {}  # each stays open while its folder's run trains


class WandB(Tracker):
    """Sends a run's settings, metrics and checkpoints to Weights & Biases.

    W&B's own step counts the record's lines, since two lines may share an env step.
    """

    def __init__(
        self,
        *,
        project: _Project | None,
        entity: str | None,
        mode: Literal["online", "offline", "disabled"] | None,
        checkpoints: bool,
        force_mode: bool | None = False,
    ) -> None:
        require("wandb", "wandb", "tracker=wandb")
        self._project, self._entity, self._checkpoints = project, entity, checkpoints
        self._mode, self._force_mode = mode, force_mode

    def resolved(self) -> dict[str, Any]:
        theirs = wandb_settings.read(Path())
        project = self._project or theirs.get("project", "runner")
        return {
            "project": check_value(_Project, project, "WANDB_PROJECT"),
            "entity": self._entity or theirs.get("entity"),
            "mode": self._mode or wandb_settings.mode_in(Path()),
        } | ({"force_mode": self._mode is not None} if self._force_mode is None else {})

    def mode_for(self, about: dict[str, Any]) -> str:
        """Return a run's mode as of now. W&B's settings can lower one that was not given."""
        # A run that is older than force_mode has only its command to tell.
        typed = f"tracker.wandb.mode={self._mode}" in (w.lstrip("+") for w in about["overrides"])
        if self._mode and (self._force_mode or typed):
            return self._mode
        theirs = map(wandb_settings.mode_in, (Path(about["project"]), Path()))
        return min(self._mode or "online", *theirs, key=wandb_settings.MODES.index)

    def send(self, record: Record, notes: dict[str, Any]) -> None:
        about, path = record.about, record.folder.path
        if about.get("kind") == "sweep":
            notes["group"] = f"{about['name'][:100].strip()} {about['id'][:6]}"
            return
        if record.is_copy_of(RunFolder(Path(notes.get("folder", path)))):
            notes.clear()
            notes["run_id"] = uuid5(NAMESPACE_URL, f"{about['id']}{path}").hex
        notes.update(run_id=notes.get("run_id", about["id"]), folder=str(path))
        state = [record.status, record.metrics_bytes]
        if path not in _sessions:
            mode = self.mode_for(about)
            notes["remark"] = _REMARKS.get(mode)
            owes_server = mode == "online" and notes.get("offline")
            if mode == "disabled" or (notes.get("closed") == state and not owes_server):
                return
            _sessions[path] = self._open(record, notes, mode)
        session = _sessions[path]
        try:
            self._feed(session, record, notes)
        except OSError:  # of the folder, so the session is sound
            raise
        except Exception:
            with contextlib.suppress(Exception):
                _close(path, 1)
            raise
        if record.status != "running":
            _close(path, int(record.status != "finished"))
            # Only now is it all written.
            notes.update(closed=state, lines=session.lines, offline=session.offline)

    def _open(self, record: Record, notes: dict[str, Any], mode: str) -> _Session:
        wandb, about = wandb_artifacts.import_wandb(), record.about
        project = Path(about["project"])
        theirs = wandb_settings.read(project)
        # Noted, so that a resume in another shell neither renames the run nor leaves its group.
        notes.setdefault("name", theirs.get("run_name", about["name"]))
        notes.setdefault("group", theirs.get("run_group", record.parent.get("group")))
        root = project / Path(theirs.get("root_dir", record.folder.path)).expanduser()
        server = {"base_url": theirs["base_url"]} if "base_url" in theirs else {}
        lock = FileLock(record.folder.path / ".wandb.lock", thread_local=False)
        if not _acquired(lock):
            raise ConnectionError("another process is feeding this run to W&B")
        try:
            run = wandb.init(
                entity=self._entity or notes.get("entity"),
                project=self._project,
                dir=root,
                id=notes["run_id"],
                name=notes["name"],
                group=notes["group"],
                mode=mode,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(**_SETTINGS, **server),
            )
            run.config.update(record.settings(), allow_val_change=True)
            run.define_metric(_X_AXIS, hidden=True)
            run.define_metric("*", step_metric=_X_AXIS)
            if not run.offline:
                notes.update(link=run.url, entity=run.entity)
            # Only the server knows what reached it before a kill.
            lines = notes.get("lines", 0) if run.offline else run.step
            return _Session(run, lock, run.offline, lines)
        except BaseException:
            lock.release()
            raise

    def _feed(self, session: _Session, record: Record, notes: dict[str, Any]) -> None:
        end = record.metrics_bytes
        for line, point in enumerate(read_points(record.folder.metrics_file, 0, end)):
            if line >= session.lines:
                values = {_X_AXIS: point["step"], **metrics_in(point)}
                session.run.log(values, step=line, commit=True)
                session.lines = line + 1
        session.run.summary.update(
            {"status": record.status}
            | {name: record.report.get(name) for name in ("best_return", "best_score")}
        )
        # Offline, every version would be a whole copy on this disk.
        due = record.status != "running" or not session.offline
        # Those by the clock come too often for a version each, and count only at the end.
        pattern = "step-*[0-9].npz" if record.status == "running" else "step-*.npz"
        newest = max(record.folder.checkpoints.glob(pattern), default=None)
        if not (self._checkpoints and due and newest):
            return
        if session.stored != (state := (newest, newest.stat().st_mtime_ns)):
            wandb_artifacts.store(session.run, record.folder, notes)
            session.stored = state


def _acquired(lock: BaseFileLock) -> bool:
    with contextlib.suppress(TimeoutError):
        lock.acquire(timeout=0)
    return lock.is_locked


def _close(path: Path, exit_code: int) -> None:
    session = _sessions.pop(path)
    try:
        session.run.finish(exit_code)
    finally:
        session.lock.release()
