"""Runs and sweeps on a real SLURM of one node, with two CPUs. `make test-slurm` starts it."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_same_run, report, train, words
from sweeping import HOLD, TINY, files_with, held, hold_after, started, states, table, wait_for

pytestmark = pytest.mark.skipif("RUNNER_TEST_SLURM" not in os.environ, reason="make test-slurm")

SWEEP = "-m hydra/launcher=submitit_slurm hydra.sweep.dir=sweep"
LONG = "collector=subprocess trainer.total_steps=1000 trainer.step_per_epoch=800"
SLOW = "+callbacks.slow._target_=sweeping_callbacks.Slow"
# SLURM may give notice up to a minute early, so here that is within the second minute.
MINUTES, NOTICE_SECONDS = 3, 60


def slurm(*command):
    return subprocess.check_output(command, text=True)


def queue(*options):
    return slurm("squeue", "--noheader", "--array", "--format=%i", *options).split()


def submissions():
    return sorted(folder.parent.name for folder in Path("sweep/.submitit").glob("*/*submitted.pkl"))


def finishes(process):
    assert process.wait(600) == 0, Path("terminal.txt").read_text()


def sbatch(script, *options):
    Path("job.sh").write_text(f"#!/bin/sh\n{script}\n")
    return slurm("sbatch", "--parsable", "--open-mode=append", *options, "job.sh").strip()


def command(*arguments):
    return shlex.join([sys.executable, "-m", "runner", *words(*arguments)])


@pytest.fixture(autouse=True)
def _empty_queue():
    yield
    for name in queue():
        slurm("scancel", name)
    wait_for(lambda: not queue())


def test_jobs_that_run_out_of_time_are_requeued_and_end_as_if_they_had_not():
    limit = f"hydra.launcher.timeout_min={MINUTES} hydra.launcher.signal_delay_s={NOTICE_SECONDS}"
    script = f"srun {command(TINY, LONG, SLOW, 'hydra.run.dir=run')}"
    script += "\nif [ $? = 138 ]; then scontrol requeue $SLURM_JOB_ID; fi"
    plain = sbatch(script, f"--time={MINUTES}", f"--signal=USR1@{NOTICE_SECONDS}")
    with started(SWEEP, TINY, LONG, SLOW, limit) as process:
        finishes(process)
    wait_for(lambda: not queue())
    assert len(submissions()) == 1
    assert files_with("this job is timed-out", "sweep/.submitit")
    straight = train(TINY, LONG).path
    for run, log in [("sweep/0", "sweep/jobs/0.log"), ("run", f"slurm-{plain}.out")]:
        (step,) = re.findall(r"Continuing from step ([\d,]+)", Path(log).read_text())
        assert 0 < int(step.replace(",", "")) < 800
        assert report(run)["resume_exact"]
        assert_same_run(run, straight)


def test_a_job_that_dies_and_a_lost_command_send_no_queued_job_again(monkeypatch):
    Path("it's 100%j, é").mkdir()
    monkeypatch.chdir("it's 100%j, é")
    hold_after(0)
    with started(SWEEP, TINY, HOLD, "seed=range(5)") as process:
        wait_for(lambda: len(held("sweep")) == 2, process)
    first = json.loads(Path("sweep/jobs/slurm.json").read_text())["ids"]
    assert len({name.partition("_")[0] for name in first.values()}) == 2  # arrays of up to three
    victim = held("sweep")[0].name
    with started("resume=sweep") as process:
        slurm("scancel", "--signal=KILL", first[victim])
        wait_for(lambda: len(submissions()) > 5, process)
        assert queue("--states=PENDING")
        Path("hold").unlink()
        finishes(process)
    assert table(Path("terminal.txt").read_text()) == [(f"seed={n}", "finished") for n in range(5)]
    assert len(submissions()) == 6
    assert "Continuing from step 20." in Path(f"sweep/jobs/{victim}.log").read_text()
    for seed in range(5):
        assert_same_run(f"sweep/{seed}", train(TINY, f"seed={seed}").path)


def test_stopping_saves_the_running_jobs_and_empties_the_queue():
    hold_after(0)
    jobs = "seed=range(5) trainer.total_steps=1e6 trainer.step_per_epoch=1e6"
    with started(SWEEP, TINY, HOLD, jobs) as process:
        wait_for(lambda: len(held("sweep")) == 2, process)
        process.terminate()
        wait_for(lambda: not queue("--states=PENDING"))
        Path("hold").unlink()
        assert process.wait() == 128 + signal.SIGTERM
    assert list(states("sweep").values()) == ["interrupted"] * 2
    assert all(report(run)["env_steps"] >= 30 for run in held("sweep"))


def test_a_job_that_cannot_begin_ends_the_sweep_with_its_folder():
    with started(SWEEP, TINY, ["hydra.launcher.setup=['exit 1']"]) as process:
        assert process.wait(600) == 1
    assert "ended before it began. See " in Path("terminal.txt").read_text()
    assert len(submissions()) == 2


def test_a_command_inside_a_job_keeps_to_its_limits_and_does_not_pass_them_on():
    local = command("-m hydra/launcher=joblib", TINY, "seed=0,1")
    large = command("env=CartPole-v1 policy=dqn ~preset tracker=[] buffer.size=1e8")
    name = sbatch(f"{local}\n{large}\n{command(SWEEP, TINY)}", "--cpus-per-task=1", "--mem=1500")
    wait_for(lambda: not queue())
    output = Path(f"slurm-{name}.out").read_text()
    assert "joblib launcher, 1 at a time" in output
    assert "job is allowed 1.6 GB" in output
    assert states("sweep") == {0: "finished"}
