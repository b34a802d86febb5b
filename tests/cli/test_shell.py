"""Commands in a shell: closed pipes, and folders that cannot be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_same_run, cli, report, resume, train, words

import runner

RUN = "env=CartPole-v1 policy=ppo engine.mode=eager trainer.step_per_collect=64"
QUIET = "tracker=[] ~preset device=cpu"
pytestmark = pytest.mark.slow


class Chatty:
    def before_collect(self, run):
        print("x" * 10_000)


def with_closed_output(*arguments, errors_too=False):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "runner", *words(*arguments)]
    errors = writer if errors_too else subprocess.PIPE
    done = subprocess.run(command, stdout=writer, stderr=errors, text=True, timeout=300)
    os.close(writer)
    return done


@pytest.mark.parametrize("arguments", ["--help", "report --help", "policy=sac --cfg job"])
def test_a_closed_pipe_is_no_error(arguments):
    done = with_closed_output(arguments)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("errors_too", [False, True])
def test_a_closed_pipe_stops_a_run_at_a_checkpoint(errors_too):
    settings = RUN, "trainer.total_steps=640 +callbacks.a._target_=test_shell.Chatty"
    done = with_closed_output(*settings, QUIET, "hydra.run.dir=run", errors_too=errors_too)
    assert (done.returncode, report("run")["status"]) == (143, "interrupted")
    if not errors_too:
        assert "The output was closed" in done.stderr
        assert done.stderr.endswith("To continue:  python -m runner resume=run\n")
    assert list(Path("run/checkpoints").glob("step-*"))
    assert_same_run(resume("run").path, train(*settings).path)


@pytest.mark.parametrize("folder", ["file", "file/below"])
@pytest.mark.parametrize("key", ["hydra.run.dir", "-m seed=1,2 hydra.sweep.dir"])
def test_a_folder_that_cannot_be_made_gets_a_message(key, folder):
    Path("file").write_text("mine")
    errors = cli(RUN, QUIET, f"{key}={folder}", status=2).stderr
    assert errors.startswith("Error: ")
    assert folder in errors
    assert Path("file").read_text() == "mine"


@pytest.mark.parametrize(
    ("mount", "cause"),
    [
        ("mount -t tmpfs -o ro x disk", "Read-only file system"),
        ("mount -t tmpfs -o size=4k x disk && echo > disk/filler", "No space left"),
    ],
)
def test_a_read_only_or_full_project_gets_a_message(mount, cause):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, "mount -t tmpfs x ."]).returncode:
        pytest.skip("needs a mount namespace")
    Path("disk").mkdir()
    command = [*private, f'{mount} && cd disk && "$@"', "sh", sys.executable, "-m", "runner"]
    done = subprocess.run([*command, *words(RUN)], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "The run's folder cannot be written" in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize("text", ["", "- 1", "[" * 2000, "seed: 1"])
def test_a_run_s_emptied_config_gets_a_message(text):
    path = train(RUN, "trainer.total_steps=1 trainer.episode_per_test=0").path
    (path / "config.yaml").write_text(text)
    for use in (resume, runner.load):
        with pytest.raises(runner.UsageError, match=r"config\.yaml"):
            use(path)


@pytest.mark.parametrize("flag", ["--cfg job", "--cfg all", "--info config"])
def test_a_printed_config_holds_no_password(flag):
    printed = cli(RUN, "tracker.mlflow.uri=postgresql://me:secret@db/runs", flag).stdout
    assert "postgresql://me@db/runs" in printed
    assert "secret" not in printed
