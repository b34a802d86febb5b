"""Running the product as its users do, and reading what it leaves."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
import torch

import runner

SPY = "+callbacks.spy._target_=toys.Spy"
TIMED = {"time", "train/seconds", "train/steps_per_second"}  # the metrics that no seed fixes
TAXI = "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3"  # older Gymnasium has the latter
SMALL = "policy.hidden_sizes=[16]"


def words(*parts):
    """Each string may hold several overrides, with spaces between them."""
    return [word for part in parts for word in (part.split() if isinstance(part, str) else part)]


def train(*overrides):
    """In this process, on the CPU, with no tracker and no preset."""
    return runner.run(words("tracker=[] ~preset device=cpu", *overrides))


def resume(path, *overrides):
    return runner.run([f"resume={path}", *words(*overrides)])


def signal_at(step, name="SIGINT"):
    return f"+callbacks.signal={{_target_:toys.Signal,at:{step},name:{name}}}"


def interrupted(step, *overrides, folder="stopped"):
    """The folder of a run that got a Ctrl-C at this step."""
    with pytest.raises(KeyboardInterrupt):
        train(*overrides, signal_at(step), f"hydra.run.dir={folder}")
    return Path(folder)


def cli(*arguments, status=0, **options):
    command = [sys.executable, "-m", "runner", *words(*arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def report(path):
    return json.loads((Path(path) / "result.json").read_text())


def curve(path, name):
    """(step, value) for each point that has the metric."""
    points = map(json.loads, (Path(path) / "metrics.jsonl").read_text().splitlines())
    return [(point["step"], point[name]) for point in points if name in point]


def weights(path):
    return runner.load(path, "last").state_dict()


def assert_same_run(first, second):
    """Bit for bit: weights, targets, moments, statistics, counts, curves and the best agent."""
    for which in ("last", "best"):
        ours, theirs = (runner.load(path, which).state_dict() for path in (first, second))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for key in ("env_steps", "gradient_steps", "episodes", "best_return", "test_returns"):
        assert report(first)[key] == report(second)[key], key
    lines = (Path(first) / "metrics.jsonl").read_text().splitlines()
    for name in {name for line in lines for name in json.loads(line)} - TIMED:
        assert curve(first, name) == curve(second, name), name


def assert_cuda_graphs_match_and_resume(*overrides):
    run = (*overrides, "device=cuda")
    eager, graphs = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    torch.testing.assert_close(weights(graphs.path), weights(eager.path), rtol=1e-3, atol=1e-4)
    assert_same_run(resume(interrupted(85, *run, "engine.mode=compiled")).path, graphs.path)


def mlflow_client(uri=None):
    import mlflow

    return mlflow.MlflowClient(uri or f"sqlite:///{Path('outputs/mlflow.db').absolute()}")


def mlflow_runs(uri=None):
    client = mlflow_client(uri)
    experiment = client.get_experiment_by_name("runner").experiment_id
    return client.search_runs([experiment], order_by=["attributes.start_time ASC"])
