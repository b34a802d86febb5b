"""The versions that the runner asks for, against those that users have."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from lower_bounds import lower_bounds
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# From googlecolab/backend-info: August 2026 for the first row, and February 2026 for the rest.
COLAB = """
torch=2.11 numpy=2.1.3 numba=0.61 gymnasium=1.3 scipy=1.16 matplotlib=3.10 plotly=5.24 xxhash=4.0
rich=13.9.4 psutil=5.9.5 cloudpickle=3.1.2 filelock=3.24.3 h5py=3.15.1 jinja2=3.1.6 omegaconf=2.3.0
pandas=2.2.2 platformdirs=4.9.2 pyarrow=18.1.0 pydantic=2.12.3 pyyaml=6.0.3 ale-py=0.11.2
joblib=1.5.3 pillow=11.3.0 imageio-ffmpeg=0.6.0 tensorboard=2.19.0 wandb=0.25.0
"""


def test_colab_s_versions_may_stay():
    extras = PROJECT["optional-dependencies"].values()
    wanted = map(Requirement, PROJECT["dependencies"] + [r for each in extras for r in each])
    allowed = {requirement.name: requirement.specifier for requirement in wanted}
    theirs = dict(pin.split("=") for pin in COLAB.split())
    assert [name for name, version in theirs.items() if version not in allowed[name]] == []


def test_each_dependency_has_a_lower_bound_and_the_manual_gives_the_true_ones():
    assert {Requirement(each).name for each in PROJECT["dependencies"]} <= lower_bounds().keys()
    page = (ROOT / "docs/installing.md").read_text()
    names, _, versions = (
        re.findall(r"[\w.]+", row) for row in re.findall(r"^\|.*", page, re.M)[-3:]
    )
    given = {
        n.lower().replace("hydra", "hydra-core"): v for n, v in zip(names, versions, strict=True)
    }
    assert given.items() <= lower_bounds().items()
    assert set(PROJECT["optional-dependencies"]) - set(re.findall(r"`([\w-]+)`", page)) == {"dev"}


@pytest.mark.slow
def test_a_run_needs_neither_numba_nor_plotly_and_a_page_names_its_extra():
    script = """if True:
        import sys
        sys.modules.update(numba=None, plotly=None)
        from runner.cli.main import main
        run = "env=CartPole-v1 policy=rainbow ~preset tracker=[] hydra.run.dir=run"
        brief = "trainer.total_steps=30 trainer.warmup_steps=20 trainer.episode_per_test=1"
        commands = [f"{run} {brief}", "report run --output a.png", "report run --output a.html"]
        print([main(command.split()) for command in commands])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 2]\n"), done.stderr
    assert "pip install '.[report]'" in done.stderr
