"""Against a real MLflow store, and a real server on loopback."""

import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml
from browsers import chromium
from helpers import cli, curve, mlflow_client, mlflow_runs, report, words
from playwright.sync_api import expect
from sweeping import sweep, table

import runner

pytestmark = pytest.mark.slow

QUICK = "env=toys:Counter policy=ppo trainer.total_steps=40 trainer.step_per_collect=10"


class OddNames:
    def before_collect(self, run):
        run.log("odd[0]@x=1/../y", 2.5)


def test_a_run_is_logged_whole():
    subprocess.run(
        "git init -q && git -c user.name=a -c user.email=a@b.invalid commit -q --allow-empty -m a",
        shell=True,
        check=True,
    )
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    result = runner.run(words(QUICK, "+callbacks.odd._target_=test_tracking.OddNames"))
    (run,) = mlflow_runs()
    client, run_id, tags = mlflow_client(), run.info.run_id, run.data.tags
    assert (run_id, run.info.status) == (result.mlflow_run_id, "FINISHED")
    assert report(result.path)["mlflow_run_id"] == run_id
    assert run.data.params["policy.hidden_sizes"] == "[64, 64]"
    assert (tags["mlflow.source.git.commit"], tags["runner.overrides"][: len(QUICK)]) == (
        commit,
        QUICK,
    )
    assert tags["version.torch"].startswith("2.")
    assert run.data.metrics["odd_0__x_1/_/y"] == 2.5
    for name in ("train/return", "test/return", "loss/policy"):
        history = client.get_metric_history(run_id, name)
        assert [(point.step, point.value) for point in history] == curve(result.path, name)
    copy = Path(client.download_artifacts(run_id, "", str(Path("outputs").absolute())))
    for name in ("config.yaml", "checkpoints/best.npz"):
        assert (copy / name).read_bytes() == (result.path / name).read_bytes()
    assert runner.load(run_id).state_dict().keys() == runner.load(result.path).state_dict().keys()


def test_a_failure_exits_with_1_and_is_marked_failed():
    done = cli(QUICK, "+env.kwargs.fail_at=15 trainer.episode_per_test=0", status=1)
    assert "RuntimeError: the env broke" in done.stderr
    assert [run.info.status for run in mlflow_runs()] == ["FAILED"]
    assert [path.name for path in Path().iterdir()] == ["outputs"]


def test_four_jobs_share_a_store_that_does_not_exist_yet():
    command = [sys.executable, "-m", "runner", *QUICK.split()]
    jobs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    assert [run.info.status for run in mlflow_runs()] == ["FINISHED"] * 4
    assert len(list(Path("outputs/toys-Counter/ppo").iterdir())) == 4


def test_a_sweep_outlives_a_failing_job_and_resumes_under_the_same_parent(capfd):
    fault = "+callbacks.fault._target_=sweeping_callbacks.Fault +callbacks.fault.url=x"
    jobs = "+callbacks.fault.kind=none,raises,other trainer.step_per_epoch=20"
    sweep("-m", QUICK, fault, jobs, "hydra.sweep.dir=sweep", status=1)
    parent, *children = mlflow_runs()
    assert [run.info.status for run in children] == ["FINISHED", "FAILED", "FINISHED"]
    assert parent.info.status == "FAILED"
    assert children[1].info.run_name == "ppo on toys:Counter, seed 0, callbacks.fault.kind=raises"
    statuses = [status for _, status in table(capfd.readouterr().out)]
    assert statuses == ["finished", "failed", "finished"]

    sweep(f"resume={parent.info.run_id}")
    again, *children = mlflow_runs()
    assert [run.info.status for run in (again, *children)] == ["FINISHED"] * 4
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    history = mlflow_client().get_metric_history(children[1].info.run_id, "test/return")
    assert [point.step for point in history] == [0, 20, 40]
    attached = mlflow_client().list_artifacts(parent.info.run_id)
    assert "report.html" in [file.path for file in attached]


def assert_page_shows(address, jobs):
    """In a new browser, without a click: each job's name, and its return and rate in its row."""
    with chromium(loopback=True) as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 800})
        page.goto(address, timeout=120_000)
        for row, (folder, lr) in enumerate(jobs):
            name, score, rate = (
                page.locator(f'[row-index="{row}"] [col-id="{column}"]')
                for column in (
                    "attributes.`Run Name`",
                    "metrics.`test/return`",
                    "params.`policy.lr`",
                )
            )
            expect(name.get_by_role("link")).to_have_text(f"ppo on toys:Counter, seed 0, lr={lr}")
            expect(rate).to_have_text(lr)
            expect(score).to_be_in_viewport()
            assert float(score.inner_text()) == pytest.approx(curve(folder, "test/return")[-1][1])


def test_the_ui_shows_a_sweep_s_returns_and_a_run_can_be_tracked_on_that_server(monkeypatch):
    sweep("-m", QUICK, "policy.lr=0.1,0.001 hydra.sweep.dir=sweep")
    mlflow_client().create_run(mlflow_client().create_experiment("another program's"))
    command = [sys.executable, "-m", "runner", "ui", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            line = ui.stdout.readline()
            server = re.search(
                r"(http://127.0.0.1:\d+)/#/experiments/1/runs\?workflowType=machine_learning", line
            )[1]
            assert_page_shows(line.split()[-1], [("sweep/1", "0.001"), ("sweep/0", "0.1")])
            monkeypatch.setenv("MLFLOW_TRACKING_URI", server.replace("//", "//me:hunter2@"))
            done = cli(QUICK, "hydra.run.dir=run")
            assert [run.info.status for run in mlflow_runs(server)] == ["FINISHED"] * 4
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 0
    assert yaml.safe_load(Path("run/config.yaml").read_text())["tracker"]["mlflow"][
        "uri"
    ].startswith("http://me@")
    assert "hunter2" not in done.stdout + done.stderr
    assert not [
        file for file in Path().rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(server)
    assert "mlflow is not up to date" in cli(QUICK).stderr
