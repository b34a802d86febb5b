"""State-dependent exploration. benchmarks/peer_sde.py records Stable-Baselines3's numbers."""

import collections
import contextlib
import json
import math
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import riddles
import torch
from contract import POLICIES, needs_dataset, small, trainer_of, write_random_dataset
from gymnasium import spaces
from helpers import (
    assert_cuda_graphs_match_and_resume,
    assert_same_run,
    interrupted,
    resume,
    train,
    weights,
    words,
)
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import make, numbers

import runner
from runner import UsageError
from runner.collect.actors import PolicyActor
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.deploy.export import export
from runner.engine.dump import left_to_torch
from runner.engine.graphs import Engine
from runner.engine.trace import trace
from runner.launch.build import build
from runner.launch.policy_checks import check_new_policy
from runner.launch.saved import SavedRun
from runner.nets.sde import HeldNoise, StateDependentHead
from runner.policies import PPO, SAC, Act, Batch, Minibatch, Noise, PolicyGradient

SB3 = json.loads(Path(__file__).with_name("sde_from_sb3.json").read_text())
OBS, BOX = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (2,))
SDE = "policy.exploration=sde"
FROZEN = f"{SDE} policy.hidden_sizes=[4] policy.lr=0"
TAKERS = [name for name, kind in POLICIES.items() if issubclass(kind, SAC | PolicyGradient)]


class Given(Noise):
    """Hands out the normal numbers that it was given, in turn."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def normal(self, *shape):
        return torch.tensor(self.draws.pop(0)).reshape(shape)


def assert_near(ours, theirs, tolerance=2e-5):
    torch.testing.assert_close(ours, torch.tensor(theirs), rtol=tolerance, atol=tolerance)


@torch.no_grad()
def load(layers, values):
    for layer, (weight, bias) in zip(layers, values, strict=True):
        layer.weight.copy_(torch.tensor(weight))
        layer.bias.copy_(torch.tensor(bias))


@torch.no_grad()
def like_sb3(name):
    """Our policy with the peer's weights, the peer's batch, and all that the peer recorded."""
    theirs = SB3[name if name in SB3 else "ppo"]
    columns = [torch.tensor(each) for each in theirs["batch"]]
    if "critic" in theirs:
        policy = make(name, BOX, FROZEN + " policy.entropy_coef=0.1" * (name == "ppo"), OBS)
        load([policy.actor.layers[0], policy.actor_out], theirs["actor"])
        load([policy.critic.layers[0], policy.critic_out], theirs["critic"])
        batch = Minibatch(*columns)
    else:
        settings = f"{FROZEN} policy.alpha=0.2" + " policy.num_quantiles=5" * (name == "tqc")
        policy = make(name, BOX, settings, OBS)
        load(policy.actor.layers[::2], theirs["actor"])
        for member, values in enumerate(theirs["critics"]):
            for layer, (weight, bias) in zip(policy.critics.layers[::2], values, strict=True):
                layer.weight[member], layer.bias[member] = (
                    torch.tensor(weight).T,
                    torch.tensor(bias),
                )
        policy.target_critics.follow(torch.ones(()))
        batch = Batch(*columns, torch.ones(len(columns[0])))
    StateDependentHead.of(policy).log_std.copy_(torch.tensor(theirs["log_std"]))
    return policy, batch, theirs


@pytest.mark.parametrize("name", ["sac", "tqc"])
def test_off_policy_distributions_and_losses_are_sb3_s(name):
    policy, batch, theirs = like_sb3(name)
    for side in ("obs", "next_obs"):
        pi, expected = policy.pi(getattr(batch, side)), theirs[side]
        assert_near(pi.mean, expected["mean"])
        assert_near(pi.log_std.exp(), expected["std"])
        sample, log_prob = pi.squashed_sample(Given(expected["z"]))
        assert_near(sample, expected["sample"])
        assert_near(log_prob, expected["log_prob"], 2e-4)  # it adds 1e-6 to tanh's slope
    losses = policy.update(batch, Given(theirs["next_obs"]["z"], theirs["obs"]["z"]))
    ours = {key: losses[key].item() for key in theirs["losses"]}
    assert ours == pytest.approx(theirs["losses"], rel=1e-4)


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_the_same_matrices_give_sb3_s_actions(name):
    policy, batch, theirs = like_sb3(name)
    normals = torch.tensor(theirs["matrices"]) / torch.tensor(theirs["log_std"]).exp()
    action = policy.act(batch.obs, HeldNoise(Given(), normals)).action
    assert_near(action, theirs["acted"] if name == "sac" else theirs["batch"][1])


def test_sac_s_actor_has_sb3_s_gradient_in_the_mean():
    """It draws an action through a matrix, and we from the Gaussian that this comes to."""
    policy, batch, theirs = like_sb3("sac")
    q, entropy = policy.q_and_entropy(policy.critics, batch.obs.repeat(50_000, 1), Noise(0))
    parameters = StateDependentHead.of(policy).log_std, policy.actor.layers[0].weight
    gradients = torch.autograd.grad(-(q + 0.2 * entropy).mean(), parameters)
    for ours, expected in zip(gradients, theirs["mean_gradients"], strict=True):
        assert_near(ours, expected, 3e-3)


def test_ppo_s_log_probabilities_losses_and_gradients_are_sb3_s(monkeypatch):
    policy, batch, theirs = like_sb3("ppo")
    assert_near(policy.pi(batch.obs).log_prob(batch.action), theirs["log_prob"])
    totals = []
    monkeypatch.setattr(policy.optimizer, "step", totals.append)
    assert numbers(policy.update(batch, Given())) == pytest.approx(theirs["losses"], rel=1e-4)
    gradients = torch.autograd.grad(totals, [policy.head.log_std, policy.actor.layers[0].weight])
    for ours, expected in zip(gradients, theirs["gradients"], strict=True):
        assert_near(ours, expected)


def test_the_kl_is_sb3_s():
    policy, batch, theirs = like_sb3("trpo")
    with torch.no_grad():
        before = policy.pi(batch.obs).frozen()
        policy.actor.layers[0].weight.add_(0.1)
    expected = np.float32(theirs["kl_after_step"]).sum(-1)
    assert_near(before.kl(policy.pi(batch.obs)), expected)


def test_trpo_s_full_step_has_the_kl_that_it_aims_at():
    """That needs a Fisher matrix which knows how the trunk moves the deviation."""
    settings = f"{SDE} policy.hidden_sizes=[4] policy.max_kl=1e-4 policy.damping=1e-4"
    policy, noise = make("trpo", BOX, settings, OBS), Noise(0)
    obs = noise.normal(64, 3)
    with torch.no_grad():
        action = (pi := policy.pi(obs)).sample(noise)
    batch = Minibatch(obs, action, pi.log_prob(action), *noise.normal(3, 64))
    policy.update(batch, noise)
    policy.share.fill_(1)
    policy.try_step(batch, noise)
    assert policy.kl.item() == pytest.approx(1e-4, rel=0.1)
    assert policy.gain > 0


def actor_of(policy, envs):
    return PolicyActor(policy, envs, Engine(torch.device("cpu")), Noise(0))


@given(
    period=st.none() | st.integers(1, 4),
    turns=st.lists(st.tuples(st.sets(st.integers(0, 2), min_size=1), st.booleans()), max_size=20),
)
def test_an_env_keeps_its_noise_for_a_period_of_its_own_steps_within_an_episode(period, turns):
    policy = make("ppo", BOX, f"{FROZEN} policy.sde_period={period or 'null'}", OBS)
    actor, obs = actor_of(policy, 3), np.ones((3, 3), np.float32)
    steps, last, seen = [0] * 3, [None] * 3, set()
    for env_ids, restarts in ((sorted(ids), flag) for ids, flag in turns):
        actor.begin_episodes(env_ids[:restarts])
        steps[env_ids[0]] *= not restarts
        actions = actor.act(obs, env_ids)[0]
        for env in env_ids:
            action = actions[env].tobytes()
            assert action == last[env] if steps[env] % (period or 99) else action not in seen
            seen.add(action)
            steps[env], last[env] = steps[env] + 1, action


def test_held_noise_has_the_deviation_that_the_losses_assume_even_after_an_update():
    policy, batch, _ = like_sb3("ppo")
    actor, obs = actor_of(policy, 20_000), batch.obs[:1].repeat(20_000, 1)
    for _ in range(2):
        with torch.no_grad():
            actions, pi = actor.act(obs.numpy(), range(len(obs)))[0], policy.pi(obs)
            z = (torch.tensor(actions) - pi.mean) / pi.log_std.exp()
            policy.head.log_std.sub_(1)
        assert_near(torch.stack(torch.std_mean(z, 0)), [[1.0, 1.0], [0.0, 0.0]], 0.02)


@pytest.mark.parametrize(
    ("name", "setting", "expected"),
    [("sac", "", -3), ("sac", "policy.log_std_init=0", 0), ("ppo", "policy.log_std_init=-2", -2)],
)
def test_each_entry_of_the_matrix_starts_at_log_std_init(name, setting, expected):
    policy = make(name, BOX, f"{SDE} policy.hidden_sizes=[7,5] {setting}", OBS)
    assert StateDependentHead.of(policy).log_std.tolist() == [[expected] * 2] * 5


def test_features_of_zero_give_finite_losses():
    policy, zeros = make("ppo", BOX, SDE, OBS), torch.zeros(4)
    batch = Minibatch(torch.zeros(4, 3), torch.zeros(4, 2), zeros, zeros, zeros, zeros)
    assert all(map(math.isfinite, numbers(policy.update(batch, Given())).values()))
    assert policy.optimizer.weights.isfinite().all()


@pytest.mark.parametrize(
    ("name", "space", "setting", "message"),
    [
        ("sac", spaces.Discrete(3), "", "for continuous actions"),
        ("ppo", spaces.MultiBinary(2), "", "for continuous actions"),
        ("trpo", riddles.ORDERS["mixed"][0], "", "with no discrete part"),
        ("sac", BOX, "policy.conditioned_sigma=false", "conditioned_sigma must be true"),
        ("sac", BOX, "policy.sde_period=0", "policy.sde_period=0"),
        ("td3", BOX, "", "'gaussian' or 'ou'"),
        ("cql", BOX, "", "policy.exploration is not a setting"),
    ],
)
def test_what_it_cannot_do_is_refused(name, space, setting, message):
    with pytest.raises(UsageError, match=message):
        make(name, space, f"{SDE} {setting}")


class Counting(PPO):
    """A user's class, with state of its own."""

    state_size = 1
    extra_fields = {"count": 0.0}  # noqa: RUF012

    def act_from(self, state, obs, noise):
        return Act(self.act(obs, noise).action, state + 1, extras={"count": state[:, 0]})


class Jittering(SAC):
    def act(self, obs, noise):
        return Act((self.pi(obs).mean + noise.normal(len(obs), 2)).tanh())


class OwnActor(SAC):
    def use_actor(self, conditioned_sigma):
        self.actor, self.log_std = self.network(4), None


def test_a_subclass_carries_its_own_state_beside_the_matrix():
    actor = actor_of(make("ppo", BOX, f"{SDE} policy._target_={__name__}.Counting", OBS), 2)
    steps = [[part.copy() for part in actor.act(np.ones((2, 3)), [0, 1])] for _ in range(3)]
    assert [extras["count"].tolist() for *_, extras in steps] == [[0, 0], [1, 1], [2, 2]]
    assert len({action.tobytes() for actions, *_ in steps for action in actions}) == 2


def test_a_subclass_that_would_ignore_it_is_refused():
    policy = make("sac", BOX, f"{SDE} policy._target_={__name__}.Jittering", OBS)
    with pytest.raises(UsageError, match="Jittering does not act with sample"):
        actor_of(policy, 1).act(np.ones((1, 3)), [0])
    with pytest.raises(UsageError, match="needs the actor that SAC's use_actor builds"):
        make("sac", BOX, f"{SDE} policy._target_={__name__}.OwnActor", OBS)


@pytest.mark.parametrize("name", TAKERS)
@pytest.mark.slow
def test_each_algorithm_explores_with_it_and_learns_its_deviations(name):
    env, actions = "riddles:Order +env.kwargs.actions=boxes", 2
    if needs_dataset(name):
        env, actions = "riddles:Recall +env.kwargs.actions=box", 1
        write_random_dataset(lambda: riddles.Recall("box"))
    run = f"env={env} {SDE} policy.log_std_init=-1"
    path = train(small(name), run, "trainer.total_steps=50 engine.mode=eager").path
    (log_std,) = (value for key, value in weights(path).items() if key.endswith("log_std"))
    assert log_std.shape == (32, actions)
    assert 0 < (log_std + 1).abs().max() < 0.5


RECALL = "env=riddles:Recall +env.kwargs={actions:box,delay:8,varies:true}"
RUNS = {
    "sac": "env=Pendulum-v1 env.max_episode_steps=23 collector=tensor policy.sde_period=5",
    "ppo": f"{RECALL} policy.memory=gru policy.memory_size=6 policy.sequence_length=4",
    "trpo": "env=Pendulum-v1 env.max_episode_steps=23 collector=tensor policy.sde_period=7",
}


def short_run(name, steps):
    budget = f"trainer.total_steps={steps} trainer.step_per_epoch=60 trainer.episode_per_test=2"
    return small(name), RUNS[name], SDE, "policy.log_std_init=-2", budget


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_compiled_run_matches_an_eager_one_and_resumes_exactly(name):
    run = short_run(name, 54 if trainer_of(name) == "offpolicy" else 50)
    eager, compiled = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    torch.testing.assert_close(weights(compiled.path), weights(eager.path), rtol=1e-4, atol=1e-5)
    run = *short_run(name, 160), "engine.mode=compiled"
    resumed = resume(interrupted(85, *run))
    assert (resumed.resume_exact, resumed.engine) == (True, "compiled")
    assert_same_run(resumed.path, train(*run).path)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_only_the_draws_are_left_to_torch(name):
    config = check_outline(compose(words("~preset device=cpu", *short_run(name, 100))).config)
    with contextlib.ExitStack() as cleanup:
        graphs = build(config, cleanup).trainer.parts.engine.graphs
        calls = [left_to_torch(trace(graph.function)) for graph in graphs]
    assert set(sum(calls, collections.Counter())) <= {"normal_", "uniform_"}


@pytest.mark.parametrize("name", ["sac", "trpo"])
@pytest.mark.slow
def test_an_agent_and_its_export_carry_no_state(name):
    path = train(*short_run(name, 60), "engine.mode=eager").path
    assert list(export(SavedRun.find(path), Path("agent.onnx")).inputs) == ["observation"]
    obs, agent = Noise(0).normal(5, 3).numpy(), runner.load(path)
    (exported,) = onnxruntime.InferenceSession("agent.onnx").run(["action"], {"observation": obs})
    np.testing.assert_allclose(exported, agent.act_batch(obs), atol=1e-5)
    np.testing.assert_allclose(exported, [agent.act(each) for each in obs], atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_cuda_graphs_match_eager_updates_and_resume(name):
    assert_cuda_graphs_match_and_resume(*short_run(name, 160), "collector=sync")


@pytest.mark.parametrize(("name", "key"), [("sac", "log_std_init"), ("ppo", "sde_period")])
def test_its_keys_warn_where_it_is_off(name, key, caplog):
    for exploration in ("sde", "gaussian"):
        caplog.clear()
        settings = {"exploration": exploration, key: 1}
        policy = make(name, BOX, " ".join(f"policy.{k}={v}" for k, v in settings.items()))
        check_new_policy(policy, {"policy": settings})
        assert (f"policy.{key} has no effect" in caplog.text) == (exploration != "sde")
