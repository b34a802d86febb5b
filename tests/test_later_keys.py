"""A key that a release lacked has a Python default, which is how that release behaved."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import cli, report

from runner.config.compose import compose
from runner.config.later_keys import later_keys, python_defaults
from runner.config.schema import check_outline
from runner.config.targets import prepare

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored/v1"
RELEASED = json.loads((STORED / "keys.json").read_text())  # for each choice, its section's keys
# An entry is added with its key, and never changed: saved runs depend on it.
LATER = {"engine.dump": False, "trainer.best_metric": "test/return", "trainer.best_mode": "max"}
LATER |= {"columns": None}
LATER |= {"tracker.mlflow.artifact_location": None, "tracker.wandb.force_mode": False}
LATER |= dict.fromkeys(
    f"policy.{key}"
    for key in (
        *("memory", "memory_size", "memory_inputs", "sequence_length", "burn_in"),
        *("body", "dropout", "encoder_lr", "shared_encoder", "critic_only"),
        *("critic_body", "critic_hidden_sizes", "critic_dropout", "critic_lr"),
        *("exploration", "sde_period", "log_std_init"),
    )
)


def section_of(choice):
    """The start of its keys, and the section as today's YAML has it."""
    group, _, name = choice.partition("=")
    chosen = [choice] if name else []
    config = compose(["env=X", "~preset", *["policy=dqn"] * (group != "policy"), *chosen]).config
    check_outline(config)
    path = [group, name.strip("[]")] if "[" in name else [group] * bool(group)
    for part in path:
        config = config[part]
    return "".join(f"{part}." for part in path), config


@pytest.mark.parametrize("choice", RELEASED)
def test_each_later_key_has_the_default_that_it_was_given(choice):
    prefix, section = section_of(choice)
    assert set(RELEASED[choice]) <= set(section)
    later = [prefix + key for key in section if key not in RELEASED[choice]]
    assert python_defaults(later) == {key: LATER[key] for key in later}
    if "_target_" in section:
        supplied = {"policy": 2, "collector": 3, "buffer": 3, "tracker": 0}
        old = {key: section[key] for key in RELEASED[choice]}
        prepare(old, choice, supplied.get(prefix.partition(".")[0], 1), ("load", "train_only"))


@pytest.fixture
def next_version():
    """The environment of a runner with a new key, whose advice is not the old behaviour."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for folder in ("runner", "conf"):
        shutil.copytree(ROOT / folder, Path("next", folder))
    source = Path("next/runner/policies/neural.py")
    text = source.read_text().replace("**settings: Any,", "gain: float = 1.0, **settings: Any,")
    source.write_text(text.replace("Rate(lr)", "Rate(lr if gain == 1 else 0)"))
    with Path("next/conf/policy/family/neural.yaml").open("a") as file:
        file.write("  gain: 2.0\n")
    return {"env": os.environ | {"PYTHONPATH": str(Path("next").absolute())}}


def test_stored_work_keeps_its_behaviour_under_a_new_key(next_version):
    cli("resume=study", **next_version)
    assert "gain" not in yaml.safe_load(Path("study/2/config.yaml").read_text())["policy"]
    assert len(set(report("study/2")["test_returns"]) - {report("study/2")["best_return"]}) == 1

    first = json.loads(Path("sweep/1/run.json").read_text())["overrides"]
    assert "Continuing from" in cli(first, "hydra.run.dir=sweep/1", **next_version).stdout
    for seed, gain in ((7, 1), (8, 2)):
        cli(first, f"seed={seed} policy.gain={gain} hydra.run.dir=sweep/{seed}", **next_version)
    table = " ".join(cli("report sweep", **next_version).stdout.split())
    assert "ppo gain=1.0 3 1,200" in table
    assert "ppo gain=2.0 1 1,200" in table
    assert "gain: 3" in cli("resume=sweep/0 policy.gain=3 --cfg job", **next_version).stdout


def test_a_section_that_is_there_only_if_given_is_no_later_key():
    """A sweep drops later keys from its jobs, but its first job merely chose not to have these."""
    plain = check_outline(compose(["env=X", "policy=ppo"]).config)
    given = ["reward=[rnd]", "opponent=random", "agents.identity=true", "+env.curriculum.level=1"]
    rich = check_outline(compose(["env=X", "policy=ppo", "buffer=uniform", *given]).config)
    assert later_keys(rich, plain) == {}
