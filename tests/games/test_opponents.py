"""Who sits where, who plays the other seats, and how games are scored."""

from contextlib import ExitStack

import numpy as np
import pytest
import toy_games
import yaml
from helpers import SMALL, curve, train, words

import runner
from runner import TrainingError, UsageError
from runner.collect.games.pairings import Pairings
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.envs import Episode
from runner.launch.build import build
from runner.training.game_doubts import is_zero_sum

DUEL, TIC_TAC_TOE = "env=toy_games:Duel-v0", "env=pettingzoo:classic/tictactoe-v3"
TEAMS = "env=toy_games:Doubles-v0"
BRIEF = "policy=random trainer.total_steps=8 trainer.step_per_collect=8"
DQN = f"policy=dqn {SMALL} policy.lr=0.02 trainer.warmup_steps=20 trainer.batch_size=16"


def saved(result):
    return yaml.safe_load((result.path / "config.yaml").read_text())


@pytest.fixture
def built():
    with ExitStack() as cleanup:
        yield lambda *overrides: build(
            check_outline(compose(words("~preset device=cpu", *overrides)).config), cleanup
        )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (DUEL, "random"),
        (TIC_TAC_TOE, "random"),
        (f"{DUEL} +env.kwargs.shared=true", "self"),
        ("env=mpe2:mpe/simple_spread-v4 +env.kwargs.max_cycles=2", "self"),
        (f"{DUEL} +env.kwargs.shared=true opponent=pool", "random"),
        (f"{DUEL} opponent=[self,toy_games:highest]", "toy_games:highest"),
        (f"{DUEL} opponent=toy_games:highest test_opponent=random", "random"),
    ],
)
def test_tests_play_a_fixed_opponent_that_suits_the_game(built, settings, expected):
    assert built(BRIEF, settings).config["test_opponent"] == expected


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([[1, -1]], True),
        ([[1, 0], [0, 1], [0.5, 0.5]], True),
        ([[1, 1], [0, 0]], False),
        ([[1, 2], [1, 2]], False),
        ([[0, 0], [0, 0]], False),
        ([[1, -1], [1, 0]], False),
        ([], False),
    ],
)
def test_zero_sum_means_one_total_and_a_gain_for_someone(returns, expected):
    assert is_zero_sum(returns) == expected


def test_a_test_in_which_returns_cancel_is_called_meaningless(caplog):
    train(DUEL, BRIEF, "test_opponent=self")
    assert caplog.text.count("returns cancel out") == 1


def test_tests_log_wins_draws_and_losses_by_side_and_by_opponent(caplog):
    opponents = "test_opponent=[toy_games:always,toy_games:highest] trainer.episode_per_test=16"
    result = train(DUEL, DQN, opponents, "trainer.total_steps=200 collector.num_envs=3")
    last = result.curves()[-1]
    scores = {k.removeprefix("test/info/"): v for k, v in last.items() if "test/info/" in k}
    # It has learnt to name 2, which beats 0 by two points and draws with 2.
    half = {"return": 1, "win": 0.5, "draw": 0.5, "loss": 0}
    parts = {"as_left": half, "as_right": half}
    parts["against_always"] = {"return": 2, "win": 1, "draw": 0, "loss": 0}
    parts["against_highest"] = {"return": 0, "win": 0, "draw": 1, "loss": 0}
    expected = {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}
    assert scores == expected | {"win": 0.5, "draw": 0.5, "loss": 0}
    assert last["test/return"] == 1
    assert "games against highest repeat themselves" in caplog.text


def test_a_side_wins_only_if_it_beats_every_other():
    pairings = Pairings("abcd", {"ab": [0, 1], "c": [2]}, ["random"])

    def outcome(game, returns):
        episode = pairings.episode(game, np.array(returns, float), Episode(0, 5))
        return episode.total_reward, [k for k in ("win", "draw", "loss") if episode.info[k]]

    assert outcome(0, [4, 0, 1, 1]) == (2, ["win"])
    assert outcome(0, [4, 0, 0, 2]) == (2, ["draw"])
    assert outcome(1, [9, -9, 1, 2]) == (1, ["loss"])
    assert outcome(2, [0.1, 0.2, 0.15, 0]) == (pytest.approx(0.15), ["draw"])


def test_naming_only_one_team_leaves_the_other_a_team():
    returns = np.array([1, 1, 3, -5], float)
    for sides in ({"red": [0, 1], "blue": [2, 3]}, {"red": [0, 1]}):
        assert Pairings("abcd", sides, ["random"]).episode(0, returns, Episode(0, 1)).info["win"]


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (f"{DUEL} trainer.episode_per_test=40", None),
        (f"{DUEL} trainer.episode_per_test=5", "Play a multiple of 2"),
        (f"{DUEL} agents.test_opening=1", "end within agents.test_opening=1"),
        (
            f"{TEAMS} trainer.episode_per_test=12",
            "a and b always earn the same, yet count as rivals",
        ),
        (f"{TEAMS} agents.sides=[[a,b],[c,d]]", None),
    ],
)
def test_scores_that_would_mislead_get_one_warning(settings, warning, caplog):
    train(DQN, "trainer.total_steps=4 trainer.warmup_steps=0", settings)
    assert [warning in text for text in caplog.messages] == [True] * bool(warning)


def test_a_run_with_other_wrappers_is_refused_and_one_with_other_arguments_is_doubted(caplog):
    wrapped = train(DUEL, BRIEF, "+wrapper.log._target_=toy_games.logged")
    with pytest.raises(UsageError, match=r"trained with the wrappers \['toy_games.logged'\]"):
        train(DUEL, BRIEF, f"opponent={wrapped.path}")
    other = train(DUEL, BRIEF, "+env.kwargs.shared=true")
    train(DUEL, BRIEF, f"test_opponent={other.path}")
    assert "plays here with other env.kwargs than in its training" in caplog.text


@pytest.mark.slow
def test_any_opponent_can_be_swept():
    choices = ["self", "toy_games:highest", ["self", "pool"], toy_games.always]
    jobs = runner.sweep(words(DUEL, BRIEF, "tracker=[]"), over={"opponent": choices})
    assert [saved(job)["opponent"] for job in jobs] == [
        *choices[:3],
        {"_target_": "toy_games.always"},
    ]


@pytest.mark.slow
def test_a_studys_later_trials_keep_settings_that_its_first_left_at_their_defaults():
    study = "hydra/sweeper=optuna hydra.sweeper.n_trials=6 hydra.sweeper.n_jobs=1 tracker=[]"
    jobs = runner.sweep(words(DUEL, BRIEF, study), over={"agents.pool_size": [10, 3]})
    asked = [yaml.safe_load((job.path / "run.json").read_text())["overrides"] for job in jobs]
    sizes = [saved(job)["agents"]["pool_size"] for job in jobs]
    assert all(f"agents.pool_size={n}" in each for n, each in zip(sizes, asked, strict=True))
    assert 3 in sizes[sizes.index(10) :]


@pytest.mark.slow
@pytest.mark.parametrize("tests", ["", "test_opponent=random"])
def test_a_study_warns_if_its_trials_are_tested_against_different_opponents(tests, capfd):
    study = "hydra/sweeper=optuna hydra.sweeper.n_trials=4 hydra.sweeper.n_jobs=1 tracker=[]"
    choices = ["self", "toy_games:highest"]
    jobs = runner.sweep(words(DUEL, BRIEF, study, tests), over={"opponent": choices})
    assert {saved(job)["opponent"] for job in jobs} == set(choices)
    assert capfd.readouterr().err.count("tests are different games") == (not tests)


def test_a_game_succeeds_if_all_the_learners_agents_say_so():
    pairings = Pairings("ab", {"a": [0], "b": [1]}, ["random", "self"])
    whole = Episode(0, 1, info={"a/is_success": 1.0, "b/is_success": 0.0})
    said = [pairings.episode(game, np.zeros(2), whole).success for game in range(3)]
    assert said == [True, False, False]


def test_a_function_gets_its_agents_own_observation_and_name(built, monkeypatch):
    calls = []

    def note(observation, info):
        calls.append((observation, info))
        return toy_games.first_allowed(observation, info)

    monkeypatch.setattr(toy_games, "note", note, raising=False)
    game = "env=toy_games:AtOnce-v0 +env.kwargs.mask=info agents.identity=true"
    built(game, "policy=dqn opponent=toy_games:note").trainer.collector.collect(steps=60)
    assert {info["agent"] for _, info in calls} == {"toy_0", "toy_1", "toy_2"}
    assert all(info["agent"] == f"toy_{obs[0]:.0f}" and obs.shape == (4,) for obs, info in calls)
    assert all(info["action_mask"].sum() == 3 for _, info in calls)


def test_a_function_takes_arguments_and_may_be_given_from_python():
    settings = {"env": "toy_games:Duel-v0", "policy": "random", "tracker": None}
    settings |= {"trainer.total_steps": 200, "trainer.step_per_collect": 200}
    returns = [
        np.mean([value for _, value in curve(runner.run(settings | given).path, "train/return")])
        for given in (
            {"opponent": toy_games.always},
            {"opponent": {"_target_": toy_games.always, "action": 2}},
        )
    ]
    assert returns == [pytest.approx(1, abs=0.25), pytest.approx(-1, abs=0.25)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (f"{DUEL} opponent={{_target_:toy_games.always,action:3}}", "its action is out of range"),
        (f"{DUEL} opponent={{_target_:toy_games.always,action:null}}", "no array of real numbers"),
        (
            f"{TIC_TAC_TOE} opponent=toy_games:always",
            "action 0 is one that the action_mask forbids",
        ),
    ],
)
def test_a_function_that_breaks_the_rules_stops_the_run(settings, cause):
    with pytest.raises(TrainingError, match=f"opponent toy_games.always, as .*{cause}"):
        train(BRIEF, settings)


def test_the_pool_plays_the_newest_snapshots_each_with_its_own_weights(built):
    pool = "opponent=pool agents.pool_size=2 agents.pool_period=20 collector.num_envs=4"
    logged = "+wrapper.log._target_=toy_games.logged trainer.episode_per_test=0"
    toy_games.logs.clear()
    trainer = built(DUEL, DQN, pool, logged, "policy.epsilon=0 trainer.warmup_steps=1e6").trainer
    bias = [each for each in trainer.policy.q.parameters() if each.shape == (3,)][-1].detach()
    stages = []
    for favourite in (0, 1, 2, 2):
        bias.zero_()[favourite] = 100
        first = trainer.episodes
        for _ in range(5):
            trainer.advance()
            bias.zero_()[(favourite + 1) % 3] = 100  # which no snapshot must follow
        games = [game for log in toy_games.logs for game in log if game[0] >= first]
        stages.append({moves[0]["left" if number % 2 else "right"] for number, _, moves in games})
    assert stages == [{0}, {0, 1}, {1, 2}, {2}]
    assert set(trainer._pools[0].snapshots) >= {40, 60}
    assert 0 not in trainer._pools[0].snapshots


def test_another_run_plays_as_it_does_when_it_is_loaded():
    other = train(DUEL, DQN, "trainer.total_steps=200 agents.identity=true")
    assert [runner.load(other, agent=name).act(0) for name in ("left", "right")] == [2, 2]
    result = train(DUEL, BRIEF, f"opponent={other.path} trainer.episode_per_test=60")
    assert saved(result)["opponent"] == str(other.path)
    assert {value for _, value in curve(result.path, "test/info/win")} == {0}
    assert set(result.test_returns) == {0, -1, -2}


def test_only_the_agents_of_the_sides_get_a_learner():
    game = "env=mpe2:mpe/simple_tag-v4 +env.kwargs.max_cycles=3"
    result = train(game, DQN, "trainer.total_steps=30 opponent=random agents.sides=[adversary]")
    assert saved(result)["agents"]["groups"] == {"adversary": [f"adversary_{n}" for n in range(3)]}
    assert runner.load(result).observation_space.shape == (16,)
    with pytest.raises(UsageError, match="no policy for agent_0"):
        runner.load(result, agent="agent_0")


def test_an_opening_varies_the_games_of_two_fixed_players(caplog):
    run = (TIC_TAC_TOE, DQN, "trainer.total_steps=4 test_opponent=toy_games:first_allowed")
    fixed = train(*run, "trainer.episode_per_test=30")
    assert len(set(zip(fixed.test_returns, fixed.test_lengths, strict=True))) <= 2
    assert "repeat themselves" in caplog.text
    caplog.clear()
    varied = train(*run, "trainer.episode_per_test=30 agents.test_opening=3")
    assert len(set(zip(varied.test_returns, varied.test_lengths, strict=True))) > 3
    assert "repeat themselves" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env=CartPole-v1 opponent=random", "opponent is for an env with several agents"),
        ("env=CartPole-v1 agents.identity=true", "agents is for an env with several agents"),
        (f"{DUEL} opponent=poll", "Did you mean pool"),
        (f"{DUEL} opponent=some/folder", "does not exist.* It takes self, pool, random"),
        (f"{DUEL} opponent=toy_games:nobody", "toy_games has no function nobody"),
        (f"{DUEL} opponent=nowhere:play", "cannot be imported"),
        (f"{DUEL} opponent=toy_games:logged", r"a function of \(observation, info\)"),
        (f"{DUEL} opponent=toy_games:Kill", "it is a class"),
        (f"{DUEL} opponent=[]", "at least 1 item"),
        (f"{DUEL} test_opponent=pool", "would change from test to test"),
        (f"{DUEL} opponent=random agents.sides=[[left,right]]", "no seat is left"),
        (f"{DUEL} opponent=pool agents.sides=[left]", "needs the learner to play right too"),
        (f"{DUEL} opponent=random agents.sides=[left] test_opponent=self", "no policy for right"),
        (f"{DUEL} agents.sides=[left,[left,right]]", "has left twice"),
        (f"{DUEL} agents.sides=[lefd]", "no agent lefd. Did you mean left"),
        (f"{DUEL} agents.pool_size=0", "agents.pool_size=0"),
    ],
)
def test_a_faulty_opponent_is_refused_before_any_folder_is_made(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(BRIEF, settings)
    assert not list(tmp_path.rglob("config.yaml"))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("env=CartPole-v1", "was not trained on a game"),
        (TIC_TAC_TOE, "plays player_1, and this env has left, right"),
        (f"{DUEL} opponent=random agents.sides=[left]", "has no policy for right"),
    ],
)
def test_a_run_that_cannot_play_here_is_refused(other, message):
    path = train(BRIEF, other).path
    with pytest.raises(UsageError, match=message):
        train(DUEL, BRIEF, f"opponent={path}")
