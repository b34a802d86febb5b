"""Bodies, critics that differ from the actor, shared encoders, and learning rates for each part."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import riddles
import torch
from contract import small
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation, TransformObservation
from helpers import assert_same_run, interrupted, resume, train, weights
from policy_parts import make
from torch import nn

import runner
from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.deploy.evaluation import evaluate, with_env_settings
from runner.deploy.export import export
from runner.launch.saved import SavedRun
from runner.policies import DQN, SAC, Batch, Minibatch

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
SCREEN = spaces.Box(0, 255, (20, 20, 3), np.uint8)
GATED = "{_target_:test_networks.Gated,width:7}"
ENCODER = "policy.encoder._target_=test_networks.Encoder"
BRIEF = "trainer.total_steps=60 trainer.episode_per_test=1 engine.mode=eager"


class Gated(nn.Module):
    def __init__(self, inputs, width: int, gated: bool = True):
        super().__init__()
        self.value, self.gate, self.gated = (
            nn.Linear(inputs, width),
            nn.Linear(inputs, width),
            gated,
        )
        nn.init.zeros_(self.gate.weight)  # so that it starts out linear

    def forward(self, x):
        return self.value(x) * (self.gate(x).sigmoid() if self.gated else 2)


class Encoder(nn.Linear):
    def __init__(self, observation_space):
        super().__init__(observation_space.shape[0], 4)


def shapes(module):
    return [tuple(p.shape) for name, p in module.named_parameters() if name.endswith("weight")]


def step(policy, rows=8):
    """Return how far one update has moved each parameter, at most."""
    torch.manual_seed(1)
    obs, action, numbers = torch.randn(rows, 1), torch.rand(rows, 2), torch.rand(4, rows)
    before = {name: p.detach().clone() for name, p in policy.named_parameters()}
    if "onpolicy" in policy.trainers:
        batch = Minibatch(obs, action, policy.pi(obs).log_prob(action).detach(), *numbers[:3])
    else:
        batch = Batch(obs, action, numbers[0], -obs, *numbers[1:3])
    for update, _ in policy.updates():
        update(batch, Noise(0))
    return {name: (p - before[name]).abs().max().item() for name, p in policy.named_parameters()}


def test_a_residual_body_is_simbas():
    body = make("bc", BOX, "policy.body=residual policy.hidden_sizes=[6,6]").actor.layers
    x = torch.randn(5, 1)
    h = body[0](x)
    for norm, wider, _, narrower in body[1:3]:
        assert wider.weight.shape == (24, 6)
        h = h + narrower(wider(nn.functional.layer_norm(h, [6], norm.weight, norm.bias)).relu())
    torch.testing.assert_close(body(x), body[4](nn.functional.layer_norm(h, [6])))


def test_the_critics_have_their_own_sizes_and_body():
    sac = make("sac", BOX, "policy.hidden_sizes=[5] policy.critic_hidden_sizes=[6,7]")
    assert shapes(sac.actor) == [(5, 1), (4, 5)]
    assert shapes(sac.critics) == [(2, 3, 6), (2, 6, 7), (2, 7, 1)]
    iql = make("iql", BOX, "policy.hidden_sizes=[5] policy.critic_hidden_sizes=[6]")
    assert shapes(iql.value) == [(6, 1), (1, 6)]
    own = "policy.critic_body._target_=test_networks.Gated policy.critic_body.width=7"
    ppo = make("ppo", BOX, f"policy.hidden_sizes=[5] {own}")
    assert (shapes(ppo.actor), shapes(ppo.critic)) == ([(5, 1)], [(7, 1), (7, 1)])
    assert not ppo.critic.layers[0].gate.weight.any()  # its own first weights are kept


@pytest.mark.parametrize(
    "body", ["=residual", "._target_=test_networks.Gated policy.critic_body.width=7"]
)
def test_each_critic_has_weights_of_its_own_and_gets_the_action(body):
    critics = make("td3", BOX, f"policy.hidden_sizes=[5] policy.critic_body{body}").critics
    obs, actions = torch.randn(4, 1), torch.randn(3, 4, 2)
    q = critics(obs, actions[0])
    assert (q[0] != q[1]).all()
    assert (q != critics(obs, actions[1])).all()
    torch.testing.assert_close(critics.first_member(obs, actions[0]), q[:1])
    torch.testing.assert_close(critics.on_many(obs, actions)[:, 0], q)


@pytest.mark.parametrize("body", ["mlp", "residual"])
def test_dropout_acts_in_updates_only_and_only_where_it_was_asked_for(body):
    sac = make("sac", BOX, f"policy.body={body} policy.hidden_sizes=[32] policy.critic_dropout=0.5")
    obs, action = torch.ones(1, 1), torch.ones(1, 2)
    assert sac.critics(obs, action).equal(sac.critics(obs, action))
    sac.train()
    assert not sac.critics(obs, action).equal(sac.critics(obs, action))
    assert sac.actor(obs).equal(sac.actor(obs))


@pytest.mark.parametrize("name", ["ppo", "a2c", "sac", "td3"])
@pytest.mark.parametrize("shared", ["false", "true"])
def test_each_part_moves_at_its_own_rate(name, shared):
    """Adam's first step is as long as the rate."""
    rates = "policy.lr=0.1 policy.critic_lr=0.01 policy.optimizer=adam policy.optimizer_kwargs={}"
    common = f"{rates} {ENCODER} policy.hidden_sizes=[5] policy.shared_encoder={shared}"
    for encoder_lr in (0.001, None):
        policy = make(name, BOX, common + f" policy.encoder_lr={encoder_lr}" * bool(encoder_lr))
        policy.train()
        for key, moved in step(policy).items():
            expected = 0.01 if key.startswith("critic") else 0.1
            if "encoder" in key and shared == "true":
                expected = 0.1 if "onpolicy" in policy.trainers else 0.01
            expected = encoder_lr if encoder_lr and "encoder" in key else expected
            assert key.startswith("target") or moved == pytest.approx(expected, rel=0.02), key


def test_a_shared_encoder_learns_from_the_critics_alone_or_on_policy_from_all_in_one_pass():
    td3 = make("td3", BOX, f"{ENCODER} policy.shared_encoder=true policy.tau=1")
    (encoder,) = {
        m for net in (td3.actor, td3.critics) for m in net.modules() if type(m) is Encoder
    }
    td3.critic_optimizer.is_paused = True
    first = encoder.weight.detach().clone()
    assert step(td3)["actor.layers.0.weight"] > 0
    assert encoder.weight.equal(first)
    td3.critic_optimizer.is_paused = False
    step(td3)
    assert not encoder.weight.equal(first)
    torch.testing.assert_close(td3.target_actor(first[:, :1]), td3.actor(first[:, :1]))

    ppo, calls = make("ppo", BOX, f"{ENCODER} policy.shared_encoder=true"), []
    (encoder,) = (m for m in ppo.modules() if type(m) is Encoder)
    encoder.register_forward_hook(lambda *_: calls.append(1))
    pi, value = ppo.pi_and_value(torch.ones(3, 1))
    assert len(calls) == 1
    for loss in (pi.mean.sum(), value.sum()):
        assert torch.autograd.grad(loss, encoder.weight, retain_graph=True)[0].any()


def test_impala_has_fifteen_convolutions_for_each_image():
    space = spaces.Dict(screen=SCREEN, speed=BOX)
    encoder = make("dqn", CHOICE, "policy.encoder=impala", space).q.encoder
    filters = [m.out_channels for m in encoder.modules() if isinstance(m, nn.Conv2d)]
    assert filters == [16] * 5 + [32] * 10
    obs = {"screen": torch.zeros(2, 20, 20, 3, dtype=torch.uint8), "speed": torch.zeros(2, 2)}
    assert encoder(obs).shape == (2, 32 * 3 * 3 + 2)


@pytest.mark.parametrize(
    ("grid", "as_channels_first"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), lambda x: x.movedim(-1, 1)),
        (spaces.Box(0, 1, (10, 10, 10), bool), lambda x: x.movedim(-1, 1)),  # Seaquest's
        (spaces.Box(0, 1, (2, 4, 4, 3), bool), lambda x: x.movedim(-1, 2).flatten(1, 2)),
        (spaces.Box(-1, 1, (2, 3, 3)), lambda x: x),
        (spaces.Box(0, 8, (7, 7, 3), np.uint8), lambda x: x.movedim(-1, 1) / 8),
        (spaces.MultiBinary((6, 7)), lambda x: x[:, None]),
    ],
)
def test_minatar_has_one_convolution_over_the_sides_of_each_grid(grid, as_channels_first):
    space = spaces.Dict(grid=grid, speed=BOX)
    encoder = make("dqn", CHOICE, "policy.encoder=minatar", space).q.encoder
    weight, bias = encoder.parameters()
    assert (len(weight), *weight.shape[2:]) == (16, 3, 3)
    obs = {"grid": torch.from_numpy(grid.sample())[None], "speed": torch.ones(1, 2)}
    features = torch.conv2d(as_channels_first(obs["grid"]).float(), weight, bias).relu()
    torch.testing.assert_close(encoder(obs), torch.cat([features.flatten(1), obs["speed"]], 1))


def test_the_default_encoder_flattens_a_small_grid_as_stored_runs_expect():
    encoder = make("dqn", CHOICE, "", spaces.Box(0, 1, (10, 10, 4), bool)).q.encoder
    assert encoder(torch.ones(2, 10, 10, 4, dtype=torch.bool)).equal(torch.ones(2, 400))


@pytest.mark.parametrize(
    ("name", "env", "more"),
    [
        ("sac", "Pendulum-v1", f"policy.critic_body={GATED} policy.body=residual"),
        ("td3", "Pendulum-v1", f"+{ENCODER} policy.shared_encoder=true policy.critic_dropout=0.1"),
        ("ppo", "CartPole-v1", f"+{ENCODER} policy.shared_encoder=true policy.critic_lr=lin_1e-2"),
        ("iqn", "CartPole-v1", "policy.body=residual policy.dueling=true policy.noisy=true"),
    ],
)
@pytest.mark.slow
def test_they_compile_and_resume_exactly(name, env, more):
    run = f"env={env} env.max_episode_steps=23 trainer.episode_per_test=1", small(name), more
    compiled = *run, "engine.mode=compiled trainer.total_steps=100"
    resumed = resume(interrupted(45, *compiled))
    assert resumed.resume_exact
    assert_same_run(resumed.path, train(*compiled).path)
    short = [train(*run, f"trainer.total_steps=50 engine.mode={m}") for m in ("eager", "compiled")]
    torch.testing.assert_close(*(weights(each.path) for each in short), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "env", "more"),
    [
        ("ppo", "actions:discrete,mask_in_info:true", "policy.memory=gru"),
        ("sac", "actions:box", "policy.normalize_obs=true"),
    ],
)
@pytest.mark.slow
def test_an_entry_for_the_critics_changes_values_and_no_action(name, env, more):
    run = f"env=riddles:Secret +env.kwargs={{{env}}} policy.critic_only=[state]", small(name), more
    path = train(*run, BRIEF).path
    agent, info = runner.load(path), {"action_mask": [1, 1]}
    states = [{"state": {"sign": [sign], "time": time}} for sign, time in ((1, 0), (-5, 3))]
    for sensor in np.linspace(-3, 3, 7):
        answers = []
        for state in [*states, {}]:
            agent.reset()
            answers.append([agent.act({"sensor": [sensor]} | state, info), agent._state.numpy()])
        np.testing.assert_equal(answers[1:], [answers[0]] * 2)
    for file in ("agent.pt2", "agent.onnx"):
        export(SavedRun.find(path), Path(file))
    inputs = {each.name for each in onnxruntime.InferenceSession("agent.onnx").get_inputs()}
    assert inputs == ({"sensor"} if name == "sac" else {"unmasked.sensor", "action_mask", "state"})


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_in_an_update_too_only_the_critics_see_it(name):
    space = riddles.Secret().observation_space
    policy = make(name, BOX, "policy.critic_only=[state.sign]", space)
    sensor, sign = (torch.ones(2, 1, requires_grad=True) for _ in range(2))
    obs = {"sensor": sensor, "state": {"sign": sign, "time": torch.zeros(2).long()}}
    value = policy.value(obs) if name == "ppo" else policy.critics(obs, torch.ones(2, 2))
    for output, sees in ((policy.pi(obs).mean, False), (value, True)):
        grads = torch.autograd.grad(output.sum(), [sensor, sign], allow_unused=True)
        assert [grad is not None for grad in grads] == [True, sees]


@pytest.mark.slow
def test_an_entry_named_state_leaves_its_name_to_the_memory():
    path = train("env=riddles:Secret policy.memory=gru", small("dqn"), BRIEF).path
    assert "state.sign" in export(SavedRun.find(path), Path("agent.onnx")).inputs
    flat = "+wrapper.flat={_target_:test_networks.sign_as_state}"
    path = train("env=riddles:Secret policy.memory=gru", small("dqn"), flat, BRIEF).path
    inputs = export(SavedRun.find(path), Path("agent.onnx")).inputs
    assert list(inputs) == ["observation.state", "state"]


def sign_as_state(env):
    space = spaces.Dict(state=env.observation_space["sensor"])
    return TransformObservation(env, lambda obs: {"state": obs["sensor"]}, space)


SECRET = "env=riddles:Secret +env.kwargs.actions=box"


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("sac", "policy.hidden_sizes=[]", "linear in the action"),
        ("tqc", "policy.critic_hidden_sizes=[]", "linear in the action"),
        ("td3", f"policy.critic_body={GATED} +policy.critic_body.gated=false", "linear in the"),
        ("sac", "policy.body=residual policy.hidden_sizes=[8,4]", "all of one width"),
        ("sac", "policy.body=resnet", "'residual'; or it should have a _target_"),
        ("sac", "policy.body={_target_:test_networks.Gated}", "policy.body.width is missing"),
        ("sac", "policy.body={_target_:torch.nn.Softmax}", r"must map \[batch, 7\] to a tensor"),
        ("sac", f"policy.body={GATED} policy.dropout=0.1", "cannot reach inside your own body"),
        ("sac", f"policy.body={GATED} policy.critic_hidden_sizes=[4]", "cannot reach inside"),
        ("sac", "policy.encoder=impala", "impala is for images"),
        ("sac", "policy.encoder=minatar", "minatar is for grids"),
        ("sac", "policy.encoder_lr=0.1", "the encoder has no weights"),
        ("sac", "policy.critic_only=[stat]", "no entry. Did you mean state"),
        ("sac", "policy.critic_only=[state,sensor]", "leaves the actor nothing"),
        ("sac", "policy.critic_only=[state] wrapper=[flatten]", "needs a Dict observation"),
        ("sac", "policy.critic_only=[state] policy.shared_encoder=true", "would reach the actor"),
        ("ppo", "policy.critic_only=[state] policy.shared_trunk=true", "there is one network"),
        ("ppo", "policy.dropout=0.1", "Use critic_dropout"),
        ("trpo", f"+{ENCODER} wrapper=[flatten] policy.encoder_lr=0", "natural step has no rate"),
        ("trpo", "policy.shared_encoder=true", "shared_encoder must be false"),
        ("sac", "policy.critic_only=[state] policy._target_=test_networks.Greedy", "acts with its"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(name, more, message):
    with pytest.raises(UsageError, match=message):
        train(SECRET, small(name), BRIEF, more)
    assert not Path("outputs").exists()


def test_an_agent_is_evaluated_without_the_critics_entries_too():
    path = train(SECRET, small("sac"), "policy.critic_only=[state]", BRIEF).path
    run, blind = SavedRun.find(path), "+wrapper.blind={_target_:test_networks.sensor_only}"
    whole, real = (evaluate(run, with_env_settings(run, words), 3, 0) for words in ([], [blind]))
    assert real.returns == whole.returns


def sensor_only(env):
    return FilterObservation(env, ["sensor"])


def test_init_from_takes_weights_only_for_the_inputs_that_they_had():
    common = SECRET, small("ppo", lr=0, normalize_obs="false"), BRIEF, "policy.memory=gru"
    source = train(*common, "policy.critic_only=[sensor]").path
    for other in ("[state.sign]", "[sensor] policy.memory_inputs=[reward]"):  # of the same shapes
        with pytest.raises(UsageError, match=r"other inputs. It has policy.critic_only=\[sensor\]"):
            train(*common, f"init_from={source} policy.critic_only={other}")
    source = train(*common, "seed=1").path
    for more in ("policy.critic_dropout=0.1", "policy.shared_trunk=true"):
        ours, theirs = weights(train(*common, f"init_from={source}", more).path), weights(source)
        assert all(ours[key].equal(theirs[key]) for key in theirs if key.startswith("actor"))


def test_dropout_of_your_own_in_a_policy_gradient_actor_gets_a_warning(caplog):
    run = "env=CartPole-v1 +policy.encoder._target_=toys.DropoutEncoder", BRIEF
    train(*run, small("trpo"))  # which keeps its actor in eval mode
    assert "biased" not in caplog.text
    train(*run, small("ppo"))
    assert "The actor has a BatchNorm1d, so an update sees another policy" in caplog.text


class Listing(DQN):
    has_list = True

    def __init__(self, *env_spaces, **settings):
        super().__init__(*env_spaces, **settings)
        if self.has_list:
            self._sizes = [8, 8]


def test_a_setting_that_a_later_version_keeps_elsewhere_is_no_lost_state(monkeypatch):
    run = "env=CartPole-v1 policy._target_=test_networks.Listing", small("dqn"), BRIEF
    stopped = interrupted(45, *run)
    monkeypatch.setattr(Listing, "has_list", False)
    assert resume(stopped).resume_exact


class Greedy(SAC):
    def act(self, obs, noise):
        action = super().act(obs, noise)
        self.critics(obs, action.action)
        return action


class Older(DQN):
    """Written before these keys existed, with settings of its own by the same names."""

    def __init__(self, *env_spaces, dropout=0.25, body=None, **settings):
        super().__init__(*env_spaces, **settings)
        self.dropout, self.body = dropout, body


def test_a_users_own_setting_by_a_later_keys_name_means_what_it_did(caplog):
    policy = make("dqn", CHOICE, "policy._target_=test_networks.Older")
    assert policy.dropout == 0.25
    assert "policy.dropout is null, so Older keeps its own default, 0.25" in caplog.text
    own = "policy.dropout=0 policy.body._target_=torch.nn.Tanh"
    policy = make("dqn", CHOICE, f"policy._target_=test_networks.Older {own}")
    assert (policy.dropout, type(policy.body)) == (0, nn.Tanh)
