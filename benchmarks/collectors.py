"""What the collectors cost: sync beside bare envs, subprocess beside its peers, and async."""

import argparse
import functools
import statistics
import subprocess
import sys
import time
from contextlib import closing

import gymnasium as gym
import numpy as np

NUM_ENVS = 8
PEERS = ("gymnasium", "stable_baselines3")


def make(name: str) -> gym.Env:
    if name != "Pong":
        return gym.make(name, disable_env_checker=True)
    pong = gym.make("ale_py:ALE/Pong-v5", frameskip=1, disable_env_checker=True)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(pong), 4)


class Sleeper(gym.Env):
    """Each step sleeps for an exponentially distributed time, of 5 ms on average."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        time.sleep(self.np_random.exponential(0.005))
        return 0, 0.0, False, self.np_random.random() < 0.01, {}


def random_actions(space: gym.Space):
    """Drawn beforehand, so that acting costs next to nothing."""
    space.seed(0)
    batches = [np.array([space.sample() for _ in range(NUM_ENVS)]) for _ in range(101)]
    while True:
        yield from batches


def collector_on(envs):
    from runner.collect import Collector
    from runner.collect.actors import Actor

    class Drawn(Actor):
        actions = random_actions(envs.action_space)

        def act(self, obs, env_ids):
            actions = next(self.actions)
            return actions, actions, None

    return Collector(envs, Drawn())


def speed(take_rounds, seconds: float) -> float:
    """Env steps per second: the median of three spells, after a warm-up."""
    take_rounds(5)
    speeds = []
    for _ in range(3):
        began, rounds = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            take_rounds(20)
            rounds += 20
        speeds.append(rounds * NUM_ENVS / (time.perf_counter() - began))
    return statistics.median(speeds)


def our_speed(envs, seconds: float) -> float:
    with closing(envs):
        collector = collector_on(envs)
        return speed(lambda rounds: collector.collect(steps=rounds * NUM_ENVS), seconds)


def peer_speed(peer: str, name: str, seconds: float) -> float:
    makers = [functools.partial(make, name)] * NUM_ENVS
    if peer == "gymnasium":
        envs = gym.vector.AsyncVectorEnv(makers, autoreset_mode="SameStep")
        actions = random_actions(envs.single_action_space)
    else:
        from stable_baselines3.common.vec_env import SubprocVecEnv

        envs = SubprocVecEnv(makers, "fork")  # which spares each worker an import of torch
        actions = random_actions(envs.action_space)
    with closing(envs):
        envs.reset()
        return speed(lambda rounds: [envs.step(next(actions)) for _ in range(rounds)], seconds)


def sync_cost(seconds: float) -> tuple[float, float]:
    """Microseconds of CPU per step: in a bare loop, and what the collector adds to that."""
    from runner.envs import SyncPool

    envs = [make("CartPole-v1") for _ in range(NUM_ENVS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    actions = random_actions(envs[0].action_space)
    collector = collector_on(SyncPool(functools.partial(make, "CartPole-v1"), num_envs=NUM_ENVS))
    rounds, bare, added = 202, [], []
    for _ in range(int(40 * seconds)):
        began = time.process_time()
        for _ in range(rounds):
            for env, action in zip(envs, next(actions).tolist(), strict=True):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
        between = time.process_time()
        collector.collect(steps=rounds * NUM_ENVS)
        bare.append(between - began)
        added.append(time.process_time() - between - bare[-1])
    scale = 1e6 / (rounds * NUM_ENVS)
    return scale * statistics.median(bare), scale * statistics.median(added)


def compare(parts: list[str], seconds: float) -> None:
    from measure import PEERS_PYTHON

    from runner.envs import AsyncPool, SubprocessPool

    if "sync" in parts:
        bare, added = sync_cost(seconds)
        print(f"sync adds {added:.1f} µs to a CartPole step of {bare:.1f} µs (at most 5)")
    for name in ("Hopper-v5", "Pong") if "subprocess" in parts else ():
        ours = our_speed(SubprocessPool(functools.partial(make, name), num_envs=NUM_ENVS), seconds)
        line = f"subprocess on {name}: {ours:,.0f} steps a second"
        for peer, python in zip(PEERS, (sys.executable, PEERS_PYTHON), strict=True):
            command = [python, __file__, f"--seconds={seconds}", "--peer", peer, name]
            theirs = float(subprocess.check_output(command).split()[-1])
            line += f", {ours / theirs:.2f} times {peer}"
        print(f"{line} (at least 1)", flush=True)
    if "async" in parts:
        waiting = our_speed(
            SubprocessPool(Sleeper, num_envs=NUM_ENVS, num_workers=NUM_ENVS), seconds
        )
        ratio = our_speed(AsyncPool(Sleeper, num_envs=NUM_ENVS, wait_num=1), seconds) / waiting
        print(f"async on uneven envs: {ratio:.2f} times subprocess (at least 1.5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    everything = ["sync", "subprocess", "async"]
    parser.add_argument("--parts", nargs="+", choices=everything, default=everything)
    parser.add_argument("--seconds", type=float, default=2, help="of each spell")
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        print(peer_speed(*options.peer, options.seconds))
    else:
        compare(options.parts, options.seconds)
