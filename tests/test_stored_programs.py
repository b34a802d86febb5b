"""Sweeps, a buffer and programs as format version 1 had them. Never edit these: mend the source.

Ctrl-C stopped the sweep and the study in their second job. expected-studies.json has what each
agent did once that version had finished them. Their report.html is left out, for its size.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import optuna
import pytest
from helpers import cli, report

import runner

STORED = Path(__file__).with_name("stored") / "v1"
EXPECTED = json.loads((STORED / "expected-studies.json").read_text())
MANUAL = dict(
    re.findall(
        r"## (.*?)\n\n```python\n(.*?)```", (STORED / "programs/manual.md").read_text(), re.S
    )
)


@pytest.fixture(autouse=True)
def _copy():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def run_page(name, **names):
    exec(MANUAL[name], names)
    return names


def test_no_stored_file_has_changed():
    files = sorted(f for f in STORED.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    content = b"".join(f.relative_to(STORED).as_posix().encode() + f.read_bytes() for f in files)
    assert hashlib.sha256(content).hexdigest()[:16] == "361a30a1be1fdf77"


@pytest.mark.parametrize("name", ["sweep", "study"])
def test_a_half_finished_sweep_is_finished_as_its_own_version_would(name):
    finished = Path(name, "0/metrics.jsonl").read_bytes()
    cli(f"resume={name}")
    assert Path(name, "0/metrics.jsonl").read_bytes() == finished
    for job, expected in EXPECTED[name].items():
        action = runner.load(Path(name, job), "last").act(np.float32(EXPECTED["observation"]))
        assert action == pytest.approx(expected, abs=1e-3)
        assert report(Path(name, job))["gradient_steps"] == 240


def test_a_sweep_s_first_command_continues_it():
    first = json.loads(Path("sweep/run.json").read_text())["overrides"]
    assert "Continuing from step 500" in cli("-m", first, "hydra.sweep.dir=sweep").stdout


def test_the_stored_buffer_comes_back_whole():
    buffer, expected = runner.data.restore("buffer.hdf5"), EXPECTED["buffer"]
    indices = buffer.indices()
    found = {
        "indices": indices,
        "x": buffer.get(indices)["obs"]["x"],
        "reward": buffer.get(indices)["reward"],
        "cost": buffer.extras["cost"][indices],
        "chances": buffer.chances(indices),
        "next": buffer.next(indices),
        "unfinished": buffer.unfinished(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, err_msg=name)


def test_the_examples_run():
    quick = "tracker=[] device=cpu hydra.run.dir=run"
    cli("experiment=small_maze", quick, cwd="programs/maze")
    assert report("programs/maze/run")["best_return"] > -0.6
    cli(
        "env=CartPole-v1 policy=munchausen policy.dueling=true buffer=prioritized",
        f"trainer.total_steps=1200 engine.mode=compiled {quick}",
        cwd="programs/munchausen",
    )
    assert report("programs/munchausen/run")["gradient_steps"] > 0


def test_the_pages_on_python_and_buffers():
    assert run_page("python 0")["result"].env_steps == 4096
    assert len(run_page("python 1")["summary"].returns) == 7
    assert len(run_page("buffers 0")["same"]) == 2


def test_the_page_on_datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    cli("record offpolicy --steps 30 --minari pendulum/expert-v0")
    data = run_page("datasets 0")["data"]
    assert len(runner.data.load("mixed.hdf5")) == len(data) + 30


def test_the_page_on_finite_envs():
    env = run_page("environments 0", gymnasium=gymnasium, ITEMS=range(5))["Validation"]

    class Whole(env):
        observation_space = action_space = gymnasium.spaces.Discrete(5)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.item, {}

        def step(self, action):
            return self.item, self.item, True, False, {}

    gymnasium.register("ReleasedValidation-v0", Whole)
    words = "env=ReleasedValidation-v0 policy=random trainer.total_steps=4 collector.num_envs=2"
    assert sorted(runner.run([*words.split(), "tracker=[]"]).test_returns) == [0, 1, 2, 3, 4]


def test_the_page_on_export(monkeypatch):
    import mlflow

    cli(
        "env=Pendulum-v1 policy=sac tracker.mlflow.register_as=swing hydra.run.dir=run",
        "trainer.total_steps=1 trainer.episode_per_test=1",
    )
    cli("export run --output agent.pt2")
    shutil.copy("run/attachments/model/model.onnx", "agent.onnx")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('outputs/mlflow.db').absolute()}")
    observations = np.float32([EXPECTED["observation"]])
    for page in range(3):
        actions = run_page(f"export {page}", observations=observations, mlflow=mlflow)["actions"]
        np.testing.assert_allclose(actions[0], runner.load("run").act(observations[0]), atol=1e-4)


def test_the_page_on_sweeps():
    Path("study").rename("SWEEP")
    assert len(run_page("sweeps 0", optuna=optuna)["study"].trials) == 1
