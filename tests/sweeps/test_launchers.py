"""Sweeps under the real launchers, killed and resumed."""

import base64
import http.server
import os
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from helpers import assert_same_run, report, train
from sweeping import (
    HOLD,
    TINY,
    family,
    files_with,
    has_ended,
    held,
    hold_after,
    make_project,
    started,
    states,
    table,
    wait_for,
)

pytestmark = pytest.mark.slow

URL = "https://me:hunter2@host.invalid"
FAULT = "+callbacks.fault._target_=sweeping_callbacks.Fault +callbacks.fault.kind="
JOBLIB = "hydra/launcher=joblib hydra.launcher.n_jobs=2"
RAY = (
    "hydra/launcher=ray hydra.launcher.ray.init.address=local "
    "+hydra.launcher.ray.init._node_ip_address=127.0.0.1 +hydra.launcher.ray.init.num_cpus=2 "
    "hydra.launcher.ray.init.object_store_memory=80000000"
)
WITHOUT_NETWORK = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def ray_files(monkeypatch):
    """Ray asks cloud metadata addresses whatever it is told, so it gets no network but loopback."""
    try:
        subprocess.run([*WITHOUT_NETWORK, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("Ray is started only in a network namespace, and none can be made here")
    with tempfile.TemporaryDirectory() as home:  # short, since it holds sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("RAY_TMPDIR", home)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        yield home


def kill_half_way_and_resume(launcher, prefix=()):
    make_project()
    hold_after(3)
    jobs = f"experiment=mine seed=range(8) +callbacks.hold.url={URL} hydra.sweep.dir=first"
    with started("-m", TINY, jobs, launcher, prefix=prefix) as process:
        wait_for(lambda: held("first"), process)
    Path("hold").unlink()
    Path("first").rename("moved")
    Path("conf/experiment/mine.yaml").write_text("policy: {gamma: 0}\ncallbacks: {hold: {}}\n")
    done = [Path(f"moved/{n}/result.json") for n, s in states("moved").items() if s == "finished"]
    written = [file.stat().st_mtime_ns for file in done]
    assert 3 <= len(done) < 7

    with started("resume=moved", prefix=prefix) as process:
        assert process.wait() == 0, Path("terminal.txt").read_text()
    output = Path("terminal.txt").read_text()
    assert table(output) == [(f"seed={seed}", "finished") for seed in range(8)]
    assert "Traceback" not in output
    assert [file.stat().st_mtime_ns for file in done] == written
    assert "Continuing from step 20." in Path(f"moved/jobs/{held('moved')[0].name}.log").read_text()
    for seed in range(8):
        assert_same_run(f"moved/{seed}", train(TINY, f"seed={seed} policy.gamma=0.5").path)
        assert "gamma: 0.5" in Path(f"moved/{seed}/config.yaml").read_text()
    assert not Path("first").exists()
    assert files_with("hunter2", ".") == []


@pytest.mark.parametrize("launcher", [JOBLIB, "hydra/launcher=submitit_local"])
def test_a_killed_sweep_resumes_to_the_results_of_runs_that_were_not(launcher):
    kill_half_way_and_resume(launcher)


def test_so_does_one_under_ray(ray_files):
    kill_half_way_and_resume(RAY, WITHOUT_NETWORK)
    assert files_with("hunter2", ray_files) == []


def test_jobs_that_fail_or_are_killed_cost_the_others_nothing():
    kinds = ["none", "raises", "once", "always", "worker"]
    faults = f"{FAULT}{','.join(kinds)} +callbacks.fault.url={URL}"
    with started("-m", TINY, JOBLIB, faults, "hydra.sweep.dir=sweep") as process:
        assert process.wait() == 1
    output = Path("terminal.txt").read_text()
    outcomes = ["finished", "failed", "finished", "killed", "finished"]
    assert [status for _, status in table(output)] == outcomes
    assert f"https://me@host.invalid has {len(URL)} characters" in output
    assert "Job 3 was killed: its process got SIGKILL." in output
    assert "Traceback" in Path("sweep/jobs/1.log").read_text()
    assert "hunter2" not in output
    assert files_with("hunter2", "sweep/jobs") == []
    straight = train(TINY).path
    for number in (0, 2, 4):
        assert_same_run(f"sweep/{number}", straight)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("count", "workers"), [(3, 2), (2, 3)], ids=["job waits", "worker idles"])
def test_stopping_the_sweeps_process_saves_its_jobs_and_leaves_no_process(how, count, workers):
    hold_after(0)
    launcher = f"hydra/launcher=joblib hydra.launcher.n_jobs={workers} hydra.sweep.dir=sweep"
    jobs = f"seed=range({count}) trainer.total_steps=1e6 trainer.step_per_epoch=1e6"
    with started("-m", TINY, launcher, HOLD, jobs) as process:
        wait_for(lambda: len(held("sweep")) == 2, process)
        everyone = family(process)
        if how == signal.SIGKILL:
            process.kill()
        else:
            os.killpg(process.pid, how)
            wait_for(Path("sweep/jobs/.stop").exists)
        Path("hold").unlink()
        assert process.wait() == (-how if how == signal.SIGKILL else 128 + how)
        wait_for(lambda: all(map(has_ended, everyone)))
    for number in (0, 1):
        result = report(f"sweep/{number}")
        assert result["status"] == "interrupted"
        assert result["env_steps"] >= 30
        assert list(Path(f"sweep/{number}/checkpoints").glob(f"*{result['env_steps']}*"))
    assert not Path("sweep/2").exists()
    if how != signal.SIGKILL:
        output = Path("terminal.txt").read_text()
        expected = ["interrupted", "interrupted", "not started"][:count]
        assert [status for _, status in table(output)] == expected
        assert output.endswith("To continue:  python -m runner resume=sweep\n")
        assert "Traceback" not in output


def test_ctrl_c_while_the_workers_start_prints_no_traceback():
    with started("-m", TINY, JOBLIB, "seed=0,1 trainer.total_steps=1e6") as process:
        wait_for(lambda: len(process.children()) >= 4, process)  # two are resource trackers
        time.sleep(0.1)  # in which Python sets up its own answer to Ctrl-C
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 128 + signal.SIGINT
    assert "Traceback" not in Path("terminal.txt").read_text()


def test_a_job_that_loses_its_worker_while_the_sweep_stops_is_not_shown_as_running():
    hold_after(0)
    with started("-m", TINY, JOBLIB, HOLD, "seed=0,1 hydra.sweep.dir=sweep") as process:
        wait_for(lambda: len(held("sweep")) == 2, process)
        process.terminate()
        wait_for(Path("sweep/jobs/.stop").exists)
        workers = [child for child in process.children() if child.children()]
        workers[0].kill()
        wait_for(lambda: all(map(has_ended, workers)))
        Path("hold").unlink()
        assert process.wait() == 128 + signal.SIGTERM
    output = Path("terminal.txt").read_text()
    assert [status for _, status in table(output)] == ["interrupted"] * 2


def test_a_requeued_job_continues_and_only_its_tracker_sees_the_password():
    logins = []

    class Server(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"tracker.mlflow.uri=http://me:hunter2@127.0.0.1:{server.server_port}"
        job = TINY.replace("tracker=[]", uri), f"{FAULT}requeue hydra.sweep.dir=sweep"
        with started("-m hydra/launcher=submitit_local", *job) as process:
            assert process.wait() == 0, Path("terminal.txt").read_text()
        server.shutdown()
    assert set(logins) == {"Basic " + base64.b64encode(b"me:hunter2").decode()}
    assert "Job 0: mlflow is not up to date" in Path("terminal.txt").read_text()
    assert files_with("Requeued job", "sweep")
    assert "Continuing from step 30." in Path("sweep/jobs/0.log").read_text()
    assert_same_run("sweep/0", train(TINY).path)
    assert list(Path("sweep").rglob("*.pkl"))
    assert files_with("hunter2", ".") == []
