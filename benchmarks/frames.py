"""The memory of a full buffer of Atari-sized steps: stacks of four 84 by 84 frames.

Every frame is different, an episode lasts 100 steps, and a tenth more steps are added than fit.

Usage: python benchmarks/frames.py [STEPS...]
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
from gymnasium import spaces

from runner.data import Buffer, PrioritizedBuffer

SPACES = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)
ENVS, EPISODE = 4, 100


def memory(size: int, prioritized: bool) -> int:
    before = psutil.Process().memory_info().rss
    if prioritized:
        buffer = PrioritizedBuffer(*SPACES, ENVS, size=size, alpha=0.5, beta=0.4)
    else:
        buffer = Buffer(*SPACES, ENVS, size=size)
    rows, env_ids = np.zeros(ENVS, buffer.row_type), list(range(ENVS))
    # A frame is told apart by a number in its first bytes. A reset pads the stack with one.
    first, second = (rows[side][:, :, 0, :8].view(np.int64) for side in ("obs", "next_obs"))
    for step in range(size * 11 // 10 // ENVS):
        first[:] = second if step % EPISODE else -1 - step
        second[:, :3], second[:, 3] = first[:, 1:], step
        rows["terminated"] = step % EPISODE == EPISODE - 1
        buffer.add(env_ids, rows)
    buffer.sample(32, np.random.default_rng(0), 0.99, 3)
    return psutil.Process().memory_info().rss - before


if __name__ == "__main__":
    print("| Steps | Uniform | Prioritised |\n|---|---|---|")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for size in [int(float(word)) for word in sys.argv[1:]] or [100_000, 1_000_000]:
            used = pool.map(memory, [size, size], [False, True])
            print(
                f"| {size:,} | " + " | ".join(f"{n / 1e9:.2f} GB" for n in used) + " |", flush=True
            )
