"""The cost of a checkpoint with 1,000,000 Hopper-sized rows held and 10,000 new."""

import statistics
import time
from contextlib import ExitStack

import numpy as np
from measure import scratch

from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.launch.build import build
from runner.runs.checkpoints import Checkpoints
from runner.runs.folder import RunFolder


def main() -> None:
    config = compose(["env=Hopper-v5", "policy=sac", "~preset", "buffer.size=1e6"]).config
    config = check_outline(config)
    with ExitStack() as cleanup, scratch() as folder:
        trainer = build(config, cleanup).trainer
        buffer, rng = trainer.parts.buffer, np.random.default_rng(0)

        def add(count: int) -> None:
            rows = np.zeros(count, buffer.row_type)
            rows["obs"] = rng.random(rows["obs"].shape)
            buffer.add([0] * count, rows)

        def save(checkpoints: Checkpoints, step: int) -> float:
            began = time.perf_counter()
            state = {"agent": trainer.policy.state_dict(), "trainer": trainer.state_dict()}
            checkpoints.save(step, state, keep=2)
            return time.perf_counter() - began

        add(1_000_000)
        full = []
        for name in "abc":
            (folder / name).mkdir()
            checkpoints = Checkpoints(RunFolder(folder / name))
            full.append(save(checkpoints, 0))
        later, sizes = [], []
        for step in range(1, 151):
            add(10_000)
            later.append(save(checkpoints, step))
            sizes.append(sum(file.stat().st_size for file in (folder / "c").rglob("*")))
    first, usual = statistics.median(full), statistics.median(later)
    print(f"A full write: {first * 1e3:.0f} ms. With 10,000 new rows: {usual * 1e3:.0f} ms")
    print(f"Ratio: {usual / first:.2f} at the median, {max(later) / first:.2f} at worst")
    print(f"The folder at its largest: {max(sizes) / (1e6 * buffer.row_type.itemsize):.2f} buffers")


if __name__ == "__main__":
    main()
