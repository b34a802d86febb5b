"""Two gloo processes on loopback, under the real torchrun."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from contract import write_random_dataset
from helpers import assert_same_run, curve, mlflow_runs, report, resume, weights
from ranks_script import RUNS

import runner
from runner.runs.archive import load_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    group = (
        f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --local-addr 127.0.0.1"
    )
    command = [sys.executable, "-m", "torch.distributed.run", *group.split(), *arguments]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


@pytest.mark.slow
def test_two_ranks_train_one_learner():
    write_random_dataset(lambda: gym.make("Pendulum-v1"))
    torchrun("-m", "ranks_script")
    first, second = (json.loads(Path(f"seen-{rank}.json").read_text()) for rank in (0, 1))

    # The counts are totals, and only rank 0 tests and tracks.
    path = first["counter"]["path"]
    assert path == second["counter"]["path"]
    assert (first["counter"]["steps"], second["counter"]["steps"]) == ([30, 30, 40, 20], [30, 30])
    assert [report(path)[key] for key in ("env_steps", "gradient_steps", "episodes")] == [
        120,
        50,
        12,
    ]
    assert curve(path, "train/return") == [(40, 10), (80, 10), (120, 10)]
    assert len({*first["counter"]["seeds"], *second["counter"]["seeds"]}) == 4
    assert [run.info.status for run in mlflow_runs()] == ["FINISHED"]
    assert first["averages"] == second["averages"] == [-2, 4, 5, 14]

    for name in RUNS:
        other = load_tree(max(Path(name).glob("ranks/1/checkpoints/step-*")))["agent"]["weights"]
        torch.testing.assert_close(other, weights(name), rtol=0, atol=0)
        assert_same_run(f"{name}-resumed", name)

    with pytest.raises(runner.UsageError, match="2 torchrun ranks"):
        resume("ppo")
    output = torchrun("-m", "runner", "resume=ppo", "trainer.total_steps=280")
    assert output.count("Finished 280 env steps") == 1


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_ranks_with_captured_graphs_exit(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    run = "env=CartPole-v1 policy=dqn ~preset tracker=[] device=cuda engine.mode=compiled"
    budget = "trainer.total_steps=200 trainer.warmup_steps=40 trainer.step_per_collect=2"
    torchrun("-m", "runner", *run.split(), *budget.split(), "hydra.run.dir=run")
    assert (report("run")["status"], report("run")["engine"]) == ("finished", "compiled")
