"""Makes a finished run's video and MLflow model, where its config asks for them."""

import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from runner.core.errors import ExplainedError
from runner.core.files import write_text
from runner.core.workers import Parent, Worker
from runner.launch.saved import SavedRun
from runner.runs.evaluations import sha256_of
from runner.runs.folder import RunFolder
from runner.tracking.mlflow_store import import_mlflow

log = logging.getLogger(__name__)


def make_attachments(folder: RunFolder) -> None:
    """Make each in a process of its own: a renderer may crash, and the run has succeeded."""
    asked = folder.about()["trackers"].get("mlflow", {}) if folder.exists() else {}
    wanted = {"video": folder.video_file} if asked.get("video") else {}
    if asked.get("model") or asked.get("register_as"):
        wanted["model"] = folder.model
    if not wanted or not folder.best_file.exists():
        return
    source = folder.attachments / "source"  # the digest of the checkpoint that they show
    digest = sha256_of(folder.best_file)
    if not source.exists() or source.read_text() != digest:
        shutil.rmtree(folder.attachments, ignore_errors=True)
        folder.attachments.mkdir()
        write_text(source, digest)
    for kind, path in wanted.items():
        if path.exists():
            continue
        log.info(f"Making the best agent's {kind}.")
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            worker = Worker(_make, stdout=subprocess.DEVNULL, stderr=errors)
            worker.send((kind, SavedRun(folder), path))
            ending = worker.close(None)
            errors.seek(0)
            cause = errors.read().strip().rpartition("\n")[2] or f"Its process {ending}."
        if not path.exists():
            log.warning(f"The run has no {kind}. {cause}")


def _make(trainer: Parent) -> None:
    kind, run, path = next(trainer.messages())
    try:
        (_save_model if kind == "model" else _save_video)(run, path)
    except ExplainedError as error:
        sys.exit(" ".join(str(error).split()))


def _save_video(run: SavedRun, path: Path) -> None:
    from runner.deploy.evaluation import with_env_settings
    from runner.deploy.video import film

    film(run, with_env_settings(run, []), 0, path)


def _save_model(run: SavedRun, path: Path) -> None:
    """Save it in MLflow's ONNX flavour, so that serving it needs neither torch nor the runner."""
    import numpy as np

    from runner.deploy.export import export

    mlflow = import_mlflow()
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        file, model = Path(scratch, "agent.onnx"), Path(scratch, "model")
        exported = export(run, file)
        import onnx

        inputs, output = (
            mlflow.types.Schema(
                [
                    mlflow.types.TensorSpec(array.dtype, (-1, *array.shape[1:]), name)
                    for name, array in arrays.items()
                ]
            )
            for arrays in (exported.inputs, exported.outputs)
        )
        mlflow.onnx.save_model(
            onnx.load(file),
            str(model),
            signature=mlflow.models.ModelSignature(inputs, output),
            pip_requirements=[
                f"numpy=={np.__version__}",
                *mlflow.onnx.get_default_pip_requirements(),
            ],
            onnx_execution_providers=["CPUExecutionProvider"],
            metadata={"step": run.folder.result().best_step, "outside": exported.outside},
            save_as_external_data=False,
        )
        for statistics in Path(scratch).glob("*.statistics.json"):
            statistics.rename(model / statistics.name)
        model.rename(path)
