"""Training from the command line: one run, a resume, or a sweep."""

from collections.abc import Sequence

import yaml

from runner.core.errors import UsageError
from runner.launch import starting
from runner.launch.command_line import run_hydra
from runner.launch.saved import SavedRun
from runner.terminal import training


def main(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    name, words = starting.split_resume(arguments)
    if name is None:
        if sweep := run_hydra(words, training.start):  # which has trained, if it was one run
            from runner.sweeps.command import start_sweep

            return start_sweep(sweep, words)
        return 0
    run = SavedRun.find(name)
    if run.folder.is_sweep():
        from runner.sweeps.command import resume_sweep

        return resume_sweep(run.folder.path, words)
    if words[-2:] in (["--cfg", "job"], ["-c", "job"]):
        print(yaml.safe_dump(starting.resumed_config(run, words[:-2])[0], sort_keys=False), end="")
    elif flags := [word for word in words if word.startswith("-")]:
        raise UsageError(f"resume= continues a run as it began, and does not take {flags[0]}.")
    else:
        training.train(starting.resume(run, words), run.folder.path)
    return 0
