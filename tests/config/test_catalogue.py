"""What holds across the policies: the list, refusals, masks, priorities, and one from outside."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from contract import CASES, CATALOGUE, POLICIES, SMALL_SETTINGS, trainer_of
from gymnasium import spaces
from helpers import assert_same_run, interrupted, resume, train
from policy_parts import VECTOR, config_of, make

from runner import UsageError
from runner.cli.main import main
from runner.config import sources
from runner.config.catalogue import catalogue
from runner.config.targets import locate
from runner.launch.policies import prepare_policy
from runner.policies import Batch, Noise

ROOT = Path(__file__).parents[2]
ACTIONS = {"discrete": spaces.Discrete(3), "box": spaces.Box(-1, 1, (1,))}


def tiny(name, action_space, observation_space=VECTOR, **settings):
    known = config_of(name)["policy"]
    words = [f"policy.{k}={v}" for k, v in (SMALL_SETTINGS | settings).items() if k in known]
    return make(name, action_space, " ".join(words), observation_space)


@pytest.mark.slow
def test_the_catalogue_has_every_file_and_agrees_with_hydra():
    assert list(CATALOGUE) == sources.options("policy")
    for name, entry in CATALOGUE.items():
        config = config_of(name)
        assert entry == (locate(config["policy"], ""), locate(config["trainer"], "").kind), name


def test_a_user_s_files_join_the_catalogue_unless_they_are_broken():
    files = {
        "mine": "defaults: [td3, _self_, {override /trainer: offline}]",
        "indirect": "policy: {_target_: '${kind}'}\nkind: runner.policies.DQN",
        "unreadable": "[",
        "missing": "policy: {_target_: no.such.Policy}",
        "not_a_policy": "policy: {_target_: math.pi}",
    }
    Path("conf/policy").mkdir(parents=True)
    for name, text in files.items():
        Path(f"conf/policy/{name}.yaml").write_text(text)
    added = {name: entry for name, entry in catalogue().items() if name not in CATALOGUE}
    assert added == {"mine": (POLICIES["td3"], "offline"), "indirect": CATALOGUE["dqn"]}


def test_list_shows_policies_wrappers_and_presets(capsys, monkeypatch):
    monkeypatch.setattr("runner.terminal.console.show_log", lambda: None)
    assert main(["list"]) == 0
    text = re.sub(" +", " ", capsys.readouterr().out)
    assert "sac offpolicy any Box, Discrete \n" in text
    assert "psrl onpolicy discrete Discrete \n" in text
    assert "time_limit" in text
    assert re.search(r"Pendulum-v1 .*ddpg, ", text)


@pytest.mark.parametrize(
    ("name", "observations", "actions", "reason"),
    [
        ("dqn", VECTOR, spaces.Box(-1, 1), "cannot act in Box"),
        ("td3", spaces.Discrete(2), spaces.Discrete(2), "cannot act in Discrete"),
        ("sac", VECTOR, spaces.Box(-np.inf, np.inf), "needs finite action bounds"),
        ("sac", VECTOR, spaces.MultiDiscrete([2, 2]), "cannot act in MultiDiscrete"),
        ("psrl", VECTOR, spaces.Discrete(2), "needs discrete observations"),
    ],
)
@pytest.mark.slow
def test_a_refusal_names_just_the_policies_that_fit(name, observations, actions, reason):
    with pytest.raises(UsageError, match=reason) as refusal:
        tiny(name, actions, observations)
    named = ", ".join(re.findall(r"policy=([\w, ]+)", str(refusal.value))).split(", ")
    assert "ppo" in named
    for other in POLICIES:
        if other in named:
            tiny(other, actions, observations)
        else:
            with pytest.raises(UsageError):
                tiny(other, actions, observations)


@pytest.mark.parametrize("name", [name for name, kind in CASES if kind == "discrete"])
@pytest.mark.slow
def test_no_masked_action_is_chosen(name):
    space = spaces.Dict(x=spaces.Discrete(4), action_mask=spaces.MultiBinary(3))
    policy, rows = tiny(name, ACTIONS["discrete"], space), torch.arange(120)
    masks = (rows[:, None] % 6 + 1) >> torch.arange(3) & 1
    for noise in Noise(0), None:
        action = policy.act({"x": rows // 30, "action_mask": masks}, noise).action
        assert masks[rows, action.ravel()].all()


@pytest.mark.parametrize(("name", "kind"), [c for c in CASES if trainer_of(c[0]) == "offpolicy"])
def test_replay_weights_scale_the_loss_and_each_row_gets_a_priority(name, kind):
    def first_update(*weights):
        policy = tiny(name, ACTIONS[kind], layer_norm=name != "crossq")  # it has batch norm
        obs = torch.tensor([[0.0], [1.0]])
        action = obs if kind == "box" else torch.tensor([0, 1])
        batch = Batch(
            obs, action, torch.tensor([1.0, 5]), obs, torch.ones(2), torch.tensor(weights)
        )
        losses = policy.updates()[0][0](batch, Noise(0))
        return losses.get("q", losses.get("critic")).item(), losses["td_error"].tolist()

    (first, errors), (second, _), (both, same) = map(first_update, (1.0, 0, 0.5), (0, 1.0, 0.25))
    assert both == pytest.approx(0.5 * first + 0.25 * second, rel=1e-5)
    assert errors == same
    assert len(errors) == 2
    assert min(errors) > 0


def test_each_preset_holds_only_valid_settings():
    for preset in sources.options("preset"):
        name = preset.partition("/")[0]
        own = yaml.safe_load((sources.BUILT_IN / f"preset/{preset}.yaml").read_text())
        if name not in POLICIES:
            continue
        for group in {"policy", "trainer", "collector"} & set(own):
            assert set(own[group]) <= set(config_of(name)[group]), preset
        prepare_policy({"policy": config_of(name)["policy"] | own.get("policy", {})})


def test_the_manual_lists_every_policy():
    page = (ROOT / "docs/algorithms.md").read_text()
    assert [name for name in POLICIES if f"`{name}`" not in page] == []


@pytest.mark.slow
def test_the_example_algorithm_learns_compiled_and_resumes(monkeypatch):
    shutil.copytree(ROOT / "examples/munchausen", ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    run = (
        "env=toys:Bandit policy=munchausen policy.hidden_sizes=[16] policy.lr=0.01",
        "policy.target_update=50 trainer.warmup_steps=50 trainer.total_steps=400",
        "engine.mode=compiled",
    )
    straight, resumed = train(*run), resume(interrupted(170, *run))
    assert straight.test_returns == [1] * 10
    assert_same_run(resumed.path, straight.path)
