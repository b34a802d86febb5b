"""Prints pip constraints that hold each dependency at the lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path


def lower_bounds():
    """Return the oldest version allowed of each package that users install, extras included."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + [r for name in extras if name != "dev" for r in extras[name]]
    found = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement) for requirement in wanted)
    return dict(match.groups() for match in found if match)


if __name__ == "__main__":
    print("\n".join(f"{name}=={version}" for name, version in lower_bounds().items()))
    print("sqlalchemy<2.1\nstarlette<1")  # older MLflow needs both, and declares neither
