"""A run's checkpoints: the newest few hold everything, and the best holds an agent."""

import contextlib
import logging
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from runner.core.errors import UsageError
from runner.runs.archive import DamagedError, decoding, load_tree, save_tree
from runner.runs.blocks import BlockStore
from runner.runs.folder import RunFolder

log = logging.getLogger(__name__)

_INTERIM = "-interim.npz"  # it sorts before a lasting checkpoint of its step
_KEPT_PER_DELETED = 4  # so unused blocks add a quarter at most


class Best(NamedTuple):
    """An agent's step, its value of `trainer.best_metric`, and its test return."""

    step: int
    score: float | None
    test_return: float | None


class Checkpoints:
    """Writes, lists and loads the checkpoints in a run's folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._blocks = BlockStore(folder.checkpoints / "blocks")
        self._lasting: deque[Path] | None = None  # oldest first; read at the first save
        self._interim: set[Path] = set()
        self._deleted = 0  # checkpoints whose blocks may still be there

    def files(self) -> list[Path]:
        """Return the checkpoints' files, oldest first."""
        return sorted(self._folder.checkpoints.glob("step-*.npz"))

    def _file(self, step: int) -> Path:
        return self._folder.checkpoints / f"step-{step:012d}.npz"

    def save(self, step: int, state: dict[str, Any], keep: int, *, interim: bool = False) -> Path:
        """Write a checkpoint, delete all but the newest `keep`, and return its file.

        An `interim` one does not count among those, and lasts only until the next of any kind.
        """
        file = self._file(step)
        if interim:
            file = file.with_name(file.stem + _INTERIM)
        self._folder.checkpoints.mkdir(exist_ok=True)
        trainer, names = dict(state["trainer"]), list[str]()
        if "buffer" in trainer:
            trainer["buffer"], names = self._blocks.store(trainer["buffer"])
        save_tree(file, {**state, "trainer": trainer, "block_files": names})
        self._prune(file, names, keep)
        return file

    def _prune(self, newest: Path, its_blocks: list[str], keep: int) -> None:
        """Delete the checkpoints that `newest` has outdated, and in time the blocks of those.

        Only now and then is the folder read, so that a save costs the same however many stay.
        """
        is_first = self._lasting is None
        if self._lasting is None:
            files = [file for file in self.files() if file != newest]
            self._lasting = deque(file for file in files if not file.name.endswith(_INTERIM))
            self._interim = set(files) - set(self._lasting)
        outdated, self._interim = self._interim - {newest}, set()
        if newest.name.endswith(_INTERIM):
            self._interim.add(newest)
        elif not self._lasting or self._lasting[-1] != newest:
            self._lasting.append(newest)
        while len(self._lasting) > keep:
            outdated.add(self._lasting.popleft())
        for file in outdated:
            file.unlink(missing_ok=True)
        self._deleted += len(outdated)
        if is_first or _KEPT_PER_DELETED * self._deleted >= len(self._lasting):
            self._deleted = 0
            self._blocks.keep_only({*its_blocks, *self._blocks_of_others(newest)})

    def _blocks_of_others(self, newest: Path) -> set[str]:
        names = set[str]()
        for other in set(self._folder.checkpoints.rglob("step-*.npz")) - {newest}:
            with contextlib.suppress(DamagedError):
                names.update(load_tree(other, only=("block_files",))["block_files"])
        return names

    def save_best(self, best: Best, agent: dict[str, Any]) -> None:
        """Write the best agent's file."""
        save_tree(self._folder.best_file, best._asdict() | {"agent": agent})

    def best(self) -> Best | None:
        """Return what is known of the best agent on file, if there is a sound one."""
        try:
            best = load_tree(self._folder.best_file)
        except DamagedError:
            return None
        return Best(best["step"], best["score"], best.get("test_return", best["score"]))

    def load(self, file: Path) -> dict[str, Any]:
        """Return a checkpoint's state, or raise DamagedError."""
        state = load_tree(file)
        with decoding(file):
            state["trainer"] = self._blocks.open(state["trainer"], state["block_files"])
        return state

    def load_newest(self, up_to: int | None = None) -> dict[str, Any] | None:
        """Return the newest checkpoint that is sound. None if the run never wrote one."""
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
        """Move later checkpoints away, since their history is about to be written again."""
        self._lasting = None
        for file in self.files():
            if file > self._file(step):
                aside = file.parent / "set-aside"
                aside.mkdir(exist_ok=True)
                file.replace(aside / file.name)
                log.warning("%s was moved to %s.", file.name, aside)
