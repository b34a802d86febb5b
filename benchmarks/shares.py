"""Where a compiled run's training time goes: env, acting, update and the rest."""

import functools
import time
from collections import Counter
from contextlib import ExitStack

from workloads import WORKLOADS

from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.launch.build import build
from runner.training.speed import start_engine


def timed(spent: Counter, part: str, function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        began = time.perf_counter()
        result = function(*args, **kwargs)
        spent[part] += time.perf_counter() - began
        return result

    return wrapper


def main() -> None:
    print("| Workload | µs per env step | Env | Acting | Update | Rest |\n" + "|---" * 6 + "|")
    for name, work in WORKLOADS.items():
        config, spent = compose(work.overrides(work.steps // 2)).config, Counter()
        config = check_outline(config)
        with ExitStack() as cleanup:
            trainer = build(config, cleanup).trainer
            start_engine(trainer, "compiled", lambda: None)
            while trainer.gradient_steps == 0:
                trainer.advance()
            for graph in trainer.parts.engine.graphs:
                graph.run = timed(
                    spent, "acting" if graph.name == "acting" else "update", graph.run
                )
            for each in trainer.envs._runners:
                each.env.step = timed(spent, "env", each.env.step)
                each.env.reset = timed(spent, "env", each.env.reset)
            first_step, began = trainer.step, time.perf_counter()
            while trainer.step < trainer.total_steps:
                trainer.advance()
            seconds = time.perf_counter() - began
        parts = [spent["env"], spent["acting"], spent["update"], seconds - spent.total()]
        shares = " | ".join(f"{part / seconds:.0%}" for part in parts)
        print(f"| {name} | {1e6 * seconds / (trainer.step - first_step):.0f} | {shares} |")


if __name__ == "__main__":
    main()
