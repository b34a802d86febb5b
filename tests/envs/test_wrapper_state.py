"""What wrappers hold: large tables in training and resumes, and running statistics in use."""

import json
import logging
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import SMALL, SPY, assert_same_run, interrupted, resume, train

import runner
from runner.collect import Collector
from runner.deploy.evaluation import score, with_env_settings
from runner.deploy.export import export
from runner.deploy.recording import record
from runner.envs import SyncPool
from runner.launch.saved import SavedRun
from runner.runs.archive import load_tree, save_tree

RUN = f"policy=ppo {SMALL} engine.threads=1 trainer.episode_per_test=0 trainer.total_steps=100"
RUN += " trainer.step_per_collect=25 trainer.repeat_per_collect=1"
NORMALIZED = "+wrapper.scale._target_=gymnasium.wrappers.NormalizeObservation"


class Watched(dict):
    """Counts how often it is read as a whole."""

    walks = 0

    def values(self):
        Watched.walks += 1
        return super().values()

    def items(self):
        Watched.walks += 1
        return super().items()


class Visits(gym.Wrapper):
    """Counts its steps in a large table, which changes what `affects` names."""

    def __init__(self, env, affects="reward", size=100_000, growth=0):
        super().__init__(env)
        self.affects, self.growth, self.steps = affects, growth, 0
        self.table = Watched.fromkeys(range(size), 0)

    def step(self, action):
        self.steps += 1
        self.table.update(dict.fromkeys(range(len(self.table), len(self.table) + self.growth), 0))
        self.table[self.steps % 3] += 1
        count = self.table[self.steps % 3]
        obs, reward, *rest = self.env.step(count // 7 % 2 if self.affects == "action" else action)
        obs = obs + np.float32(1e-3 / count * (self.affects == "observation"))
        return obs, reward + 1 / count, *rest


class SavingVisits(Visits):
    def state_dict(self):
        return {"table": dict(self.table.items()), "steps": self.steps}

    def load_state_dict(self, state):
        self.table, self.steps = Watched(state["table"]), state["steps"]


@pytest.mark.parametrize("kind", [Visits, SavingVisits])
@pytest.mark.parametrize("settings", [{}, {"size": 0, "growth": 300}])
def test_a_large_table_is_not_read_between_checkpoints(kind, settings):
    with closing(SyncPool(lambda: kind(toys.Counter(), **settings), num_envs=1)) as envs:
        collector = Collector(envs, lambda obs: [0])
        collector.collect(episodes=3)
        Watched.walks = 0
        collector.collect(episodes=30)
        assert Watched.walks == 0
        collector.state_dict()
        assert Watched.walks > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Visits", "SavingVisits"])
@pytest.mark.parametrize("affects", ["reward", "observation", "action"])
def test_a_resume_has_the_table_and_is_exact_unless_the_table_steers_the_env(kind, affects):
    wrapper = f"+wrapper.t={{_target_:test_wrapper_state.{kind},affects:{affects},size:6000}}"
    run = ("env=CartPole-v1", RUN, wrapper)
    result = resume(interrupted(75, *run))
    assert result.resume_exact == (affects != "action"), result.inexact_reasons
    if result.resume_exact:
        assert_same_run(result.path, train(*run).path)


@pytest.mark.parametrize("kind", [Visits, SavingVisits])
def test_the_table_outlives_an_episode_that_cannot_be_replayed(kind):
    made = []

    def make():
        made.append(kind(toys.Unrepeatable(), size=6000))
        return made[-1]

    first, second = (Collector(SyncPool(make, num_envs=1), lambda obs: [0]) for _ in range(2))
    first.collect(steps=35)
    assert second.load_state_dict(first.state_dict()) == [0]
    assert (made[1].table, made[1].steps) == (made[0].table, 35)


class Centred(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.centre, self.observation_space = 0.0, gym.spaces.Box(-np.inf, np.inf, (1,))

    def observation(self, observation):
        self.centre += 0.1 * (float(observation[0]) - self.centre)
        return observation - self.centre


def caveats_of(run):
    return " ".join(score(run, with_env_settings(run, []), 1, 0).caveats)


@pytest.mark.slow
@pytest.mark.parametrize("collector", ["sync", "subprocess"])
def test_a_saved_agent_is_shown_observations_on_the_scale_of_its_training(collector):
    run = SavedRun.find(train(f"env=toys:Counter collector={collector}", RUN, NORMALIZED).path)
    rows = record(run, 20, 0)[0].transitions()
    # Training saw 0 to 10 ten times over.
    expected = (np.arange(20) % 10 - 5) / np.arange(11).std()
    assert rows["obs"].ravel() == pytest.approx(expected, abs=1e-3)
    assert caveats_of(run) == ""


@pytest.mark.slow
def test_statistics_that_stay_outside_are_never_left_out_in_silence(caplog):
    caplog.set_level(logging.WARNING)
    run = SavedRun.find(
        train("env=toys:Counter", RUN, NORMALIZED, "trainer.episode_per_test=1").path
    )
    assert "In tests, NormalizeObservation keeps running statistics of its own" in caplog.text
    last = SavedRun(run.folder, run.file("last"))
    caplog.clear()
    runner.load(run.folder.path)
    assert "takes observations as NormalizeObservation gave them" in caplog.text
    assert "agent.pt2.statistics.json" in export(last, Path("agent.pt2")).outside[-1]
    (written,) = json.loads(Path("agent.pt2.statistics.json").read_text()).values()
    assert [*written["mean"], *written["var"]] == pytest.approx([5, 10], abs=1e-3)

    earlier = load_tree(run.file())
    del earlier["agent"]["wrappers"]
    save_tree(run.file(), earlier)
    assert "NormalizeObservation starts its running statistics afresh" in caveats_of(run)
    caplog.clear()
    runner.load(run.folder.path)
    assert "NormalizeObservation" in caplog.text


def test_a_wrapper_of_the_project_s_that_training_has_changed_is_named(caplog):
    wrapper = "+wrapper.own._target_=test_wrapper_state.Centred"
    run = SavedRun.find(train("env=toys:Counter", RUN, wrapper).path)
    assert "Centred starts afresh here, though training changed its centre" in caveats_of(run)
    caplog.clear()
    cured = train("env=toys:Counter policy.normalize_obs=true", RUN).path
    runner.load(cured)
    assert caveats_of(SavedRun.find(cured)) == caplog.text == ""


@pytest.mark.parametrize("is_older", [False, True])
def test_actions_are_repeated_also_where_gymnasium_lacks_the_wrapper(is_older, monkeypatch):
    if is_older:
        monkeypatch.delattr(gym.wrappers, "RepeatAction", raising=False)
    train("env=toys:Counter wrapper=[action_repeat] policy=random trainer.total_steps=3", SPY)
    rows = [row for _, row in toys.Spy.instances[-1].rows]
    assert [(row["reward"], row["terminated"]) for row in rows] == [(4, 0), (4, 0), (2, 1)]
