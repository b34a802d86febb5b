"""Whether sweeps use their cores, and whether time and memory stay flat. Needs the joblib extra.

python benchmarks/sweeps.py throughput|jobs|length [SCALE]   SCALE below 1 makes a quick trial.
"""

import bisect
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from measure import measure, scratch

RUNNER = [sys.executable, "-m", "runner"]
SAC = ["env=Pendulum-v1", "policy=sac", "device=cpu", "engine.mode=compiled"]
TINY = "env=CartPole-v1 policy=ppo ~preset device=cpu engine.mode=eager policy.hidden_sizes=[8]"
TINY += " trainer.total_steps=32 trainer.step_per_collect=32 trainer.repeat_per_collect=1"
TINY += " trainer.episode_per_test=1"
Samples = list[tuple[float, float]]  # the time, and the megabytes of all the processes


def throughput(scale: float) -> None:
    """A sweep of eight as a whole command, with its start-up, tracking and report."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    os.sched_setaffinity(0, cores)
    job = [*SAC, f"trainer.total_steps={round(40_000 * scale)}"]
    seconds, training = {}, {}
    with scratch() as folder:
        warm_up = [*SAC, "trainer.total_steps=1", "tracker=[]"]
        measure([*RUNNER, *warm_up], folder, pin=False)  # fills the cache of compiled graphs
        for width in (1, 2):
            (place := folder / str(width)).mkdir()
            launcher = ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={width}"]
            sweep = [*RUNNER, "-m", *job, "seed=range(8)", *launcher, "hydra.sweep.dir=sweep"]
            seconds[width] = measure(sweep, place, pin=False).seconds
            times = [point["time"] for run in place.glob("sweep/[0-7]") for point in points_of(run)]
            training[width] = max(times) - min(times)
            print(
                f"{width} at a time: {seconds[width]:.1f} s, {training[width]:.1f} s of it in jobs"
            )
    print(f"Two against one, whole command: {seconds[1] / seconds[2]:.2f} times the throughput")
    print(f"From the first test to the last: {training[1] / training[2]:.2f} times")


def many_jobs(scale: float) -> None:
    count = round(200 * scale)
    with scratch() as folder:
        sweep = ["-m", *TINY.split(), f"seed=range({count})", "hydra.sweep.dir=sweep"]
        samples = sampled([*RUNNER, *sweep, "hydra/launcher=joblib"], folder)
        ends = sorted(points_of(folder / f"sweep/{job}")[-1]["time"] for job in range(count))
    compare(ends, samples, f"{count} jobs")


def long_run(scale: float) -> None:
    """Its buffer is full early on, so any later growth is a leak."""
    steps = round(1_000_000 * scale)
    run = ["env=CartPole-v1", "policy=dqn", "~preset", "device=cpu", "policy.hidden_sizes=[64,64]"]
    run += ["trainer.batch_size=32", "trainer.update_per_step=0.25", "hydra.run.dir=run"]
    run += [f"trainer.{key}" for key in (f"total_steps={steps}", f"step_per_epoch={steps // 100}")]
    # Tests last longer as the agent learns, unless the episodes are cut short.
    run += [f"buffer.size={steps // 20}", "env.max_episode_steps=50"]
    with scratch() as folder:
        samples = sampled([*RUNNER, *run], folder)
        tests = [point["time"] for point in points_of(folder / "run") if "test/return" in point]
    compare(tests, samples, f"{steps:,} steps, in epochs")


def points_of(run: Path) -> list[dict]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def sampled(command: list[str], folder: Path) -> Samples:
    environment = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    samples = []
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            samples.append((time.time(), sum(each.memory_info().rss for each in family) / 1e6))
        time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return samples


def compare(marks: list[float], samples: Samples, title: str) -> None:
    """The second fifth against the last, since the first pays for the imports."""
    fifth, times, figures = len(marks) // 5, [when for when, _ in samples], []
    for part in (marks[fifth : 2 * fifth + 1], marks[-fifth - 1 :]):
        during = samples[bisect.bisect(times, part[0]) - 1 : bisect.bisect(times, part[-1])]
        figures.append(((part[-1] - part[0]) / fifth, statistics.median(mb for _, mb in during)))
    (early_time, early_mb), (late_time, late_mb) = figures
    print(f"{title}, the second fifth against the last:")
    print(f"  seconds each: {early_time:.3f}, {late_time:.3f} ({late_time / early_time:.2f} times)")
    print(f"  megabytes: {early_mb:.0f}, {late_mb:.0f} ({late_mb / early_mb:.3f} times)")


if __name__ == "__main__":
    parts = {"throughput": throughput, "jobs": many_jobs, "length": long_run}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](float(sys.argv[2]) if len(sys.argv) > 2 else 1)
