"""PyTorch's conventions hold for a user's modules, and a user's policy means one thing."""

import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import SMALL, SPY, assert_same_run, interrupted, resume, train, weights
from torch import nn
from toys import Spy, made
from user_networks import Base

import runner
from runner.deploy.export import export
from runner.launch.saved import SavedRun
from runner.nets import Optimizer, Rate, Target
from runner.nets.optimizers import Adam

DQN = (
    f"env=CartPole-v1 policy=dqn {SMALL} trainer.total_steps=90 trainer.warmup_steps=50",
    "trainer.episode_per_test=1 trainer.step_per_epoch=60 policy.target_update=20",
)
ENGINES = pytest.mark.parametrize(
    "mode", ["engine.mode=eager", pytest.param("engine.mode=compiled", marks=pytest.mark.slow)]
)


def meddled(change, encoder="Base"):
    callback = f"+callbacks.it={{_target_:user_networks.Meddles,first:{change}}}"
    return *DQN, f"+policy.encoder._target_=user_networks.{encoder}", callback


@ENGINES
@pytest.mark.slow
def test_a_module_s_own_train_decides_and_targets_never_train(mode):
    saved = weights(train(*meddled("null", "Pretrained"), mode).path)
    assert not saved["q.encoder.frozen.running_mean"].any()
    assert saved["q.encoder.live.num_batches_tracked"] == 80  # on obs and next_obs, 40 times
    for name in ("running_mean", "num_batches_tracked"):
        assert saved[f"target.network.encoder.live.{name}"].equal(saved[f"q.encoder.live.{name}"])


def test_a_target_blends_weights_and_copies_buffers_however_they_were_assigned():
    source = nn.Linear(1, 1)
    source.register_buffer("mask", torch.tensor([-torch.inf, 0]))
    target = Target(source).train()
    before = source.weight.item()
    source.weight.data, source.mask = source.weight.data + 1, torch.tensor([-torch.inf, 4])
    target.follow(torch.tensor(0.25))
    assert target.network.weight.item() == pytest.approx(before + 0.25)
    assert (target.network.mask.tolist(), target.network.training) == ([-torch.inf, 4], False)


def test_frozen_and_rebound_parameters_step_as_under_torch_s_own_optimizer():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    theirs, x = copy.deepcopy(ours), torch.randn(5, 3)
    optimizer = Optimizer(ours.parameters(), lambda n: Adam(n, weight_decay=0.1), Rate(0.1))
    reference = torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.1)
    for step in range(6):
        for network in (ours, theirs):
            network[0].requires_grad_(step < 2)
            network[1].weight.data = network[1].weight.data.clamp(-0.3, 0.3)
        optimizer.step(ours(x).square().mean())
        reference.zero_grad()
        theirs(x).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@ENGINES
@pytest.mark.slow
def test_rebound_data_is_taken_up(mode):
    run = (*meddled("shrink"), mode, "policy.optimizer=sgd policy.lr=1e-5")
    shrunk, plain = train(*run, SPY), train(*run, "callbacks.it.first=null")
    name, policy = "q.encoder.linear.weight", Spy.instances[0].run.policy
    torch.testing.assert_close(
        2 * weights(shrunk.path)[name], weights(plain.path)[name], atol=1e-3, rtol=0
    )
    assert policy.optimizer.weights[:32].equal(weights(shrunk.path)[name].flatten())
    assert_same_run(resume(interrupted(80, *run)).path, shrunk.path)


@ENGINES
@pytest.mark.parametrize(
    ("change", "encoder", "message"),
    [
        ("swap", "Base", "weight.data was rebound while its old values are kept"),
        ("replace", "Base", "linear.weight was replaced"),
        ("thaw", "Pretrained", "frozen.weight now asks for gradients"),
    ],
)
@pytest.mark.slow
def test_a_change_that_no_optimizer_would_follow_stops_the_run(change, encoder, message, mode):
    with pytest.raises(runner.TrainingError, match=message):
        train(*meddled(change, encoder), mode)


@pytest.mark.parametrize("change", ["freeze", "dict", "hook"])
@pytest.mark.slow
def test_an_eager_change_is_in_the_saved_agent_and_in_a_resume(change):
    straight = train(*meddled(change))
    resumed = resume(interrupted(80, *meddled(change)))
    assert resumed.resume_exact
    assert_same_run(resumed.path, straight.path)
    loaded = runner.load(straight.path, "last")._policy.q.encoder
    assert isinstance(loaded, Base)
    changed = (
        not loaded.linear.weight.requires_grad,
        not loaded.options["gain"],
        bool(loaded._forward_hooks),
    )
    assert changed == (change == "freeze", change == "dict", change == "hook")


def test_a_loaded_agent_has_the_constants_that_its_constructor_drew():
    path = train(*meddled("null", "Fourier"), SPY).path
    trained, obs = Spy.instances[0].run.policy, torch.ones(1, 4)
    assert runner.load(path, "last")._policy.q_values(obs).equal(trained.q_values(obs))


@ENGINES
@pytest.mark.parametrize("policy", ["dqn ColumnLoss CartPole-v1", "sac ColumnCritic Pendulum-v1"])
def test_a_loss_that_mixes_the_batch_s_rows_is_refused_by_shape(policy, mode):
    name, kind, env = policy.split()
    with pytest.raises(runner.UsageError, match=r"\[16, 1\] and \[16\], which broadcast"):
        train(
            f"env={env} policy={name} policy._target_=user_networks.{kind} trainer.batch_size=16",
            mode,
        )
    assert list(Path().iterdir()) == []


def test_a_square_that_is_meant_trains():
    assert (
        train(*DQN, "policy._target_=user_networks.Pairwise trainer.batch_size=16").gradient_steps
        == 40
    )


@pytest.mark.parametrize(
    "name", ["on_stpe", "beforeCollect", "_on_step", "before_tests", "on_checkpoint_"]
)
def test_a_misspelt_hook_is_refused_by_name(name, monkeypatch):
    hooks = {name: lambda self, run: None, "should_stop": lambda self, run: False}
    monkeypatch.setitem(globals(), "Misspelt", type("Misspelt", (), hooks))
    with pytest.raises(runner.UsageError, match=f"has no hook {name}. Did you mean"):
        train(*DQN, f"+callbacks.it._target_={__name__}.Misspelt")


class Helped:
    def on_step(self, step):
        self._on_step()

    def _on_step(self):
        pass

    def on_rollout_end(self, run):
        pass


def test_a_helper_is_no_misspelling_and_another_library_s_hook_gets_a_warning(caplog):
    train(*DQN, f"+callbacks.it._target_={__name__}.Helped")
    assert "callbacks.it.on_rollout_end is no hook" in caplog.text


@pytest.mark.slow
def test_tests_the_agent_and_an_export_all_act_from_the_same_state():
    result = train(*DQN, "policy._target_=user_networks.Alternates env=toys:Counter")

    tested, agent = made[1].actions[:10], runner.load(result.path)
    assert tested == [agent.act([0]) for _ in range(11)][:10] == [0, 1] * 5
    agent.reset()
    assert agent.act([0]) == 0
    for file in ("agent.onnx", "agent.pt2"):
        export(SavedRun.find(result.path), Path(file))
    session, program = (
        onnxruntime.InferenceSession("agent.onnx"),
        torch.export.load("agent.pt2").module(),
    )
    obs, state = np.zeros((2, 1), np.float32), np.float32([[0], [3]])
    for action, carried in (
        session.run(["action", "next_state"], {"observation": obs, "state": state}),
        program(torch.tensor(obs), torch.tensor(state)),
    ):
        assert (action.tolist(), carried.tolist()) == ([0, 1], [[1], [4]])


class Crowd(gym.Env):
    """The first entity is always there, which the space cannot say."""

    observation_space = gym.spaces.Dict(
        places=gym.spaces.Box(-1, 1, (2, 2)), present=gym.spaces.MultiBinary(2)
    )
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        obs = {
            "places": self.np_random.uniform(-1, 1, (2, 2)),
            "present": [1, self.np_random.integers(2)],
        }
        return obs, 0.0, False, False, {}


gym.register("Crowd", Crowd, max_episode_steps=40)


@pytest.mark.slow
def test_an_export_is_checked_on_the_env_s_own_observations():

    result = train(
        "env=Crowd policy=sac trainer.total_steps=1 trainer.episode_per_test=1",
        "+policy.encoder._target_=user_networks.Entities",
    )
    present = export(SavedRun.find(result.path), Path("agent.pt2")).inputs["present"]
    assert present[:40, 0].all()
    assert present.any(1).all()
