"""Changing the training envs, by a schedule and from callbacks."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import toys
from gymnasium.wrappers import NormalizeObservation
from helpers import SMALL, SPY, assert_same_run, curve, interrupted, resume, train
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import Hill, SavedHill

from runner import UsageError
from runner.envs import commands
from runner.envs.commands import Command
from runner.envs.pools.env_runner import EnvRunner
from runner.envs.wrappers.layers import Meter

HILL = (
    f"env=studies:Hill policy=dqn {SMALL} engine.mode=eager collector.num_envs=2 "
    "trainer.total_steps=120 trainer.step_per_epoch=40 trainer.warmup_steps=90 "
    "trainer.batch_size=8 trainer.episode_per_test=2 trainer.step_per_log=10"
)
RISING = "+env.curriculum.level=lin_0_to_120"  # which is the step
PROMOTES = "+callbacks.promotes._target_=studies.Promotes"
GUSTS = "+callbacks.gusts._target_=studies.Gusts"
WEATHER = "+callbacks.weather._target_=studies.Weather"
NORMALIZED = "+wrapper.normalized._target_=gymnasium.wrappers.NormalizeObservation"
LIVES = "+wrapper.lives={_target_:toys.Lives,life:3,train_only:true}"
SUBPROCESS, ASYNC = (
    pytest.param(f"collector={name}", marks=pytest.mark.slow) for name in ("subprocess", "async")
)


def levels():
    """For each training env, the level in each of its stored observations."""
    rows = toys.Spy.instances[-1].rows
    return [[row["obs"][0] for env_id, row in rows if env_id == env] for env in (0, 1)]


@pytest.mark.parametrize("collector", ["collector=sync", SUBPROCESS, ASYNC])
def test_a_schedule_sets_the_level_at_each_reset_and_spares_the_test_envs(collector):
    result = train(HILL, RISING, SPY, collector)
    for seen in levels():
        starts = seen[::7]
        assert seen == list(np.repeat(starts, 7))[: len(seen)]
        assert starts == sorted(set(starts))
        if "async" not in collector:
            assert starts == pytest.approx(range(0, 120, 14))
    assert max(map(max, levels())) > 90
    assert {value for _, value in curve(result.path, "test/info/level")} == {-1}
    logged = [value for _, value in curve(result.path, "curriculum/level")]
    assert logged == pytest.approx(range(8, 120, 10))  # as in each point's last collect


@pytest.mark.parametrize("collector", ["collector=sync", SUBPROCESS, ASYNC])
def test_a_callback_raises_the_level_after_each_test(collector):
    result = train(HILL, PROMOTES, GUSTS, SPY, collector)
    assert [seen[0] for seen in levels()] == [1, 1]  # also where the mask's probe had reset
    assert {level for seen in levels() for level in seen} == {1, 2, 3}
    winds = [value for _, value in curve(result.path, "wind")]
    assert winds == pytest.approx([0.04 * n for n in range(1, 6)])
    assert {value for _, value in curve(result.path, "test/info/level")} == {-1}
    assert result.env_steps == sum(map(len, levels())) == 120


@pytest.mark.parametrize(
    "words",
    [
        f"{RISING} {GUSTS}",
        f"{RISING} {WEATHER}",
        f"{RISING} {GUSTS} {LIVES}",
        f"{PROMOTES} {GUSTS} env=studies:SavedHill",
        pytest.param(f"{RISING} {GUSTS} {LIVES} collector=subprocess", marks=pytest.mark.slow),
    ],
)
def test_a_resume_is_exact(words):
    line = f"{HILL.replace('env=studies:Hill', '') if 'env=' in words else HILL} {words}"
    folder = interrupted(68, line)
    assert resume(folder).inexact_reasons == []
    assert_same_run(folder, train(line.replace("=subprocess", "=sync")).path)


@pytest.mark.parametrize(
    "words",
    [
        PROMOTES,
        "env.restore=false",
        pytest.param(f"{WEATHER} collector=subprocess", marks=pytest.mark.slow),
    ],
)
def test_a_resume_from_step_0_is_exact_after_the_mask_s_probe(words):
    straight = train(HILL, NORMALIZED, words, "trainer.keep_checkpoints=9").path
    killed = shutil.copytree(straight, Path("killed"))
    for later in sorted(killed.glob("checkpoints/step-*.npz"))[1:]:
        later.unlink()
    assert resume(killed).inexact_reasons == []
    assert_same_run(killed, straight)


def test_a_method_s_draws_follow_the_seed_before_the_first_reset():
    def first_winds(seed):
        train(HILL, WEATHER, SPY, f"seed={seed} trainer.total_steps=2")
        return [row["obs"][1] for _, row in toys.Spy.instances[-1].rows]

    assert first_winds(0) == first_winds(0)
    assert len({*first_winds(0), *first_winds(1)}) == 4


def test_a_resume_takes_a_new_schedule_and_names_a_stretched_one():
    folder = interrupted(50, HILL, RISING, SPY)
    with pytest.raises(UsageError, match="cannot be taken away"):
        resume(folder, "~env.curriculum.level")
    assert resume(folder, "env.curriculum.level=500").resume_exact
    assert [seen[-1] for seen in levels()] == [500, 500]
    longer = resume(train(HILL, RISING, "policy.epsilon=0.1").path, "trainer.total_steps=160")
    assert longer.inexact_reasons == [
        "the schedule of env.curriculum.level stretches with the new budget"
    ]


@pytest.mark.parametrize("words", ["env.restore=false", "env.id=studies:ShortHill"])
def test_an_env_that_starts_anew_keeps_what_it_was_told(words):
    resume(interrupted(50, HILL, PROMOTES, GUSTS, SPY, words))
    _, last = toys.Spy.instances[-1].rows[-1]
    assert last["next_obs"][:2] == pytest.approx([3, 0.1])
    assert min(seen[-30:] for seen in levels())[0] == 2


class Tries:
    def __init__(self, code):
        self.code = code

    def before_collect(self, run):
        try:
            eval(self.code)
        except Exception as error:
            run.log(str(error)[-90:], 1)


@pytest.mark.parametrize("collector", ["collector=sync", SUBPROCESS])
def test_a_caught_error_leaves_the_envs_in_step(collector):
    tries = [
        "+callbacks.t._target_=test_curriculum.Tries",
        """+callbacks.t.code='run.envs.set("levell", 1)'""",
    ]
    result = train(HILL, tries, collector)
    assert curve(result.path, "Hill has no attribute levell. Did you mean level?")
    assert curve(result.path, "train/return") == curve(train(HILL).path, "train/return")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("+env.curriculum.levell=1", "env.curriculum.levell: .* Did you mean level"),
        ("+env.curriculum.level=hard", "env.curriculum.level=hard: expected a number or a sched"),
        ("+env.curriculum.blow=1", "blow is a method"),
        ("+env.curriculum.unwrapped=1", "does not let unwrapped be set"),
        ("env.curriculum.level=1", r"write \+env.curriculum.level=VALUE"),
        ("env.id=CartPole-v1 collector=native +env.curriculum.gravity=1", "no single envs"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused(words, message):
    with pytest.raises(UsageError, match=message):
        train(HILL, words)


def play(env, moves):
    seen = []
    for kind, value in moves:
        if kind == "step":
            if not env._started or env._reset_early or env.episode:
                env.reset()
                env.episode = None
            obs, reward, ended, _, _ = env.step(int(value > 0))
            seen.append([*obs, reward])
            if ended and not env.episode:  # a life, and not the game
                env.reset()
        elif kind == "plan":
            env.planned = {"level": value}
        elif kind == "set":
            env.send(Command("wind", (value,)))
        else:
            env.send(Command(kind, (value,), {}))
    return seen


KINDS = [*["step"] * 5, "plan", "set", "blow", "draw_wind"]
MOVE = st.tuples(st.sampled_from(KINDS), st.sampled_from([1, -1, 2, -3]))
# Left to itself, Hypothesis seldom makes a list that outlasts an episode.
MOVES = st.integers(0, 40).flatmap(lambda n: st.lists(MOVE, min_size=n, max_size=n))
WRAPPERS = [lambda env: env, NormalizeObservation, lambda env: toys.Lives(Meter(env), 3)]


@settings(max_examples=100)
@given(st.sampled_from([Hill, SavedHill]), st.sampled_from(WRAPPERS), st.booleans(), MOVES, MOVES)
def test_a_restored_env_goes_on_alike_after_any_commands(kind, wrap, is_probed, before, after):
    first, second = (EnvRunner(lambda: wrap(kind()), 5, (0, 1), restore=True) for _ in range(2))
    if is_probed:
        first.peek()
    play(first, before)
    assert second.load_state_dict(first.state_dict())
    assert second.inexact_reasons == []
    second.planned = first.planned
    after = [*after, ("step", 1)]
    assert play(second, after) == play(first, after)


def test_the_log_stays_short_and_calls_beyond_it_still_count():
    first, second = (EnvRunner(Hill, 5, (0, 1), restore=True) for _ in range(2))
    play(first, [("blow", 1), ("step", 1)] * 1000)
    state = first.state_dict()
    assert len(first._commands.earlier) == commands.MOST_CALLS
    assert not second.load_state_dict(state)
    assert second.env.wind == 1000
