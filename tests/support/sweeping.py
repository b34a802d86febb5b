"""A user's project for the tests of sweeps, and ways to start and kill one."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
from helpers import words

from runner.cli.main import main

TINY = (
    "env=toys:Bandit policy=ppo policy.hidden_sizes=[8] tracker=[] device=cpu engine.mode=eager "
    "trainer.total_steps=40 trainer.step_per_collect=10 trainer.step_per_epoch=20 "
    "trainer.repeat_per_collect=1 trainer.episode_per_test=2"
)
HOLD = "+callbacks.hold._target_=sweeping_callbacks.Hold"


def sweep(*arguments, status=0):
    """In this process, which spares the imports. The jobs have processes of their own."""
    assert main(words(*arguments)) == status


def make_project():
    """An experiment and a module that only the working directory has."""
    shutil.copy(Path(__file__).with_name("sweeping_callbacks.py"), "my_module.py")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "policy: {gamma: 0.5}\ncallbacks: {hold: {_target_: my_module.Hold}}\n"
    )


def two_cores():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


@contextlib.contextmanager
def started(*arguments, prefix=()):
    """Its output is added to terminal.txt. None of its processes outlives the block."""
    with Path("terminal.txt").open("a") as terminal:
        process = psutil.Popen(
            [*prefix, sys.executable, "-m", "runner", *words(*arguments)],
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
            preexec_fn=two_cores,
        )
    try:
        yield process
    finally:
        kill_all(process)


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill_all(process):
    """As when the machine goes down: none gets to notice that another has died."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        members = family(process)
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)
    wait_for(lambda: all(map(has_ended, members)))
    process.wait()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def wait_for(condition, process=None):
    deadline = time.monotonic() + 600
    while not condition():
        assert process is None or process.poll() is None, Path("terminal.txt").read_text()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def hold_after(finished):
    """Once that many jobs have finished, `Hold` keeps the next ones at step 30."""
    Path("hold").write_text(str(finished))


def held(folder):
    return sorted(file.parent for file in Path(folder).glob("*/held"))


def states(folder):
    files = Path(folder).glob("jobs/*.state.json")
    return {int(f.name.partition(".")[0]): json.loads(f.read_text())["state"] for f in files}


def table(output):
    """(settings, status) for each job in the last table."""
    rows = output.rpartition("best test  last test")[2]
    return re.findall(r"^\d+ +(\S+) +(not started|\w+)", rows, re.MULTILINE)


def files_with(text, *folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    return [file for file in files if text.encode() in file.read_bytes()]
