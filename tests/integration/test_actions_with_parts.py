"""Dict and Tuple actions, from the policy to the env, and through buffers, datasets and export."""

from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import onnxruntime
import pytest
import riddles
import torch
from contract import small
from gymnasium import spaces
from helpers import SPY, assert_same_run, cli, interrupted, resume, train
from hypothesis import given
from hypothesis import strategies as st
from policy_parts import make
from toys import Spy

import runner
from runner.core.errors import UsageError
from runner.core.noise import Noise
from runner.core.spaces import leaves, pick
from runner.core.spaces.masks import with_mask
from runner.core.spaces.records import action_type, columns_of, entry_at, env_action, fill_records
from runner.deploy.export import export
from runner.engine.mirror import Mirror
from runner.launch.saved import SavedRun
from runner.nets.actions import action_map_for

LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiBinary(2),
        spaces.MultiDiscrete([[2, 3]], start=[[4, 0]]),
        spaces.Box(-2, 6, (2, 1)),
        spaces.Box(0, 1, (), np.float64),
        spaces.Box(1, 9, (2,), np.int32),
    ]
)
TREES = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zam"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def order(kind, more=""):
    return f"env=riddles:Order +env.kwargs={{actions:{kind}{more}}}"


@given(TREES, st.booleans())
def test_an_env_action_comes_back_from_the_policys_side_unchanged(space, joint):
    discrete = not any(isinstance(leaf, spaces.Box) for _, leaf in leaves(space))
    to_env = action_map_for(space, joint=joint and discrete)
    batch = gym.vector.utils.batch_space(space, 5)
    batch.seed(0)
    given_actions, stored = batch.sample(), np.zeros(5, action_type(space))
    fill_records(space, stored, given_actions)
    to_env.scale_in_place(stored)
    tensors = Mirror(stored, torch.device("cpu")).tensors
    flat = to_env.flat(tensors)
    assert flat.numel() == 5 * to_env.size
    assert to_env.features(flat).shape == (5, to_env.feature_size)
    torch.testing.assert_close(to_env.stored(flat), tensors, check_stride=False)
    for path, _ in leaves(space):
        returned = pick(to_env(flat), path)
        np.testing.assert_allclose(returned, entry_at(space, given_actions, path), atol=1e-5)


def test_a_mixed_distribution_is_the_product_of_its_parts():
    policy = make("ppo", riddles.ORDERS["mixed"][0], "policy.log_std_init=-1")
    logits, mean = torch.tensor([0.0, 1, 2]), torch.tensor(0.5)
    pi = policy.head(torch.tensor([[*logits, mean]]).expand(20_000, -1))
    tool = torch.distributions.Categorical(logits=logits)
    force = torch.distributions.Normal(mean, np.exp(-1))
    drawn = pi.sample(Noise(0)).detach()
    expected = tool.log_prob(drawn[:, 0]) + force.log_prob(drawn[:, 1])
    torch.testing.assert_close(pi.log_prob(drawn), expected.float())
    assert pi.entropy()[0].item() == pytest.approx((tool.entropy() + force.entropy()).item())
    assert drawn[:, 0].long().bincount() / 20_000 == pytest.approx(tool.probs, abs=0.01)
    other = policy.head(torch.zeros(1, 4))
    kl = (tool.probs * (3 * tool.probs).log()).sum() + 0.5 * (0.5 * np.e) ** 2
    assert pi.kl(other)[0].item() == pytest.approx(kl.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("ppo", "mixed"), ("ppo", "nested"), ("trpo", "mixed"), ("sac", "boxes")),
        *(("dqn", "choices"), ("rainbow", "multi")),
    ],
)
@pytest.mark.slow
def test_it_learns_every_part(name, kind):
    steps = 2500 if name in ("ppo", "trpo") else 600
    settings = small(name, lr="lin_1e-2", initial_alpha=0.1, v_min=-2, v_max=2, max_kl=0.05)
    run = f"trainer.total_steps={steps} trainer.episode_per_test=20 engine.mode=eager"
    result = train(order(kind), settings, run)
    assert np.mean(result.test_returns) > 0.9
    agent, env = runner.load(result.path, "last"), riddles.Order(kind)
    assert env.step(agent.act(env.reset(seed=0)[0]))[1] > 0.8
    envs = gym.make_vec("Order", 4, actions=kind)
    assert (envs.step(agent.act_batch(envs.reset(seed=0)[0]))[1] > 0.8).all()


@pytest.mark.parametrize(
    ("name", "kind", "more"),
    [
        ("ppo", "nested", "collector=subprocess engine.mode=compiled policy.action_bound=tanh"),
        ("dqn", "choices", "policy.memory=gru engine.mode=compiled policy.sequence_length=2"),
        ("td3", "boxes", "engine.mode=eager"),
    ],
)
@pytest.mark.slow
def test_a_resume_in_mid_episode_is_exact(name, kind, more):
    run = order(kind, ",length:7"), small(name), "trainer.total_steps=150", more
    resumed = resume(interrupted(85, *run))
    assert resumed.resume_exact
    assert_same_run(resumed.path, train(*run).path)


@pytest.mark.parametrize(
    ("name", "kind", "more"),
    [
        ("ppo", "mixed,masked:true", "policy.memory=lstm"),
        ("dqn", "choices,masked:true", ""),
        ("random", "mixed,masked:true", ""),
        ("a2c", "nested", "collector=native"),
        ("sac", "boxes", "collector=async"),
    ],
)
@pytest.mark.slow
def test_the_env_gets_actions_of_its_space_that_its_mask_allows(name, kind, more):
    """The env asserts both."""
    run = order(kind, ",length:3"), small(name), "trainer.total_steps=100 engine.mode=eager"
    assert train(*run, more, SPY).env_steps == 100
    actions = np.array([row["action"] for _, row in Spy.instances[0].rows])
    assert all(len(np.unique(column)) > 1 for column in columns_of(actions).values())


def test_a_mask_may_come_part_by_part_as_gymnasium_has_it():
    space = spaces.Tuple(
        [spaces.Box(0, 1), spaces.Dict(z=spaces.Discrete(2), a=spaces.MultiBinary(1))]
    )
    for mask in ((None, {"z": [0, 1], "a": [1]}), (None, {"z": [0, 1], "a": [0, 1]}), [0, 1, 0, 1]):
        assert with_mask(space, 0, {"action_mask": mask})["action_mask"].tolist() == [0, 1, 0, 1]
    with pytest.raises(ValueError, match="has an entry b"):
        with_mask(space, 0, {"action_mask": (None, {"b": [1]})})


@pytest.mark.parametrize(("name", "kind"), [("ppo", "nested"), ("dqn", "choices")])
@pytest.mark.slow
def test_an_export_has_an_output_for_each_part(name, kind):
    path = train(order(kind), small(name), "trainer.total_steps=50 engine.mode=eager").path
    for file in ("agent.onnx", "agent.pt2"):
        export(SavedRun.find(path), Path(file))
    obs, space = np.float32([[-1], [1]]), riddles.ORDERS[kind][0]
    session = onnxruntime.InferenceSession("agent.onnx")
    from_program = torch.export.load("agent.pt2").module()(torch.tensor(obs))
    expected = runner.load(path).act_batch(obs)
    for part, leaf in leaves(space):
        name = ".".join(("action", *part))
        (from_onnx,) = session.run([name], {"observation": obs})
        for answer in (from_onnx, from_program[name].numpy()):
            assert (answer.dtype, answer.shape) == (leaf.dtype, (2, *leaf.shape))
            np.testing.assert_allclose(answer, entry_at(space, expected, part), atol=1e-5)


@pytest.mark.slow
def test_a_recording_can_be_cloned_from_either_format(minari_home):
    steps = "trainer.total_steps=2500 engine.mode=eager"
    teacher = str(train(order("mixed"), small("ppo", lr="lin_1e-2"), steps).path)
    cli("record", teacher, "--steps 300 --noise 0.1 --output data.hdf5")
    cli("record", teacher, "--steps 300 --noise 0.1 --minari order/noisy-v0")
    ours, minaris = (runner.data.load(name) for name in ("data.hdf5", "order/noisy-v0"))
    assert ours.fingerprint == minaris.fingerprint
    assert set(ours.rows["action"]["tool"]) == {5, 6, 7}
    cloned = train(small("bc", lr="lin_1e-2"), "trainer.total_steps=300 engine.mode=eager")
    assert cloned.best_return > 0.9
    with h5py.File("data.hdf5", "r+") as file:
        file["action/tool"][3] = 8
    with pytest.raises(UsageError, match="action/tool goes from 5 to 8"):
        train(small("bc"))


@pytest.mark.parametrize(("name", "kind"), [("sac", "boxes"), ("dqn", "choices")])
def test_a_saved_buffer_holds_the_envs_own_actions_and_can_start_a_run(name, kind):
    run = order(kind), small(name), "trainer.total_steps=50 engine.mode=eager", SPY
    train(*run)
    first = Spy.instances[0].run.buffer
    first.save("buffer.hdf5")
    data, env = runner.data.load("buffer.hdf5"), riddles.Order(kind)
    for row in data.rows:
        action = env_action(env.action_space, row["action"])
        gaps = riddles.miss(env.action_space, action, env.right[int(row["obs"][0] > 0)])
        assert row["reward"] == pytest.approx(1 - gaps, abs=1e-5)
    train(*run, "buffer.load=buffer.hdf5")
    before, after = (
        each.get(each.indices()[:25])["action"] for each in (first, Spy.instances[1].run.buffer)
    )
    for name, column in columns_of(before).items():
        np.testing.assert_allclose(columns_of(after)[name], column, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        (
            "sac",
            riddles.ORDERS["mixed"][0],
            "SAC cannot act in Dict.* These can: policy=a2c, npg, ppo",
        ),
        ("dqn", riddles.ORDERS["boxes"][0], "DQN cannot act in Dict.*sac"),
        ("td3", spaces.Tuple([spaces.Box(0, np.inf)]), "needs finite action bounds"),
        ("dqn", spaces.MultiBinary(500), "each combination of choices, .* more than 4,096"),
    ],
)
def test_a_policy_that_cannot_take_the_parts_names_those_that_can(name, space, message):
    with pytest.raises(UsageError, match=message):
        make(name, space)
