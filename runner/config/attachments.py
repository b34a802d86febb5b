"""Having a finished run's video and MLflow model made, where its config asks for them."""

import hashlib
import logging
import shutil
import subprocess
import sys

from runner.files import write_text
from runner.runs.folder import RunFolder
from runner.subprocesses import environment
from runner.tracking.attached import Attached

log = logging.getLogger(__name__)


def make_attachments(folder: RunFolder) -> None:
    """In a process of their own: a renderer may crash, and the run has already succeeded."""
    asked, attached = folder.about()["trackers"].get("mlflow", {}), Attached(folder)
    wanted = {"video": attached.video} if asked.get("video") else {}
    if asked.get("model") or asked.get("register_as"):
        wanted["model"] = attached.model
    if not wanted or not folder.best_file.exists():
        return
    digest = hashlib.sha256(folder.best_file.read_bytes()).hexdigest()
    if not attached.source.exists() or attached.source.read_text() != digest:
        shutil.rmtree(attached.path, ignore_errors=True)
        attached.path.mkdir()
        write_text(attached.source, digest)
    for kind, path in wanted.items():
        if path.exists():
            continue
        log.info(f"Making the best agent's {kind}.")
        done = subprocess.run(
            [sys.executable, "-m", "runner.analysis.attachments", kind, str(folder.path)],
            env=environment(),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if not path.exists():
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            log.warning(f"The run has no {kind}. {cause}")
