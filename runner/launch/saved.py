"""Finding a run, and opening what it saved."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from runner.config.passwords import with_passwords
from runner.config.schema import Config, check_outline
from runner.config.sources import make_importable
from runner.core.errors import UsageError
from runner.core.files import write_text
from runner.launch import own_envs
from runner.runs.folder import RunFolder
from runner.tracking import wandb_artifacts
from runner.tracking.mlflow_store import folder_of


def save_config(folder: RunFolder, config: Config) -> None:
    """Write the run's config.yaml."""
    write_text(folder.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


@dataclass
class SavedRun:
    """A run's folder, and the checkpoint in it that the user named, if any."""

    folder: RunFolder
    checkpoint: Path | None = None  # where the user named one

    @classmethod
    def find(cls, name: str | os.PathLike[str]) -> "SavedRun":
        """Find a run by its folder, one of its checkpoints, its MLflow id, or a W&B artifact."""
        if str(name).startswith(wandb_artifacts.SCHEME):
            name = wandb_artifacts.fetch(str(name))
        path = Path(name).expanduser().absolute()
        if not path.exists() and re.fullmatch(r"[0-9a-f]{32}", str(name)):
            path = folder_of(str(name))
        if path.is_file() and RunFolder(path.parent.parent).exists():
            return cls(RunFolder(path.parent.parent), path)
        if not RunFolder(path).exists():
            state = "is not a run's folder" if path.exists() else "does not exist"
            raise UsageError(f"{path} {state}. Runs are in outputs/ENV/POLICY/TIME-ID.")
        return cls(RunFolder(path))

    def as_saved(self) -> dict[str, Any]:
        """Return config.yaml as it stands, which lacks any key that was added since."""
        file = self.folder.config_file
        if self.folder.is_sweep():
            raise UsageError(f"{self.folder.path} is a sweep. Name one of the runs in it.")
        try:
            config = yaml.safe_load(file.read_bytes())
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise UsageError(f"{file} cannot be read: {error}") from error
        if not isinstance(config, dict):
            raise UsageError(f"{file} is damaged: it holds no settings. Put back a copy of it.")
        return config

    def config(self) -> dict[str, Any]:
        """Return the checked config, and make the modules and the envs that it names findable."""
        saved = self.as_saved()
        try:
            config = check_outline(saved)
        except UsageError as error:
            raise UsageError(f"{self.folder.config_file} is not sound: {error}") from error
        make_importable(Path.cwd())
        make_importable(Path(self.folder.about()["project"]), first=True)
        own_envs.register_from(self.folder.path)
        return config

    def with_passwords(self, config: Config, *sections: str) -> dict[str, Any]:
        """Return the run's config with these sections' passwords, or name one that is missing."""
        return with_passwords(config, self.folder.about().get("passwords", {}), sections)[0]

    def file(self, which: str = "best") -> Path:
        """Return the file that holds the agent. A checkpoint that was named wins over `which`."""
        from runner.runs.checkpoints import Checkpoints

        if which not in ("best", "last"):
            raise UsageError(f"checkpoint must be 'best' or 'last', not {which!r}.")
        files = [self.folder.best_file] if which == "best" else Checkpoints(self.folder).files()
        file = self.checkpoint or (files[-1] if files else None)
        if file is None or not file.exists():
            if which == "best" and Checkpoints(self.folder).files():
                raise UsageError(f"{file} is missing. {self.cure()}")
            raise UsageError(f"{self.folder.path} has no {which} checkpoint yet.")
        return file

    def cure(self) -> str:
        """Return the advice for a checkpoint that is damaged or missing."""
        return f"resume={self.folder.path} mends what it can, or name another of its checkpoints."
