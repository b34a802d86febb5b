"""Where a compiled run's training time goes: env, acting, update and the rest.

A native loop cannot be timed from within, so each graph is timed apart. That happens between
short stretches of training, since a machine's speed drifts by more than the smaller shares.
"""

import functools
import time
import timeit
from collections import Counter
from contextlib import ExitStack

from workloads import WORKLOADS

from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.engine.cpu.graph import Draw
from runner.launch.build import build
from runner.training.speed import start_engine


def timed(spent: Counter, function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        began = time.perf_counter()
        result = function(*args, **kwargs)
        spent["env"] += time.perf_counter() - began
        return result

    return wrapper


def seconds_of(engine, name: str) -> float:
    """Of one run of a graph, without the noise, which the loop draws ahead."""
    compiled = next(each for each in engine.compiled if each.graph.name == name)
    calls = [call for call in compiled.calls if not isinstance(call, Draw)]
    timer = timeit.Timer(lambda: [call() for call in calls])
    timer.timeit(1)  # to warm the caches
    return timer.timeit(4) / 4


def main() -> None:
    print("| Workload | µs a step | Env | Acting | Update | Rest |\n" + "|---" * 6 + "|")
    for name, work in WORKLOADS.items():
        words = [*work.overrides(work.steps // 2), "engine.threads=1"]
        config, spent = check_outline(compose(words).config), Counter()
        with ExitStack() as cleanup:
            trainer = build(config, cleanup).trainer
            start_engine(trainer, "compiled", lambda: None)
            while trainer.gradient_steps == 0:
                trainer.advance()
            for each in trainer.envs._runners:
                each.env.step = timed(spent, each.env.step)
                each.env.reset = timed(spent, each.env.reset)
            engine, first_step, seconds = trainer.parts.engine, trainer.step, 0.0
            while trainer.step < trainer.total_steps:
                step, updates, began = trainer.step, trainer.gradient_steps, time.perf_counter()
                trainer.advance_many(256, trainer.total_steps)
                seconds += time.perf_counter() - began
                rounds = (trainer.step - step) / work.num_envs
                updates = trainer.gradient_steps - updates
                spent["acting"] += seconds_of(engine, "acting") * rounds
                spent["update"] += seconds_of(engine, "update") * updates
            steps = trainer.step - first_step
        parts = [spent["env"], spent["acting"], spent["update"], seconds - spent.total()]
        shares = " | ".join(f"{part / seconds:.0%}" for part in parts)
        print(f"| `{name}` | {1e6 * seconds / steps:,.0f} | {shares} |")


if __name__ == "__main__":
    main()
