"""MLflow's store in a real PostgreSQL, on loopback."""

import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from helpers import curve, mlflow_client, mlflow_runs, resume, words
from ui_server import served_result, ui_server

import runner
from runner.cli.commands import report
from runner.runs.folder import RunFolder
from runner.tracking.sync import Synchroniser

pytestmark = pytest.mark.slow

QUICK = (
    "env=toys:Counter policy=random trainer.total_steps=40 trainer.step_per_collect=10 "
    "trainer.step_per_epoch=10 trainer.episode_per_test=1"
)
PASSWORD = "hunter/2"
_numbers = itertools.count()


@pytest.fixture(scope="module")
def new_database():
    """A function that returns the URI of an empty database."""
    # Debian keeps the server's programs off the PATH.
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(folders))):
        pytest.skip("needs PostgreSQL")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    # That user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory() as home:

        def call(program, options):
            command = [Path(initdb).resolve().with_name(program), *options.split()]
            env = os.environ | {"PGPASSWORD": PASSWORD}
            subprocess.run(command, cwd=home, user=user, env=env, check=True, timeout=120)

        def create():
            call("createdb", f"-h 127.0.0.1 -p {port} -U me {(name := f'db{next(_numbers)}')}")
            return f"postgresql+psycopg://me:{PASSWORD}@127.0.0.1:{port}/{name}"

        Path(home, "password").write_text(PASSWORD)
        if user:
            for path in (home, Path(home, "password")):
                shutil.chown(path, user)
        call("initdb", "-D data -U me -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N")
        with Path(home, "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {port}\n")
            settings.write("unix_socket_directories = ''\nfsync = off\n")
        call("pg_ctl", "start -D data -l log")
        try:
            yield create
        finally:
            call("pg_ctl", "stop -D data -m immediate")


def history(uri, run_id, name):
    points = mlflow_client(uri).get_metric_history(run_id, name)
    return sorted((point.step, point.value) for point in points)


def files_with_password():
    return [each for each in Path().rglob("*") if each.is_file() and b"hunter" in each.read_bytes()]


class Oddities:
    def before_collect(self, run):
        run.log("odd", {0: math.nan, 10: math.inf}.get(run.env_step, 1.5))
        if run.env_step == 20 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_run_resumes_with_each_point_once_and_no_password_is_left(
    new_database, monkeypatch, capfd
):
    uri = new_database()
    asked = f"tracker.mlflow.uri={uri} tracker.mlflow.artifact_location=kept hydra.run.dir=run"
    command = words(QUICK, asked, "+callbacks.odd._target_=test_postgres.Oddities")
    assert subprocess.run([sys.executable, "-m", "runner", *command]).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 180
    while not RunFolder(Path("run")).tracking().get("mlflow", {}).get("run_id"):
        assert time.monotonic() < deadline
        time.sleep(0.1)

    assert not Synchroniser(Path("run"), []).sync()
    assert "password" in RunFolder(Path("run")).tracking()["mlflow"]["error"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    run_id = resume("run").mlflow_run_id
    (run,) = mlflow_runs(uri)
    assert (run.info.run_id, run.info.status) == (run_id, "FINISHED")
    assert history(uri, run_id, "test/return") == curve("run", "test/return")
    # The store has no infinity, and keeps the largest number in its place.
    odd = [(step, min(value, sys.float_info.max)) for step, value in curve("run", "odd")]
    assert math.isnan(odd[0][1])
    assert json.dumps(history(uri, run_id, "odd")) == json.dumps(odd)
    assert Path("kept", run_id, "artifacts/result.json").exists()
    assert list(Path().glob("mlruns/*")) == []
    # As the run's last lines advise it, without the password.
    with ui_server("--uri", uri.replace(f":{PASSWORD}", "")) as server:
        assert served_result(server, run_id)["status"] == "finished"

    report.main([".", "--output", "folder.csv"])  # the artifacts are no second run
    assert files_with_password() == []
    shutil.rmtree("run")
    report.main(["--experiment", "runner", "--output", "store.csv"])
    assert Path("store.csv").read_text() == Path("folder.csv").read_text()
    assert "hunter" not in "".join(capfd.readouterr()) + repr(run.to_dictionary())


def test_jobs_side_by_side_set_up_an_empty_database(new_database):
    uri = new_database()
    # They wait for each other, since the race is over the first seconds.
    program = (
        "import sys; from runner.tracking import mlflow_experiments as e, mlflow_store as s\n"
        "s.import_mlflow(); import mlflow.store.tracking.sqlalchemy_store; print(flush=True)\n"
        "input(); print(e.experiment_id(s.open_store(sys.argv[1]), 'runner'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    jobs = [subprocess.Popen([sys.executable, "-c", program, uri], **pipes) for _ in range(3)]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        print(file=job.stdin, flush=True)
    (answer,) = {job.communicate()[0].strip() for job in jobs}
    assert answer == mlflow_client(uri).get_experiment_by_name("runner").experiment_id

    run = runner.run(words(QUICK, f"tracker.mlflow.uri={uri} tracker.mlflow.experiment=new"))
    assert Path("outputs/mlartifacts", run.mlflow_run_id, "artifacts/config.yaml").exists()
    assert list(Path().glob("mlruns/*")) == []


def test_a_wrong_password_gets_a_message_without_it(new_database, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", new_database().replace(PASSWORD, "hunter3"))
    with pytest.raises(runner.UsageError, match="password authentication failed") as refusal:
        report.main(["--experiment", "runner"])
    assert "hunter" not in str(refusal.value)
