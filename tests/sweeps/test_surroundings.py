"""Sweeps and runs under a machine's limits and a scheduler's signals, and in odd folders."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import assert_same_run, cli, mlflow_runs, report, resume, train, words
from sweeping import HOLD, TINY, held, hold_after, started, states, sweep, wait_for

from runner.launch.command_line import run_hydra
from runner.sweeps.folder import JobFiles, JobStatus, Plan, SweepFolder
from runner.sweeps.launchers import Launcher
from runner.sweeps.multirun import Multirun
from runner.sweeps.scheduler import Scheduler

pytestmark = pytest.mark.slow

NOTICE = "+callbacks.notice._target_=sweeping_callbacks.Notice +callbacks.notice.name="
TUNE = "hydra/sweeper=optuna policy.lr=interval(0,1)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=range(0,1e9)", "more than 100,000 values"),
        (f"seed=shuffle(range({10**30}))", "more than 100,000 values"),
        ("policy.lr=range(0,1,1e-300)", "more than 100,000 values"),
        ("policy.lr=range(0,inf)", "more than 100,000 values"),
        (" ".join(f"+a{n}=range(100000)" for n in range(99)), "100,000 values of +a0 times"),
        ("seed=range(50001) policy.gamma=0,1", "may have 100,000 jobs"),
        (f"{TUNE} hydra.sweeper.n_trials=1e9", "a study may have 10,000"),
        (f"{TUNE} seed=range(1000000000)", "more than 100,000 values"),
        (f"{TUNE} seed=range(4000)", "30 trials times 4,000 seeds"),
        (f"{TUNE} policy.gamma=range(0,1,1e-9)", "more than 100,000 values"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_sweep_past_the_limits_is_refused_before_it_is_listed(arguments, message, capfd):
    sweep("-m", TINY, arguments, status=2)
    assert message in capfd.readouterr().err
    assert not list(Path().rglob("*.json"))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux enforces the cap")
def test_the_refusal_needs_little_memory():
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    done = cli("-m", TINY, "seed=range(0,1e9)", status=2, preexec_fn=cap, env=variables)
    assert "more than 100,000 values" in done.stderr


def test_scheduling_looks_at_each_job_a_fixed_number_of_times(monkeypatch):
    looks, status = [], JobFiles.status
    monkeypatch.setattr(JobFiles, "status", lambda job: looks.append(1) or status(job))
    launcher = Launcher(Multirun(run_hydra(words("-m", TINY), print)))
    (folder := SweepFolder(Path("sweep"))).jobs.mkdir(parents=True)
    jobs = [folder.job(number) for number in range(200)]
    for job in jobs:
        job.write_plan(Plan(job.number, [], str(job.number), "", None, "", "{}"))
    launcher.launch = lambda numbers: jobs[numbers[0]].write_status(JobStatus("failed"))
    reported = []
    Scheduler(folder, launcher, lambda job, _: reported.append(job)).run(jobs, submit_limit=1)
    assert reported == jobs
    assert len(looks) < 10 * len(jobs)


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_jobs_at_a_time_follow_the_limit_on_cpus(launcher, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    made = Launcher(Multirun(run_hydra(words(f"-m hydra/launcher={launcher}", TINY), print)))
    assert made.parallel_jobs == 1
    assert made.room(0) == 1 or made._config.hydra.launcher.n_jobs == 1


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", str)(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("limit", ["1", "2"])
def test_a_job_has_the_threads_of_a_run_alone_under_omp_num_threads(limit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    wide = "policy.hidden_sizes=[512,512] trainer.step_per_collect=600 trainer.batch_size=600"
    run = TINY, wide, "trainer.total_steps=600 trainer.episode_per_test=0"
    alone = train(*run).path
    with started("-m hydra/launcher=joblib hydra.sweep.dir=sweep", *run) as process:
        assert process.wait() == 0
    for folder in (alone, Path("sweep/0")):
        config = yaml.safe_load((folder / "config.yaml").read_text())
        assert config["engine"]["threads"] == int(limit)


def test_a_notice_to_all_of_a_runs_processes_loses_nothing():
    tracked = TINY.replace("tracker=[]", "collector=subprocess hydra.run.dir=run")
    with started(tracked, NOTICE + "SIGUSR1") as process:
        assert process.wait() == 128 + signal.SIGUSR1, Path("terminal.txt").read_text()
    assert (report("run")["status"], report("run")["env_steps"]) == ("interrupted", 30)
    assert "not up to date" not in Path("terminal.txt").read_text()
    assert [run.info.status for run in mlflow_runs()] == ["KILLED"]
    assert_same_run(resume("run").path, train(TINY).path)


def test_a_notice_to_all_of_a_sweeps_processes_loses_nothing():
    job = TINY, "collector=subprocess hydra.sweep.dir=sweep", NOTICE + "SIGUSR2"
    with started("-m hydra/launcher=joblib hydra.launcher.n_jobs=2", *job) as process:
        assert process.wait() == 128 + signal.SIGUSR2
    output = Path("terminal.txt").read_text()
    assert not {"Warning:", "UserWarning:", "Traceback"} & set(output.split()), output
    assert states("sweep") == {0: "interrupted"}
    assert list(Path("sweep/0/checkpoints").glob("*30*"))


@pytest.mark.parametrize(("launcher", "parallel"), [("basic", 1), ("joblib", 2)])
def test_a_sweep_whose_output_is_closed_stops_with_true_statuses(launcher, parallel):
    hold_after(0)
    settings = f"hydra/launcher={launcher}" + " hydra.launcher.n_jobs=2" * (parallel > 1)
    jobs = words(TINY, HOLD, settings, "seed=range(20) hydra.sweep.dir=sweep")
    command, pipe = [sys.executable, "-m", "runner", "-m", *jobs], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            wait_for(lambda: len(held("sweep")) == parallel or process.poll() is not None)
        finally:
            process.stdout.close()
            Path("hold").unlink()
        errors = process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM, errors
    assert "Traceback" not in errors
    assert errors.endswith("To continue:  python -m runner resume=sweep\n")
    assert report("sweep")["status"] == "interrupted"
    assert parallel <= len(states("sweep")) < 20
    for number, state in states("sweep").items():
        has_run = Path(f"sweep/{number}/result.json").exists()
        assert state == (report(f"sweep/{number}")["status"] if has_run else "interrupted")


@pytest.mark.parametrize(
    ("name", "launcher"),
    [("a,b", "basic"), ("""é 'x' "y" k=v %j%a%20 $HOME [1] {2} (3)\\""", "submitit_local")],
)
def test_a_sweep_runs_and_resumes_below_a_folder_of_any_name(name, launcher, monkeypatch):
    Path(name).mkdir()
    monkeypatch.chdir(name)
    sweep("-m", TINY, f"hydra/launcher={launcher} hydra.sweep.dir=sweep")
    monkeypatch.chdir("..")
    sweep([f"resume={name}/sweep", "trainer.total_steps=60"])
    assert report(f"{name}/sweep/0")["env_steps"] == 60
    assert os.listdir() == [name]
    assert os.listdir(name) == ["sweep"]
