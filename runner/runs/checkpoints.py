"""A run's checkpoints: the newest few hold everything, and the best holds an agent."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from runner.errors import UsageError
from runner.runs.archive import DamagedError, load_tree, save_tree
from runner.runs.blocks import BlockStore
from runner.runs.folder import RunFolder

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._blocks = BlockStore(folder.checkpoints / "blocks")

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self._folder.checkpoints.glob("step-*.npz"))

    def _file(self, step: int) -> Path:
        return self._folder.checkpoints / f"step-{step:012d}.npz"

    def save(self, step: int, state: dict[str, Any], keep: int) -> Path:
        self._folder.checkpoints.mkdir(exist_ok=True)
        trainer, names = dict(state["trainer"]), list[str]()
        if "buffer" in trainer:
            trainer["buffer"], names = self._blocks.store(trainer["buffer"])
        save_tree(self._file(step), {**state, "trainer": trainer, "block_files": names})
        for old in self.files()[:-keep]:
            old.unlink()
        for other in set(self._folder.checkpoints.rglob("step-*.npz")) - {self._file(step)}:
            with contextlib.suppress(DamagedError):
                names += load_tree(other, only=("block_files",))["block_files"]
        self._blocks.keep_only(set(names))
        return self._file(step)

    def save_best(self, step: int, score: float | None, agent: dict[str, Any]) -> None:
        save_tree(self._folder.best_file, {"step": step, "score": score, "agent": agent})

    def best(self) -> tuple[int, float | None] | None:
        """The step and the score of the best checkpoint, if there is a sound one."""
        try:
            best = load_tree(self._folder.best_file)
        except DamagedError:
            return None
        return best["step"], best["score"]

    def load(self, file: Path) -> dict[str, Any]:
        state = load_tree(file)
        state["trainer"] = self._blocks.open(state["trainer"], state["block_files"])
        return state

    def load_newest(self, up_to: int | None = None) -> dict[str, Any] | None:
        """The newest checkpoint that is sound. None if the run never wrote one."""
        files = [file for file in self.files() if up_to is None or file <= self._file(up_to)]
        for file in reversed(files):
            try:
                return self.load(file)
            except DamagedError as error:
                log.warning("%s", error)
                if file != files[0]:
                    log.warning("Falling back to the checkpoint before %s.", file.name)
        if files or self._folder.report().get("metrics_bytes"):
            raise UsageError(f"{self._folder.checkpoints} has no sound checkpoint to resume from.")
        return None

    def set_aside_after(self, step: int) -> None:
        """Later checkpoints belong to a history that is about to be written again."""
        for file in self.files():
            if file > self._file(step):
                aside = file.parent / "set-aside"
                aside.mkdir(exist_ok=True)
                file.replace(aside / file.name)
                log.warning("%s was moved to %s.", file.name, aside)
