"""The conda recipe against pyproject.toml. `make conda` builds and tries it."""

import re
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "conda/recipe.yaml").read_text()
RECIPE = yaml.safe_load(TEXT)
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
ON_CONDA_FORGE = {"torch": "pytorch", "matplotlib": "matplotlib-base", "xxhash": "python-xxhash"}


def bounds(lines):
    requirements = map(Requirement, lines)
    return {ON_CONDA_FORGE.get(each.name, each.name): each.specifier for each in requirements}


def test_it_describes_the_same_package():
    project, needs = PYPROJECT["project"], RECIPE["requirements"]
    python = f"python {project['requires-python']}"
    assert RECIPE["package"] == {"name": project["name"], "version": project["version"]}
    assert RECIPE["about"]["summary"] == project["description"]
    assert bounds(needs["run"]) == bounds([python, "cxx-compiler", *project["dependencies"]])
    assert bounds(needs["host"]) == bounds([python, "pip", *PYPROJECT["build-system"]["requires"]])


def test_it_builds_this_checkout_and_names_no_host_or_absolute_path():
    assert (ROOT / "conda" / RECIPE["source"]["path"]).samefile(ROOT)
    assert "pip install . --no-deps" in RECIPE["build"]["script"]
    assert re.findall(r"://|(?<![\w.*])/\w+", TEXT) == []
