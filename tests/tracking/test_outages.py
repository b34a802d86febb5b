"""A real MLflow server on loopback that is down, hangs, and comes back."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import pytest
from helpers import cli, curve, mlflow_client, mlflow_runs, report, words

import runner
from runner.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.uri, self.process = f"http://127.0.0.1:{self.port}", None

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        options = (
            f"--host 127.0.0.1 --port {self.port} --workers 1 --backend-store-uri sqlite:///s.db"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options.split()],
            env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            start_new_session=True,
        )
        wait_until(self.answers)

    def send(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process:
            self.send(signal.SIGKILL)
            self.process.wait()
            self.process = None


@pytest.fixture
def server():
    server = Server()
    yield server
    server.kill()


class Outages:
    """At each step in `plan`, does that to the server."""

    plan: ClassVar = {}

    def before_collect(self, run):
        self.plan.get(run.env_step, lambda: None)()


def test_points_arrive_once_each_whatever_the_server_does(server, caplog):
    folder = RunFolder(Path("run"))

    def caught_up():
        history = mlflow_client(server.uri).get_metric_history
        run_id = folder.tracking().get("mlflow", {}).get("run_id")
        return run_id and len(history(run_id, "test/return")) == len(curve("run", "test/return"))

    Outages.plan = {
        # It has been down from the start. The run has gone on, and its points now catch up.
        100: lambda: (server.start(), wait_until(caught_up)),
        # It hangs. Training that waited for it would never reach the next entry.
        150: lambda: server.send(signal.SIGSTOP),
        350: server.kill,
    }
    result = runner.run(
        words(
            "env=toys:Counter policy=random trainer.step_per_collect=10 trainer.step_per_epoch=50",
            f"trainer.total_steps=400 tracker.mlflow.uri={server.uri} hydra.run.dir=run",
            "+callbacks.outages._target_=test_outages.Outages",
        )
    )
    assert result.status == "finished"
    assert "python -m runner sync" in caplog.text
    assert "could not reach mlflow" in cli("sync run", status=1).stderr

    server.start()
    assert "up to date" in cli("sync run").stdout
    (run,) = mlflow_runs(server.uri)
    assert (run.info.status, run.info.run_id) == ("FINISHED", report("run")["mlflow_run_id"])
    for name in ("train/return", "test/return"):
        history = mlflow_client(server.uri).get_metric_history(run.info.run_id, name)
        assert sorted((point.step, point.value) for point in history) == curve("run", name)
