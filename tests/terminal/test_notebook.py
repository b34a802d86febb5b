"""The example notebook, under a real Jupyter kernel."""

import json
import threading
from pathlib import Path

import nbformat
import pytest
from helpers import report
from jupyter_client import KernelManager
from nbclient import NotebookClient
from sweeping import wait_for

EXAMPLE = Path(__file__).parents[2] / "examples/notebook.ipynb"
SMALL = (
    '"trainer": {"total_steps": 200, "step_per_epoch": 100, "warmup_steps": 180}, "tracker": [],'
    '"engine.mode": "eager", "device": "cpu", "trainer.episode_per_test": 1, #'
)
ENDLESS = """
class Started:
    def on_step(self, step):
        open("started", "w").close()

endless = {"trainer.total_steps": 10**9, "callbacks.it._target_": Started, "hydra.run.dir": "<b>"}
runner.run(settings | endless)
"""


def shown(cell):
    """The text of a cell's one output, which must be a display."""
    (output,) = (each for each in cell.outputs if each.output_type != "error")
    assert "\x1b" not in str(output.data.values())
    return output.data["text/plain"]


@pytest.mark.slow
def test_the_example_runs_and_an_interrupt_saves_the_run(monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(Path(".jupyter").absolute()))
    book = nbformat.read(EXAMPLE, as_version=4)
    cells = [cell for cell in book.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    _, train, curves, _, sweep, _ = cells
    train.source = train.source.replace('"trainer":', SMALL)
    endless = nbformat.v4.new_code_cell(ENDLESS, metadata={"tags": ["raises-exception"]})
    book.cells.append(endless)

    kernel, updates = KernelManager(transport="ipc", ip="kernel"), []

    class Client(NotebookClient):
        def process_message(self, message, *others):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *others)

    def interrupt():
        wait_for(Path("started").exists)
        kernel.interrupt_kernel()

    threading.Thread(target=interrupt, daemon=True).start()
    Client(book, kernel, timeout=600).execute(cleanup_kc=True)

    assert "Finished 200 env steps" in shown(train)
    assert "Saved in outputs/Room-" in shown(train)
    assert "image/png" in curves.outputs[0].data
    assert shown(sweep).count("finished") == 4
    assert any("0/200" in text for text in updates)
    assert any("0 of 4 jobs done" in text for text in updates)
    logs = [file.read_text() for file in Path().glob("outputs/sweeps/*/jobs/*.log")]
    assert len(logs) == 4
    assert "\x1b" not in "".join(logs)

    assert endless.outputs[-1].ename == "Interrupted"
    steps = report("<b>")["env_steps"]
    assert report("<b>")["status"] == "interrupted"
    assert shown(endless).startswith(f"Interrupted at step {steps:,}. To continue:")
    assert "<b>" not in json.dumps(endless.outputs[0].data["text/html"])
    assert list(Path("<b>/checkpoints").glob(f"*{steps}.npz"))
