"""What MLflow is given beyond points, how it copes with moved things, and the other trackers."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from helpers import curve, interrupted, resume, words
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import runner
from runner.cli.commands import report
from runner.runs.folder import RunFolder
from runner.tracking.mlflow_store import import_mlflow, open_store
from runner.tracking.sync import Synchroniser
from runner.tracking.uris import resolve_uri

pytestmark = pytest.mark.slow

QUICK = (
    "policy=ppo trainer.total_steps=40 trainer.step_per_collect=10 trainer.step_per_epoch=10 "
    "trainer.episode_per_test=1 engine.mode=eager"
)


def client():
    return open_store(resolve_uri(None))


def history(run_id):
    return [(each.step, each.value) for each in client().get_metric_history(run_id, "loss/value")]


def test_mlflow_follows_a_run_that_is_deleted_moved_copied_or_lost():
    run_id = runner.run(words("env=toys:Counter hydra.run.dir=a", QUICK)).mlflow_run_id
    for steps, delete in (
        (50, lambda: client().delete_run(run_id)),
        (60, lambda: client().delete_experiment("1")),
    ):
        delete()
        assert resume("a", f"trainer.total_steps={steps}").mlflow_run_id == run_id
        assert client().get_run(run_id).info.lifecycle_stage == "active"
        assert history(run_id) == curve("a", "loss/value")

    for copy in ("copy", "other"):
        shutil.copytree("a", copy)
    Path("a").rename("moved")
    assert resume("moved", "trainer.total_steps=70").mlflow_run_id == run_id
    before = client().get_run(run_id).to_dictionary()
    assert before["data"]["tags"]["runner.folder"] == str(Path("moved").absolute())
    copy_id = resume("copy", "trainer.total_steps=80").mlflow_run_id
    Path("other/tracking.json").unlink()  # as after a kill before the run's id was noted
    other_id = resume("other").mlflow_run_id
    assert len({run_id, copy_id, other_id}) == 3
    assert resume("copy", "trainer.total_steps=90").mlflow_run_id == copy_id
    assert history(copy_id) == curve("copy", "loss/value")
    assert client().get_run(run_id).to_dictionary() == before

    shutil.rmtree("outputs")  # under the tracking process, which has the store open
    new_id = resume("moved").mlflow_run_id
    assert new_id != run_id
    assert history(new_id) == curve("moved", "loss/value")
    assert "config.yaml" in [file.path for file in client().list_artifacts(new_id)]

    report.main(["moved", "--output", "folder.csv"])
    shutil.rmtree("moved")
    report.main(["--experiment", "runner", "--output", "store.csv"])
    assert Path("store.csv").read_text() == Path("folder.csv").read_text()


def test_the_best_agent_is_filmed_registered_and_served(monkeypatch):
    asked = "tracker.mlflow.video=true tracker.mlflow.register_as=swing"
    run = runner.run(words("env=Pendulum-v1 env.max_episode_steps=5", QUICK, asked))
    assert Synchroniser(run.path, []).sync()  # as after a kill: nothing is logged twice
    assert "best.mp4" in [file.path for file in client().list_artifacts(run.mlflow_run_id)]
    (version,), (_,) = client().search_model_versions(), client().search_logged_models(["1"])
    assert (version.name, version.run_id) == ("swing", run.mlflow_run_id)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", resolve_uri(None))
    observations = np.float32([[1, 0, 2], [0, -1, -5]])
    expected = [runner.load(run.path).act(obs) for obs in observations]
    model = import_mlflow().pyfunc.load_model(f"runs:/{run.mlflow_run_id}/agent")
    assert model.metadata.signature.inputs.inputs[0].shape == (-1, 3)
    answer = model.predict({"observation": observations})
    np.testing.assert_allclose(answer["action"], expected, atol=1e-4)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = f"-m mlflow models serve -m models:/swing/1 --env-manager local -h 127.0.0.1 -p {port}"
    body = json.dumps({"inputs": {"observation": observations.tolist()}}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with subprocess.Popen([sys.executable, *serve.split()], start_new_session=True) as server:
        try:
            while True:
                assert server.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            served = json.load(urllib.request.urlopen(request, timeout=120))
        finally:
            os.killpg(server.pid, 15)
    np.testing.assert_allclose(served["predictions"]["action"], expected, atol=1e-4)


def scalars(path):
    events = EventAccumulator(f"{path}/tensorboard", {"scalars": 0}).Reload()
    tags = events.Tags()["scalars"]
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in tags}


def assert_tensorboard_has_the_record(path):
    found = scalars(path)
    assert {"test/return", "test/length", "train/seconds"} < set(found)
    for tag, points in found.items():
        np.testing.assert_allclose(points, curve(path, tag), rtol=1e-6, atol=1e-30)  # float32


def test_tensorboard_has_each_point_once_whatever_befalls_the_run():
    path = interrupted(20, "env=toys:Counter", QUICK, "tracker=[tensorboard]")
    assert_tensorboard_has_the_record(path)
    notes = RunFolder(path).tracking_file.read_text()
    resume(path)
    assert_tensorboard_has_the_record(path)

    (events,) = path.glob("tensorboard/*")
    whole = events.read_bytes()
    for left in (whole[:-5], b""):  # by a kill before the notes were saved, and by the user
        RunFolder(path).tracking_file.write_text(notes)
        events.write_bytes(left)
        assert Synchroniser(path, []).sync()
        assert events.read_bytes() == whole

    max(path.glob("checkpoints/step-*")).write_bytes(b"damaged")
    resume(path, "trainer.total_steps=60 policy.lr=0.1")
    assert_tensorboard_has_the_record(path)


def test_wandb_offline(tmp_path):
    """In a network namespace of its own, so that nothing can leave this machine."""
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace")
    homes = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    subprocess.run(
        [*isolated, "sh", "-c", 'ip link set lo up && exec "$0" -m wandb_offline', sys.executable],
        env=os.environ | homes | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"},
        check=True,
        timeout=600,
    )
    assert_tensorboard_has_the_record("stopped")
