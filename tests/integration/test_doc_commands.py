"""Runs the manual's commands as they are written, but for their budgets."""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import report

from runner.cli.main import main
from runner.config.compose import compose

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
PAGES.remove(ROOT / "docs/tutorial.md")  # test_tutorial.py runs it
# The first never returns. The others need a cluster or an account, and have tests of their own.
LEFT_OUT = re.compile(r"^ui$|submitit_slurm|launcher=ray|wandb")
PROJECTS = {"new-algorithm.md": "munchausen", "environments.md": "maze", "games.md": "nim"}
STEPS, WARM_UP = 24, 4
TINY = "trainer.episode_per_test=1 trainer.test_max_steps=5 engine.mode=eager device=cpu"
SMALLER = {
    r"seed=(0,1,2\S*|range\(\d+\))": "seed=0",
    r"--(steps|episodes) \d+": r"--\1 20",
    r"hydra/sweeper=optuna": r"\g<0> hydra.sweeper.n_trials=1",
    r"env=ALE/\S+ policy=(dqn|rainbow)": r"\g<0> buffer.size=100",
    r"env=pettingzoo:\S+ policy=\S+|experiment=connect_four": r"\g<0> collector.num_envs=2",
    r"my_envs:": "maze:",
    r"\b(RUN|SWEEP)\b": r"outputs/\1",
}


def commands_in(page):
    text = page.read_text().replace("\\\n", "")
    lines = re.findall(r"^(?:\$ )?python -m runner (.*?)(?: {2,}[a-z][a-z' ,]+)?$", text, re.M)
    return [line for line in lines if not LEFT_OUT.search(line)]


def set_up_files(page):
    """Write each block that starts with a file's name, and run the page's scripts."""
    text = page.read_text()
    for name, content in re.findall(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    for script in re.findall(r"^\$ python (\w+\.py)$", text, re.M):
        subprocess.run([sys.executable, script], check=True, timeout=600)


def by_policy(line):
    """A sweep over policies as one for each, since only some of them have a warm-up to shorten."""
    found = re.search(r"policy=(\w+,\S+)", line)
    if not found:
        return [line]
    policies = found[1].split(",")
    return [
        line.replace(found[1], each).replace(".dir=sweep", f".dir=sweep/{each}")
        for each in policies
    ]


def shrunk(line):
    for pattern, smaller in SMALLER.items():
        line = re.sub(pattern, smaller, line)
    if line.startswith("resume="):
        line = re.sub(r"total_steps=\S+", f"total_steps={2 * STEPS}", line)
    elif "=" in line.split()[0] or line.startswith("-m"):
        line += f" trainer.total_steps={STEPS} {TINY}"
        chosen = re.findall(r"(?<!\S)(?:policy|experiment|trainer)=\S+", line)
        if "warmup_steps" in compose(chosen).config["trainer"]:
            line += f" trainer.warmup_steps={WARM_UP}"
    return shlex.split(line)


@pytest.fixture(scope="module")
def earlier_work(tmp_path_factory):
    """The folders that the pages call RUN and SWEEP."""
    folder = tmp_path_factory.mktemp("earlier")
    with contextlib.chdir(folder):
        for line in ("hydra.run.dir=RUN tracker=[]", "hydra.sweep.dir=SWEEP -m seed=1,2"):
            assert main(shrunk(f"{line} env=Pendulum-v1 policy=sac")) == 0
    return folder


@pytest.mark.parametrize(
    "page", list(filter(commands_in, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_commands_run(page, earlier_work, capsys, monkeypatch):
    shutil.copytree(earlier_work, ".", dirs_exist_ok=True)
    in_example = page.parent.parent == ROOT / "examples"
    if project := page.parent.name if in_example else PROJECTS.get(page.name):
        own_runs = shutil.ignore_patterns("outputs")
        shutil.copytree(ROOT / "examples" / project, ".", ignore=own_runs, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    set_up_files(page)
    if "benchmarks/curves" in "".join(commands_in(page)):
        shutil.copytree(ROOT / "benchmarks/curves", "benchmarks/curves")
    for line in (each for whole in commands_in(page) for each in by_policy(whole)):
        assert main(shrunk(line)) == 0, (line, capsys.readouterr())
        for output in re.findall(r"--(?:output|video) (\S+)", line):
            assert Path(output).stat().st_size
    shutil.rmtree("benchmarks", ignore_errors=True)  # runs that were only read
    for config in Path().rglob("config.yaml"):
        learns = not re.search(r"policies\.(Random|PSRL)", config.read_text())
        assert report(config.parent)["gradient_steps"] or not learns, config
