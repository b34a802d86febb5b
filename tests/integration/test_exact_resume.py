"""A resume equals the straight run whatever state users keep, or says why it may not."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import user_state
import yaml
from contract import CASES, env_of, needs_dataset, small, trainer_of, write_random_dataset
from helpers import (
    SMALL,
    SPY,
    assert_same_run,
    cli,
    curve,
    interrupted,
    report,
    resume,
    signal_at,
    train,
)
from sweeping import HOLD, TINY, files_with, sweep
from toys import Spy

import runner
from runner.cli.main import main
from runner.launch.policies import build_policy
from runner.training.policy_state import PolicyState

pytestmark = pytest.mark.slow

DQN = (
    f"policy=dqn {SMALL} trainer.warmup_steps=40 trainer.total_steps=160 policy.epsilon=0.3",
    "trainer.step_per_epoch=40 trainer.episode_per_test=1 trainer.batch_size=8",
)


class Crash:
    """Ends the run without a checkpoint, as a kill does, once for each folder."""

    def should_stop(self, run):
        if run.env_step >= 90 and not (run.path / "crashed").exists():
            (run.path / "crashed").touch()
            raise MemoryError
        return False


def crashed(*overrides):
    user_state.WEATHER = np.random.default_rng(0)
    with pytest.raises(MemoryError):
        train(*overrides, f"+callbacks.crash._target_={__name__}.Crash hydra.run.dir=run")
    user_state.WEATHER = np.random.default_rng(0)  # as in a new process
    return Path("run")


def straight(*overrides):
    user_state.WEATHER = np.random.default_rng(0)
    return train(*overrides).path


def wrapper(name):
    return f"+wrapper.it._target_={name if '.' in name else f'user_state.{name}'}"


def callback(name):
    return f"+callbacks.it._target_=user_state.{name}"


DRIFT, SAVED = "env=user_state:Drift", "env=user_state:SavedDrift"
WORKERS = "collector=subprocess collector.num_envs=2"
CARRIED = [
    *(f"{DRIFT} {callback(name)}" for name in ("SetsRate", "PaysPerCheckpoint", "Plateau")),
    *(
        f"{env} {wrapper(w)}"
        for env in (DRIFT, SAVED)
        for w in ("Novelty", "Shaky", "Centred", "Slips")
    ),
    f"env=CartPole-v1 {wrapper('gymnasium.wrappers.NormalizeObservation')}",
    f"{SAVED} +env.kwargs.ordered=true wrapper=[frame_stack]",
    *(f"{SAVED} +env.kwargs.source={source}" for source in ("numpy", "python", "module")),
    f"{SAVED} +env.kwargs.source=torch {WORKERS} collector.num_workers=1",
    f"{SAVED} +env.kwargs.source=module {WORKERS} {wrapper('Novelty')}",
    "env=user_state:Hardening",
]


@pytest.mark.parametrize("settings", CARRIED)
def test_state_is_carried_over_a_kill(settings):
    resumed = resume(crashed(*DQN, settings))
    assert resumed.inexact_reasons == []
    assert_same_run(resumed.path, straight(*DQN, settings))


@pytest.mark.parametrize("step", [80, 90])
@pytest.mark.parametrize("name", ["PaysPerCheckpoint", "Plateau"])
def test_the_extra_checkpoint_of_a_ctrl_c_changes_nothing(name, step):
    resumed = resume(interrupted(step, *DQN, DRIFT, callback(name)))
    assert resumed.resume_exact
    assert_same_run(resumed.path, straight(*DQN, DRIFT, callback(name)))


class InterruptsATest(user_state.gym.Wrapper):
    """Ctrl-C in the middle of the second test, which is the first env that is seeded twice."""

    seeds = 0

    def reset(self, *, seed=None, options=None):
        self.seeds += seed is not None
        return super().reset(seed=seed)

    def step(self, action):
        if (self.seeds, self.unwrapped.age) == (2, 5) and Path("flag").exists():
            Path("flag").unlink()
            signal.raise_signal(signal.SIGINT)
        return super().step(action)


def test_an_abandoned_test_leaves_no_trace():
    run = (*DQN, SAVED, "+env.kwargs.source=module", wrapper("Centred"), callback("Plateau"))
    run += (f"+wrapper.stop._target_={__name__}.InterruptsATest",)
    whole = straight(*run)
    Path("flag").touch()
    with pytest.raises(KeyboardInterrupt):
        straight(*run, "hydra.run.dir=run")
    assert resume("run").resume_exact
    assert_same_run("run", whole)


def test_a_run_killed_before_its_first_checkpoint_starts_over_in_the_same_way():
    run = (*DQN, SAVED, "+env.kwargs.source=module ~preset tracker=[] device=cpu")
    cli(*run, "hydra.run.dir=whole")
    cli(*run, callback("DiesInFirstTest"), "hydra.run.dir=run", status=-signal.SIGKILL)
    cli("resume=run")
    assert report("run")["resume_exact"]
    assert_same_run("run", "whole")


def test_a_global_that_only_the_first_reset_had_moved_is_checked():
    Path("counting.py").write_text(COUNTING)
    run = (*DQN, "env=counting:Counting trainer.episode_per_test=0 ~preset tracker=[] device=cpu")
    cli(*run, signal_at(5), "hydra.run.dir=run", status=130)
    assert "counting.RESETS could not be saved or restored" in cli("resume=run").stderr


def test_an_agent_loads_without_complaint_whatever_its_spaces_have_drawn(caplog):
    runner.load(train(*DQN, DRIFT, "wrapper=[frame_stack]", wrapper("Slips")).path)
    assert "may not act as it did" not in caplog.text


COUNTING = """
import gymnasium, user_state
RESETS = 0
class Counting(user_state.SavedDrift):
    def reset(self, **options):
        global RESETS
        RESETS += 1
        return super().reset(**options)
    def load_state_dict(self, state):
        self.reset()
        super().load_state_dict(state)
gymnasium.register("Counting", Counting)
"""


def test_state_in_unusual_places_is_carried_into_a_new_process():
    Path("late_settings.py").write_text("GAIN = 1.0\n")
    run = (*DQN, DRIFT, callback("Scattered"), "~preset tracker=[] device=cpu")
    cli(*run, "hydra.run.dir=whole")
    cli(*run, signal_at(90, "SIGKILL"), "hydra.run.dir=run", status=-signal.SIGKILL)
    cli("resume=run")
    assert report("run")["inexact_reasons"] == []
    assert_same_run("run", "whole")


def test_workers_keep_their_generators_on_fewer_cores(monkeypatch):
    run = (*DQN, SAVED, "+env.kwargs.source=numpy", WORKERS)
    monkeypatch.setattr("runner.envs.pools.processes.core_ids", lambda: [0, 1])
    whole, path = straight(*run), crashed(*run)
    monkeypatch.setattr("runner.envs.pools.processes.core_ids", lambda: [0])
    assert resume(path).resume_exact
    assert_same_run(path, whole)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (f"{SAVED} {wrapper('Streamed')}", "Streamed.bonuses"),
        (f"{SAVED} {wrapper('Streamed')} {WORKERS}", "Streamed.bonuses"),
        ("env=user_state:Connected", "Connected.line"),
        (f"{DRIFT} {callback('ClipsGradients')}", "the hook on the gradient of q.layers.0.weight"),
    ],
)
def test_state_that_cannot_be_saved_is_named(settings, named, caplog):
    resumed = resume(crashed(*DQN, settings))
    assert not resumed.resume_exact
    assert named in resumed.inexact_reasons[0]
    assert named in caplog.text


def test_the_run_s_own_code_comes_first_and_an_edit_is_named():
    for project in ("mine", "other"):
        Path(project).mkdir()
        shutil.copy(user_state.__file__, f"{project}/my_envs.py")
    Path("other/my_envs.py").write_text("raise ImportError")
    with Path("mine/my_envs.py").open("a") as file:
        file.write("from my_settings import LIMIT\n")
    Path("mine/my_settings.py").write_text("LIMIT = 1\n")
    kill, quiet = signal_at(90, "SIGKILL"), "~preset tracker=[] hydra.run.dir=../run"
    cli(*DQN, "env=my_envs:Drift", kill, quiet, cwd="mine", status=-signal.SIGKILL)
    shutil.copytree("run", "copy")
    cli("resume=../run", cwd="other")
    assert report("run")["resume_exact"]
    Path("mine/my_settings.py").write_text("LIMIT = 20\n")
    cli("resume=copy")
    (reason,) = report("copy")["inexact_reasons"]
    assert "the code of my_settings has changed" in reason


def numeric_keys(path):
    policy = yaml.safe_load((path / "config.yaml").read_text())["policy"]
    return {key: value for key, value in policy.items() if type(value) in (int, float)}


def behaviour(policy):
    """All that a policy holds but for what training moves."""
    plain = {
        f"{path}.{name}": value
        for path, module in policy.named_modules()
        for name, value in vars(module).items()
        if type(value) in (int, float) or (type(value) is list and str(value)[1].isdigit())
    }
    rates = {name: rate for name, (_, rate) in PolicyState(policy).state_dict()["rates"].items()}
    return plain | rates


@pytest.mark.parametrize(("name", "kind"), dict(CASES).items())
def test_each_setting_that_a_resume_accepts_takes_effect(name, kind):
    """Afterwards the policy is one that was built with it, in all that training has not moved."""
    if needs_dataset(name):
        write_random_dataset(lambda: user_state.gym.make(env_of(name, kind)), 60)
    steps = 2 if trainer_of(name) == "offline" else 44
    first = train(
        small(name, lr=1e-3, epsilon=0.5, hidden_sizes="[4]"),
        f"env={env_of(name, kind)} trainer.total_steps={steps}",
        f"trainer.episode_per_test=0 {SPY}",
    ).path
    trained, config = (
        Spy.instances[-1].run.policy,
        yaml.safe_load((first / "config.yaml").read_text()),
    )
    spaces = trained.observation_space, trained.action_space

    def built(**settings):
        torch.manual_seed(0)
        return build_policy({"policy": config["policy"] | settings}, *spaces, torch.device("cpu"))

    for key, old in numeric_keys(first).items():
        value = old + 1 if type(old) is int and old not in (0, 1) else old / 2 or 0.25
        copy = shutil.copytree(first, key)
        try:
            resume(copy, f"policy.{key}={value} trainer.total_steps={steps + 1}")
        except runner.UsageError as error:
            assert key in str(error)  # noqa: PT017
            continue
        resumed, fresh = Spy.instances[-1].run.policy, built(**{key: value})
        assert behaviour(resumed) == behaviour(fresh), key
        for part, tensor in built().state_dict().items():
            if not tensor.equal(fresh.state_dict()[part]):
                assert resumed.state_dict()[part].equal(fresh.state_dict()[part]), (key, part)


def test_a_new_support_takes_effect_and_a_new_start_is_refused():
    path = interrupted(50, *DQN, DRIFT, "policy=c51 policy.noisy=true")
    with pytest.raises(runner.UsageError, match=r"policy\.noisy_std sets where .* starts"):
        resume(path, "policy.noisy_std=0.1")
    assert (
        runner.load(resume(path, "policy.v_min=-7").path, "last").state_dict()["support"][0] == -7
    )


def test_a_callback_s_rate_gives_way_to_the_user_s_and_a_schedule_says_that_it_wins(caplog):
    resume(interrupted(50, *DQN, DRIFT, callback("SetsRate"), SPY), "policy.lr=0.5")
    assert Spy.instances[-1].run.policy.lr.value == 0.5
    train(*DQN, DRIFT, callback("SetsRate"), "policy.lr=lin_1e-3")
    assert caplog.text.count("its schedule sets it again") == 1


URL = "db://me:hunter2@host/data"


def test_a_password_is_asked_for_by_name_and_can_be_given_again():
    path = interrupted(50, *DQN, DRIFT, f"+env.kwargs.url={URL}")
    with pytest.raises(runner.UsageError, match=r"env\.kwargs\.url had a password"):
        resume(path)
    assert (
        main(["evaluate", str(path)]),
        main(["evaluate", str(path), f"env.kwargs.url={URL}"]),
    ) == (2, 0)
    assert resume(path, f"env.kwargs.url={URL}").resume_exact
    assert files_with("hunter2", ".") == []


def test_a_callback_goes_on_without_its_password_and_says_so(caplog):
    path = interrupted(50, *DQN, DRIFT, HOLD, f"+callbacks.hold.url={URL}")
    assert resume(path).inexact_reasons == ["callbacks.hold.url lacks its password"]
    assert "callbacks.hold.url had a password" in caplog.text


def test_a_lacking_password_counts_also_before_the_first_checkpoint():
    run = (*DQN, DRIFT, HOLD, f"+callbacks.hold.url={URL} ~preset tracker=[] device=cpu")
    cli(*run, callback("DiesInFirstTest"), "hydra.run.dir=run", status=-signal.SIGKILL)
    assert resume("run").inexact_reasons == ["callbacks.hold.url lacks its password"]


@pytest.mark.parametrize("prefix", ["", "+"])
def test_a_sweep_takes_a_password_again(prefix, capfd):
    sweep("-m", TINY, DRIFT, f"+env.kwargs.url={URL} seed=0,1 hydra.sweep.dir=sweep")
    sweep("resume=sweep trainer.total_steps=60", status=2)
    assert "env.kwargs.url had a password" in capfd.readouterr().err
    sweep(f"resume=sweep trainer.total_steps=60 {prefix}env.kwargs.url={URL}")
    assert [report(f"sweep/{job}")["env_steps"] for job in (0, 1)] == [60, 60]
    assert files_with("hunter2", ".") == []


def test_a_password_from_the_environment_is_read_again(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    path = interrupted(50, *DQN, DRIFT, "+env.kwargs.url='db://me:${oc.env:DB_PASSWORD}@host/data'")
    monkeypatch.delenv("DB_PASSWORD")
    with pytest.raises(runner.UsageError, match="DB_PASSWORD"):
        resume(path)
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    assert resume(path).status == "finished"
    assert main(["record", str(path), "--steps", "5", "--output", "data.hdf5"]) == 0
    assert files_with("hunter2", ".") == []


@pytest.mark.parametrize(
    ("first", "more", "reason"),
    [
        (64, "", None),
        (50, "", "cut short at step 50"),
        (48, "", "added a test"),
        (64, "policy.lr=lin_1e-3", "the schedule of lr stretches"),
    ],
)
def test_a_larger_budget_is_exact_only_if_it_equals_a_straight_run(first, more, reason):
    run = (
        f"{DRIFT} policy=ppo trainer.step_per_collect=16 trainer.step_per_epoch=32 {more}",
        "trainer.step_per_log=16 trainer.episode_per_test=1 trainer.repeat_per_collect=1",
    )
    longer = resume(train(*run, f"trainer.total_steps={first}").path, "trainer.total_steps=96")
    if reason:
        assert (longer.resume_exact, reason in longer.inexact_reasons[0]) == (False, True)
    else:
        assert longer.resume_exact
        assert_same_run(longer.path, train(*run, "trainer.total_steps=96").path)


class Scripted(user_state.gym.RewardWrapper):
    """Its episodes have these returns, in turn."""

    def __init__(self, env, returns):
        super().__init__(env)
        self.returns, self.turn = returns, -1

    def reset(self, **options):
        self.turn += 1
        return super().reset(**options)

    def reward(self, reward):
        return self.returns[self.turn % len(self.returns)] / 10


def scripted(returns):
    return *DQN, f"env=toys:Counter +wrapper.it={{_target_:{__name__}.Scripted,returns:{returns}}}"


def test_stop_return_stops_in_mid_run_also_after_going_back():
    result = train(*scripted("[0,1,5,9,9]"), "trainer.stop_return=4")
    assert (result.env_steps, result.best_step, result.status) == (80, 80, "finished")
    shutil.copytree(result.path, "first")
    assert resume(min(result.path.glob("*/step-*"))).resume_exact
    assert_same_run(result.path, "first")


@pytest.mark.parametrize("fault", ["missing", "damaged"])
@pytest.mark.parametrize(
    ("returns", "best", "mended"), [("[0,0,0,9,1]", 120, True), ("[0,9,0,1,2]", 160, False)]
)
def test_a_lost_best_agent_is_mended_or_else_replaced_and_said(
    fault, returns, best, mended, caplog
):
    path = train(*scripted(returns)).path
    file, before = path / "checkpoints/best.npz", runner.load(path).state_dict()
    file.unlink() if fault == "missing" else file.write_bytes(file.read_bytes()[:-99])
    with pytest.raises(runner.UsageError, match=f"best.npz is {fault}.*resume="):
        runner.load(path)
    result = resume(path)
    assert (result.best_step, result.resume_exact) == (best, mended)
    assert ("is restored from step 120" if mended else "of step 40, is lost") in caplog.text
    assert all(runner.load(path).state_dict()[k].equal(v) for k, v in before.items()) is mended
    assert resume(path).resume_exact is mended


def test_a_cut_record_is_said_and_stays_readable():
    path = crashed(*DQN, DRIFT)
    os.truncate(path / "metrics.jsonl", 150)
    assert resume(path).inexact_reasons == ["metrics.jsonl was cut off, so the curves have a gap"]
    assert [step for step, _ in curve(path, "test/return")] == [0, 120, 160]


class Logs:
    def before_test(self, run):
        run.log("before", run.env_step)

    def on_checkpoint(self, run, path):
        if run.env_step == 160:
            run.log("after", 1)


def test_what_the_last_hooks_log_is_written_once():
    path = train(*DQN, DRIFT, f"+callbacks.it._target_={__name__}.Logs").path
    for _ in range(2):
        assert curve(path, "before") == [(step, step) for step in range(0, 161, 40)]
        assert curve(path, "after") == [(160, 1)]
        resume(path)
