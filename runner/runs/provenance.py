"""Which code a run came from."""

import platform
import subprocess
from importlib import metadata

_PACKAGES = ("runner", "torch", "numpy", "gymnasium", "hydra-core", "mlflow", "mujoco", "ale-py")


def versions() -> dict[str, str]:
    """Return the versions of Python and of the main packages."""
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def git_state() -> dict[str, str]:
    """Return the working directory's commit, and whether its files have changed since."""
    try:
        commit, changes = (
            subprocess.run(["git", *words], capture_output=True, check=True, timeout=10).stdout
            for words in (["rev-parse", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    return {"commit": commit.decode().strip(), "dirty": str(bool(changes)).lower()}
