"""Recording what a saved agent does, as a dataset."""

from contextlib import closing
from pathlib import Path

from runner.analysis.evaluation import open_run
from runner.collect.actors import PolicyActor
from runner.collect.collector import Collector
from runner.collect.steps import Summary
from runner.config.saved import SavedRun
from runner.data import datasets
from runner.data.memory import check_fits
from runner.data.trajectories import Trajectories
from runner.streams import Stream, spawn_seed


def record(run: SavedRun, steps: int, seed: int, output: Path) -> Summary:
    policy, envs, engine = open_run(run, 1, spawn_seed(seed, Stream.RECORDING))
    with closing(envs):
        check_fits(
            2 * steps * envs.rows.itemsize, f"A recording of {steps:,} steps", "Lower --steps."
        )
        actor, store = PolicyActor(policy, 1, engine, None), Trajectories(envs.rows.dtype, steps)
        summary = Collector(envs, lambda obs: actor.act(obs, [0])[1], store).collect(steps=steps)
    spaces = envs.observation_space, envs.action_space
    datasets.save(output, store.by_env(), spaces, {"id": run.config()["env"]["id"]})
    return summary
