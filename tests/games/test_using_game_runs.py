"""Loading, exporting, filming, scoring and rating the agents of a game."""

import json
import math
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import torch
import toy_games
from helpers import SMALL, train, words
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import runner
from runner import UsageError
from runner.cli.main import main
from runner.report.ratings import ratings

DUEL = "env=toy_games:Duel-v0"
DQN = f"policy=dqn {SMALL} policy.lr=0.02 trainer.warmup_steps=20 trainer.batch_size=16"
PPO = f"policy=ppo {SMALL} trainer.step_per_collect=32 trainer.total_steps=64"


@pytest.fixture
def say(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(words(*map(str, arguments))) == status
        out, err = capsys.readouterr()
        return out if status == 0 else err

    return run


@pytest.mark.parametrize("mask", ["null", "obs", "info"])
def test_loaded_agents_repeat_the_runs_own_test(mask):
    game = f"env=toy_games:Turns-v0 +env.kwargs.odd=true +env.kwargs.mask={mask}"
    inputs = "agents.identity=true policy.critic_only=[state] policy.memory=gru policy.lr=0.05"
    logged = "+wrapper.log._target_=toy_games.logged +wrapper.log.test_only=true test_opponent=self"
    toy_games.logs.clear()
    result = train(game, PPO, inputs, logged, "trainer.episode_per_test=6")
    env = toy_games.Turns(odd=True, mask=None if mask == "null" else mask)
    agents = {name: runner.load(result, "last", agent=name) for name in env.possible_agents}
    for _, seed, actions in toy_games.logs[-1][-6:]:
        env.reset(seed=seed)
        chosen = []
        for agent in agents.values():
            agent.reset()
        for name in env.agent_iter():
            obs, _, terminated, truncated, info = env.last()
            env.step(action := None if terminated or truncated else agents[name].act(obs, info))
            chosen += [action] * (action is not None)
        assert chosen == actions


@pytest.mark.slow
def test_each_agent_is_exported_with_its_identity_inside(say):
    run = "policy.lr=0.01 trainer.total_steps=480 collector.num_envs=8 trainer.batch_size=32"
    path = train("env=toy_games:Differ-v0", PPO, run, "agents.identity=true").path
    assert "--agent NAME. Choose from: left, right" in say(
        "export", path, "--output a.pt2", status=2
    )
    for name, action in (("left", 0), ("right", 2)):
        say("export", path, f"--agent {name} --output {name}.pt2")
        assert (
            torch.export.load(f"{name}.pt2").module()(torch.zeros(3).long()).tolist()
            == [action] * 3
        )


@pytest.mark.slow
def test_an_export_needs_no_state_and_takes_any_batch(say):
    game = "env=toy_games:AtOnce-v0 +env.kwargs.mask=obs agents.identity=true"
    path = train(game, PPO, "policy.critic_only=[state]").path
    told = say("export", path, "--agent toy_1 --output agent.onnx")
    inputs = [line.split()[1] for line in told.splitlines() if line.startswith("Input")]
    assert inputs == ["action_mask,", "seen,"]


def test_naming_an_agent_is_refused_where_there_is_one_and_needless_where_all_are_alike():
    with pytest.raises(UsageError, match="has one agent, so leave agent=NAME out"):
        runner.load(train("env=CartPole-v1", PPO), agent="a")
    assert runner.load(train(DUEL, DQN, "trainer.total_steps=200")).act(0) == 2


def test_evaluate_plays_any_opponent_from_any_side(say):
    path = train(DUEL, DQN, "trainer.total_steps=200").path
    told = say("evaluate", path, "opponent=toy_games:always --episodes 10")
    assert "Won 10, drew 0 and lost 0." in told
    assert "As right: won 5, drew 0 and lost 0." in told
    scores = json.loads(say("evaluate", path, f"opponent={path} agents.sides=[right] --json"))
    assert {key: each["mean"] for key, each in scores["info"].items()} == {
        "win": 0,
        "draw": 1,
        "loss": 0,
    }
    table = say("report", path, "--evaluations --output scores.csv")
    assert "test_opponent=toy_games:always" in table
    assert "repeat themselves" in table


def test_an_evaluation_is_tied_to_the_opponents_agent(capsys):
    path = train(DUEL, DQN, "trainer.total_steps=4").path
    for total in (8, 12):
        shutil.rmtree("other", ignore_errors=True)
        train(
            DUEL, DQN, f"trainer.total_steps={total} trainer.episode_per_test=0 hydra.run.dir=other"
        )
        assert main(["evaluate", str(path), "opponent=other"]) == 0
        assert f"against other (step {total})" in capsys.readouterr().err
    assert len(list(path.glob("evaluations/*.json"))) == 2


def test_runs_that_were_tested_against_different_opponents_are_not_pooled(say):
    paths = [
        train(DUEL, DQN, f"trainer.total_steps=4 seed={seed} test_opponent={opponent}").path
        for seed, opponent in enumerate(("random", "toy_games:always"))
    ]
    table = say("report", *paths, "--output table.csv")
    assert "test_opponent=random" in table
    assert "test_opponent=toy_games:always" in table


@pytest.mark.slow
def test_a_video_has_a_frame_for_each_step_of_the_game(say):
    path = train("env=toy_games:Turns-v0", PPO).path
    length = json.loads(say("evaluate", path, "--video game.mp4 --episodes 1 --json"))["lengths"][0]
    assert imageio_ffmpeg.count_frames_and_secs("game.mp4")[0] == length + 1


def test_a_set_of_players_is_rated(say):
    path = train(DUEL, DQN, "trainer.total_steps=200").path
    players = [str(path), "toy_games:always", "random"]
    told = json.loads(say("evaluate", *players, "--episodes 61 --json"))
    assert [row["player"] for row in told["ratings"]] == [players[n] for n in (0, 2, 1)]
    fixed, against_random, _ = told["matches"]
    assert (fixed["wins"], fixed["draws"], fixed["losses"], fixed["distinct"]) == (62, 0, 0, 2)
    assert against_random["losses"] == 0
    assert against_random["wins"] + against_random["draws"] == 62
    assert against_random["distinct"] is None
    assert "rating" in say("evaluate", *players[:2], "--episodes 1")


def test_equal_players_come_out_level_where_only_one_in_four_can_win(say):
    path = train(DUEL, "+env.kwargs.agents=[a,b,c,d] policy=random trainer.total_steps=4").path
    (match,) = json.loads(say("evaluate", path, "random --episodes 400 --json"))["matches"]
    assert abs(match["wins"] - match["losses"]) < 3 * math.sqrt(match["wins"] + match["losses"])


@pytest.mark.slow
def test_each_run_of_a_sweep_is_a_player(say):
    run = "tracker=[] device=cpu trainer.total_steps=30 seed=0,1 hydra.sweep.dir=sweep"
    runner.sweep(words(DUEL, DQN, run))
    told = json.loads(say("evaluate sweep random --episodes 4 --json"))
    assert {Path(row["player"]).name for row in told["ratings"]} == {"0", "1", "random"}


@pytest.mark.parametrize(
    ("env", "command", "message"),
    [
        ("env=CartPole-v1", "evaluate RUN opponent=random", "opponent=random is for games"),
        ("env=CartPole-v1", "evaluate RUN random", "was not trained on a game"),
        (DUEL, "evaluate RUN RUN", "among the players twice"),
        (DUEL, "evaluate RUN self", "no player by itself"),
        (DUEL, "evaluate RUN env=CartPole-v1", "this env has only one agent"),
        (DUEL, "evaluate RUN env=toy_games:Turns-v0", "plays left"),
        (DUEL, "record RUN --steps 5 --output data.hdf5", "is a game"),
    ],
)
def test_a_command_that_does_not_fit_the_run_is_refused(say, env, command, message):
    path = train(env, "policy=random trainer.total_steps=4").path
    assert message in " ".join(say(command.replace("RUN", str(path)), status=2).split())


def test_two_players_ratings_are_the_log_odds_of_their_points():
    value, low, high = ratings(np.array([[0, 75.5], [23.5, 0]]))  # 76 to 24, with the added draw
    lead, error = 400 * math.log10(76 / 24), 400 / math.log(10) / math.sqrt(100 * 0.76 * 0.24)
    np.testing.assert_allclose(value, [lead / 2, -lead / 2])
    np.testing.assert_allclose(high - low, 1.96 * error, rtol=1e-4)


@given(st.lists(st.floats(-4, 4), min_size=2, max_size=8))
def test_ratings_recover_the_strengths_behind_many_games(strengths):
    strengths = np.array(strengths)
    points = 1e7 * special.expit(strengths[:, None] - strengths) * (1 - np.eye(len(strengths)))
    expected = (strengths - strengths.mean()) * 400 / math.log(10)
    np.testing.assert_allclose(ratings(points).value, expected, atol=0.1)


def test_a_player_that_never_loses_has_a_finite_rating():
    value = ratings(np.triu(np.full((6, 6), 1e5), 1)).value
    assert np.isfinite(value).all()
    assert (np.diff(value) < 0).all()
