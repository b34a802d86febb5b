"""A run's folder as a W&B artifact, and back."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from runner.core.errors import UsageError, import_extra
from runner.core.files import write_json
from runner.runs.folder import RunFolder

SCHEME = "wandb://"
_KIND = "checkpoint"


def import_wandb() -> Any:
    """Import W&B with its error reporting off."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    return import_extra("wandb", "wandb", "W&B")


def store(session: Any, folder: RunFolder, notes: dict[str, Any]) -> None:
    """Log all that a resume reads. W&B uploads only the files that an earlier version lacks."""
    artifact = import_wandb().Artifact(f"run-{session.id}", _KIND)
    with tempfile.TemporaryDirectory(prefix=".artifact-", dir=folder.path) as name:
        # Training goes on, and removes old checkpoints. Links hold them while W&B copies them.
        snapshot, files = RunFolder(Path(name)), _files(folder)
        for file in files:
            link = snapshot.path / file.relative_to(folder.path)
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.hardlink_to(file)
            except OSError:
                shutil.copyfile(file, link)
        if files != _files(folder):
            raise OSError("a checkpoint was written while the one before was being stored")
        write_json(snapshot.tracking_file, folder.tracking() | {"wandb": notes})
        artifact.add_dir(name, skip_cache=True)
    session.log_artifact(artifact)


def _files(folder: RunFolder) -> list[Path]:
    parts = (folder.checkpoints, folder.path / "ranks", folder.path / "env_code")
    below = [file for part in parts for file in part.rglob("*")]
    kept = [
        file
        for file in below
        if file.is_file() and not file.name.startswith(".") and file.parent.name != "set-aside"
    ]
    main = [folder.about_file, folder.config_file, folder.result_file, folder.metrics_file]
    return [*main, *sorted(kept)]


def fetch(address: str) -> Path:
    """Download an artifact, and return its folder. What was trained there since is kept."""
    name = address.removeprefix(SCHEME)
    if not re.fullmatch(r"([^/:]+/){1,2}[^/:]+:[^/:]+", name):
        raise UsageError(f"{address}: write {SCHEME}ENTITY/PROJECT/run-ID:latest, or :vN.")
    wandb = import_wandb()
    try:
        artifact = wandb.Api().artifact(name, _KIND)
        path = Path("outputs", "wandb", re.sub(r"[^\w-]", "-", artifact.name.partition(":")[0]))
        path = path.absolute() / re.sub(r"\W", "-", artifact.version)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
                artifact.download(str(Path(scratch, "run")), skip_cache=True)
                Path(scratch, "run").rename(path)
    except (wandb.Error, ValueError, OSError) as error:
        raise UsageError(
            f"{address} cannot be fetched ({error}). Check the name, and run `wandb login`."
        ) from error
    return path
