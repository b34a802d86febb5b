"""An online run that also reads `dataset=`."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from dataset_files import d4rl, write
from helpers import SMALL, assert_same_run, interrupted, resume, train, words

import runner
from runner.data import load
from runner.launch.starting import start_or_resume
from runner.policies import SAC
from runner.report import labels
from runner.report.sources import read_folders

ENV = "env=toys:Counter +env.kwargs.length=4 +env.kwargs.box=[[0],[10]]"
PLAIN = f"policy=sac {SMALL} engine.mode=eager trainer.total_steps=8 trainer.batch_size=4"
PLAIN += " trainer.warmup_steps=4 trainer.episode_per_test=1"
READER = f"{PLAIN} policy._target_={__name__}.Reader"


class Reader(SAC):
    _needs_dataset = True


def test_the_trainer_gets_the_dataset_with_the_env_s_spaces():
    write("data.npz", d4rl(rewards=None, gain=np.arange(7.0)))
    run = words(ENV, READER, "dataset=data.npz +columns.reward=gain tracker=[] device=cpu")
    with start_or_resume(run) as launch:
        parts = launch.loop.trainer.parts
        saved = yaml.safe_load(launch.folder.config_file.read_text())
    assert parts.dataset.action_space == parts.envs.action_space
    assert parts.dataset.rows["reward"].tolist() == list(range(7))
    # The policy learns from actions within [-1, 1], and the env's go from 0 to 10.
    np.testing.assert_allclose(parts.dataset.rows["action"], d4rl()["actions"] / 5 - 1, atol=1e-6)
    assert saved["dataset"] == str(Path("data.npz").absolute())


def test_a_resume_opens_the_dataset_again_and_notices_a_change():
    write("data.npz", d4rl())
    run = ENV, READER, "dataset=data.npz"
    assert_same_run(train(*run).path, (exact := resume(interrupted(6, *run))).path)
    assert "dataset" not in str(exact.inexact_reasons)
    stopped = interrupted(6, *run, folder="other")
    write("data.npz", d4rl(rewards=np.zeros(7)))
    assert "the dataset has changed" in str(resume(stopped).inexact_reasons)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (f"{ENV} {READER}", "Reader needs dataset=FILE"),
        (f"{ENV} {PLAIN} dataset=data.hdf5", "would ignore dataset="),
        (f"{READER} dataset=data.hdf5", "does not take that from dataset=. Give env="),
        (f"env=Pendulum-v1 {READER} dataset=data.hdf5", "its observations are in"),
    ],
)
def test_refusals(run, message):
    data = load(write("data.npz", d4rl()))
    data.env = {"env": {"id": "toys:Counter"}, "wrapper": {}}
    data.save("data.hdf5")
    with pytest.raises(runner.UsageError, match=message):
        train(run)


def test_a_report_takes_the_dataset_for_part_of_the_method():
    train(ENV, READER, f"dataset={write('data.npz', d4rl())}")
    train(ENV, PLAIN)
    tasks, methods = zip(*map(labels.split, read_folders([Path("outputs")]).runs), strict=True)
    assert tasks[0] == tasks[1]
    assert "dataset" in labels.differing(methods)
