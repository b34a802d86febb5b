"""The W&B tracker, checked by reading its offline files. test_trackers.py runs this."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import wandb
from helpers import assert_same_run, curve, interrupted, resume
from wandb.proto.wandb_internal_pb2 import Record

from runner.runs.folder import RunFolder
from runner.tracking import wandb_settings
from runner.tracking.sync import Synchroniser

RUN = (
    "env=toys:Counter policy=dqn policy.hidden_sizes=[8] trainer.total_steps=40 engine.mode=eager "
    "trainer.step_per_epoch=10 trainer.episode_per_test=1 trainer.warmup_steps=5 "
    "tracker=[tensorboard,wandb] tracker.wandb.checkpoints=true"
)
BLOCK, HEADER = 32768, 7  # W&B's file is a LevelDB log


def records(file):
    content, place, parts = file.read_bytes(), HEADER, b""
    while place + HEADER <= len(content):
        _, size, kind = struct.unpack_from("<IHB", content, place)
        place += HEADER + size
        parts += content[place - size : place]
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(parts)
            parts = b""
        if -place % BLOCK < HEADER:
            place += -place % BLOCK


def logged(path, kind):
    """What all of the run's sessions hold, oldest first."""
    run_id = RunFolder(Path(path)).tracking()["wandb"]["run_id"]
    files = sorted(Path(path).glob(f"wandb/offline-*/run-{run_id}.wandb"))
    return [getattr(each, kind) for file in files for each in records(file) if each.HasField(kind)]


def history(path, name):
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in row.item}
        for row in logged(path, "history")
    ]
    return [(row["global_step"], row[name]) for row in rows if name in row]


def server_with(artifact):
    """Stands in for W&B's server, with the files that the offline run would upload to it."""

    def download(root, **options):
        for entry in artifact.manifest.contents:
            Path(root, entry.path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(entry.local_path, Path(root, entry.path))

    found = SimpleNamespace(name=f"{artifact.name}:latest", version="v0", download=download)
    api = mock.create_autospec(wandb.Api)
    api.return_value.artifact.return_value = found
    return mock.patch("wandb.Api", api)


def main():
    theirs = {"WANDB_PROJECT": "p", "WANDB_ENTITY": "e", "WANDB_NAME": "n", "WANDB_RUN_GROUP": "g"}
    with mock.patch.dict(os.environ, theirs):
        path = interrupted(20, RUN)
    (halfway,) = logged(path, "artifact")
    with mock.patch.dict(os.environ, WANDB_PROJECT="other", WANDB_MODE="disabled"):
        resume(path)
    assert len(logged(path, "exit")) == 1
    assert Synchroniser(path, []).sync()
    places = {(r.project, r.entity, r.display_name, r.run_group) for r in logged(path, "run")}
    assert places == {tuple(theirs.values())}
    run_id = RunFolder(path).about()["id"]
    assert {run.run_id for run in logged(path, "run")} == {run_id}
    assert [each.exit_code for each in logged(path, "exit")] == [1, 0]
    for name in ("test/return", "loss/q"):
        assert history(path, name) == curve(path, name) != []

    with server_with(halfway):
        fetched = resume(f"wandb://me/runner/{halfway.name}:latest", "callbacks.signal.at=99")
    assert_same_run(fetched.path, path)
    # The original is still here, so this is a copy, with a run and a whole history of its own.
    assert logged(fetched.path, "run")[0].run_id != run_id
    assert history(fetched.path, "loss/q") == curve(path, "loss/q")

    # W&B's own command writes the file that we read. No run starts after this.
    subprocess.run([sys.executable, "-m", "wandb", "disabled"], check=True)
    with mock.patch.dict(os.environ, WANDB_MODE=""):
        assert wandb_settings.mode_in(Path()) == "disabled"


if __name__ == "__main__":
    main()
