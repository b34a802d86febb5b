"""Groups, identities, central critics and counts."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import toy_games
import yaml
from contract import CASES, POLICIES, needs_dataset, small
from helpers import SMALL, curve, train
from toys import Counter

import runner
from runner import UsageError
from runner.training import Callback

TURNS, AT_ONCE = "env=toy_games:Turns-v0", "env=toy_games:AtOnce-v0"
DQN = f"policy=dqn {SMALL} trainer.warmup_steps=20 trainer.batch_size=8 trainer.episode_per_test=2"
PPO = (
    f"policy=ppo {SMALL} trainer.step_per_collect=32 trainer.batch_size=32 "
    "trainer.episode_per_test=2"
)
ROOT = Path(runner.__file__).parents[1]


class Watch(Callback):
    """Keeps each stored row with its info, and the run."""

    def __init__(self):
        Watch.rows, Watch.run = [], None

    def on_step(self, step):
        Watch.rows += zip(step.rows.copy(), step.infos, strict=True)

    def before_collect(self, run):
        Watch.run = run


WATCH = f"+callbacks.watch._target_={__name__}.Watch"


def groups_in(result):
    return yaml.safe_load((result.path / "config.yaml").read_text())["agents"]["groups"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", {"toy": [0, 1, 2]}),
        ("+env.kwargs.odd=true", {"toy": [0, 1], "toy_2": [2]}),
        ("agents.groups=each", {"toy_0": [0], "toy_1": [1], "toy_2": [2]}),
        ("+agents.groups.keys=toy_1", {"keys": [1], "toy": [0, 2]}),
        ("agents.groups={toy:[toy_2],b:'toy_[01]'}", {"toy": [2], "b": [0, 1]}),
    ],
)
def test_each_group_has_a_learner_that_follows_the_games_steps(settings, expected):
    counts = "trainer.total_steps=101 trainer.update_per_step=0.5 collector.num_envs=4"
    result = train(AT_ONCE, DQN, counts, settings)
    assert groups_in(result) == {k: [f"toy_{n}" for n in v] for k, v in expected.items()}
    assert (result.env_steps, result.gradient_steps) == (101, 40 * len(expected))
    losses = {name for row in result.curves() for name in row if name.startswith("loss/")}
    assert losses == {"loss/q" + f"/{name}" * (len(expected) > 1) for name in expected}


@pytest.mark.parametrize("collector", ["sync", "async collector.wait_num=2"])
def test_the_warm_up_is_exactly_so_many_of_the_games_steps(collector):
    """With no exploration and no updates, the policy names one number, and the warm-up any."""
    run = (
        "policy.epsilon=0 trainer.update_per_step=0 trainer.warmup_steps=31 trainer.total_steps=60"
    )
    agents = "+env.kwargs.agents=[a,b,c,d,e,f,g,h,i,j,k,l] collector.num_envs=3"
    logged = "trainer.episode_per_test=0"
    result = train(
        "env=toy_games:Duel-v0", DQN, run, agents, logged, WATCH, f"collector={collector}"
    )
    actions = np.reshape([row["action"] for row, _ in Watch.rows], (60, 12))
    assert result.env_steps == result.episodes == 60
    assert (actions != runner.load(result).act(0)).any(1).sum() == 31


@pytest.mark.parametrize("settings", ["agents.identity=true", "agents.groups=each"])
def test_agents_that_must_differ_learn_to_with_an_identity_or_their_own_policies(settings):
    run = "policy.lr=0.01 trainer.total_steps=480 collector.num_envs=8 policy.normalize_obs=false"
    result = train("env=toy_games:Differ-v0", PPO, run, settings)
    assert result.test_returns == [1, 1]
    assert [runner.load(result, "last", agent=name).act(0) for name in ("left", "right")] == [0, 2]


@pytest.mark.parametrize("env", [TURNS, AT_ONCE])
@pytest.mark.parametrize("mask", ["null", "obs", "info"])
def test_rows_hold_the_agents_number_and_the_state_of_that_moment(env, mask):
    inputs = f"policy.critic_only=[state] agents.identity=true +env.kwargs.mask={mask}"
    train(env, PPO, inputs, "trainer.total_steps=96 collector.num_envs=2", WATCH)
    assert len(Watch.rows) > 80
    for row, info in Watch.rows:
        for side in ("obs", "next_obs"):
            whole = row[side]["unmasked"] if mask == "info" else row[side]
            own = whole["seen" if mask == "obs" else "observation"]
            assert f"toy_{whole['agent_id']}" == f"toy_{own[0]:.0f}" == info["agent"]
            assert whole["state"].tolist() == own[1:3].tolist()


def test_only_the_critic_reads_the_state():
    result = train(AT_ONCE, PPO, "policy.critic_only=[state] trainer.total_steps=32", WATCH)
    policy, own = Watch.run.policy, torch.ones(1, 4)
    low, high = ({"observation": own, "state": torch.full((1, 2), x)} for x in (-1.0, 1.0))
    assert policy.value(low) != policy.value(high)
    assert policy.actor(low).equal(policy.actor(high))
    assert runner.load(result).act(np.ones(4, np.float32)) in range(toy_games.ACTIONS)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [case for case in CASES if not needs_dataset(case[0])])
def test_every_online_policy_trains_against_its_own_past(name, kind):
    game = f"{TURNS} +env.kwargs.continuous={kind == 'box'}"
    game = "env=toy_games:Duel-v0" if POLICIES[name].tabular else game
    pool = "opponent=[self,pool] agents.pool_period=16 trainer.episode_per_test=2"
    result = train(game, small(name), pool, "trainer.total_steps=96 engine.mode=eager")
    assert result.env_steps == 96
    assert result.gradient_steps > 0 or name in ("random", "psrl")


def test_no_algorithms_file_knows_of_games():
    folders = ("q_learning", "actor_critic", "policy_gradient", "offline")
    files = [file for each in folders for file in (ROOT / "runner/policies" / each).glob("*.py")]
    assert len(files) > 20
    pattern = re.compile(r"\b(agents|opponents?|seats?|games?|roster)\b", re.IGNORECASE)
    assert [file.name for file in files if pattern.search(file.read_text())] == []


def test_a_single_agent_run_saves_none_of_a_games_keys():
    result = train("env=CartPole-v1", DQN, "trainer.total_steps=4")
    assert not re.search("opponent|agents", (result.path / "config.yaml").read_text())


@pytest.mark.parametrize("collector", ["sync", "subprocess"])
def test_a_curriculum_and_a_callback_reach_the_pettingzoo_env(collector):
    wrapped = "+wrapper.log._target_=toy_games.logged trainer.total_steps=60"
    result = train(
        TURNS, DQN, wrapped, "+env.curriculum.level=lin_0_to_6", WATCH, f"collector={collector}"
    )
    levels = [row["obs"][3] for row, _ in Watch.rows]
    assert levels[0] == 0
    assert 4 < levels[-1] <= curve(result.path, "curriculum/level")[-1][1]


def test_a_callback_finds_each_groups_policy():
    train(AT_ONCE, DQN, "+env.kwargs.odd=true trainer.total_steps=4", WATCH)
    assert [Watch.run.policy[name].observation_space.shape for name in ("toy", "toy_2")] == [
        (4,),
        (5,),
    ]


def test_each_group_starts_from_its_own_networks_in_another_run():
    run = (AT_ONCE, DQN, "+env.kwargs.odd=true trainer.episode_per_test=0")
    first = train(*run, "trainer.total_steps=40")
    second = train(*run, f"trainer.total_steps=4 seed=1 init_from={first.path}")
    for name in ("toy_0", "toy_2"):
        ours, theirs = (runner.load(each, agent=name).state_dict() for each in (first, second))
        networks = [key for key in ours if key.startswith("q.")]
        assert networks
        assert all(ours[key].equal(theirs[key]) for key in networks)


def test_a_games_class_is_given_from_python_and_kept_with_the_run():
    settings = {"policy": "random", "tracker": None, "trainer.step_per_collect": 8}
    result = runner.run({"env": toy_games.Turns, "trainer.total_steps": 8} | settings)
    resumed = runner.run({"resume": result.path, "trainer.total_steps": 16})
    assert resumed.env_steps == 16
    assert groups_in(resumed) == {"toy": ["toy_0", "toy_1", "toy_2"]}


def test_an_id_that_gymnasium_has_too_gets_a_warning(monkeypatch, caplog):
    train(TURNS, DQN, "trainer.total_steps=30")
    assert "both have" not in caplog.text
    monkeypatch.setitem(
        gym.registry, "Turns-v0", gym.envs.registration.EnvSpec("Turns-v0", Counter)
    )
    assert train(TURNS, DQN, "trainer.total_steps=30").episodes == 3
    assert caplog.text.count("both have a Turns-v0, and this run has Gymnasium's") == 1


def test_agents_may_be_numbers():
    run = "+env.kwargs.agents=[0,1] agents.sides=[1] opponent=random trainer.total_steps=30"
    assert runner.load(train("env=toy_games:Duel-v0", DQN, run), agent=1).act(0) in range(3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env=pettingzoo:classic/tictactoe-v2", "Did you mean classic/tictactoe-v3"),
        ("env=tictactoe_v3", "as in pettingzoo:classic/tictactoe-v3"),
        ("env=toy_games:Turn-v0", "Did you mean Turns-v0"),
        (f"{TURNS} +env.kwargs.agent=2", "env.kwargs do not fit"),
        (f"{TURNS} +env.kwargs.agents=0", "possible_agents must name each agent"),
        (f"{TURNS} wrapper=[frame_stack]", "wrapper.frame_stack does not fit a game"),
        (f"{TURNS} collector=native", "is a game. Use collector=sync"),
        (f"{TURNS} collector=tensor", "is a game. Use collector=sync"),
        (f"{TURNS} buffer=hindsight", "buffer=hindsight needs an env with one agent"),
        (f"{TURNS} trainer.reward_metric=sum", "reward_metric needs an env with one agent"),
        (f"{TURNS} +env.kwargs.odd=true +agents.groups.all=toy*", "toy_0 and toy_2 have different"),
        (f"{TURNS} agents.groups={{a:toy_0,b:toy*}}", "has toy_0 twice"),
        (f"{TURNS} agents.groups=all", "agents.groups=all"),
        ("env=toy_games:Duel-v0 policy=sac policy.critic_only=[state]", "attribute state_space"),
    ],
)
def test_what_does_not_fit_a_game_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        train("" if "policy=" in settings else "policy=dqn", settings)
