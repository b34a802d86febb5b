"""What every policy with networks must do once it has memory. See also test_contract.py."""

import collections
import contextlib
import os
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import riddles
import torch
from contract import REMEMBERING, needs_dataset, small, trainer_of, write_random_dataset
from helpers import (
    assert_cuda_graphs_match_and_resume,
    assert_same_run,
    cli,
    interrupted,
    resume,
    signal_at,
    train,
    weights,
    words,
)

import runner
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.deploy.export import export
from runner.engine.dump import left_to_torch
from runner.engine.trace import trace
from runner.launch.build import build
from runner.launch.saved import SavedRun
from runner.runs.archive import load_tree

pytestmark = pytest.mark.slow

FAMILIES = [("ppo", "discrete"), ("dqn", "discrete"), ("sac", "box")]
COMPILED = REMEMBERING if os.environ.get("RUNNER_TEST_ALL_COMPILED") else FAMILIES


def short_run(name, kind, steps):
    """Episodes of up to nine steps, in windows of four, so that most cuts fall inside one."""
    if needs_dataset(name):
        write_random_dataset(lambda: riddles.Recall(kind, 8, varies=True))
    cell = "gru" if len(name) % 2 == (kind == "box") else "lstm"
    return (
        f"env=riddles:Recall +env.kwargs={{actions:{kind},delay:8,varies:true}}",
        small(name, lr="lin_1e-3", normalize_obs="true", target_update=7),
        f"policy.memory={cell} policy.memory_size=6 policy.memory_inputs=[action,reward]",
        "policy.sequence_length=4" + " policy.burn_in=2" * (trainer_of(name) != "onpolicy"),
        f"trainer.total_steps={steps} trainer.step_per_epoch=60 trainer.episode_per_test=2",
    )


@pytest.mark.parametrize(("name", "kind"), FAMILIES)
def test_it_recalls_a_cue_that_it_cannot_without_memory(name, kind):
    steps = {"ppo": 1500, "dqn": 400, "sac": 500}[name]
    run = (
        f"env=riddles:Recall +env.kwargs.actions={kind} trainer.total_steps={steps}",
        small(name, lr="lin_1e-2", initial_alpha=0.05, target_update=20, epsilon=0.5),
        "trainer.episode_per_test=100 engine.mode=eager",
    )
    memory = "policy.memory=gru policy.memory_size=8 policy.sequence_length=8"
    assert np.mean(train(*run, memory).test_returns) > 0.95
    assert np.mean(train(*run).test_returns) < 0.65


@pytest.mark.parametrize(("name", "kind"), [c for c in REMEMBERING if c not in FAMILIES])
def test_a_resumed_run_equals_a_straight_one(name, kind):
    run = (
        *short_run(name, kind, 20 if trainer_of(name) == "offline" else 100),
        "engine.mode=eager",
    )
    resumed = resume(interrupted(9 if trainer_of(name) == "offline" else 47, *run))
    assert resumed.resume_exact
    assert_same_run(resumed.path, train(*run).path)


@pytest.mark.parametrize(("name", "kind"), COMPILED)
def test_a_kill_in_mid_episode_resumes_exactly(name, kind):
    run = (*short_run(name, kind, 200), "engine.mode=compiled trainer.step_per_epoch=62")
    killed = "tracker=[] ~preset device=cpu hydra.run.dir=killed", signal_at(135, "SIGKILL")
    cli(*run, *killed, status=-signal.SIGKILL)
    if trainer_of(name) != "offline":  # some env's memory is in use where the run goes on
        saved = load_tree(SavedRun.find("killed").file("last"))["trainer"]
        carried = enumerate(saved["actor"]["state"])
        assert any(state.any() for n, state in carried if n not in saved["collector"]["unstarted"])
    resumed = resume("killed")
    assert (resumed.resume_exact, resumed.engine) == (True, "compiled")
    assert_same_run(resumed.path, train(*run).path)


@pytest.mark.parametrize(("name", "kind"), dict.fromkeys([*COMPILED, ("trpo", "box")]))
def test_compiled_updates_match_eager_ones(name, kind):
    run = short_run(name, kind, {"offpolicy": 54, "onpolicy": 50, "offline": 14}[trainer_of(name)])
    eager, compiled = (train(*run, f"engine.mode={mode}") for mode in ("eager", "compiled"))
    assert (eager.engine, compiled.engine) == ("eager", "compiled")
    torch.testing.assert_close(weights(compiled.path), weights(eager.path), rtol=1e-4, atol=1e-5)
    assert compiled.test_returns == pytest.approx(eager.test_returns, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("inputs", ["[]", "[action,reward]"])
@pytest.mark.parametrize(("name", "kind"), FAMILIES)
def test_only_the_noise_is_left_to_torch(name, kind, inputs):
    run = *short_run(name, kind, 100), f"policy.memory_inputs={inputs}"
    config = check_outline(compose(words("~preset device=cpu", *run)).config)
    with contextlib.ExitStack() as cleanup:
        graphs = build(config, cleanup).trainer.parts.engine.graphs
        calls = [left_to_torch(trace(graph.function)) for graph in graphs]
    assert set(sum(calls, collections.Counter())) <= {"normal_", "uniform_"}


@pytest.mark.parametrize(("name", "kind"), [*FAMILIES, ("td3", "box")])
def test_an_export_matches_over_whole_episodes(name, kind):
    own_state = "policy.exploration=ou" * (name == "td3")
    path = train(*short_run(name, kind, 100), own_state, "engine.mode=eager").path
    for file in ("agent.onnx", "agent.pt2"):
        width = export(SavedRun.find(path), Path(file)).inputs["state"].shape[1]
    session = onnxruntime.InferenceSession("agent.onnx")
    program = torch.export.load("agent.pt2").module()
    agent, env = runner.load(path), riddles.Recall(kind, 40, varies=True)
    for seed in range(3):
        agent.reset()
        (obs, _), reward, ended = env.reset(seed=seed), 0, False
        state, tensor_state = np.zeros((1, width), np.float32), torch.zeros(1, width)
        while not ended:
            action = agent.act(obs, reward=reward)
            inputs = {"observation": obs[None], "state": state, "reward": np.float32([reward])}
            from_onnx, state = session.run(["action", "next_state"], inputs)
            from_program, tensor_state = program(
                torch.tensor(obs[None]), tensor_state, torch.tensor(inputs["reward"])
            )
            for answer, carried in ((from_onnx, state), (from_program, tensor_state)):
                np.testing.assert_allclose(answer[0], action, atol=1e-4)
                np.testing.assert_allclose(carried, agent._state, atol=1e-4)
            obs, reward, *flags, _ = env.step(action)
            ended = any(flags)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("name", "kind"), FAMILIES)
def test_cuda_graphs_match_eager_updates_and_resume(name, kind):
    assert_cuda_graphs_match_and_resume(*short_run(name, kind, 160))
