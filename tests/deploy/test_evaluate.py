"""What evaluate prints and films."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import toys
from contract import write_random_dataset
from helpers import resume, train
from PIL import Image, ImageSequence

import runner
from runner.cli import main as cli
from runner.cli.commands import report
from runner.cli.commands.evaluate import main
from runner.deploy import video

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


class Market(toys.Counter):
    """Each split has episodes of its own length, and a profit that goes with it."""

    def __init__(self, split="train", fee=0, url=None):
        super().__init__({"train": 2, "val": 3, "test": 4}[split])
        self.fee = fee

    def step(self, action):
        outcome = super().step(action)[:4]
        return *outcome, {"profit": 10 * self.t - self.fee}


gym.register("Screen", Screen)
gym.register("Market", Market)
MARKET = "env=test_evaluate:Market +env.kwargs={split:train,fee:1} +test_env.kwargs.split=val"


@pytest.fixture
def evaluate(capsys, monkeypatch):
    monkeypatch.setattr("runner.terminal.console.show_log", lambda *console: None)

    def printed(run, words):
        capsys.readouterr()
        printed.status = main([str(getattr(run, "path", run)), *words.split()])
        return capsys.readouterr().out

    with mock.patch.dict(os.environ):
        yield printed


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
        "info": {},
        "step": 1,
        "env": {"id": "toys:Counter", "kwargs": {}, "max_episode_steps": None},
    }
    for words, message in (
        ("policy.lr=1", "takes only env=ID"),
        ("+env.curriculum.length=3", "a curriculum is for training"),
        ("+test_env.kwarg.length=3", "test_env.kwarg|env.kwarg"),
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


def test_overrides_go_on_top_of_the_test_envs_under_either_name(evaluate):
    run = train(MARKET, BRIEF)
    for words, profit in {
        "": 29,
        "+test_env.kwargs.split=test": 39,
        "test_env.kwargs.split=test": 39,
        "+env.kwargs.split=test": 39,
        "env.kwargs.split=test": 39,
        "+test_env.kwargs={split:test}": 39,
        "env.kwargs.split=train ++test_env.kwargs.split=test": 39,
        "test_env.kwargs.fee=5": 25,
        "~test_env.kwargs.split": 19,
        "test_env.max_episode_steps=1": 9,
    }.items():
        info = json.loads(evaluate(run, f"{words} --episodes 2 --json"))["info"]
        expected = {"mean": profit, "interval": [profit] * 2, "values": [profit] * 2}
        assert info == {"profit": expected}, words
    assert "Mean info/profit 29.0 (95% interval 29.0 to 29.0)." in evaluate(run, "--episodes 2")
    other = "test_env.id=toys:Counter test_env.kwargs.split=null test_env.kwargs.fee=null"
    assert "Return 10.0 in one" in evaluate(run, f"{other} --episodes 1")


def test_a_video_is_of_the_env_that_is_scored(evaluate):
    run = train("env=test_evaluate:Screen +test_env.kwargs.length=3", BRIEF)
    for file, words, frames in (("a.mp4", "", 4), ("b.mp4", "+test_env.kwargs.length=2", 3)):
        evaluate(run, f"--episodes 1 --video {file} {words}")
        assert len(list(imageio_ffmpeg.read_frames(file))[1:]) == frames


def test_scores_are_kept_without_passwords_until_the_best_agent_changes(evaluate, capsys):
    run = train(MARKET, BRIEF)
    for _ in range(2):
        evaluate(run, "env.kwargs.split=test env.kwargs.url=db://me:secret@host --episodes 2")
    (file,) = (run.path / "evaluations").iterdir()
    kept = json.loads(file.read_text())
    assert kept["settings"]["env"]["kwargs"] == {"split": "test", "fee": 1, "url": "db://me@host"}
    assert [kept[key] for key in ("step", "episodes", "seed", "returns")] == [1, 2, 0, [4, 4]]
    words = [str(run.path), "--evaluations", "--metric", "test/info/profit"]
    resume(run.path)  # which has nothing to do
    capsys.readouterr()
    report.main(words)
    assert "ppo split=test url=db://me@host 1 2 39.0" in " ".join(capsys.readouterr().out.split())
    resume(run.path, "trainer.total_steps=2")
    with pytest.raises(runner.UsageError, match="since the best agent has changed"):
        report.main(words)


def test_a_run_that_cannot_be_written_to_is_scored_with_a_warning(evaluate, caplog):
    run = train("env=toys:Counter", BRIEF)
    (run.path / "evaluations").touch()  # permissions would not stop root
    assert "Return 10.0" in evaluate(run, "--episodes 1")
    assert "The scores are not kept" in caplog.text


@pytest.mark.slow
def test_a_sweep_is_summed_up_over_seeds_and_no_run_stops_the_others(evaluate):
    more = "-m seed=0,1,2,3,4 tracker=[] ~preset engine.mode=eager hydra.sweep.dir=sweep"
    env = "env=toys:Counter +test_env.kwargs.length=3"
    assert cli.main(f"{env} {BRIEF} {more}".split()) == 0
    assert "toys:Counter ppo length=3 return 5 3.00 [3.00, 3.00]" in " ".join(
        evaluate("sweep", "--episodes 2").split()
    )
    assert evaluate.status == 0
    Path("sweep/0/checkpoints/best.npz").write_text("damaged")
    shutil.rmtree("sweep/2/checkpoints")
    shutil.rmtree("sweep/4")
    found = json.loads(evaluate("sweep", "+test_env.kwargs.length=4 --episodes 2 --json"))
    assert [run.get("mean") for run in found["runs"]] == [None, 4, None, 4, None]
    assert [bool(run["error"]) for run in found["runs"]] == [True, False, True, False, True]
    (row,) = found["summary"]
    assert (row["evaluated_on"], row["metrics"]["test/return"]["values"]) == ("length=4", [4, 4])
    assert "Not evaluated on length=4: sweep/0, sweep/2." in found["notes"]
    assert evaluate.status == 1
    assert (evaluate("sweep", "env.kwargs.wrong=1"), evaluate.status) == ("", 2)
    with pytest.raises(runner.UsageError, match="films one run"):
        evaluate("sweep", "--video a.mp4")
