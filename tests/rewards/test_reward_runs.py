"""What `reward=` does to a run."""

import logging
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import toys
import yaml
from contract import write_dataset, write_random_dataset
from helpers import SMALL, SPY, assert_same_run, curve, interrupted, resume, train, weights
from paid_parts import seen
from toys import Spy

import runner
from runner.launch.saved import SavedRun
from runner.report import labels
from runner.report.run_diff import differences
from runner.report.sources import read_folders
from runner.runs.archive import load_tree

QUICK = f"{SMALL} engine.mode=eager trainer.episode_per_test=1 trainer.total_steps=40"
QUICK += " trainer.batch_size=8"
PPO = f"policy=ppo {QUICK} trainer.step_per_collect=20 trainer.repeat_per_collect=1"
DQN = f"policy=dqn {QUICK} trainer.warmup_steps=20 trainer.update_per_step=1"
SAC = DQN.replace("dqn", "sac")
COUNTER = "env=toys:Counter +env.kwargs.length=5"
MEMORY = "policy.memory=gru policy.memory_size=4 policy.sequence_length=4"
BOTH = "reward=[rnd,gail] dataset=data.hdf5 reward.rnd.weight=lin_1 " + " ".join(
    f"reward.{name}.{setting}"
    for name in ("rnd", "gail")
    for setting in ("hidden_sizes=[8]", "batch_size=8", "update_per_step=0.07")
)


@pytest.fixture(autouse=True)
def _nothing_seen():
    seen.clear()


def own(name, settings="", key="own"):
    return (
        f"+reward.{key}={{_target_:paid_parts.{name},normalize_obs:false,batch_size:8{settings}}}"
    )


def saved_rewards(path):
    return load_tree(SavedRun.find(path).file("last"))["trainer"]["rewards"]


@pytest.mark.parametrize("replaces", [False, True])
def test_a_rollout_is_paid_by_every_reward_and_returns_stay_the_env_s(replaces):
    two = own("Position", ",weight:2"), own("Position", f",replaces_env_reward:{replaces}", "other")
    budget = "trainer.step_per_collect=300 trainer.total_steps=300 trainer.batch_size=300"
    result = train(COUNTER, PPO, "policy._target_=paid_parts.NotingPPO", budget, *two)
    [rows] = seen
    assert rows["reward"].tolist() == [3 * t + (not replaces) for t in range(1, 6)] * 60
    assert curve(result.path, "diagnostics/own_reward") == [(300, 6)]
    assert (curve(result.path, "train/return"), result.best_return) == ([(300, 5)], 5)


@pytest.mark.parametrize(
    ("n_step", "more"),
    [
        (1, ""),
        (3, "collector.num_envs=3 buffer.size=21"),
        (3, "buffer=prioritized +env.kwargs.truncates=true"),
        (2, f"{MEMORY} policy.memory_inputs=[reward]"),
    ],
)
def test_each_step_of_a_replayed_return_is_paid(n_step, more):
    run = f"policy._target_=paid_parts.NotingDQN policy.gamma=0.5 policy.n_step={n_step} {more}"
    train(COUNTER, DQN, run, own("Position", ",weight:2"), SPY)
    rows = [row for batch in seen for row in zip(*batch, strict=True)]
    assert {t for t, _, _ in rows} == set(range(5))
    for t, reward, discount in rows:
        steps = int(-np.log2(discount) if discount else 5 - t)  # the newest rows have fewer
        assert reward == sum(0.5**k * (1 + 2 * (t + k + 1)) for k in range(steps))
    assert set(Spy.instances[-1].run.buffer.transitions()["reward"]) == {1}


@pytest.mark.parametrize(
    "run", [f"{PPO} policy.action_bound=clip", f"{PPO} policy.action_bound=tanh", SAC]
)
def test_the_policy_s_actions_and_the_expert_s_are_seen_as_the_env_got_them(run):
    write_dataset(lambda: toys.Counter(box=[[0], [10]]), lambda obs: [np.float32([7.5])], 10)
    toys.made.clear()
    wide = "policy.log_std_init=1" * run.startswith("policy=ppo")
    reward = own("Watching", ",update_per_step:1")
    train("env=toys:Counter +env.kwargs.box=[[0],[10]] dataset=data.hdf5", run, wide, reward)
    assert len(seen) == 40
    assert {a for batch in seen for a in batch.expert.action.ravel().tolist()} == {0.5}
    shown = torch.cat([batch.action for batch in seen]).numpy()
    got = np.ravel(toys.made[0].actions) / 5 - 1
    assert len(np.unique(shown)) > 5
    assert np.abs(shown - got).min(1).max() < 1e-6


def test_the_policy_and_the_expert_share_the_reward_s_statistics():
    write_dataset(lambda: toys.Counter(length=1), lambda obs: [0], 10)
    reward = own("Watching", ",update_per_step:1"), "reward.own.normalize_obs=true"
    train(COUNTER, PPO, "dataset=data.hdf5", *reward)
    for batch in seen:  # the expert is always at 0, as the policy is at times, and never below
        assert batch.expert.obs.max() == batch.expert.obs.min() < 0
    assert any(batch.obs.min() == batch.expert.obs.min() for batch in seen)


@pytest.mark.parametrize("run", [PPO, DQN])
def test_a_reward_of_no_weight_leaves_the_policy_s_bits(run):
    run = "env=CartPole-v1", run, "+policy.encoder._target_=toys.DropoutEncoder"
    plain, paid = train(*run).path, train(*run, "reward=[rnd] reward.rnd.weight=0").path
    torch.testing.assert_close(weights(paid), weights(plain), rtol=0, atol=0)
    assert curve(paid, "loss/rnd_prediction")
    assert "reward" not in yaml.safe_load((plain / "config.yaml").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        f"env=Pendulum-v1 env.max_episode_steps=9 {PPO}",
        f"env=CartPole-v1 {DQN} collector=tensor collector.num_envs=2",
    ],
)
def test_compiled_rewards_match_eager_ones_and_resume_exactly(run):
    write_random_dataset(lambda: gym.make(run.split()[0].removeprefix("env=")))
    run = run, BOTH, "trainer.total_steps=160 trainer.step_per_log=50"
    eager, compiled = (train(*run, f"engine.mode={mode}").path for mode in ("eager", "compiled"))
    for name, state in saved_rewards(compiled).items():
        assert state["gradient_steps"] == 12  # 160 * 0.07, rounded up
        theirs = saved_rewards(eager)[name]["weights"]
        torch.testing.assert_close(state["weights"], theirs, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(weights(compiled), weights(eager), rtol=1e-3, atol=1e-4)
    assert curve(compiled, "rate/reward.rnd.weight")[-1] == (160, 0)
    # Its callback makes this run take each step in Python, where the other had a native loop.
    resumed = resume(interrupted(75, *run, "engine.mode=compiled"))
    assert resumed.resume_exact
    assert_same_run(compiled, resumed.path)
    longer = resume(compiled, "trainer.total_steps=180")
    assert "the schedule of reward.rnd.weight stretches" in str(longer.inexact_reasons)


def test_a_user_s_attributes_and_noise_are_resumed():
    run = "env=CartPole-v1", DQN, own("Counting", ",update_per_step:0.5")
    resumed = resume(interrupted(29, *run))
    assert resumed.resume_exact
    assert_same_run(train(*run).path, resumed.path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        *(f"TwoSigns +env.kwargs.space={name}" for name in ("odd_types", "image", "sequences")),
        "Forbidding +env.kwargs.actions=multi_discrete",
        "Film wrapper=[frame_stack]",
    ],
)
def test_any_space_serves(env):
    from runner.deploy.recording import record

    teacher = train(f"env=worlds:{env}", DQN, "trainer.total_steps=1").path
    record(SavedRun.find(teacher), 20, 0, 0.5)[0].save("data.hdf5")
    path = train(f"env=worlds:{env}", DQN, BOTH).path
    for name in ("rnd", "gail"):
        assert all(0 < paid < 100 for _, paid in curve(path, f"diagnostics/{name}_reward")[:5])
        assert curve(path, f"diagnostics/{name}_reward")


@pytest.mark.parametrize(("truncates", "count"), [(False, 1), (True, 0)])
def test_survival_bias_is_pointed_out_once(truncates, count, caplog):
    write_random_dataset(toys.Counter, 10)
    with caplog.at_level(logging.WARNING):
        train(COUNTER, f"+env.kwargs.truncates={truncates}", PPO, BOTH)
    assert caplog.text.count("episodes terminate") == count


class Rereading(runner.data.Sampler):
    def read(self, gamma, n_step):
        super().read(gamma, n_step)


class OwnSampler(runner.policies.DQN):
    def make_sampler(self, buffer, batch_size):
        return Rereading(buffer, batch_size)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (f"{PPO} reward=[gail]", "reward=gail needs dataset=FILE"),
        (f"{PPO} reward=[rnd] dataset=data.hdf5", "would ignore dataset="),
        ("policy=bc reward=[gail] dataset=data.hdf5", "the offline trainer would ignore it"),
        ("policy=random reward=[rnd]", "learns nothing"),
        (f"{PPO} reward=[rnd] {MEMORY} policy.memory_inputs=[reward]", "Leave reward out"),
        (f"{DQN} reward=[rnd] policy._target_={__name__}.OwnSampler", "Set policy.n_step=1"),
        (f"{PPO} reward=[rnd] +reward.rnd.wait=1", "reward.rnd.wait is not a setting"),
        (f"{PPO} reward=[rnd] reward.rnd.update_per_step=0", "update_per_step=0: it should"),
        (f"{PPO} reward=[rnd] reward.rnd.weights=1", "Did you mean reward.rnd.weight"),
        (f"{PPO} reward=[rdn]", "rnd"),
        (f"{PPO} {own('Column')}", r"one number for each row, \[8\], and not \[8, 1\]"),
        (f"{PPO} {own('PPO')}", "must name a subclass of runner.rewards.Reward"),
        (f"{PPO} {own('Reward')}", "needs a method forward"),
    ],
)
def test_refusals(run, message):
    with pytest.raises(runner.UsageError, match=message):
        train(COUNTER, run)
    assert not list(Path().rglob("config.yaml"))


def test_an_update_that_returns_no_dict_is_told_so():
    with pytest.raises(runner.UsageError, match="must return its losses in a dict"):
        train(COUNTER, PPO, own("Unnamed"))


@pytest.mark.parametrize(("name", "is_raw"), [("Position", True), ("Counting", False)])
def test_only_a_reward_that_learns_gets_standardised_observations_unasked(name, is_raw):
    path = train(COUNTER, PPO, f"+reward.own._target_=paid_parts.{name}").path
    assert (curve(path, "diagnostics/own_reward")[0][1] == 3) == is_raw
    assert any("moments" in key for key in saved_rewards(path)["own"]["weights"]) != is_raw


@pytest.mark.parametrize("run", [PPO, f"{DQN} policy.n_step=1"])
def test_a_reward_that_changes_its_batch_leaves_the_policy_s_alone(run):
    plain, paid = train(COUNTER, run).path, train(COUNTER, run, own("Meddling")).path
    torch.testing.assert_close(weights(paid), weights(plain), rtol=0, atol=0)


@pytest.mark.parametrize(("buffer", "share"), [("uniform", 0), ("hindsight", 0.75)])
def test_a_reward_learns_from_rows_that_are_relabelled_as_those_that_it_pays(buffer, share):
    run = f"env=runner/BitFlip-v0 {DQN} policy.n_step=1 buffer={buffer} trainer.total_steps=15"
    train(run, own("NotingGoals", ",update_per_step:2"))
    real = seen[0]["desired_goal"][-1]  # the run is one episode
    shares = [(obs["desired_goal"] != real).any(-1).float().mean().item() for obs in seen]
    assert set(shares) == {share}


def test_a_reward_that_is_not_finite_is_named():
    with pytest.raises(
        runner.TrainingError, match="reward=own has given a payment or a loss that is not"
    ):
        train(COUNTER, PPO, own("Broken"))


def test_runs_that_differ_in_their_rewards_are_told_apart():
    plain, paid = train(COUNTER, PPO).path, train(COUNTER, PPO, "reward=[rnd]").path
    train(COUNTER, PPO, "reward=[rnd] reward.rnd.weight=0.5")
    runs = read_folders([Path("outputs")]).runs
    labels.fill_later_keys(runs)
    methods = [labels.Method("", labels.split(run)[1], labels.typed_keys(run)) for run in runs]
    assert sorted(label for label, _ in labels.name(methods)) == [
        "ppo reward=[] rnd.weight=null",
        "ppo reward=[rnd] rnd.weight=0.001",
        "ppo reward=[rnd] rnd.weight=0.5",
    ]
    assert "reward.rnd._target_" in [d.key for d in differences(*map(SavedRun.find, (plain, paid)))]
    for change in ("reward=[rnd]", "+reward.rnd.weight=2"):
        with pytest.raises(runner.UsageError, match="reward"):
            resume(plain, change)


@pytest.mark.slow
def test_the_manual_s_reward_compiles_and_learns(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/rewards.md").read_text()
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.syspath_prepend(Path.cwd())
    faster = "reward=[surprise] reward.surprise.update_per_step=5 engine.mode=compiled"
    path = train("env=Pendulum-v1 env.max_episode_steps=9", PPO, faster).path
    (_, first), (_, last) = curve(path, "loss/surprise_model")
    assert last < first
    with pytest.raises(runner.UsageError, match=r"write \+reward.surprise.lr=VALUE"):
        train("env=Pendulum-v1", PPO, "reward=[surprise] reward.surprise.lr=1")
    assert runner.load(path).act(np.float32([1, 0, 0])).shape == (1,)
