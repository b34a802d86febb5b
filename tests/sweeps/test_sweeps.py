"""A sweep's folder, its resume, and what is refused."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml
from helpers import assert_same_run, report, train
from hydra.core.config_store import ConfigStore
from sweeping import TINY, sweep, table, wait_for

from runner.config import sources
from runner.core import cores
from runner.runs.folder import RunFolder


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.slow
def test_one_folder_through_a_retry_refusals_and_a_longer_budget(capfd, monkeypatch):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("policy: {gamma: 0.5}")
    command = "-m", TINY, "policy=ppo,a2c experiment=mine hydra.sweep.dir=sweep"
    sweep(*command)
    assert table(capfd.readouterr().out) == [("policy=ppo", "finished"), ("policy=a2c", "finished")]
    assert "a2c" in Path("sweep/report.html").read_text()
    before = contents("sweep/0") | contents("sweep/1")
    sweep(*command)
    assert "2 finished before" in capfd.readouterr().out

    def refused(*arguments, because):
        sweep(*arguments, status=2)
        assert because in capfd.readouterr().err

    refused(*command, "seed=1", because="already holds another sweep")
    refused("-m", TINY, "seed=0,1 hydra.sweep.dir=sweep/0", because="already holds other files")
    refused("resume=sweep policy.hidden_sizes=[4]", because="cannot change in a resume")
    refused("resume=sweep policy=dqn", because="policy is swept")
    refused("resume=sweep hydra/sweeper=optuna", because="cannot change in a resume")
    refused("resume=sweep --cfg job", because="does not take --cfg")
    with RunFolder(Path("sweep")).owned():
        refused("resume=sweep", because="Another process")
    Path("conf/experiment/mine.yaml").write_text("policy: {gamma: 0.6}")
    refused(*command, because="already holds another sweep")
    assert contents("sweep/0") | contents("sweep/1") == before

    shutil.rmtree("sweep/1")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    sweep("resume=../sweep trainer.total_steps=60")
    assert not list(Path().iterdir())
    assert report("../sweep/0")["env_steps"] == 60
    again = train(TINY, "policy=a2c policy.gamma=0.5 trainer.total_steps=60")
    assert_same_run("../sweep/1", again.path)


@pytest.mark.slow
def test_an_experiment_file_can_hold_a_sweep_and_name_its_folders():
    Path("conf/experiment").mkdir(parents=True)
    settings = {
        "mode": "MULTIRUN",
        "sweeper": {"params": {"seed": "3,4"}},
        "sweep": {"dir": "sweep", "subdir": "seed-${seed}"},
    }
    Path("conf/experiment/grid.yaml").write_text(yaml.safe_dump({"hydra": settings}))
    sweep(TINY, "experiment=grid")
    assert_same_run("sweep/seed-4", train(TINY, "seed=4").path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("policy=ppo,dqn policy.gama=1", "Did you mean policy.gamma?"),
        ("policy=ppo,dqn policy.clip_range=0.1", "policy.clip_range"),
        ("policy=ppo,dqm", "Did you mean dqn?"),
        ("seed=0,-1", "seed=-1"),
        ("+env.kwargs.url=db://me:a@host,db://me:b@host", "differ only in their passwords"),
        ("seed=range(0)", "has no values"),
        ("seed=range(0,5,0)", "a step that is not 0"),
        ("seed=range(0,nan)", "needs two numbers"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=1025", "at most 1,024 jobs"),
        ("hydra/launcher=submitit_slurm hydra.launcher.array_parallelism=0", "give 1 or more"),
        ("policy.gamma=98,99", "policy.gamma=99"),
        ("policy.lr=interval(0,1)", "Add hydra/sweeper=optuna"),
        ("seed=0,1 hydra.sweep.subdir=same", "two jobs one folder"),
        ("seed=0,1 hydra.sweep.subdir=../${seed}", "inside the sweep's"),
        ("hydra/launcher=joblb", "Did you mean joblib?"),
        ("hydra/launcher=joblib hydra.launcher.njobs=2", "Did you mean hydra.launcher.n_jobs?"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=0", "one per core"),
        ("hydra/launcher=submitit_slurm hydra.launcher.nodes=2", "A job is one process"),
        ("hydra.sweeper.max_batch_size=0", "hydra.sweeper.max_batch_size=0"),
        ("hydra/sweeper=optuna seed=0,1", "nothing to tune"),
        ("hydra/sweeper=optuna env=A,B", "one env at a time"),
        ("hydra/sweeper=optuna policy.lr=tag(log,interval(0,1))", "low > 0"),
        ("hydra/sweeper=optuna policy.lr=tag(lg,interval(1,2))", "the only tag is log"),
        ("hydra/sweeper=optuna policy.lr=1,2 seed=interval(0,9)", "seed=0,1,2"),
        ("hydra/sweeper=optuna policy.lr=1,2 hydra.sweeper.n_trials=0", "n_trials=0"),
        ("hydra/sweeper=optuna policy.lr=1,2 trainer.episode_per_test=0", "goes by the tests"),
    ],
)
@pytest.mark.slow
def test_a_refused_sweep_leaves_nothing(arguments, message, capfd):
    sweep("-m", TINY, arguments, status=2)
    assert message in capfd.readouterr().err
    assert [path for path in Path().rglob("*") if path.is_file() or len(path.parts) > 2] == []


def test_ray_is_not_started_unless_the_user_names_an_address(capfd, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)  # so that it cannot start, should this fail
    sweep("-m", TINY, "hydra/launcher=ray", status=2)
    assert "hydra.launcher.ray.init.address=HOST:PORT" in capfd.readouterr().err


def test_a_missing_extra_gets_its_install_command(capfd, monkeypatch):
    sources.register()
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "submitit_slurm.yaml")
    sweep("-m", TINY, "hydra/launcher=submitit_slurm", status=2)
    assert "pip install '.[submitit]'" in capfd.readouterr().err
    monkeypatch.setitem(sys.modules, "optuna", None)
    sweep("-m", TINY, "hydra/sweeper=optuna policy.lr=1,2", status=2)
    assert "pip install '.[optuna]'" in capfd.readouterr().err


@pytest.mark.slow
def test_a_mistyped_key_imports_no_launchers_library():
    mistake = "-m hydra/launcher=joblib hydra/sweeper=optuna policy=dqn policy.gama=1,2"
    command = [sys.executable, "-X", "importtime", "-m", "runner", *mistake.split()]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert "Did you mean policy.gamma?" in errors
    imported = {line.rpartition("|")[2].strip() for line in errors.splitlines()}
    assert not imported & {"torch", "mlflow", "ray", "optuna", "joblib", "submitit"}


@pytest.mark.parametrize(("wanted", "at_least", "fits"), [(1, 0, 0), (2, 0, 0), (2, 5, 1)])
def test_a_job_waits_until_its_cores_are_free(wanted, at_least, fits, monkeypatch):
    monkeypatch.setattr(cores, "core_ids", lambda: [4, 5, 6])
    began = threading.Event()

    def job():
        with cores.reserved(wanted, Path("locks"), at_least):
            began.set()

    with cores.reserved(2, Path("locks")), cores.reserved(1, Path("locks")):
        threading.Thread(target=job, daemon=True).start()
        assert began.wait(60 if fits else 0.3) == fits
    wait_for(began.is_set)
