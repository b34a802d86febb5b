"""What each learner stores equals what a plain PettingZoo loop over the same games gives."""

import copy
import functools
from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import pettingzoo
import pytest
import toy_games
from helpers import words
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.core.spaces.records import as_value
from runner.core.trees import with_values
from runner.launch.build import build

TURNS, AT_ONCE = "toy_games:Turns-v0", "toy_games:AtOnce-v0"


@functools.cache
def composed():
    return compose(
        words(
            "env=CartPole-v1 policy=random trainer=offpolicy buffer=uniform buffer.size=5000",
            "tracker=[] device=cpu trainer.episode_per_test=0 engine.threads=1",
            "+wrapper.log._target_=toy_games.logged",
        )
    ).config


def turn_based_rows(env, seed, actions, limit):
    """Return each agent's rows, and each one's return if the game is over."""
    env.reset(seed=seed)
    rows, waiting, returns, left = defaultdict(list), {}, defaultdict(float), list(actions)
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, info = env.last()
        is_done, is_cut = terminated or truncated, not left and len(actions) == limit
        if is_cut and not is_done:
            for each, before in waiting.items():
                after = seen(env, env.observe(each), env.infos[each], is_last=True)
                rows[each].append((*before, env._cumulative_rewards[each], False, True, after))
            return rows, {
                a: returns[a] + env._cumulative_rewards.get(a, 0) for a in env.possible_agents
            }
        obs = seen(env, obs, info, is_last=is_done)
        returns[agent] += reward
        if agent in waiting:
            rows[agent].append((*waiting.pop(agent), reward, terminated, truncated, obs))
        if not (is_done or left):
            return rows, None
        env.step(action := None if is_done else left.pop(0))
        waiting |= {} if is_done else {agent: (obs, action)}
    return rows, returns


def parallel_rows(env, seed, steps, limit):
    (observations, infos), rows, returns = (
        env.reset(seed=seed),
        defaultdict(list),
        defaultdict(float),
    )
    for count, actions in enumerate(steps, 1):
        before = {agent: seen(env, observations[agent], infos[agent]) for agent in actions}
        observations, rewards, terminations, truncations, infos = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] += reward
        for agent, action in actions.items():
            stopped = terminations[agent]
            cut = truncations[agent] or (count == limit and not stopped)
            after = seen(env, observations[agent], infos[agent], is_last=stopped or cut)
            rows[agent].append((before[agent], action, rewards[agent], stopped, cut, after))
    return rows, returns if not env.agents or len(steps) == limit else None


def seen(env, obs, info, is_last=False):
    obs = copy.deepcopy(
        {"unmasked": obs, "action_mask": info["action_mask"]} if "action_mask" in info else obs
    )
    if is_last and isinstance(obs, dict) and not obs["action_mask"].any():
        obs["action_mask"][:] = 1
    return obs


def stored_rows(member, seat):
    buffer = member.parts.buffer
    indices = buffer.indices()
    rows = buffer.get(indices[indices // (len(buffer.rows) // buffer.num_envs) == seat])
    return [
        (
            as_value(buffer.observation_space, rows["obs"][[n]]),
            *(rows[name][n] for name in ("action", "reward", "terminated", "truncated")),
            as_value(buffer.observation_space, rows["next_obs"][[n]]),
        )
        for n in range(len(rows))
    ]


def in_float32(row):
    return (*row[:2], np.float32(row[2]), *row[3:])


def check(env_id, kwargs, num_envs, collects, limit=None, opponent="self", seed=0):
    config = with_values(
        composed(),
        {"env.id": env_id, "env.kwargs": kwargs, "env.max_episode_steps": limit, "seed": seed}
        | {"collector.num_envs": num_envs, "opponent": opponent}
        | {"env.action_mask": kwargs.get("mask") == "info"},
    )
    toy_games.logs.clear()
    with ExitStack() as cleanup:
        trainer = build(check_outline(config), cleanup).trainer
        summaries = [trainer.collector.collect(steps=count) for count in collects]
    assert [summary.steps for summary in summaries] == collects
    assert sum(len(game[2]) for log in toy_games.logs for game in log) == sum(collects)

    name = env_id.rpartition(":")[2]
    is_parallel = name in pettingzoo.parallel_registry
    model = parallel_rows if is_parallel else turn_based_rows
    env = pettingzoo.make("parallel" if is_parallel else "aec", name, **kwargs)
    agents = env.possible_agents
    groups = [[agents[n] for n in each.envs.agents] for each in trainer.members.values()]
    sides = groups if len(groups) > 1 else [[agent] for agent in agents]
    scores = []
    for place, log in enumerate(toy_games.logs):
        expected = defaultdict(list)
        for number, game_seed, actions in log:
            rows, returns = model(env, game_seed, actions, limit)
            own = agents if opponent == "self" else sides[number % len(sides)]
            for agent in own:
                expected[agent] += map(in_float32, rows[agent])
            if returns is not None:
                scores.append((np.mean([returns[agent] for agent in own]), len(actions)))
        for group, member in zip(groups, trainer.members.values(), strict=True):
            for k, agent in enumerate(group):
                stored = stored_rows(member, place * len(group) + k)
                np.testing.assert_equal(stored, expected[agent])
    episodes = [episode[:2] for summary in summaries for episode in summary.episodes]
    rounded = [sorted((round(r, 6), n) for r, n in each) for each in (episodes, scores)]
    assert rounded[0] == rounded[1]
    return sum(len(member.parts.buffer) for member in trainer.members.values())


@settings(max_examples=120)
@given(
    env_id=st.sampled_from([TURNS, AT_ONCE]),
    kwargs=st.fixed_dictionaries(
        {"agents": st.integers(2, 4), "odd": st.booleans()}
        | {"mask": st.sampled_from([None, "obs", "info"])}
    ),
    num_envs=st.integers(1, 3),
    collects=st.lists(st.integers(0, 30), min_size=1, max_size=4),
    limit=st.none() | st.integers(1, 6),
    opponent=st.sampled_from(["self", "random"]),
    seed=st.integers(0, 1000),
)
@example("pettingzoo:classic/tictactoe-v3", {}, 2, [31, 40], None, "self", 0)
@example("pettingzoo:classic/tictactoe-v3", {}, 3, [50], 4, "random", 0)
@example("pettingzoo:classic/connect_four-v3", {}, 1, [90], None, "random", 0)
@example("pettingzoo:classic/rps-v2", {"max_cycles": 3}, 2, [15], None, "random", 0)
@example("mpe2:mpe/simple_tag-v4", {"max_cycles": 4}, 2, [7, 12], None, "self", 0)
@example("mpe2:mpe/simple_speaker_listener-v4", {}, 1, [12], 5, "random", 0)
def test_stored_rows_and_returns_equal_a_plain_loop(
    env_id, kwargs, num_envs, collects, limit, opponent, seed
):
    check(env_id, kwargs, num_envs, collects, limit, opponent, seed)


@pytest.mark.parametrize("env_id", [TURNS, AT_ONCE])
def test_a_long_run_with_continuous_actions_equals_it_too(env_id):
    assert check(env_id, {"continuous": True}, 2, [300]) > 290


@pytest.mark.parametrize("kind", [toy_games.Turns, toy_games.AtOnce])
def test_the_toys_have_agents_that_join_and_that_leave_before_the_end(kind):
    env, counts = kind(agents=4), []
    for seed in range(20):
        env.reset(seed=seed)
        counts.append([len(env.agents)])
        while env.agents:
            if kind is toy_games.AtOnce:
                env.step(dict.fromkeys(env.agents, 0))
            else:
                env.step(None if any(env.last()[2:4]) else 0)
            counts[-1].append(len(env.agents))
    changes = [np.diff(each[:-1]) for each in counts]
    assert any((each > 0).any() for each in changes)
    assert any((each < 0).any() for each in changes)
