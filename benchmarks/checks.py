"""Times the engine's checks as a share of a run, and the checks of an env's step."""

import argparse
import os
import sys
import tempfile
import time
import timeit
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np

import runner
from runner.core.spaces.conformance import BoundsWatch, checker
from runner.engine.graphs import Engine
from runner.envs.wrappers.contract import Contract
from runner.training.policy_watch import PolicyWatch

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests/support"))

COMMON = "~preset tracker=[] device=cpu engine.mode=compiled policy.hidden_sizes=[64,64]"
PPO = "env=CartPole-v1 policy=ppo collector.num_envs=8"
DQN = "env=CartPole-v1 policy=dqn"
OWN = "+policy.encoder._target_=user_networks.Base"
RUNS = {
    "ppo": PPO,
    "dqn": DQN,
    "sac": "env=Pendulum-v1 policy=sac",
    "ppo, own encoder": f"{PPO} {OWN}",
    "dqn, own encoder": f"{DQN} {OWN}",
    "dqn, a callback that has had the policy": f"{DQN} +callbacks.it._target_=__main__.Reads",
}


class Reads:
    def before_collect(self, run):
        self.policy = run.policy


class Stops:
    """Ends the run at the first test after so many seconds."""

    def __init__(self, seconds):
        self.seconds = seconds

    def on_checkpoint(self, run, path):
        self.end = getattr(self, "end", time.monotonic() + self.seconds)
        if time.monotonic() > self.end:
            raise KeyboardInterrupt


def share_of_checks(settings, seconds):
    """What a check costs at every step is timed apart afterwards, since a timer costs as much."""
    spent, engines, watches, counts = [0.0], [], [], Counter()

    def timed(method):
        def call(engine, *arguments):
            began = time.perf_counter()
            method(engine, *arguments)
            spent[0] += time.perf_counter() - began
            engines.append(engine)

        return call

    def counted(method):
        def call(owner, *arguments):
            counts[method.__name__] += 1
            watches[:] = [owner] if isinstance(owner, PolicyWatch) else watches
            method(owner, *arguments)

        return call

    patches = [(Engine, "verify", timed), (Engine, "_prove_and_run", timed)]
    patches += [(Engine, "_run_watched", counted), (PolicyWatch, "_after_hooks", counted)]
    patches += [(Engine, "check_globals", counted)]
    originals = [(kind, name, getattr(kind, name)) for kind, name, _ in patches]
    for kind, name, wrap in patches:
        setattr(kind, name, wrap(getattr(kind, name)))
    stop = f"+callbacks.stop={{_target_:__main__.Stops,seconds:{seconds}}} trainer.total_steps=1e8"
    began = time.perf_counter()
    try:
        runner.run(f"{COMMON} {settings} {stop}".split())
    except KeyboardInterrupt:
        whole = time.perf_counter() - began
    for original in originals:
        setattr(*original)
    looks = counts["_run_watched"] + counts["check_globals"] * engines[0]._has_globals
    spent[0] += looks * seconds_of(engines[0]._globals.is_current)
    spent[0] += sum(counts["_after_hooks"] * seconds_of(each._after_hooks) for each in watches)
    return spent[0] / whole


def seconds_of(function):
    return min(timeit.repeat(function, number=12_800, repeat=7)) / 12_800


def cost_per_step():
    """Each check on what CartPole returns, beside the same call without it."""
    env = gym.make("CartPole-v1").unwrapped
    env.reset(seed=0)
    outcome = env.step(0)
    env.step = lambda action: outcome
    held, check, ids = Contract(env), checker(env.observation_space), [0]
    bounds = BoundsWatch(env.observation_space, np.zeros((1, 4), np.float32))
    checked = seconds_of(lambda: (check(held.step(0)[0]), bounds.add(ids)))
    return checked - seconds_of(lambda: (env.step(0)[0], ids))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each run; 0 for none")
    seconds = parser.parse_args().seconds
    print(f"Checking a step of CartPole: {1e6 * cost_per_step():.2f} µs")
    for name, settings in RUNS.items() if seconds else ():
        print(f"{name}: {share_of_checks(settings, seconds):.1%}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
