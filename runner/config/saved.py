"""Finding a run, and opening what it saved."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from runner.config.passwords import put_back
from runner.config.schema import check_outline
from runner.config.sources import make_importable
from runner.errors import UsageError
from runner.files import write_text
from runner.runs.folder import RunFolder
from runner.tracking import wandb_artifacts
from runner.tracking.mlflow_store import folder_of
from runner.tracking.uris import without_password

if TYPE_CHECKING:
    from runner.policies import Policy

log = logging.getLogger(__name__)


def save_config(folder: RunFolder, config: dict[str, Any]) -> None:
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    write_text(folder.config_file, without_password(text))


@dataclass
class SavedRun:
    folder: RunFolder
    checkpoint: Path | None = None  # where the user named one

    @classmethod
    def find(cls, name: str | os.PathLike[str]) -> "SavedRun":
        """`name` is a run's folder, one of its checkpoints, its MLflow id, or a W&B artifact."""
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
        if self.folder.about().get("kind") == "sweep":
            raise UsageError(f"{self.folder.path} is a sweep. Name one of the runs in it.")
        try:
            config: dict[str, Any] = yaml.safe_load(file.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(f"{file} cannot be read: {error}") from error
        return config

    def config(self) -> dict[str, Any]:
        """Return the checked config, and make the modules that it names importable."""
        config = self.as_saved()
        check_outline(config)
        make_importable(Path.cwd())
        make_importable(Path(self.folder.about()["project"]), first=True)
        return config

    def add_passwords(self, config: dict[str, Any], *sections: str) -> None:
        """Complete these sections of the run's config, or name the password that is missing."""
        put_back(config, self.folder.about().get("passwords", {}), sections)

    def file(self, which: str = "best") -> Path:
        """Return the file that holds the agent. A checkpoint that was named wins over `which`."""
        from runner.runs.checkpoints import Checkpoints

        if which not in ("best", "last"):
            raise UsageError(f"checkpoint must be 'best' or 'last', not {which!r}.")
        files = [self.folder.best_file] if which == "best" else Checkpoints(self.folder).files()
        file = self.checkpoint or (files[-1] if files else None)
        if file is None or not file.exists():
            if which == "best" and Checkpoints(self.folder).files():
                raise UsageError(f"{file} is missing. {self._cure()}")
            raise UsageError(f"{self.folder.path} has no {which} checkpoint yet.")
        return file

    def _cure(self) -> str:
        return f"resume={self.folder.path} mends what it can, or name another of its checkpoints."

    def policy(self, which: str = "best") -> "Policy":
        """Return the saved policy, on the CPU."""
        import torch

        from runner.config.build import build_policy
        from runner.noise import GlobalStreams
        from runner.runs.archive import DamagedError, load_tree
        from runner.spaces.description import rebuild
        from runner.training.policy_state import PolicyState

        config, file = self.config(), self.file(which)
        self.add_passwords(config, "policy")
        try:
            agent = load_tree(file, only=("agent",))["agent"]
        except DamagedError as error:
            raise UsageError(f"{error}. {self._cure()}") from error
        spaces = rebuild(agent["observation_space"]), rebuild(agent["action_space"])
        with GlobalStreams.forked(0):  # the caller's generators are not for our initial weights
            policy = build_policy(config, *spaces, torch.device("cpu"))
        try:
            policy.load_state_dict(agent["weights"])
        except RuntimeError as error:
            raise UsageError(f"{file} does not fit the policy in config.yaml: {error}") from error
        if "state" in agent:  # so that it acts as it did in its test
            for reason in PolicyState(policy).load_state_dict(agent["state"], ()):
                log.warning(f"This agent may not act as it did in training: {reason}.")
        return policy
