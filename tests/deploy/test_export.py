"""Every neural policy exports. `make test-compiled` takes all, and not one per family."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from contract import CASES, POLICIES, env_of, needs_dataset, small, trainer_of, write_random_dataset
from gymnasium import spaces
from helpers import TAXI, train
from torch import nn

import runner
from runner.cli.commands.export import main
from runner.policies.neural import NeuralPolicy

pytestmark = pytest.mark.slow

NEURAL = [(name, kind) for name, kind in CASES if issubclass(POLICIES[name], NeuralPolicy)]
ONE_PER_FAMILY = [("rainbow", "discrete"), ("sac", "box"), ("ppo", "box"), ("bc", "discrete")]
EXPORTED = NEURAL if os.environ.get("RUNNER_TEST_ALL_COMPILED") else ONE_PER_FAMILY
BRIEF = "trainer.episode_per_test=0 engine.mode=eager"


class Mixed(gym.Env):
    """Nested observations of every kind, and a mask."""

    def __init__(self):
        hand = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)])
        parts = {"action_mask": spaces.MultiBinary(4), "hand": hand}
        parts["action"] = spaces.Box(5, 9, (2,), np.float64)
        parts["view"] = spaces.Box(0, 255, (1, 36, 36), np.uint8)
        self.observation_space = spaces.Dict(parts, seed=0)
        self.action_space = spaces.Discrete(4, start=-1)

    def reset(self, *, seed=None, options=None):
        obs = self.observation_space.sample()
        obs["action_mask"][self.observation_space.np_random.integers(4)] = 1
        return obs, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


class Unfit(nn.Module):
    """An encoder that cannot be traced, or that does otherwise when it is."""

    def __init__(self, observation_space, branches):
        super().__init__()
        self.branches = branches

    def forward(self, x):
        if self.branches:
            return x if x.sum() > 0 else -x
        return -x if torch.compiler.is_exporting() else x


gym.register("Mixed", Mixed)


def export(run, name):
    """The file as a function of its inputs by name."""
    with contextlib.redirect_stdout(printed := io.StringIO()):
        main([str(run.path), "--output", name])
    print(printed.getvalue(), end="")
    if name.endswith(".onnx"):
        session = onnxruntime.InferenceSession(name)
        return lambda inputs: session.run(["action"], inputs)[0]
    program = torch.export.load(name).module()

    def act(inputs):
        tensors = {key: torch.tensor(rows) for key, rows in inputs.items()}
        if torch.__version__ < "2.11":  # it takes the keys only in the order that was printed
            tensors = {key: tensors[key] for key in sorted(tensors, key=printed.getvalue().index)}
        return program(tensors.get("observation", tensors)).numpy()

    return act


@pytest.mark.parametrize(("name", "kind"), EXPORTED)
def test_both_files_act_as_the_agent_does(name, kind):
    env = gym.make(env_of(name, kind))
    if needs_dataset(name):
        write_random_dataset(lambda: gym.make(env_of(name, kind)))
    steps = 1 if trainer_of(name) == "offline" else 42
    settings = small(name, normalize_obs="true")
    run = train(f"env={env_of(name, kind)} trainer.total_steps={steps}", settings, BRIEF)
    agent, observations = runner.load(run.path), [env.reset(seed=0)[0]]
    for _ in range(7):
        observations.append(env.step(agent.act(observations[-1]))[0])
    observations = np.concatenate([observations, np.negative(observations)])
    expected = np.array([agent.act(obs) for obs in observations])
    for file in ("agent.onnx", "agent.pt2"):
        act = export(run, file)
        for batch in (1, 16):
            actions = act({"observation": observations[:batch]})
            np.testing.assert_allclose(actions, expected[:batch], rtol=0, atol=1e-4, strict=True)


def test_the_parts_of_an_observation_go_by_name_and_the_mask_holds():
    run = train("env=test_export:Mixed trainer.total_steps=6", small("ppo"), BRIEF)
    env, agent = Mixed(), runner.load(run.path)
    batch = [env.reset()[0] for _ in range(30)]
    inputs = {
        "view": np.array([obs["view"] for obs in batch]),
        "observation.action": np.float32([obs["action"] for obs in batch]),
        "hand.1": np.array([obs["hand"][1] for obs in batch]),
        "hand.0": np.array([obs["hand"][0] for obs in batch]),
        "action_mask": np.array([obs["action_mask"] for obs in batch]),
    }
    for file in ("agent.onnx", "agent.pt2"):
        actions = export(run, file)(inputs)
        assert actions.tolist() == [agent.act(obs) for obs in batch]
        assert inputs["action_mask"][range(30), actions + 1].all()


def test_a_mask_from_the_info_is_an_input(capsys):
    run = train(f"env={TAXI} trainer.total_steps=1", small("dqn"), BRIEF)
    agent, starts = runner.load(run.path), [gym.make(TAXI).reset(seed=n) for n in range(9)]
    inputs = {"unmasked": np.array([obs for obs, _ in starts])}
    inputs["action_mask"] = np.array([info["action_mask"] for _, info in starts])
    assert export(run, "agent.onnx")(inputs).tolist() == [agent.act(*each) for each in starts]
    assert "the info's mask as action_mask" in capsys.readouterr().out


def test_the_files_run_without_the_runner_and_hold_only_the_actor(capsys):
    env = "env=toys:Counter +env.kwargs.box=[[0,-1],[10,3]] wrapper=[time_limit]"
    run = train(
        env, "wrapper.time_limit.max_episode_steps=5 policy=sac trainer.total_steps=1", BRIEF
    )
    for file in ("agent.onnx", "agent.pt2"):
        main([str(run.path), "--output", file])
        assert Path(file).stat().st_size < 1.3 * 4 * 256 * 256
    printed = capsys.readouterr().out
    assert "observation, float32 [batch, 1]" in printed
    assert "in this order: the wrapper time_limit." in printed
    script = """
import sys
sys.modules["runner"] = None
import onnxruntime, torch
obs = torch.tensor([[3.0]])
onnx = onnxruntime.InferenceSession("agent.onnx").run(None, {"observation": obs.numpy()})[0]
print([onnx[0].tolist(), torch.export.load("agent.pt2").module()(obs)[0].tolist()])
"""
    answers = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    np.testing.assert_allclose(answers, [runner.load(run.path).act([3.0])] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ("policy=random", runner.UsageError, "acts at random"),
        ("policy=ppo policy.deterministic_test=false", runner.UsageError, "acts at random"),
        ("branches:true", runner.TrainingError, "must not branch"),
        ("branches:false", runner.TrainingError, "differ from the agent's"),
    ],
)
def test_no_file_is_left_that_would_not_act_as_the_agent(settings, error, message):
    if settings.startswith("branches"):
        settings = f"policy=sac policy.encoder={{_target_:test_export.Unfit,{settings}}}"
    run = train("env=Pendulum-v1 trainer.total_steps=1", settings, BRIEF)
    with pytest.raises(error, match=message):
        main([str(run.path), "--output", "agent.pt2"])
    assert os.listdir() == ["outputs"]
