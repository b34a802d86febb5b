"""Huge counts and sizes are refused before anything is allocated for them."""

import json
import subprocess
import sys

import gymnasium as gym
import pytest
import toys
from gymnasium import spaces
from helpers import train

import runner
from runner.core.spaces.description import describe, rebuild

pytestmark = pytest.mark.slow

BRIEF = "policy=ppo trainer.total_steps=2 trainer.episode_per_test=1"
CARTPOLE, PONG = "env=CartPole-v1", "env=ALE/Pong-v5"
MANY, NO_TESTS = "collector.num_envs=1e9", "trainer.episode_per_test=0"
DECLARED = "env=test_env_limits:Declared +env.kwargs.kind"
CASES = {
    **{
        f"{CARTPOLE} collector={name} {MANY}": "collector.num_envs=1,000,000,000 is past the limit"
        for name in ("sync", "subprocess", "async", "native", "tensor")
    },
    f"{CARTPOLE} collector=async collector.num_envs=5000": "num_envs=5,000 is past the limit",
    f"{CARTPOLE} collector=subprocess collector.num_envs=5000 collector.num_workers=1e9": "workers",
    f"{PONG} collector=native collector.num_envs=1e6": "is past the limit of 65,536",
    f"{CARTPOLE} wrapper=[frame_stack] wrapper.frame_stack.stack_size=1e9": "stack_size=1,000,000",
    f"{CARTPOLE} wrapper=[action_repeat] wrapper.action_repeat.num_repeats=1e9": "num_repeats=1,0",
    f"{PONG} wrapper.frame_stack.stack_size=90000": "With wrapper.frame_stack, an observation has",
    f"{PONG} collector=native wrapper.frame_stack.stack_size=90000": "observation has 635,040,000",
    f"{PONG} wrapper.atari.screen_size=100000": "screen_size=100000, an observation has",
    f"{PONG} wrapper.atari.noop_max=1e9": "noop_max=1,000,000,000",
    "env=VizdoomBasic-v1 wrapper.resize.shape=[100000,100000]": "wrapper.resize.shape",
    f"{CARTPOLE} env.max_sequence_length=1e9": "max_sequence_length=1,000,000,000 is past",
    f"{DECLARED}=items env.max_sequence_length=1e6": "a Sequence has 1,000,000,000 numbers",
    f"{DECLARED}=bits": "observation has 1,000,000,000,000 numbers",
    f"{DECLARED}=states": "observation has 1,000,000,000 numbers and options",
    f"{DECLARED}=states wrapper=[flatten]": "With wrapper.flatten",
    f"{DECLARED}=actions": "action has 1,000,000,000 numbers and options",
    f"{DECLARED}=wide collector.num_envs=60000": "One step of 60,000 envs needs",
}
# It runs them all in one process, whose memory is capped a little above what it has at the start.
CAPPED = """
import json, resource, sys, psutil, ale_py, cv2, helpers, runner.launch.build
cap = psutil.Process().memory_info().vms + 1_500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
answers = {}
for case in sys.argv[2:]:
    try:
        helpers.train(sys.argv[1], case)
    except runner.UsageError as error:
        answers[case] = str(error)
json.dump(answers, open("answers.json", "w"))
"""


class Declared(toys.Counter):
    def __init__(self, kind):
        super().__init__()
        if kind == "actions":
            self.action_space = spaces.Discrete(10**9)
        self.observation_space = {
            "items": spaces.Sequence(spaces.Box(0, 1, (1000,))),
            "bits": spaces.MultiBinary([10**6, 10**6]),
            "states": spaces.Discrete(10**9),
            "wide": spaces.MultiBinary(5 * 10**7),
        }.get(kind, self.observation_space)


gym.register("Declared", Declared)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_each_is_refused_under_a_cap_on_memory():
    subprocess.run([sys.executable, "-c", CAPPED, BRIEF, *CASES], check=True, timeout=600)
    with open("answers.json") as file:
        answers = json.load(file)
    for case, expected in CASES.items():
        assert expected in answers.get(case, "it trained"), case
        assert len(answers[case]) < 300


def test_large_settings_that_are_within_the_limits_train():
    stack = "wrapper=[frame_stack] wrapper.frame_stack.stack_size=2000"
    assert train(CARTPOLE, BRIEF, stack, NO_TESTS).env_steps == 2
    assert (
        train(CARTPOLE, BRIEF, "collector=native collector.num_envs=70000", NO_TESTS).env_steps == 2
    )


def test_a_file_cannot_describe_a_huge_space():
    box = describe(spaces.Box(0, 1, (2,)))
    parts = {str(n): box | {"shape": [10**7]} for n in range(1000)}
    for description in (box | {"shape": [10**6, 10**6]}, {"kind": "Dict", "parts": parts}):
        with pytest.raises(runner.UsageError, match="the limit is 67,108,864"):
            rebuild(description)
