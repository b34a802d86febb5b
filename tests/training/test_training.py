"""Counts, tests and callbacks, as the envs themselves see them."""

import numpy as np
import pytest
import torch
from helpers import SMALL, SPY, assert_same_run, curve, interrupted, report, resume, train, weights
from toys import Spy, made

import runner

COUNTER = "env=toys:Counter"
NO_TESTS = "trainer.episode_per_test=0"
CLIP = "+wrapper.clip={_target_:gymnasium.wrappers.ClipReward,max_reward:1,train_only:true}"


def test_returns_span_rollouts_and_none_is_made_up():
    result = train(COUNTER, "policy=ppo trainer.step_per_collect=4 trainer.total_steps=40")
    assert curve(result.path, "train/return") == [(12, 10), (20, 10), (32, 10), (40, 10)]
    assert (made[0].steps, result.env_steps, result.episodes) == (40, 40, 4)


@pytest.mark.parametrize(("ratio", "per_collect", "updates"), [(0.1, 5, 100), (0.29, 7, 290)])
@pytest.mark.slow
def test_no_fraction_of_an_update_is_lost(ratio, per_collect, updates):
    result = train(
        COUNTER,
        "policy=dqn",
        SMALL,
        NO_TESTS,
        f"trainer.update_per_step={ratio}",
        f"trainer.step_per_collect={per_collect} trainer.warmup_steps=52 trainer.total_steps=1052",
    )
    assert made[0].steps == 1052
    assert result.gradient_steps == weights(result.path)["optimizer.rule.steps"] == updates


def test_tests_follow_the_first_collect_to_reach_each_epoch():
    result = train(
        COUNTER,
        "policy=random collector.num_envs=3 trainer.step_per_collect=3",
        "trainer.step_per_epoch=1000 trainer.total_steps=3000",
    )
    assert [step for step, _ in curve(result.path, "test/return")] == [0, 1002, 2001, 3000]
    assert [env.steps for env in made[:3]] == [1000] * 3
    assert sum(env.steps for env in made[3:]) == 4 * 10 * 10


@pytest.mark.parametrize("policy", ["ppo", "dqn"])
def test_collecting_by_episodes_may_pass_the_budget(policy):
    result = train(
        COUNTER,
        f"policy={policy}",
        NO_TESTS,
        SPY,
        "collector.num_envs=2 trainer.episode_per_collect=3 trainer.total_steps=70",
    )
    assert [call[2] for call in Spy.instances[0].calls if call[0] == "collect"] == [0, 30, 60]
    assert (result.episodes, sum(env.steps for env in made)) == (9, 90)


@pytest.mark.slow
def test_the_warm_up_is_uniform_in_the_bounds_and_ends_on_the_step():
    train(
        COUNTER,
        "+env.kwargs.box=[[0,-1],[10,3]] policy=sac",
        SMALL,
        NO_TESTS,
        "trainer.warmup_steps=2000 trainer.total_steps=2000",
    )
    quartiles = np.quantile(made[0].actions, [0, 0.25, 0.5, 0.75, 1], axis=0).T
    assert quartiles == pytest.approx(np.array([[0, 2.5, 5, 7.5, 10], [-1, 0, 1, 2, 3]]), abs=0.3)
    made.clear()
    train(
        "env=toys:Constant +env.kwargs.box=[[0],[1]] policy=sac",
        NO_TESTS,
        "policy._target_=test_training.AlwaysHalf collector.num_envs=4",
        "trainer.warmup_steps=6 trainer.total_steps=12",
    )
    by_policy = [[action.item() == 0.5 for action in env.actions] for env in made]
    assert by_policy == [[False, False, True]] * 2 + [[False, True, True]] * 2


@pytest.mark.parametrize("total_steps", [10, 21, 22])
def test_a_run_that_ends_before_its_first_update_says_so(total_steps, caplog):
    run = f"trainer.warmup_steps=20 trainer.update_per_step=0.5 trainer.total_steps={total_steps}"
    result = train(COUNTER, "policy=dqn", SMALL, NO_TESTS, run)
    assert result.gradient_steps == (total_steps == 22)
    assert ("so it learns nothing" in caplog.text) == (result.gradient_steps == 0)


class AlwaysHalf(runner.policies.SAC):
    def act(self, obs, noise):
        return runner.policies.Act(torch.zeros(len(obs), 1))


def test_a_time_limit_that_is_a_wrapper_ends_test_episodes():
    result = train(
        COUNTER,
        "+env.kwargs.length=-1 policy=random trainer.total_steps=1 trainer.episode_per_test=3",
        "wrapper=[time_limit] wrapper.time_limit.max_episode_steps=7",
    )
    assert result.test_lengths == [7, 7, 7]
    assert made[1].steps == 2 * 21  # a test at step 0, and one at the end


def test_an_endless_test_episode_is_cut_and_reported(caplog):
    result = train(
        COUNTER,
        "+env.kwargs.length=-1 policy=random trainer.total_steps=1",
        "trainer.episode_per_test=2 trainer.test_max_steps=50",
    )
    assert (result.test_lengths, made[1].steps) == ([50, 50], 200)
    assert "2 of 2 test episodes did not end" in caplog.text
    assert curve(result.path, "test/cut_episodes") == [(0, 2), (1, 2)]


@pytest.mark.slow
def test_the_env_s_own_limit_can_be_raised(caplog):
    run = "env=MountainCar-v0 policy=random trainer.total_steps=1 trainer.episode_per_test=1"
    assert train(run, "env.max_episode_steps=300").test_returns == [-300]
    assert train(run, "wrapper=[time_limit]").test_returns == [-200]
    assert "time limit of 1000 has no effect" in caplog.text


def test_returns_are_measured_beneath_reward_clipping():
    result = train(
        COUNTER,
        "+env.kwargs.length=5 +env.kwargs.reward=10 policy=random trainer.total_steps=5",
        CLIP,
        SPY,
    )
    assert curve(result.path, "train/return") == [(5, 50)]
    assert set(result.test_returns) == {50}
    assert [row["reward"] for _, row in Spy.instances[0].rows] == [1] * 5


def test_lives_end_stored_episodes_and_not_counted_ones():
    result = train(
        COUNTER,
        "+env.kwargs.length=12 policy=random trainer.step_per_collect=1 trainer.total_steps=24",
        "+wrapper.lives={_target_:toys.Lives,life:4,train_only:true}",
        SPY,
    )
    assert set(result.test_returns) == {12}
    assert curve(result.path, "train/return") == [(12, 12), (24, 12)]
    assert [row["terminated"] for _, row in Spy.instances[0].rows] == [
        False,
        False,
        False,
        True,
    ] * 6


def test_a_train_only_time_limit_ends_counted_episodes():
    result = train(
        COUNTER,
        "policy=random trainer.step_per_collect=1 trainer.total_steps=8",
        "wrapper=[time_limit] wrapper.time_limit.max_episode_steps=4 "
        "+wrapper.time_limit.train_only=true",
    )
    assert curve(result.path, "train/return") == [(4, 4), (8, 4)]
    assert set(result.test_returns) == {10}


def test_tests_do_not_explore_or_drop_out_and_training_still_does():
    train(
        "env=toys:Constant +env.kwargs.box=[[-1],[1]] policy=sac",
        SMALL,
        "+policy.encoder._target_=toys.DropoutEncoder trainer.warmup_steps=5",
        "trainer.total_steps=40 trainer.step_per_epoch=20 trainer.episode_per_test=3",
    )
    training, testing = (np.ravel(env.actions) for env in made)
    assert [len(set(test)) for test in testing.reshape(3, 30)] == [1, 1, 1]
    assert len(set(training[20:])) == 20


@pytest.mark.parametrize(
    "policy", ["ppo trainer.step_per_collect=50", "sac trainer.warmup_steps=50"]
)
@pytest.mark.slow
def test_testing_never_changes_what_is_learned(policy):
    run = (
        f"env=Pendulum-v1 policy={policy} {SMALL} "
        "policy.normalize_obs=true trainer.total_steps=150",
        "+policy.encoder._target_=toys.DropoutEncoder env.max_episode_steps=20",
    )
    often, never = train(*run, "trainer.step_per_epoch=50"), train(*run, NO_TESTS)
    torch.testing.assert_close(weights(often.path), weights(never.path), rtol=0, atol=0)


def test_every_env_has_a_seed_of_its_own():
    for seed in (0, 1):
        train(COUNTER, f"policy=random collector.num_envs=4 trainer.total_steps=50 seed={seed}")
    assert len(made) == len({seed for env in made for seed in env.seeds}) == 16


@pytest.mark.slow
def test_a_time_limit_does_not_cap_the_value():
    result = train(
        "env=toys:Constant +env.kwargs.length=5 +env.kwargs.truncates=true policy=dqn",
        SMALL,
        SPY,
        "policy.gamma=0.9 policy.lr=lin_2e-2 policy.target_update=20",
        "trainer.warmup_steps=50 trainer.total_steps=1000",
    )
    assert result.status == "finished"
    values = Spy.instances[0].run.policy.q_values(torch.ones(1, 1))
    assert values.max().item() == pytest.approx(10, abs=0.3)


@pytest.mark.slow
def test_stop_return_stops_at_the_first_test_that_reaches_it():
    result = train(COUNTER, "policy=ppo trainer.stop_return=10")
    assert (result.status, result.env_steps, result.best_step) == ("finished", 0, 0)
    assert runner.load(result.path).act(np.float32([0])) in (0, 1)


@pytest.mark.slow
def test_a_nan_reward_stops_the_run_and_spares_the_checkpoint():
    with pytest.raises(runner.TrainingError, match="reward is not finite in env 0 at step 7"):
        train(
            COUNTER,
            "+env.kwargs.nan_at=7 policy=dqn trainer.step_per_epoch=5 hydra.run.dir=run",
            "trainer.warmup_steps=2",
            NO_TESTS,
        )
    assert report("run")["status"] == "failed"
    assert weights("run")["optimizer.rule.steps"] == 3
    assert all(tensor.isfinite().all() for tensor in weights("run").values())


@pytest.mark.slow
def test_divergence_stops_the_run():
    with pytest.raises(runner.TrainingError, match="diverged"):
        train(
            COUNTER,
            "policy=dqn policy.optimizer=sgd policy.lr=1e30 policy.max_grad_norm=null",
            "trainer.warmup_steps=5 trainer.total_steps=50",
        )


def test_hooks_are_called_in_order_with_the_epoch_and_the_step():
    train(
        COUNTER,
        "policy=random trainer.step_per_collect=5 trainer.step_per_epoch=10 trainer.total_steps=15",
        SPY,
    )
    assert Spy.instances[0].calls == [
        *[("test", 0, 0), ("best", 0, 10), ("checkpoint", 0, True)],
        *[("collect", 0, 0), ("collect", 0, 5), ("test", 1, 10), ("checkpoint", 10, True)],
        *[("collect", 1, 10), ("test", 1, 15), ("checkpoint", 15, True)],
    ]


class Bonus(runner.training.Callback):
    """Pays each env its id plus the number of steps so far, and stops after 30."""

    def __init__(self):
        self.seen = {"steps": 0}

    def on_step(self, step):
        self.seen["steps"] += len(step.env_ids)
        step.rows["reward"] = np.add(step.env_ids, self.seen["steps"])

    def should_stop(self, run):
        run.log("bonus/steps", self.seen["steps"])
        return self.seen["steps"] >= 30

    def state_dict(self):
        return self.seen

    def load_state_dict(self, state):
        self.seen = state


@pytest.mark.slow
def test_a_callback_changes_steps_stops_the_run_and_keeps_its_state():
    run = (
        f"{COUNTER} policy=dqn {SMALL} collector.num_envs=2 trainer.step_per_collect=3",
        f"trainer.warmup_steps=5 +callbacks.bonus._target_=test_training.Bonus {SPY}",
    )
    straight = train(*run)
    rewards = Spy.instances[0].run.buffer.transitions()["reward"]
    assert (rewards[:2].tolist(), rewards[15:17].tolist()) == ([2, 3], [3, 6])
    assert (straight.status, straight.env_steps) == ("finished", 30)
    assert curve(straight.path, "bonus/steps") == [(0, 0), (30, 30)]
    assert curve(straight.path, "train/return") == [(30, 10)]  # the env's own
    assert_same_run(resume(interrupted(12, *run)).path, straight.path)
