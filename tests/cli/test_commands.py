"""evaluate, record, the terminal, and installing."""

import json
import os
import pty
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import cli, train, words

import runner

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_evaluate_prints_one_object_that_depends_on_the_seed_alone():
    result = train("env=Pendulum-v1 env.max_episode_steps=9 policy=ppo trainer.total_steps=10")
    best = result.path / "checkpoints/best.npz"
    first, again, other = (
        json.loads(cli(["evaluate", str(run)], f"--episodes 3 --seed {seed} --json").stdout)
        for run, seed in ((result.path, 0), (best, 0), (result.path, 1))
    )
    assert first["lengths"] == [9, 9, 9]
    assert first == again != other
    assert not set(first["returns"]) & set(result.test_returns)


def test_a_recording_holds_the_agent_s_own_actions_and_bc_learns_them():
    env = "env=toys:Counter +env.kwargs.length=4 +env.kwargs.box=[[0],[10]]"
    teacher = train(env, "policy=sac trainer.total_steps=1").path
    cli(["record", str(teacher), "--steps", "10", "--output", "données/my data.hdf5"])
    data, agent = runner.data.load("données/my data.hdf5").transitions(), runner.load(teacher)
    assert data["obs"].ravel().tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert (
        np.flatnonzero(data["terminated"]).tolist(),
        np.flatnonzero(data["truncated"]).tolist(),
    ) == ([3, 7], [9])
    np.testing.assert_allclose(data["action"], [agent.act(obs) for obs in data["obs"]], rtol=1e-6)
    pupil = train(
        env,
        ["dataset=données/my data.hdf5"],
        "policy=bc policy.lr=lin_3e-3 trainer.total_steps=300 trainer.batch_size=16",
    )
    assert (pupil.env_steps, pupil.gradient_steps) == (0, 300)
    learned = [runner.load(pupil.path, "last").act(obs) for obs in data["obs"]]
    np.testing.assert_allclose(learned, data["action"], atol=0.02)

    assert (
        "exists"
        in cli(
            ["record", str(teacher), "--steps", "1", "--output", "données/my data.hdf5"], status=2
        ).stderr
    )
    with pytest.raises(runner.UsageError, match="its observations are in"):
        train("env=CartPole-v1 policy=bc", ["dataset=données/my data.hdf5"])
    with h5py.File("données/my data.hdf5", "a") as file:
        del file["reward"]
    with pytest.raises(runner.UsageError, match="no field reward"):
        runner.data.load("données/my data.hdf5")


def test_a_terminal_gets_a_bar_and_a_pipe_gets_plain_lines():
    arguments = words(
        "env=CartPole-v1 policy=ppo tracker=[] trainer.total_steps=2048", ["hydra.run.dir=[red]x"]
    )
    plain = cli(arguments).stdout
    assert "\x1b" not in plain
    for text in (
        "preset ppo/CartPole-v1",
        "2,048/2,048",
        "steps/s",
        "python -m runner evaluate '[red]x'",
    ):
        assert text in plain
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "runner", *arguments[:-1]]
    subprocess.run(
        command, stdout=writer, check=True, env={**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    )
    os.close(writer)
    shown = b""
    while b"Train longer" not in shown:
        shown += os.read(reader, 1 << 16)
    assert "━" in shown.decode()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_it_trains_outside_the_checkout(source, tmp_path):
    project = tmp_path / "project"
    for name in ("runner", "conf"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", project], check=True)
        (package,) = project.glob("dist/*.whl")
    else:
        commit = (
            "git init -q && git add . && git -c user.name=a -c user.email=a@b.invalid commit -qm a"
        )
        subprocess.run(commit, shell=True, check=True, cwd=project)
        package = f"git+{project.as_uri()}"
    # The new venv borrows the dependencies by path, which leaves out our editable install.
    venv.create("venv")
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(tmp_path / "venv")}))
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--no-index", "--target"]
    subprocess.run([sys.executable, "-m", "pip", *install, packages, package], check=True)
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    shutil.rmtree(project)
    python = "venv/bin/python"
    where = subprocess.check_output(
        [python, "-c", "import runner; print(runner.__file__)"], text=True
    )
    assert Path(where.strip()).is_relative_to(packages)
    run = (
        "env=CartPole-v1 policy=dqn trainer.total_steps=1010 "
        "engine.mode=compiled tracker=[] hydra.run.dir=run"
    )
    subprocess.run([python, "-m", "runner", *run.split()], check=True)
    assert json.loads(Path("run/result.json").read_text())["gradient_steps"] == 10
