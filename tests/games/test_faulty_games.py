"""A game that breaks PettingZoo's contract stops the run, where it would teach something false."""

import numpy as np
import pettingzoo
import pytest
import toy_games
from helpers import train

from runner import TrainingError

RUN = (
    "policy=random trainer.total_steps=200 trainer.step_per_collect=200 trainer.episode_per_test=0"
)


class KeepsOldRewards(toy_games.Turns):
    def step(self, action):
        mover, earlier = self.agent_selection, self._cumulative_rewards[self.agent_selection]
        super().step(action)
        if mover in self._cumulative_rewards:
            self._cumulative_rewards[mover] += earlier


class NeverLetsGo(toy_games.Turns):
    def _was_dead_step(self, action):
        pass


class EndsUnannounced(toy_games.Turns):
    def step(self, action):
        super().step(action)
        self.agents = self.agents if self._time < 2 else []


class AsksTheGone(toy_games.AtOnce):
    def step(self, actions):
        return super().step(actions | {"toy_0": actions["toy_0"]})


def changing(place, change):
    class Changed(toy_games.AtOnce):
        def step(self, actions):
            outcome = list(super().step(actions))
            outcome[place] = change(outcome[place])
            return tuple(each for each in outcome if each is not None)

    return Changed


def all_as(value):
    return lambda by_agent: dict.fromkeys(by_agent, value)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (KeepsOldRewards, r"last\(\) gives toy_\d a reward of .* add up to"),
        (NeverLetsGo, r"step\(None\) has not taken it out"),
        (AsksTheGone, "looks for 'toy_0', which has ended"),
        (EndsUnannounced, "neither terminated nor truncated"),
        (changing(0, all_as(np.zeros(3, np.float32))), r"toy_0's observation has the shape \(3,\)"),
        (changing(0, all_as(np.full(4, np.nan, np.float32))), "next_obs is not finite"),
        (changing(0, lambda _: {}), "toy_0 takes part, and got no observation"),
        (changing(1, all_as(np.nan)), "toy_0's reward is nan"),
        (changing(1, all_as([1, 2])), r"toy_0's reward is \[1, 2\]"),
        (changing(1, lambda _: {}), "toy_0 takes part, and got no reward"),
        (changing(1, lambda _: {"ghost": 1}), "'ghost' is not among its possible_agents"),
        (changing(2, all_as(False)), "has left, and was neither terminated nor truncated"),
        (changing(2, all_as("no")), "toy_0's terminated is 'no'"),
        (changing(3, lambda _: None), "step must return five dicts"),
    ],
)
def test_a_breach_is_named(kind, message, monkeypatch):
    spec = pettingzoo.EnvSpec("FaultyGame-v0", kind)
    monkeypatch.setitem(pettingzoo.aec_registry, "FaultyGame-v0", spec)
    with pytest.raises(TrainingError, match=message):
        train("env=FaultyGame-v0", RUN)


class ListsTheGone(toy_games.AtOnce):
    """Keeps an agent that has ended among its agents, as many envs do."""

    def reset(self, seed=None, options=None):
        outcome = super().reset(seed)
        self._there = self.agents
        return outcome

    def step(self, actions):
        listed, self.agents = self.agents, self._there
        outcome = super().step(actions)
        self._there, self.agents = self.agents, list(dict.fromkeys(listed + self.agents))
        return outcome


def test_an_agent_that_is_still_listed_after_its_end_acts_no_more(monkeypatch):
    spec = pettingzoo.EnvSpec("Lists-v0", ListsTheGone)
    monkeypatch.setitem(pettingzoo.parallel_registry, "Lists-v0", spec)
    lax, strict = (train(f"env={env}", RUN) for env in ("Lists-v0", "toy_games:AtOnce-v0"))
    assert lax.episodes == strict.episodes > 5
    assert lax.curves()[-1]["train/return"] == strict.curves()[-1]["train/return"]
