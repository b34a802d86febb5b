"""The ways in which a compiled run could silently differ from an eager one."""

from pathlib import Path

import pytest
from helpers import SMALL, assert_same_run, train

import runner

DQN = (
    f"env=CartPole-v1 policy=dqn {SMALL} trainer.total_steps=60 trainer.warmup_steps=50",
    "trainer.episode_per_test=1 engine.mode=compiled",
)


class Assigns:
    def __init__(self, name):
        self.name = name

    def before_collect(self, run):
        setattr(run.policy, self.name, False)


def assigning(name):
    return f"+callbacks.it={{_target_:test_engine_guards.Assigns,name:{name}}}"


def test_a_changed_attribute_fails_the_run_only_if_a_graph_read_it():
    assert train(*DQN, assigning("unread")).status == "finished"
    with pytest.raises(runner.TrainingError, match="huber changed, but the compiled update"):
        train(*DQN, assigning("huber"))


def test_a_cache_that_cannot_be_written_changes_no_result(monkeypatch, caplog):
    usual = train(*DQN)
    Path("file").touch()
    monkeypatch.setenv("RUNNER_CACHE_DIR", "file/cache")
    assert_same_run(train(*DQN).path, usual.path)
    assert "The cache is not usable" in caplog.text
