"""Runs random programs compiled and eagerly, step by step, and looks for silent differences.

Of ten programs, eight train a small network, one a wide one on three threads, and one steps a
tensor env.

CXX names the compiler. With --sanitize, the generated code runs under AddressSanitizer and
UndefinedBehaviorSanitizer, and the first finding ends the process.
"""

import argparse
import copy
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter

import torch
from fuzz_envs import RandomEnv
from fuzz_networks import random_network, wide_network
from torch import nn

from runner.core.errors import TrainingError
from runner.core.spaces.records import columns_of
from runner.engine.graphs import Engine
from runner.engine.program import UntraceableError
from runner.engine.routine import Routine
from runner.envs.pools.tensor import TensorPool
from runner.nets.optimizers import SGD, Optimizer
from runner.nets.rate import Rate

STEPS = 4
TOLERANCE = 2e-3  # of a tensor's norm


class Learner(nn.Module):
    """One gradient step in training mode, and then a forward pass as in acting."""

    def __init__(self, network, draw):
        super().__init__()
        self.network, self.draw = network, draw
        self.register_buffer("input", self.draw())
        with torch.no_grad():
            example = self.network(self.input)
        for name in ("trained_on", "acted_on"):
            self.register_buffer(name, torch.zeros_like(example))
        # Without momentum, the velocity is the gradient itself.
        self.optimizer = Optimizer(self.network.parameters(), SGD, Rate(0.01))

    def step(self):
        out = self.network.train()(self.input)
        self.optimizer.step((out * out.detach().cos()).mean())
        with torch.no_grad():
            self.trained_on.copy_(out)
            self.acted_on.copy_(self.network.eval()(self.input))


def differing(ours, theirs):
    """The names of the tensors that differ. This shares no code with the engine's own check."""
    return [
        name
        for name, right in theirs.items()
        if not ours[name].isfinite().equal(right.isfinite())
        or (ours[name].double() - right.double()).nan_to_num().norm()
        > TOLERANCE * right.double().nan_to_num(0, 0, 0).norm() + 1e-5
    ]


def train_network(engine, network, draw):
    """Yield the names of what differs after each step."""
    learner = Learner(network, draw).eval()
    graph = engine.graph("step", learner.step)
    engine.compile(learner)
    for _ in range(STEPS):
        learner.input.copy_(learner.draw())
        before, noise = copy.deepcopy(learner.state_dict()), torch.get_rng_state()
        learner.step()
        expected = copy.deepcopy(learner.state_dict())
        learner.load_state_dict(before)
        torch.set_rng_state(noise)
        graph.run()
        yield differing(learner.state_dict(), expected)


def step_env(engine, seed):
    """The same for a pool, whose compiled steps go through a routine, two at a time."""
    pool = TensorPool(lambda: RandomEnv(seed), seed, num_envs=(1, 3, 16, 50)[seed // 10 % 4])
    graph = engine.graph("env", pool.step_all, pool.env)
    engine.compile(nn.Module())
    routine, space = Routine(engine, [graph]), pool.action_space
    space.seed(seed)

    def results():
        columns = columns_of(pool.rows) | columns_of(pool.outcomes)
        fields = {name: torch.tensor(column.copy()) for name, column in columns.items()}
        return fields | pool.state_dict()["tensors"]

    for _ in range(STEPS):
        pool.actions[:] = [space.sample() for _ in pool.actions]
        before = pool.state_dict()
        pool.step_all()
        pool.step_all()
        expected = results()
        pool.load_state_dict(before)
        routine.repeat(2)
        yield differing(results(), expected)


def outcome(seed):
    engine = Engine(torch.device("cpu"))
    try:
        if seed % 10 == 9:
            steps = step_env(engine, seed)
        elif seed % 10 == 8:
            engine.team.size = 3
            steps = train_network(engine, *wide_network(seed))
        else:
            steps = train_network(engine, *random_network(seed))
        misses = list(filter(None, steps))
        engine.verify()
    except (UntraceableError, TrainingError) as error:
        return "refused: " + re.sub(r"^.*?: |, at .*|\. Nothing.*", "", str(error))
    return f"DIFFERENT in {len(misses)} of {STEPS} steps: {misses[0]}" if misses else "equal"


def restart_with_sanitizers():
    compiler = os.environ.get("CXX", "g++")
    runtime = subprocess.check_output([compiler, "-print-file-name=libasan.so"], text=True).strip()
    settings = {
        "CXX": f"{compiler} -O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        # Without the second, the sanitizer cannot intercept the exceptions that torch throws.
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
    }
    words = [word for word in sys.argv if word != "--sanitize"]
    os.execve(sys.executable, [sys.executable, *words], os.environ | settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--sanitize", action="store_true", help="with g++")
    options = parser.parse_args()
    if options.sanitize:
        restart_with_sanitizers()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    outcomes = Counter()
    for seed in range(options.first, options.first + options.programs):
        with tempfile.TemporaryDirectory() as os.environ["RUNNER_CACHE_DIR"]:
            outcomes[result := outcome(seed)] += 1
        if result != "equal":
            print(f"{seed}: {result}", file=sys.stderr, flush=True)
    different = sum(n for result, n in outcomes.items() if result.startswith("DIFFERENT"))
    print(f"{options.programs} programs: {different} differ in silence.")
    for result, count in outcomes.most_common():
        print(f"{count:6} {result}")
    sys.exit(different > 0)


if __name__ == "__main__":
    main()
