"""Each cure that a message about envs gives, followed as it is written."""

import re

import gymnasium as gym
import pytest
import toys
from gymnasium import spaces
from helpers import SMALL, train

from runner.core.errors import ExplainedError

BRIEF = f"policy=ppo {SMALL} engine.threads=1 trainer.total_steps=4 trainer.repeat_per_collect=1"
BRIEF += " trainer.episode_per_test=1 trainer.test_max_steps=3"
SPACES = {
    "text": spaces.Dict(note=spaces.Text(4), place=spaces.Discrete(3)),
    "choice": spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    "numbered": spaces.Dict({1: spaces.Discrete(2), 2: spaces.Box(0, 1, (2,))}),
}
ODD, CARTPOLE = "env=test_cures:OddSpace +env.kwargs.space", "env=CartPole-v1"
NATIVE = f"{CARTPOLE} collector=native"


class OddSpace(toys.Counter):
    def __init__(self, space):
        super().__init__()
        self.observation_space = SPACES[space]

    def observe(self):
        return self.observation_space.sample()


class Alone(toys.Counter):
    def __init__(self):
        if toys.made:
            raise OSError("the port is in use")
        super().__init__()

    def close(self):
        toys.made.clear()


class TwoGoals(toys.Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, [1.0, 2.0], *rest


class Plain(toys.Counter):
    def __init__(self):
        super().__init__()


for _env in (Plain, OddSpace, Alone, TwoGoals):
    gym.register(_env.__name__, _env)


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        *((f"{ODD}={space}", r"wrapper=\S+\]") for space in SPACES),
        ("env=Pendulum-v1 env.action_mask=true", r"env\.action_mask=\w+"),
        ("env=test_cures:Alone", r"trainer\.episode_per_test=\d"),
        ("env=test_cures:TwoGoals", r"trainer\.reward_metric to \w+"),
        ("env=FrozenLake-v1 collector=native", r"Use (collector=\w+)"),
        ("env=FrozenLake-v1 collector=tensor", r"Use (collector=\w+)"),
        (f"{CARTPOLE} collector=tensor wrapper=[frame_stack]", r"use (collector=\w+)"),
        (f"{NATIVE} +env.curriculum.length=0.5", r"Use (collector=\w+)"),
        pytest.param(f"{NATIVE} wrapper=[flatten]", r"Use (collector=\w+)", marks=pytest.mark.slow),
        (
            f"{CARTPOLE} wrapper=[reward_clip,reward_scale] wrapper.reward_scale.train_only=false",
            r"mark it (train_only)",
        ),
        (
            "env=toys:Counter +env.kwargs.length=3 +test_env.id=test_cures:Plain",
            r"\+test_env\.kwargs\.NAME=null",
        ),
    ],
)
def test_the_command_trains_once_the_cure_is_added(command, cure):
    with pytest.raises(ExplainedError) as refused:
        train(BRIEF, command)
    (word,) = re.findall(cure, str(refused.value))
    word = word.replace("NAME", "length").replace(" to ", "=")
    word = "wrapper.reward_scale.train_only=true" if word == "train_only" else word
    assert train(BRIEF, command, word).env_steps == 4


def test_a_time_limit_without_effect_names_the_key_that_has_one(caplog):
    run = (BRIEF, "env=Pendulum-v1 wrapper=[time_limit] trainer.test_max_steps=null")
    run += ("wrapper.time_limit.max_episode_steps=210",)
    assert train(*run).test_lengths == [200]
    (key,) = re.findall(r"(\S+) raises that", caplog.text)
    assert train(*run, f"{key}=210").test_lengths == [210]
