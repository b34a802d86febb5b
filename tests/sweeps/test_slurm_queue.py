"""What a sweep sends to SLURM, whose commands are stand-ins. test_slurm.py has the real ones."""

import dataclasses
import os
import pickle
import signal
from collections import Counter
from pathlib import Path

import pytest
from helpers import words
from sweeping import TINY

from runner.core.errors import TrainingError
from runner.core.signals import Interrupted
from runner.launch.command_line import run_hydra
from runner.sweeps import slurm
from runner.sweeps.folder import JobStatus
from runner.sweeps.launchers import Launcher
from runner.sweeps.multirun import Multirun
from runner.sweeps.scheduler import Scheduler

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="sweeps need POSIX")]

COMMANDS = {
    "srun": "",
    "scontrol": "cat limits",
    "squeue": 'test -z "$SQUEUE_STATES" && test ! -e down && cat queue',
    "sacct": "echo 'JobID|State|NodeList'",
    "scancel": 'echo "$@" > cancelled',
    "sbatch": r"""
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        test $(($(wc -l < queue) + ${last:-0})) -lt $(cat quota) || exit 1
        echo $((${last:-0} + 1)) >> arrays
        id=$(wc -l < arrays)
        env > variables
        if [ -n "$last" ]; then seq -f "${id}_%g" 0 $last; else echo $id; fi >> queue
        echo Submitted batch job $id""",
}


class Cluster:
    """Whenever the sweep waits, it ends the first `pace` jobs of its queue as `fate` says."""

    def __init__(self, monkeypatch):
        Path("bin").mkdir()
        for name, script in COMMANDS.items():
            Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
            Path("bin", name).chmod(0o755)
        for name, text in {"queue": "", "limits": "MaxArraySize = 1001", "quota": "9999"}.items():
            Path(name).write_text(text)
        monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
        monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
        monkeypatch.setattr(slurm, "_ASK_EVERY", 0.05)
        monkeypatch.setattr("submitit.core.core.PicklingExecutor._throttle", lambda self: None)
        monkeypatch.setattr(Scheduler, "_sleep", lambda *_: self.work())
        self.pace, self.tries, self.longest = 1, Counter(), 0
        self.fate = lambda job: job.write_status(JobStatus("failed"))

    def sweep(self, count, *settings):
        command = "-m hydra/launcher=submitit_slurm hydra.sweep.dir=sweep"
        multirun = Multirun(run_hydra(words(command, TINY, *settings), print))
        self.folder, plan = multirun.folder, multirun.plan(0, words(TINY))
        self.folder.jobs.mkdir(parents=True, exist_ok=True)
        jobs = [self.folder.job(number) for number in range(count)]
        for job in jobs:
            job.write_plan(dataclasses.replace(plan, number=job.number))
        Scheduler(self.folder, Launcher(multirun), lambda *_: None).run(jobs)
        return [job.state() for job in jobs]

    def work(self):
        queue = Path("queue").read_text().splitlines(keepends=True)
        self.longest = max(self.longest, len(queue))
        Path("queue").write_text("".join(queue[self.pace :]))
        for name in map(str.strip, queue[: self.pace]):
            submitted = Path(f"sweep/.submitit/{name}/{name}_submitted.pkl").read_bytes()
            (number,) = pickle.loads(submitted).args
            self.tries[number] += 1
            self.fate(self.folder.job(number))

    @property
    def arrays(self):
        return list(map(int, Path("arrays").read_text().split()))


@pytest.fixture
def cluster(monkeypatch):
    return Cluster(monkeypatch)


def test_over_a_thousand_jobs_go_in_arrays_that_fit_and_each_once(cluster):
    cluster.pace = 900
    assert cluster.sweep(1003) == ["failed"] * 1003
    assert (cluster.arrays, set(cluster.tries.values())) == ([1000, 3], {1})


@pytest.mark.parametrize(
    ("limits", "arrays"),
    [
        ("MaxArraySize = 3", [3, 3, 1]),
        ("MaxArraySize = 9\nSchedulerParameters = defer,max_array_tasks=4", [4, 3]),
        ("MaxArraySize = 0", [1] * 7),
    ],
)
def test_the_clusters_own_limit_on_arrays_holds(cluster, limits, arrays):
    Path("limits").write_text(limits)
    cluster.sweep(7)
    assert cluster.arrays == arrays


def test_the_limit_on_jobs_at_a_time_holds_across_arrays(cluster):
    Path("limits").write_text("MaxArraySize = 2")
    cluster.sweep(7, "hydra.launcher.array_parallelism=3")
    assert (cluster.longest, sum(cluster.arrays)) == (3, 7)


def test_a_full_queue_is_waited_for_and_one_that_takes_nothing_is_an_error(cluster, caplog):
    Path("limits").write_text("MaxArraySize = 2")
    Path("quota").write_text("3")
    assert cluster.sweep(7) == ["failed"] * 7
    assert (sum(cluster.arrays), caplog.text.count("takes no more jobs")) == (7, 1)
    Path("quota").write_text("0")
    with pytest.raises(TrainingError, match="started no job"):
        cluster.sweep(7)


@pytest.mark.parametrize("last_word", ["running", None])
def test_a_job_that_dies_is_the_only_one_sent_again(cluster, last_word):
    def fate(job):
        if state := "failed" if job.number else last_word:
            job.write_status(JobStatus(state))

    cluster.fate = fate
    assert cluster.sweep(5) == ["killed"] + ["failed"] * 4
    assert (cluster.arrays, cluster.tries) == ([5, 1], {0: 2, 1: 1, 2: 1, 3: 1, 4: 1})


def test_nothing_is_sent_again_while_the_controller_is_away(cluster):
    Path("down").touch()
    assert cluster.sweep(4) == ["failed"] * 4
    assert cluster.arrays == [4]


def test_a_resume_waits_for_the_jobs_that_a_lost_command_has_queued(cluster):
    usual, cluster.fate = cluster.fate, lambda job: 1 / 0
    with pytest.raises(ZeroDivisionError):
        cluster.sweep(4)
    cluster.fate = usual
    assert cluster.sweep(4) == ["failed"] * 4
    assert cluster.arrays == [4, 1]


def test_stopping_cancels_the_jobs_that_wait(cluster):
    cluster.fate = lambda job: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        cluster.sweep(4)
    assert Path("cancelled").read_text().split() == ["--state=PENDING", "1"]


def test_a_sweep_that_is_itself_a_job_passes_on_none_of_its_limits(cluster, monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_MEM_PER_NODE", "SLURM_CONF", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "7")
    cluster.sweep(1)
    passed = {line for line in Path("variables").read_text().split() if line.endswith("=7")}
    assert passed == {"SLURM_CONF=7", "SBATCH_ACCOUNT=7"}
    assert os.environ["SLURM_MEM_PER_NODE"] == "7"
