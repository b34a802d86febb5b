"""What evaluate prints and films."""

import json
import os

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import toys
from contract import write_random_dataset
from helpers import train
from PIL import Image, ImageSequence

import runner
from runner.analysis import video
from runner.cli.commands.evaluate import main

BRIEF = "policy=ppo trainer.total_steps=1 trainer.episode_per_test=0"


class Screen(toys.Counter):
    """Each frame is brighter than the last. Every fourth episode succeeds."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, length=5):
        super().__init__(length)
        self.render_mode = render_mode

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.resets % 4 == 0}

    def render(self):
        return np.full((31, 45, 3), 40 * self.t, np.uint8)


gym.register("Screen", Screen)


@pytest.fixture
def evaluate(capsys, monkeypatch):
    monkeypatch.setattr("runner.cli.terminal.show_log", lambda console: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def printed(run, words):
        capsys.readouterr()
        main([str(run.path), *words.split()])
        return capsys.readouterr().out

    return printed


def test_it_prints_intervals_and_takes_other_env_settings(evaluate):
    run = train("env=test_evaluate:Screen", BRIEF)
    printed = evaluate(run, "--episodes 8 +env.kwargs.length=3 collector.num_envs=1")
    assert "Mean return 3 (95% interval 3 to 3) over 8 episodes" in printed
    assert "Success rate 25.0% (95% interval 7.1% to 59.1%)" in printed
    assert json.loads(evaluate(run, "env=toys:Counter --episodes 1 --json")) == {
        "returns": [10],
        "lengths": [10],
        "mean": 10,
        "interval": None,
        "success_rate": None,
    }
    for words, message in (
        ("policy.lr=1", "takes only env=ID"),
        ("env=CartPole-v1", "spaces are no longer"),
        ("trainer.test_max_steps=-1", "greater than"),
        ("--video a.avi", "must end in .mp4 or .gif"),
        ("--video a.mp4 env=toys:Counter", "cannot be filmed"),
    ):
        with pytest.raises(runner.UsageError, match=message):
            evaluate(run, words)
    assert os.listdir() == ["outputs"]


def test_an_agent_that_was_trained_without_an_env_needs_one_named(evaluate):
    write_random_dataset(toys.Counter, 10)
    run = train("policy=bc dataset=data.hdf5 trainer.total_steps=1")
    with pytest.raises(runner.UsageError, match="add env=ID"):
        evaluate(run, "")
    assert "Mean return 10.0" in evaluate(run, "env=toys:Counter --episodes 2")


def test_a_video_has_every_frame_of_an_episode_in_order(evaluate, monkeypatch):
    run = train("env=test_evaluate:Screen", BRIEF)
    evaluate(run, "--episodes 1 --video a.mp4")
    about, *frames = imageio_ffmpeg.read_frames("a.mp4")
    assert about["fps"] == 10
    assert [frame[0] for frame in frames] == pytest.approx([0, 40, 80, 120, 160, 200], abs=4)
    monkeypatch.setattr(video, "MOST_FRAMES", 4)
    evaluate(run, "--episodes 1 --video a.gif")
    with Image.open("a.gif") as gif:
        shades = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]
    assert shades == pytest.approx([0, 40, 80, 120], abs=2)


def test_a_real_env_is_filmed_without_a_screen_in_an_episode_that_is_scored(evaluate):
    run = train("env=CartPole-v1", BRIEF)
    first = json.loads(evaluate(run, "--episodes 1 --seed 3 --json --video a.mp4"))["lengths"][0]
    _, *frames = imageio_ffmpeg.read_frames("a.mp4")
    assert len(frames) == first + 1
    assert frames[0] != frames[-1]
