"""An agent's actions for a batch."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
import worlds
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from runner.config.compose import compose
from runner.envs.factory import EnvFactory
from runner.launch.policies import build_policy
from runner.policies import Agent

POINT = spaces.Box(-1, 1, (2,))
SPACES = [*list(worlds.SPACES)[:10], "pair"]


@pytest.fixture(scope="module")
def config():
    return compose(["policy=ppo", "policy.hidden_sizes=[16]"]).config


def agent_of(config, observation_space, action_space):
    torch.manual_seed(0)
    policy = build_policy(config, observation_space, action_space, torch.device("cpu"))
    for weights in policy.parameters():  # so that the actions differ
        weights.data.normal_(std=0.2)
    return Agent(policy)


def stacked(space, observations):
    return concatenate(space, observations, create_empty_array(space, len(observations)))


@pytest.mark.parametrize("name", SPACES)
def test_a_batch_gets_the_actions_of_its_observations(config, name, monkeypatch):
    monkeypatch.setattr("runner.policies.agent._MOST_AT_ONCE", 3)
    monkeypatch.setitem(worlds.SPACES, "pair", spaces.Tuple([spaces.Discrete(9)] * 2))
    space = worlds.SPACES[name]
    env = EnvFactory((), "worlds:TwoSigns", {"space": name}, max_sequence_length=40).for_tests()
    agent = agent_of(config, env.observation_space, POINT)
    for count in (1, 2, 7):
        observations = [space.sample() for _ in range(count)]
        expected = np.stack([agent.act(each) for each in observations])
        for batch in (observations, stacked(space, observations)):
            actions = agent.act_batch(batch)
            assert (actions.shape, actions.dtype) == ((count, 2), np.float32)
            np.testing.assert_allclose(actions, expected, atol=1e-5)
            if name != "sequence":  # whose items may be anything
                with pytest.raises(ValueError, match="not an observation"):
                    agent.act(batch)
    assert len(np.unique(expected, axis=0)) > 1
    assert agent.act_batch([]).shape == (0, 2)


@pytest.mark.parametrize("where", ["info", "obs"])
@pytest.mark.parametrize("actions", ["discrete", "multi_discrete"])
def test_a_vector_env_s_masks_are_obeyed(config, where, actions):
    kwargs = {"where": where, "actions": actions}
    env = EnvFactory((), "worlds:Forbidding", kwargs, mask_in_info=where == "info").for_tests()
    agent = agent_of(config, env.observation_space, env.action_space)
    envs = gym.vector.SyncVectorEnv([lambda: worlds.Forbidding(**kwargs)] * 4)
    observations, infos = envs.reset(seed=0)
    singles = [worlds.Forbidding(**kwargs).reset(seed=seed) for seed in range(4)]
    expected = [agent.act(*each) for each in singles]
    np.testing.assert_array_equal(agent.act_batch(observations, infos), expected)
    np.testing.assert_array_equal(agent.act_batch(*map(list, zip(*singles, strict=True))), expected)
    for _ in range(6):  # an env breaks on an action that is forbidden
        observations, *_, infos = envs.step(agent.act_batch(observations, infos))
    if where == "info":
        with pytest.raises(ValueError, match="needs the env's action_mask"):
            agent.act_batch(observations)
        with pytest.raises(ValueError, match="4 observations and 1 infos"):
            agent.act_batch(observations, [{}])
        with pytest.raises(ValueError, match="not a batch"):
            agent.act_batch(observations, singles[0][1])


def test_one_observation_is_no_batch(config):
    agent = agent_of(config, POINT, spaces.Discrete(3, start=5))
    table = pd.DataFrame([[0.5, -1], [-1, 0.5]])
    assert list(agent.act_batch(table)) == [agent.act(row) for row in table.to_numpy()]
    for wrong in (POINT.sample(), [0.5, 0.5], 0.5, np.ones((2, 3))):
        with pytest.raises(ValueError, match="not a batch"):
            agent.act_batch(wrong)
    agent = agent_of(config, spaces.Dict(a=POINT, b=spaces.Discrete(2)), POINT)
    for wrong in (agent.observation_space.sample(), {"a": np.ones((2, 2)), "b": [0]}, {"b": [0]}):
        with pytest.raises(ValueError, match="not a batch"):
            agent.act_batch(wrong)


def test_an_agent_with_state_takes_no_batch(config):
    agent = agent_of(config, POINT, POINT)
    agent._policy.state_size = 1
    with pytest.raises(ValueError, match="carries state"):
        agent.act_batch(np.ones((2, 2)))
