"""The number of threads changes no bit of a compiled result."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from compiling import compiled
from helpers import assert_same_run, interrupted, report, resume, train
from torch import nn

from runner.engine.cpu.graph import CpuGraph
from runner.engine.trace import trace
from runner.nets.layers import EnsembleLinear
from runner.nets.optimizers import SGD, Optimizer
from runner.nets.rate import Rate

pytestmark = pytest.mark.slow


class Wide(nn.Module):
    """Has each kind of kernel that threads share, at sizes that leave a last, shorter unit."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            *(nn.Conv2d(5, 20, 3, padding=1), nn.ReLU(), nn.Conv2d(20, 7, 3, 2), nn.Flatten()),
            *(nn.Linear(112, 330), nn.ReLU(), nn.LayerNorm(330), nn.Linear(330, 700), nn.GELU()),
            EnsembleLinear(700, 40, 3),
        )
        self.register_buffer("images", torch.randn(300, 5, 9, 9))
        self.optimizer = Optimizer(self.layers.parameters(), SGD, Rate(0.01))

    def step(self):
        self.optimizer.step(self.layers(self.images).logsumexp(-1).mean())


def trained(threads):
    model = Wide()
    return model, compiled(model.step, model, threads) if threads else model.step


def weights_after(model, step):
    for _ in range(3):
        step()
    return model.optimizer.weights


def test_any_number_of_threads_gives_the_same_bits():
    assert CpuGraph(trace(Wide().step)).text.count("share(") > 20
    alone = weights_after(*trained(1))
    torch.testing.assert_close(alone, weights_after(*trained(None)), rtol=1e-4, atol=1e-6)
    for threads in (2, 3, 7):
        assert weights_after(*trained(threads)).equal(alone)


def test_two_runs_of_one_process_share_the_threads():
    runs = [trained(2), trained(3)]
    for run in runs:
        weights_after(*run)  # the checks are not made to run side by side
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda run: weights_after(*run), runs)
    assert first.equal(second)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_starts_threads_of_its_own():
    run = trained(2)
    weights_after(*run)
    child = multiprocessing.get_context("fork").Process(target=weights_after, args=run)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_a_resume_on_other_cores_is_exact():
    run = (
        "env=Pendulum-v1 policy=sac engine.mode=compiled trainer.total_steps=120 "
        "trainer.warmup_steps=100 trainer.episode_per_test=0 policy.normalize_obs=true"
    )
    resumed = resume(interrupted(110, run, "engine.threads=2"), "engine.threads=1")
    assert report(resumed.path)["resume_exact"]
    assert_same_run(resumed.path, train(run, "engine.threads=3").path)
