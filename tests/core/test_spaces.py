"""Every kind of observation trains or is refused, and action masks hold everywhere."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from contract import POLICIES, small, trainer_of
from gymnasium import spaces
from helpers import SMALL, TAXI, assert_same_run, interrupted, resume, train
from hypothesis import given
from hypothesis import strategies as st
from worlds import SPACES, Forbidding, TwoSigns

import runner
from runner.core.spaces.padding import ITEMS, PRESENT, padded
from runner.core.spaces.records import pack
from runner.engine.mirror import Mirror
from runner.envs import SyncPool
from runner.envs.wrappers.sequences import PadSequences
from runner.nets.encoders import Encoder

REFUSED = {
    "text": r"wrapper=\[flatten\] does",
    "one_of": r"wrapper=\[flatten\] does",
    "custom": "not supported",
    "graph": "not supported",
    "numbered": "must be text",
    "empty": "is empty",
    "sequence_in_sequence": "Sequence inside a Sequence",
}
BRIEFLY = (
    f"policy=dqn {SMALL} policy.lr=1e-2 trainer.warmup_steps=30 trainer.batch_size=8",
    "trainer.total_steps=70 trainer.episode_per_test=0 buffer.size=100 engine.threads=1",
)


def features(encoder, space, value):
    with torch.no_grad():
        return encoder(Mirror(pack(space, value), torch.device("cpu")).tensors)


@pytest.mark.parametrize("space", [name for name in SPACES if name not in REFUSED])
@pytest.mark.slow
def test_an_agent_learns_to_tell_two_observations_apart(space):
    result = train(f"env=worlds:TwoSigns +env.kwargs.space={space}", *BRIEFLY)
    agent = runner.load(result.path, "last")
    assert [agent.act(sign) for sign in TwoSigns(space).signs] == [0, 1]


@pytest.mark.parametrize("space", ["odd_types", "image", "sequences"])
@pytest.mark.slow
def test_compiled_graphs_take_them_too(space):
    run = (
        f"env=worlds:TwoSigns +env.kwargs.space={space} env.max_sequence_length=24",
        *BRIEFLY,
        "policy.normalize_obs=true engine.mode=compiled trainer.total_steps=100",
    )
    agent = runner.load(train(*run).path, "last")
    assert [agent.act(sign) for sign in TwoSigns(space).signs] == [0, 1]


@pytest.mark.parametrize("space", REFUSED)
def test_any_other_space_is_refused_with_the_reason(space):
    with pytest.raises(runner.UsageError, match=REFUSED[space]):
        train(f"env=worlds:TwoSigns +env.kwargs.space={space}", *BRIEFLY)


@pytest.mark.parametrize(
    ("space", "wrapper"), [("text", "flatten"), ("one_of", "flatten"), ("sequence", "frame_stack")]
)
def test_wrappers_get_the_env_s_own_space(space, wrapper):
    run = f"env=worlds:TwoSigns +env.kwargs.space={space} wrapper=[{wrapper}]"
    assert train(run, *BRIEFLY).gradient_steps == 40


def test_actions_in_a_dict_train_where_the_policy_can_take_them():
    run = "env=CartPole-v1 +wrapper.nest._target_=test_spaces.nest_actions"
    assert train(run, *BRIEFLY).gradient_steps == 40
    with pytest.raises(runner.UsageError, match="cannot act in Dict"):
        train(run, "policy=td3")


def nest_actions(env):
    return gym.wrappers.TransformAction(
        env, lambda a: a["push"], spaces.Dict(push=env.action_space)
    )


def test_envs_whose_spaces_differ_are_refused():
    names = iter(["scalar", "matrix"])
    with pytest.raises(runner.UsageError, match="must be the same"):
        SyncPool(lambda: TwoSigns(next(names)), num_envs=2)


def test_key_order_does_not_matter():
    result = train("env=worlds:TwoSigns +env.kwargs.space=nested", *BRIEFLY)
    agent = runner.load(result.path, "last")
    signs = TwoSigns("nested").signs
    assert [agent.act(dict(reversed(sign.items()))) for sign in signs] == [0, 1]


@pytest.mark.parametrize(
    ("first", "order"),
    [((3, 40, 50), (1, 2, 0)), ((12, 5, 5), (1, 2, 0)), ((4, 3, 20, 24), (0, 2, 3, 1))],
)
def test_an_image_is_encoded_alike_in_either_channel_order(first, order):
    image = np.random.default_rng(0).integers(256, size=first, dtype=np.uint8)
    results = []
    for value in (image, image.transpose(order)):
        torch.manual_seed(0)
        space = spaces.Box(0, 255, value.shape, np.uint8)
        encoder = Encoder(space)
        convs = [layer for layer in encoder.modules() if isinstance(layer, torch.nn.Conv2d)]
        assert convs[0].in_channels == np.prod(first[:-2])
        assert pack(space, value).dtype == np.uint8
        results.append(features(encoder, space, value))
    torch.testing.assert_close(*results)


def test_bytes_are_scaled_by_their_bound():
    ram = spaces.Box(0, 255, (2,), np.uint8)
    assert features(Encoder(ram), ram, [255, 51]).tolist() == [[1, pytest.approx(0.2)]]


@given(length=st.integers(0, 5))
def test_padding_does_not_show_in_the_features(length):
    torch.manual_seed(0)
    space = PadSequences(TwoSigns("sequence"), 6).observation_space
    encoder, items = Encoder(space), tuple(np.float32([n / 9, -0.5]) for n in range(length))
    value = padded(space, items)
    assert value[PRESENT].tolist() == [1] * length + [0] * (6 - length)
    clean = features(encoder, space, value)
    value[ITEMS][length:] = 7
    assert features(encoder, space, value).equal(clean)
    assert not features(encoder, space, padded(space, (*items, np.zeros(2)))).equal(clean)


def test_a_sequence_that_is_too_long_is_never_cut():
    with pytest.raises(runner.TrainingError, match=r"env\.max_sequence_length is 1"):
        train("env=worlds:TwoSigns +env.kwargs.space=sequences env.max_sequence_length=1", *BRIEFLY)


def assert_obeys_masks(result, **kwargs):
    """Forbidding has itself checked every action of the warm-up, the training and the tests."""
    agent, env = runner.load(result.path, "last"), Forbidding(**kwargs)
    for seed in range(8):
        assert env.allows(agent.act(*env.reset(seed=seed)))


DISCRETE = [
    name
    for name, policy in POLICIES.items()
    if trainer_of(name) != "offline" and not policy.refusal(spaces.Discrete(5), spaces.Discrete(4))
]
MASKED = "env=worlds:Forbidding trainer.episode_per_test=3 trainer.total_steps=52"


@pytest.mark.parametrize("policy", DISCRETE)
@pytest.mark.slow
def test_every_discrete_algorithm_obeys_a_mask(policy):
    assert_obeys_masks(train(MASKED, small(policy)))


@pytest.mark.parametrize(
    ("where", "actions"),
    [
        ("obs", "discrete"),
        ("obs", "multi_discrete"),
        ("info", "multi_discrete"),
        ("info", "multi_binary"),
    ],
)
def test_masks_in_the_observation_and_for_several_dimensions(where, actions):
    result = train(MASKED, small("ppo"), f"+env.kwargs={{where:{where},actions:{actions}}}")
    assert_obeys_masks(result, where=where, actions=actions)


@pytest.mark.parametrize("wrapper", ["flatten", "frame_stack"])
@pytest.mark.parametrize("where", ["obs", "info"])
def test_no_wrapper_loses_the_mask(where, wrapper):
    result = train(MASKED, small("dqn"), f"+env.kwargs.where={where} wrapper=[{wrapper}]")
    assert result.env_steps == 52
    assert runner.load(result.path).observation_space["action_mask"].shape == (4,)


def test_a_masked_agent_asks_for_the_info():
    agent = runner.load(train(MASKED, "policy=random").path)
    with pytest.raises(ValueError, match=r"act\(observation, info\)"):
        agent.act(0)


@pytest.mark.slow
def test_taxi_s_masks_are_found_by_workers_and_survive_a_resume():
    run = f"env={TAXI} env.max_episode_steps=12", *BRIEFLY
    result = resume(interrupted(50, *run, "collector=subprocess"))
    assert_same_run(result.path, train(*run).path)
    obs, info = gym.make(TAXI).reset(seed=0)
    assert info["action_mask"][runner.load(result.path).act(obs, info)]


def test_a_mask_that_is_not_used_is_reported(caplog):
    train(MASKED, "policy=random +env.kwargs.late=true")
    assert "ignores the env's info['action_mask']" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ("+env.kwargs={where:obs,flags:3}", runner.UsageError, "needs 4 flags"),
        ("+env.kwargs.flags=[1,1]", runner.TrainingError, "has 2 flags"),
        ("+env.kwargs.flags=[0,0,0,0]", runner.TrainingError, "allows no action"),
        ("env=Pendulum-v1 env.action_mask=true", runner.UsageError, "needs discrete actions"),
    ],
)
def test_a_mask_that_does_not_fit_stops_the_run(overrides, error, message):
    with pytest.raises(error, match=message):
        train(MASKED, "policy=random", overrides)
