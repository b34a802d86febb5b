"""A game's run resumes exactly, with its open games, its waiting rows and its opponents."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml
from helpers import SMALL, TIMED, cli, interrupted, report, resume, train

from runner import UsageError
from runner.runs.archive import load_tree
from runner.runs.checkpoints import Checkpoints
from runner.runs.folder import RunFolder

SHORT = (
    f"{SMALL} trainer.total_steps=280 trainer.step_per_epoch=70 trainer.episode_per_test=3",
    "collector.num_envs=3 engine.mode=eager",
)
DQN = "policy=dqn trainer.warmup_steps=100 trainer.batch_size=16 trainer.update_per_step=0.25"
PPO = "policy=ppo trainer.step_per_collect=35 trainer.batch_size=16 trainer.repeat_per_collect=1"
MEMORY = (
    "policy.memory=gru policy.memory_size=4 policy.sequence_length=4 "
    "policy.memory_inputs=[action,reward]"
)
ODD, MAPPO = "+env.kwargs.odd=true", f"{PPO} policy.critic_only=[state]"
SDE = "+env.kwargs.continuous=true policy.exploration=sde"
POOL = "opponent=[pool,self,pool,random] agents.pool_size=2 agents.pool_period=30"
TIC_TAC_TOE = "env=pettingzoo:classic/tictactoe-v3"
TURNS, AT_ONCE = "env=toy_games:Turns-v0", "env=toy_games:AtOnce-v0"


def last_checkpoint(path):
    return Checkpoints(RunFolder(Path(path))).load_newest()


def assert_same_games(resumed, straight):
    assert report(resumed)["inexact_reasons"] == []
    ours, theirs = last_checkpoint(resumed), last_checkpoint(straight)
    torch.testing.assert_close(ours["agent"]["weights"], theirs["agent"]["weights"], rtol=0, atol=0)
    curves = [RunFolder(Path(path)).result().curves() for path in (resumed, straight)]
    untimed = [
        [{k: v for k, v in row.items() if k not in TIMED} for row in each] for each in curves
    ]
    assert untimed[0] == untimed[1]
    assert report(resumed)["gradient_steps"] == report(straight)["gradient_steps"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("collector", ["sync", "subprocess"])
@pytest.mark.parametrize("policy", [DQN, f"{PPO} {MEMORY}"], ids=["dqn", "recurrent ppo"])
def test_a_kill_in_the_middle_of_a_game_resumes_exactly_with_the_pool(policy, collector):
    run = (TIC_TAC_TOE, policy, POOL, *SHORT)
    kill = "+callbacks.kill={_target_:toy_games.Kill,at:175} hydra.run.dir=run"
    cli(
        "tracker=[] ~preset device=cpu",
        *run,
        f"collector={collector}",
        kill,
        status=-signal.SIGKILL,
    )
    saved = last_checkpoint("run")
    seating = saved["trainer"]["seating"]
    assert 140 <= saved["step"] < 175
    assert seating["is_open"].all(1).any()
    assert len(seating["lineups"]["pool"]["snapshots"]) >= 2
    cli("resume=run")
    assert_same_games("run", train(*run).path)


@pytest.mark.parametrize(
    "settings",
    [
        f"{TURNS} {ODD} +env.kwargs.mask=info {DQN} {MEMORY} {POOL} buffer=prioritized",
        f"{AT_ONCE} {ODD} {MAPPO} agents.identity=true {POOL}",
        f"{TURNS} {PPO} {SDE} reward=[rnd] agents.groups=each",
        f"{AT_ONCE} {DQN} env.max_episode_steps=4 +env.curriculum.level=lin_0_to_1",
        f"env=toy_games:SavedAtOnce-v0 {DQN} {POOL}",
        f"{TIC_TAC_TOE} {DQN} opponent=toy_games:any_allowed agents.test_opening=1",
        f"env=mpe2:mpe/simple_spread-v4 {MAPPO} trainer.episode_per_test=1",
    ],
)
def test_an_interrupted_run_resumes_exactly(settings):
    resumed = resume(interrupted(95, *SHORT, settings))
    assert_same_games(resumed.path, train(*SHORT, settings).path)


def test_a_resume_takes_the_first_command_again_but_no_other_opponent():
    run = (AT_ONCE, PPO, *SHORT, "agents.groups=each opponent=[random] trainer.total_steps=35")
    path = train(*run).path
    assert resume(path, *run, "trainer.total_steps=70").env_steps == 70
    with pytest.raises(UsageError, match="opponent cannot change in a resume"):
        resume(path, "opponent=pool")


def test_an_opponent_stays_as_it_was_though_its_own_run_has_changed():
    other = train(TIC_TAC_TOE, DQN, *SHORT, "hydra.run.dir=other").path
    run = (TIC_TAC_TOE, PPO, *SHORT, "opponent=other")
    straight, stopped = train(*run).path, interrupted(95, *run)
    assert yaml.safe_load((stopped / "config.yaml").read_text())["test_opponent"] == str(other)
    before = load_tree(RunFolder(other).best_file)["agent"]["weights"]
    shutil.rmtree(other)
    train(TIC_TAC_TOE, DQN, *SHORT, "hydra.run.dir=other seed=1")
    after = load_tree(RunFolder(other).best_file)["agent"]["weights"]
    assert any(not before[name].equal(after[name]) for name in before)
    assert_same_games(resume(stopped).path, straight)


def test_a_game_that_is_not_restored_says_so_and_truncates_its_agents_episodes():
    resumed = resume(interrupted(95, TURNS, DQN, *SHORT, "env.restore=false"))
    assert resumed.env_steps == 280
    assert "could not be restored" in resumed.inexact_reasons[0]
    for ring in last_checkpoint(resumed.path)["trainer"]["groups"][0]["buffer"]["rings"]:
        (rows,) = ring
        goes_on = ~(rows["terminated"] | rows["truncated"])[:-1]
        assert (rows["next_obs"][:-1][goes_on] == rows["obs"][1:][goes_on]).all()


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly():
    run = (f"{AT_ONCE} +env.kwargs.odd=true", PPO, POOL, *SHORT, "engine.mode=compiled")
    resumed = resume(interrupted(95, *run))
    assert resumed.engine == "compiled"
    assert_same_games(resumed.path, train(*run).path)
