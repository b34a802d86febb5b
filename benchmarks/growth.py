"""How a run's cost grows with the checkpoints that it keeps, and an update's with the envs."""

import statistics
import time
from contextlib import ExitStack, chdir

from measure import scratch

import runner
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.launch.build import build
from runner.training.speed import start_engine

DQN = ["env=CartPole-v1", "policy=dqn", "~preset", "tracker=[]", "policy.hidden_sizes=[64,64]"]


def seconds_per_checkpoint(count: int) -> float:
    """Each epoch is 10 random steps, so that saving is nearly all of the run."""
    trainer = {"total_steps": 10 * count, "step_per_epoch": 10, "keep_checkpoints": 1000}
    trainer |= {"episode_per_test": 0, "step_per_log": 10, "warmup_steps": 10 * count - 1}
    began = time.process_time()
    runner.run([*DQN, "engine.mode=eager", *(f"trainer.{k}={v}" for k, v in trainer.items())])
    return (time.process_time() - began) / count


def seconds_per_update(mode: str, buffer: str, counts: list[int]) -> list[float]:
    """Return the median for each number of envs, of rounds that are taken in turns."""
    with ExitStack() as cleanup:
        learners = []
        for count in counts:
            words = [f"collector.num_envs={count}", f"buffer={buffer}", f"engine.mode={mode}"]
            words += ["trainer.warmup_steps=5e4", "trainer.batch_size=64"]
            trainer = build(check_outline(compose([*DQN, *words]).config), cleanup).trainer
            start_engine(trainer, mode, lambda: None)
            while trainer.step < 40_000:
                trainer.advance()
            learners.append(trainer.learner)
        rounds = [[timed(learner.learn, 300) for learner in learners] for _ in range(9)]
    return [statistics.median(times) / 300 for times in zip(*rounds, strict=True)]


def timed(call, *arguments) -> float:
    began = time.process_time()
    call(*arguments)
    return time.process_time() - began


def main() -> None:
    with scratch() as folder, chdir(folder):
        seconds_per_checkpoint(2)  # the imports
        for count in (40, 160, 640):
            print(f"{count} checkpoints kept: {1e3 * seconds_per_checkpoint(count):.0f} ms each")
        for mode in ("compiled", "eager"):
            for buffer in ("uniform", "prioritized"):
                times = seconds_per_update(mode, buffer, [8, 1024, 4096])
                shown = ", ".join(f"{each / times[0]:.2f}" for each in times)
                print(f"An update with 8, 1,024 and 4,096 envs, {mode}, {buffer}: {shown}")


if __name__ == "__main__":
    main()
