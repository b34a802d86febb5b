"""Whole runs on envs that are written in torch."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import SMALL, assert_same_run, cli, curve, interrupted, report, resume, train, words
from tensor_toys import TensorCounter

import runner
from runner import UsageError
from runner.cli.main import main
from runner.collect import Collector
from runner.config.compose import compose
from runner.launch.environments import envs_for_tests, envs_for_training

QUICK = f"{SMALL} trainer.total_steps=96 trainer.episode_per_test=2 engine.mode=eager"
PPO = f"policy=ppo trainer.step_per_collect=32 {QUICK}"
DQN = f"policy=dqn trainer.warmup_steps=80 {QUICK}"
WALK = "env=tensor_toys:TensorWalk-v0 collector.num_envs=3"
COUNTER = "env=tensor_toys:TensorCounter-v0"


def config_of(*overrides):
    config = compose(words("policy=dqn ~preset", *overrides)).config
    return config | {"wrapper": config.get("wrapper") or {}}


class Setter:
    def before_test(self, run):
        run.envs.set("reward", 2.0)


def test_tests_are_played_on_gymnasium_s_own_env():
    config = config_of("env=CartPole-v1 collector=tensor collector.num_envs=4")
    with closing(envs_for_tests(config, 2)[0]) as envs:
        assert [type(each) for each in envs.local_layers().values()].count(CartPoleEnv) == 2


@pytest.mark.parametrize("policy", [PPO, DQN], ids=["ppo", "dqn"])
@pytest.mark.parametrize("collector", ["tensor", "sync"])
def test_a_stopped_run_resumes_exactly(policy, collector):
    run = (WALK, policy, f"collector={collector} trainer.step_per_epoch=32")
    whole, resumed = train(*run), resume(interrupted(50, *run))
    assert (report(resumed.path)["resume_exact"], whole.env_steps) == (True, 96)
    assert_same_run(resumed.path, whole.path)
    for metric in ("train/success_rate", "test/success_rate", "train/info/how/far"):
        assert curve(whole.path, metric)


@pytest.mark.parametrize(
    "wrappers",
    [
        "wrapper=[reward_scale]",
        "wrapper=[reward_scale,reward_clip] wrapper.reward_scale.train_only=false "
        "wrapper.reward_scale.scale=0.5",
        "wrapper=[reward_clip,time_limit,reward_scale] wrapper.time_limit.max_episode_steps=3",
        "wrapper=[frame_stack] +wrapper.frame_stack.test_only=true env.max_episode_steps=9",
    ],
)
def test_the_wrappers_that_it_takes_do_as_under_sync(wrappers):
    def steps(collector):
        config = config_of(COUNTER, "+env.kwargs.reward=3.0", wrappers, f"collector={collector}")
        taken = Collector(envs_for_training(config, 0)[0], lambda obs: [0]).take_steps(20)
        return repr([(step.rows.tolist(), step.episodes) for step in taken])

    assert steps("tensor") == steps("sync")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=toys:Counter", "Counter has no tensor form.* Use collector=sync"),
        ("env=CartPole-v1 wrapper=[frame_stack]", "wrapper FrameStackObservation.*collector=sync"),
        (f"{COUNTER} wrapper=[time_limit] wrapper.time_limit.observe_remaining=true", "Remaining"),
        (f"{COUNTER} env.action_mask=true", "no action mask from an info"),
        (f"{COUNTER} trainer.reward_metric=sum", "cannot honour trainer.reward_metric"),
        (f"{COUNTER} +env.curriculum.reward=lin_0_to_1", "curriculum.reward: .*collector=sync"),
        (f"{COUNTER} +callbacks.it._target_={__name__}.Setter", "call or set.*collector=sync"),
        (f"{COUNTER} +env.kwargs.rewad=1", "env.kwargs do not fit .*rewad"),
    ],
)
def test_what_needs_single_envs_is_refused_with_the_cure(overrides, message):
    with pytest.raises(UsageError, match=message):
        train(overrides, DQN, "collector=tensor")


def test_under_sync_a_curriculum_reaches_the_tensor_env():
    result = train(COUNTER, DQN, "+env.curriculum.reward=2")
    assert curve(result.path, "train/return")[-1][1] == 16
    assert curve(result.path, "test/return")[-1][1] == 8


@pytest.mark.parametrize("env", [TensorCounter, lambda: TensorCounter()], ids=["class", "factory"])
def test_a_class_or_a_factory_may_stand_for_the_id(env):
    settings = {"policy": "random", "collector": "tensor", "tracker": None, "engine.mode": "eager"}
    budget = {"env.max_episode_steps": 7, "trainer": {"total_steps": 20, "episode_per_test": 1}}
    result = runner.run({"env": env, **settings, **budget})
    assert curve(result.path, "train/return")[-1][1] == 7
    assert main(["evaluate", str(result.path), "--episodes", "1"]) == 0


@pytest.mark.slow
def test_a_user_s_env_from_the_command_line():
    for collector in ("tensor", "sync", "subprocess"):
        cli(WALK, PPO, f"collector={collector} tracker=[] device=cpu hydra.run.dir={collector}")
        assert report(collector)["env_steps"] == 96
    assert_same_run("subprocess", "sync")
    assert "success" in cli("evaluate tensor --episodes 3 --video walk.gif").stdout.lower()
    assert main(words("record tensor --steps 20 --output walk.hdf5")) == 0
    assert main(words("export tensor --output walk.onnx")) == 0
    assert all(Path(f"walk.{kind}").stat().st_size for kind in ("gif", "hdf5", "onnx"))


@pytest.mark.slow
def test_ppo_learns_the_example():
    shutil.copytree(Path(__file__).parents[2] / "examples/quadrotor", ".", dirs_exist_ok=True)
    cli("experiment=quadrotor tracker=[] device=cpu hydra.run.dir=run")
    assert curve("run", "test/success_rate")[-1][1] > 0.8
