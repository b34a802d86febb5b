"""The real MuJoCo, Box2D, ALE, MinAtar, ViZDoom and EnvPool."""

from contextlib import closing
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL, SPY, assert_same_run, cli, curve, interrupted, resume, train, words
from toys import Spy

import runner
from runner.collect import Collector
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.data import Buffer
from runner.launch.environments import envs_for_training
from runner.runs.archive import load_tree, save_tree

pytestmark = pytest.mark.slow


def config_of(*overrides):
    return check_outline(compose(words("policy=random", *overrides)).config)


def collector_on(envs):
    """Its actions are random, and depend on the step alone."""

    def act(obs):
        envs.action_space.seed(collector.steps)
        return [envs.action_space.sample() for _ in obs]

    collector = Collector(envs, act)
    return collector


def rows_of(collector, steps):
    return np.concatenate([step.rows for step in collector.take_steps(steps)])


@pytest.mark.parametrize("collector", ["sync", "subprocess"])
@pytest.mark.parametrize(
    ("env", "steps"),
    [
        ("Ant-v5 env.max_episode_steps=25", 60),
        ("LunarLander-v3", 250),
        ("ALE/Breakout-v5 env.max_episode_steps=300", 190),
        ("MinAtar/SpaceInvaders-v0", 420),
        ("MinAtar/Asterix-v0", 420),
    ],
)
def test_an_open_episode_goes_on_exactly_after_a_restore(env, steps, collector):
    config = config_of(f"env={env} collector={collector}")
    with closing(envs_for_training(config, 0)[0]) as envs:
        first = collector_on(envs)
        assert len(first.collect(steps=steps).episodes) >= 2
        save_tree(Path("state.npz"), first.state_dict())
        expected = rows_of(first, steps // 2)
    state = load_tree(Path("state.npz"))
    assert not state["unstarted"]
    with closing(envs_for_training(config, 0)[0]) as envs:
        second = collector_on(envs)
        assert second.load_state_dict(state) == []
        assert np.array_equal(rows_of(second, steps // 2), expected)


def test_hopper_resumes_to_the_same_weights():
    run = (
        f"env=Hopper-v5 policy=sac {SMALL} trainer.warmup_steps=80 trainer.total_steps=100",
        "trainer.episode_per_test=0 trainer.batch_size=8",
    )
    result = resume(interrupted(90, *run))
    assert result.resume_exact
    assert_same_run(result.path, train(*run).path)


def test_pong_brings_its_wrappers_and_its_preset_and_resumes_exactly():
    job = compose(["env=ALE/Pong-v5", "policy=dqn", "wrapper=[time_limit]"])
    assert job.preset == "dqn/atari"
    order = ["atari", "frame_stack", "life_loss", "reward_clip", "time_limit"]
    assert list(job.config["wrapper"]) == order
    run = words(
        "env=ALE/Pong-v5 policy=dqn tracker=[] device=cpu engine.threads=1 buffer.size=100",
        "trainer.warmup_steps=20 trainer.total_steps=32 trainer.batch_size=2",
        f"trainer.episode_per_test=0 {SMALL}",
    )
    with pytest.raises(KeyboardInterrupt):
        runner.run([*run, "+callbacks.stop={_target_:toys.Signal,at:25}", "hydra.run.dir=run"])
    result = resume("run")
    assert (result.gradient_steps, result.resume_exact) == (3, True)
    assert_same_run(result.path, runner.run(run).path)
    agent = runner.load(result.path)
    assert agent.observation_space.shape == (4, 84, 84)
    assert agent.act(np.zeros((4, 84, 84), np.uint8)) in range(6)


def test_minatar_brings_its_preset_and_resumes_exactly():
    run = (
        f"env=MinAtar/Breakout-v0 policy=dqn policy.encoder=minatar {SMALL} engine.threads=1",
        "trainer.warmup_steps=40 trainer.total_steps=60 trainer.step_per_epoch=20",
        "trainer.episode_per_test=2 trainer.batch_size=4",
    )
    job = compose(["env=MinAtar/SpaceInvaders-v0", "policy=dqn"])
    assert (job.preset, job.config["policy"]["encoder"]) == ("dqn/minatar", "minatar")
    result = resume(interrupted(45, *run))
    assert (result.gradient_steps, result.resume_exact) == (20, True)
    assert_same_run(result.path, train(*run).path)
    assert runner.load(result.path).act(np.zeros((10, 10, 4), bool)) in range(6)


def assert_frames_follow(stored):
    """A reset that was stored as a step would break the stack."""
    assert np.array_equal(stored["obs"][:, 1:], stored["next_obs"][:, :-1])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ale_s_own_vector_env_reports_whole_games_and_their_true_scores(mode):
    config = config_of(
        "env=ALE/SpaceInvaders-v5 collector=native collector.num_envs=1 env.action_mask=false",
        f"+env.kwargs.autoreset_mode={mode} +env.kwargs.max_num_frames_per_episode=1400",
    )
    with closing(envs_for_training(config, 0)[0]) as envs:
        collector = collector_on(envs)
        collector.buffer = Buffer(envs.observation_space, envs.action_space, size=1000)
        summary = collector.collect(steps=400)
    stored = collector.buffer.transitions()
    (game,) = summary.episodes
    assert_frames_follow(stored)
    assert stored["terminated"][: game.length - 1].any()  # a life
    assert set(stored["reward"]) == {0, 1}
    assert game.total_reward >= 5 * stored["reward"][: game.length].sum()


def test_vizdoom_learns_from_its_screen_resumes_exactly_and_leaves_no_litter():
    run = (
        f"env=VizdoomBasic-v1 policy=dqn {SMALL} trainer.episode_per_test=0 engine.threads=1",
        "env.max_episode_steps=9 trainer.warmup_steps=28 trainer.total_steps=32",
        f"trainer.batch_size=2 buffer.size=100 {SPY}",
    )
    result = resume(interrupted(22, *run))
    assert result.resume_exact
    assert_same_run(result.path, train(*run).path)
    stored = Spy.instances[-1].run.buffer.transitions()
    assert stored["obs"].shape == (32, 4, 45, 60)
    assert_frames_follow(stored)
    assert {file.name for file in Path().iterdir()} == {"outputs", "stopped"}


def test_envpool_gives_true_transitions_and_repeats_itself():
    pytest.importorskip("envpool")
    run = (
        f"env=envpool:CartPole-v1 collector=native collector.num_envs=3 policy=dqn {SMALL} {SPY}",
        "trainer.warmup_steps=190 trainer.total_steps=200 trainer.episode_per_test=4",
    )
    assert_same_run(train(*run).path, train(*run).path)
    stored = Spy.instances[-1].run.buffer.transitions()
    obs, next_obs = stored["obs"], stored["next_obs"]
    assert stored["terminated"].any()
    assert next_obs[:, 0] == pytest.approx(obs[:, 0] + 0.02 * obs[:, 1], abs=1e-6)


class Lengths(gym.Wrapper):
    seen: ClassVar = []

    def reset(self, **kwargs):
        self.steps = 0
        return self.env.reset(**kwargs)

    def step(self, action):
        outcome = self.env.step(action)
        self.steps += 1
        if outcome[2] or outcome[3]:
            Lengths.seen.append(self.steps)
        return outcome


def test_the_bipedal_experiment_tests_three_episodes_of_at_most_a_thousand_steps():
    config = compose(["experiment=bipedal_hardcore"]).config
    policy, trainer = config["policy"], config["trainer"]
    assert (config["seed"], config["buffer"]["size"], trainer["total_steps"]) == (42, 1e6, 1e7)
    assert (policy["lr"], policy["alpha"], policy["tau"]) == ("lin_7.3e-4", 0.005, 0.01)
    assert (trainer["warmup_steps"], trainer["step_per_epoch"]) == (10_000, 5000)
    assert (trainer["batch_size"], policy["hidden_sizes"]) == (256, [256, 256])
    result = train(
        "experiment=bipedal_hardcore trainer.total_steps=22 trainer.warmup_steps=20",
        "+wrapper.count._target_=test_simulators.Lengths engine.threads=1",
    )
    assert [step for step, _ in curve(result.path, "test/return")] == [0, 22]
    assert len(Lengths.seen) == 2 * 3
    assert result.test_lengths == Lengths.seen[3:]
    assert max(Lengths.seen) == 1000  # the env's own limit is 2,000


def test_a_mujoco_model_warns_once_for_all_its_copies_and_leaves_no_log_file(tmp_path):
    job = "env=HalfCheetah-v5 policy=random collector.num_envs=4 trainer.total_steps=8 tracker=[]"
    done = cli(*job.split(), "trainer.episode_per_test=1", cwd=tmp_path)
    # MuJoCo 4.2 deprecates this attribute of the cheetah's model.
    assert (done.stdout + done.stderr).count("settotalmass") == 1
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()
