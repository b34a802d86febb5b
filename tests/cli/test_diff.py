"""`diff`: each true difference between two runs, and no other."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import train
from made_up_runs import make_run

from runner.cli.main import main

STORED = Path(__file__).parents[1] / "stored/v1"


@pytest.fixture
def diff(capsys):
    """Returns the table's rows by their keys. `said` has all of the output."""

    def rows(first, second, status=0):
        capsys.readouterr()
        assert main(["diff", str(first), str(second)]) == status
        rows.said = "".join(capsys.readouterr())
        lines = (re.split(r" {2,}", line) for line in rows.said.splitlines())
        return {key: tuple(values) for key, *values in lines if key and len(values) == 2}

    return rows


def test_an_old_run_differs_from_its_command_today_only_in_what_was_changed(diff):
    def settings(first, second):
        return {k: v for k, v in diff(first, second).items() if not k.startswith("version.")}

    shutil.copytree(STORED, "old")
    command = json.loads(Path("old/sweep/0/run.json").read_text())["overrides"]
    new = train(command, "trainer.total_steps=100 +env.kwargs.g=9").path
    changed = {"trainer.total_steps": ("1200", "100"), "env.kwargs.g": ("-", "9")}
    assert settings("old/sweep/0", new) == changed
    assert settings(new, "old/sweep/0/checkpoints/best.npz").keys() == changed.keys()
    # Under another trainer too, a later key has its default, but another class's key has none.
    rows = diff("old/offpolicy", new)
    assert not {"engine.dump", "trainer.best_metric", "trainer.best_mode"} & rows.keys()
    assert rows["policy.clip"] == ("-", "0.2")


def test_commits_uncommitted_changes_and_versions(diff):
    def trained():
        return train("env=toys:Counter policy=random trainer.total_steps=1 engine.mode=eager").path

    commit = "git add code.py && git -c user.name=a -c user.email=a@b.invalid commit -qm a"
    subprocess.run(f"git init -q && echo 1 > code.py && {commit}", shell=True, check=True)
    clean = trained()
    Path("code.py").write_text("2")
    dirty = trained()
    assert diff(clean, dirty) == {"git.dirty": ("false", "true")}
    assert not diff(dirty, dirty)
    assert "their code may still differ" in diff.said
    subprocess.run(commit, shell=True, check=True)
    later = trained()
    about = json.loads((later / "run.json").read_text())
    about["versions"]["torch"] = "9.0"
    (later / "run.json").write_text(json.dumps(about))
    rows = diff(clean, later)
    commits = subprocess.check_output(["git", "rev-parse", "HEAD~", "HEAD"], text=True).split()
    assert list(rows.pop("git.commit")) == commits
    assert {key: values[1] for key, values in rows.items()} == {"version.torch": "9.0"}


def test_values_are_compared_by_what_they_mean(diff):
    nan = float("nan")
    make_run("a", [], same=[1, nan], flag=1, text="1", own=None, encoder=None)
    make_run("b", [], same=[1.0, nan], flag=True, text=1, encoder={"_target_": "my.Net"})
    assert diff("a", "b") == {
        "policy.flag": ("1", "true"),
        "policy.text": ('"1"', "1"),
        "policy.own": ("null", "-"),
        "policy.encoder._target_": ("-", "my.Net"),
    }


def test_the_order_of_wrappers_is_a_difference(diff):
    for name, order in (("a", ["clip", "scale"]), ("b", ["scale", "clip"])):
        with (make_run(name, []) / "config.yaml").open("a") as file:
            file.write("wrapper:\n" + "".join(f"  {w}: {{_target_: my.{w}}}\n" for w in order))
    assert diff("a", "b") == {"wrapper": ('["clip","scale"]', '["scale","clip"]')}


@pytest.mark.parametrize(
    ("other", "message"),
    [("nowhere", "does not exist"), (STORED / "sweep", "is a sweep"), ("empty", "is damaged")],
)
def test_what_is_no_run_is_refused(other, message, diff):
    (make_run("empty", []) / "config.yaml").write_text("")
    diff(make_run("a", []), other, status=2)
    assert message in diff.said
