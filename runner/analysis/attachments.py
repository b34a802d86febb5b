"""The process that makes a finished run's video or MLflow model: KIND FOLDER."""

import sys
import tempfile
from pathlib import Path

from runner.config.saved import SavedRun
from runner.errors import TrainingError, UsageError
from runner.tracking.attached import Attached
from runner.tracking.mlflow_store import import_mlflow


def save_mlflow_model(run: SavedRun, path: Path) -> None:
    """In MLflow's ONNX flavour, so that serving it needs neither torch nor the runner."""
    import numpy as np

    from runner.analysis.export import export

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
        model.rename(path)


def main(kind: str, folder: str) -> None:
    run = SavedRun.find(folder)
    if kind == "model":
        save_mlflow_model(run, Attached(run.folder).model)
    else:
        from runner.analysis.evaluation import with_env_settings
        from runner.analysis.video import film

        film(run, with_env_settings(run, []), 0, Attached(run.folder).video)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (UsageError, TrainingError) as error:
        sys.exit(" ".join(str(error).split()))
