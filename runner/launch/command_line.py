"""Hands a command line to Hydra, which prints, or runs a job, or passes a sweep back.

A job runs inside Hydra, so that `hydra.job.chdir`, `hydra.job.env_set` and Hydra's own callbacks
apply to it.
"""

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from runner.config import sources
from runner.config.compose import Job, job_of
from runner.config.messages import plain_errors
from runner.config.overrides import first_choice, prepared, split_flags
from runner.config.sweeps.watcher import SweepRequested
from runner.core.files import writing
from runner.core.passwords import redact
from runner.launch.rerun import flags_for
from runner.runs.folder import ANOTHER_FOLDER

_SWEEP_HOOK = "++hydra.callbacks.sweep._target_=runner.config.sweeps.SweepWatcher"


def run_hydra(arguments: Sequence[str], train: Callable[[Job], None]) -> SweepRequested | None:
    """Call `train` if the arguments describe one run. Return the sweep if they describe one."""
    failures: list[Exception] = []

    def main(config: DictConfig) -> None:
        try:
            with plain_errors(()):
                job = job_of(config)
            train(job)
        except Exception as error:  # Hydra would print the overrides, with any password in them
            failures.append(error)

    sources.register()
    _adjust_launchers()
    overrides, flags = split_flags(arguments)
    words = overrides = prepared(overrides)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, and do not print and exit
    with plain_errors(overrides):
        if {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments):
            # A config of the user's, given by --config-path, has no hook.
            words = [*map(first_choice, overrides), _SWEEP_HOOK]
        sys.argv[1:] = [*words, *flags_for(flags, overrides)]
        try:
            with _printing_no_password(flags), writing("The run's folder", ANOTHER_FOLDER):
                hydra.main(None, sources.PRIMARY, sources.HYDRA_VERSION)(main)()
        except SweepRequested as sweep:
            return SweepRequested(sweep.config, sweep.loader, overrides)
    if failures:
        raise failures[0]
    return None


@contextmanager
def _printing_no_password(flags: Sequence[str]) -> Iterator[None]:
    """Hold back what Hydra prints of a config, and print it without passwords."""
    if not any(flag.startswith(("--cfg", "--info")) or flag in ("-c", "-i") for flag in flags):
        yield
        return
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    finally:
        print(redact(printed.getvalue()), end="")


def _adjust_launchers() -> None:
    """Put our defaults in Hydra's store, so that a user's file built on a launcher has them too."""
    store = ConfigStore.instance()
    ours = yaml.safe_load((sources.BUILT_IN / "hydra/launchers.yaml").read_bytes())
    for name, values in ours.items():
        if f"{name}.yaml" in store.list("hydra/launcher"):
            theirs = store.load(f"hydra/launcher/{name}.yaml")
            store.store(name, OmegaConf.merge(theirs.node, values), theirs.group)
