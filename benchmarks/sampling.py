"""Sampling 256 of 1,000,000 Hopper-sized rows, here and in Tianshou, on one core. Linux only.

Usage: python benchmarks/sampling.py [PYTHON_WITH_TIANSHOU]
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import PEERS_PYTHON, measure, scratch

ROWS, BATCH, GAMMA = 1_000_000, 256, 0.99
CASES = ("Uniform, 3-step returns", "Prioritised, with the priority update")


def transitions(rng: np.random.Generator) -> dict[str, np.ndarray]:
    obs = rng.random((ROWS + 1, 11), np.float32)
    return {
        "obs": obs[:-1].copy(),
        "action": rng.random((ROWS, 3), np.float32),
        "reward": rng.random(ROWS, np.float32),
        "terminated": rng.random(ROWS) < 0.002,
        "truncated": rng.random(ROWS) < 0.001,
        "next_obs": obs[1:].copy(),
    }


def ours(rng: np.random.Generator) -> list[Callable[[], None]]:
    """The calls that the trainer makes."""
    from gymnasium.spaces import Box

    from runner.data import Buffer, PrioritizedBuffer, Sample

    spaces = Box(0, 1, (11,)), Box(0, 1, (3,))
    plain = Buffer(*spaces, size=ROWS)
    ranked = PrioritizedBuffer(*spaces, size=ROWS, alpha=0.6, beta=0.4)
    rows, sample = np.zeros(ROWS, plain.row_type), Sample(plain.row_type, BATCH)
    for name, values in transitions(rng).items():
        rows[name] = values
    plain.extend(0, rows)
    ranked.extend(0, rows)
    ranked.set_priorities(np.arange(ROWS), rng.random(ROWS))
    errors = rng.random(BATCH, np.float32)

    def uniform() -> None:
        plain.draw(sample, rng)
        plain.read(sample, GAMMA, 3)

    def prioritized() -> None:
        ranked.draw(sample, rng)
        ranked.read(sample, GAMMA)
        ranked.update_priorities(sample.indices, errors)

    return [uniform, prioritized]


def tianshou(rng: np.random.Generator) -> list[Callable[[], None]]:
    """The calls that its algorithms make, with a target network that costs nothing."""
    import torch
    from tianshou.algorithm import Algorithm
    from tianshou.data import PrioritizedReplayBuffer, ReplayBuffer

    obs, action, reward, terminated, truncated, next_obs = transitions(rng).values()
    done = terminated | truncated
    plain = ReplayBuffer.from_data(obs, action, reward, terminated, truncated, done, next_obs)
    ranked = PrioritizedReplayBuffer(ROWS, alpha=0.6, beta=0.4)
    ranked.update(plain)
    ranked.update_weight(np.arange(ROWS), rng.random(ROWS))
    errors, values = rng.random(BATCH, np.float32), torch.zeros(BATCH)

    def target(buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        buffer.obs_next[indices]  # the least that it needs; its algorithms read whole rows
        return values

    def uniform() -> None:
        batch, indices = plain.sample(BATCH)
        Algorithm.compute_nstep_return(batch, plain, indices, target, GAMMA, 3)

    def prioritized() -> None:
        _, indices = ranked.sample(BATCH)
        ranked.update_weight(indices, errors)

    return [uniform, prioritized]


def microseconds(call: Callable[[], None]) -> float:
    times = []
    for _ in range(7):  # the median also leaves out the first round, which may compile
        began = time.process_time()
        for _ in range(300):
            call()
        times.append((time.process_time() - began) / 300)
    return 1e6 * statistics.median(times)


def main(peers_python: str) -> None:
    with scratch() as folder:
        theirs, own = (
            json.loads(
                measure([python, str(Path(__file__).absolute()), flag], folder).output.splitlines()[
                    -1
                ]
            )
            for python, flag in [(peers_python, "--tianshou"), (sys.executable, "--ours")]
        )
    print("| Sampling | Tianshou | runner | Ratio |\n|---|---|---|---|")
    for case, slow, fast in zip(CASES, theirs, own, strict=True):
        print(f"| {case} | {slow:.0f} µs | {fast:.0f} µs | {slow / fast:.1f} |")


if __name__ == "__main__":
    word = sys.argv[1] if sys.argv[1:] else str(PEERS_PYTHON)
    if make := {"--ours": ours, "--tianshou": tianshou}.get(word):
        print(json.dumps([microseconds(call) for call in make(np.random.default_rng(0))]))
    else:
        main(word)
