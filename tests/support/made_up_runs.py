"""Run folders with chosen curves, for reports whose right numbers are known."""

import json
from pathlib import Path

import numpy as np
import yaml

from runner.runs.evaluations import Evaluation, sha256_of
from runner.runs.folder import RunFolder

DIAGNOSTICS = (
    *("diagnostics/grad_norm", "diagnostics/clip_fraction", "diagnostics/explained_variance"),
    *("loss/policy", "loss/value", "loss/entropy", "rate/lr", "train/steps_per_second"),
)


def make_run(path, returns, *, env="Maze-v0", policy="ppo", seed=0, status="finished", **more):
    """A test every 100 steps, each 100 steps taking 2 s. `more` has the policy's typed settings."""
    path, typed = Path(path), dict(more)
    untyped, sections = typed.pop("untyped", {}), typed.pop("sections", {})
    logged = typed.pop("logged", {})  # further metrics, each with a value for each test
    path.mkdir(parents=True)
    config = {"seed": seed, "env": {"id": env}, "policy": {"lr": 0.1, **untyped, **typed}}
    (path / "config.yaml").write_text(yaml.safe_dump(config | sections))
    lines = []
    for place, value in enumerate(returns):
        point = {"step": 100 * place, "time": 0}
        if place:
            lines.append(point | {"train/return": -1.0, "train/seconds": 2.0 * place})
        if value is not None:
            lines.append(point | {"test/return": float(value)})
        if others := {name: own[place] for name, own in logged.items() if own[place] is not None}:
            lines.append(point | others)
    size = (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (path / "result.json").write_text(json.dumps({"status": status, "metrics_bytes": size}))
    about = {
        "id": str(path),
        "created": 0,
        "name": f"{policy} on {env}, seed {seed}",
        "overrides": [f"policy.{key}={value}" for key, value in typed.items()],
    }
    (path / "run.json").write_text(json.dumps(about))
    return path


def add_evaluation(path, score, *, episodes=2, metrics=None, **kwargs):
    """A kept score of the run's best agent, on its env with these arguments."""
    folder = RunFolder(Path(path))
    if not folder.best_file.exists():
        folder.checkpoints.mkdir()
        folder.best_file.write_text(str(path))
    env = yaml.safe_load(folder.config_file.read_text())["env"]
    settings = {"env": env | {"kwargs": env.get("kwargs", {}) | kwargs}}
    agent = "best.npz", sha256_of(folder.best_file), 100
    scores = {"test/return": score} | (metrics or {}), [score] * episodes, [1] * episodes, {}
    return Evaluation(*agent, settings, episodes, 0, *scores).keep(folder)


def make_study(top, envs, methods, seeds, tests):
    """Noisy curves, on which a higher `lr` does better."""
    rng, rise = np.random.default_rng(0), 1 - np.exp(-np.linspace(0, 4, tests))
    for env, method, seed in np.ndindex(envs, methods, seeds):
        height = 100 * (env + 1) * (1 + method / methods) * rng.uniform(0.7, 1.3)
        returns = height * rise + rng.normal(0, 5, tests)
        path = Path(top, f"{env}-{method}-{seed}")
        logged = {name: rng.random(tests).tolist() for name in DIAGNOSTICS}
        make_run(
            path, returns, env=f"Maze-v{env}", seed=seed, lr=(method + 1) / 1000, logged=logged
        )
