"""The manual against the product."""

import importlib
import re
from pathlib import Path

import pytest
import yaml

from runner.config.sources import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def keys_in(file):
    """As they are typed on the command line."""
    content = yaml.safe_load(file.read_text()) or {}
    group = file.relative_to(BUILT_IN).parts[0]
    if group in ("wrapper", "tracker") and "_target_" in content:
        content = {f"{group}.{file.stem}": content}
    elif group in ("trainer", "collector", "buffer"):
        content = {group: content}
    for section, values in content.items():
        names = [f"{section}.{name}" for name in values] if isinstance(values, dict) else [section]
        yield from (n for n in names if not re.search(r"defaults|^hydra|_target_|train_only", n))


def test_every_config_key_is_in_the_reference():
    groups = ("policy", "trainer", "collector", "buffer", "wrapper", "tracker")
    files = [BUILT_IN / "config.yaml", *(f for g in groups for f in (BUILT_IN / g).rglob("*.yaml"))]
    rows = [line for page in PAGES for line in page.read_text().splitlines() if line[:1] == "|"]
    documented = set(re.findall(r"`([\w.]+)[`=]", "\n".join(rows)))
    assert {key for file in files for key in keys_in(file)} - documented == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_public_names_are_those_that_the_manual_lists():
    rows = re.findall(
        r"^\| `(runner[\w.]*)` \|(.*?)\|", (ROOT / "docs/python.md").read_text(), re.M
    )
    listed = {f"{package}.{name}" for package, names in rows for name in re.findall(r"\w+", names)}
    configs = "".join(file.read_text() for file in BUILT_IN.rglob("*.yaml"))
    targets = set(re.findall(r"_target_: (runner\.(?!config)[\w.]+)", configs))
    packages = [importlib.import_module(name.rpartition(".")[0]) for name in listed | targets]
    exported = {f"{package.__name__}.{name}" for package in packages for name in package.__all__}
    assert exported == listed | targets


def test_the_python_page_runs(capsys):
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
    ):
        exec(code.replace('"policy=ppo"', '"policy=ppo", "tracker=[]"'), {})
        assert capsys.readouterr().out
