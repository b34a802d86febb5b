"""The manual against the product."""

import importlib
import re
from pathlib import Path

import pytest
import torch
import yaml
from helpers import train, weights
from omegaconf import OmegaConf

from runner.config.compose import compose
from runner.config.sources import BUILT_IN, options
from runner.core.trees import walk

ROOT = Path(__file__).parents[2]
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


@pytest.mark.slow
def test_the_python_page_runs(capsys):
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
    ):
        exec(code.replace('"policy=ppo"', '"policy=ppo", "tracker=[]"'), {})
        assert capsys.readouterr().out


@pytest.mark.parametrize("name", ["Remembering", "Pairing"])
def test_the_policies_on_the_page_about_new_algorithms_train(name, monkeypatch):
    page = (ROOT / "docs/new-algorithm.md").read_text()
    Path("paged.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    monkeypatch.syspath_prepend(".")
    budget = "trainer.total_steps=20 trainer.warmup_steps=10 trainer.episode_per_test=1"
    result = train(f"env=CartPole-v1 policy=dqn policy._target_=paged.{name}", budget)
    assert result.gradient_steps == 10


@pytest.mark.parametrize("frozen", [True, False])
def test_the_recipe_s_encoder_changes_only_if_it_is_not_frozen(frozen, monkeypatch):
    page = (ROOT / "docs/networks.md").read_text()
    Path("pretrained.py").write_text(re.search(r"# pretrained.py\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(Path.cwd())
    pretrained = importlib.import_module("pretrained").backbone(4).state_dict()
    torch.save(pretrained, "it.pt")
    encoder = f"+policy.encoder={{_target_:pretrained.Encoder,weights:it.pt,frozen:{frozen}}}"
    budget = "trainer.total_steps=64 trainer.episode_per_test=1 engine.mode=eager"
    trained = weights(train("env=CartPole-v1 policy=ppo", encoder, budget).path)
    changed = {
        name
        for name, value in pretrained.items()
        if not torch.equal(value, trained[f"actor.encoder.layers.{name}"])
    }
    assert changed == (set() if frozen else {"0.weight", "0.bias", "1.weight", "1.bias"})


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} - linked == {"index.md"}


@pytest.mark.slow
def test_the_key_tables_give_the_defaults_that_conf_has():
    choices = [[f"policy={name}"] for name in options("policy")]
    choices += [["collector=async", "wrapper=[time_limit]", "tracker=[wandb]"]]
    choices += [["collector=subprocess", "buffer=prioritized"]]
    configs = [dict(walk(compose([*words, "~preset"]).config)) for words in choices]
    checked = 0
    for table in re.findall(
        r"^\| Key \|.*\n(?:\|.*\n)+", "".join(map(Path.read_text, PAGES)), re.M
    ):
        heading, _, *rows = ([c.strip() for c in line.split("|")] for line in table.splitlines())
        for row in rows if "Default" in heading else ():
            keys = [key for key in re.findall(r"`(.*?)`", row[1]) if "." in key]
            values = [config[key] for config in configs for key in keys if key in config]
            for text in re.findall(r"`(.*?)`", row[heading.index("Default")]) if values else ():
                assert OmegaConf.create(f"it: {text}").it in values, (keys, text)
                checked += 1
    assert checked > 100
