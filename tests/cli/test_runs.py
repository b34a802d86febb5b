"""`runs`: what it finds, and how it filters, sorts and prints."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest
import yaml
from helpers import SMALL, train, words
from hypothesis import example, given
from hypothesis import strategies as st
from made_up_runs import make_run

from runner.cli.main import main
from runner.core.trees import leaves
from runner.runs.folder import RunFolder
from runner.runs.listing import read_settings

STORED = Path(__file__).parents[1] / "stored/v1"
DAY = 86_400


def run_at(name, score=0.0, *, age=0, metric=None, mode="max", steps=100, **more):
    sections = more.pop("sections", {})
    if metric:
        sections["trainer"] = {"best_metric": metric, "best_mode": mode}
    path = make_run(Path("outputs", name), [], sections=sections, **more)
    best = {"best_metric": metric, "best_score": score} if metric else {"best_return": score}
    edit(path / "result.json", env_steps=steps, **best)
    edit(path / "run.json", created=time.time() - age)
    return path


def edit(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


@pytest.fixture
def runs(capsys):
    """Returns the listed runs by their folders' names, in order. `said` has the warnings."""

    def listed(*arguments, status=0):
        capsys.readouterr()
        assert main(["runs", *words(*arguments), "--json"]) == status
        out, listed.said = capsys.readouterr()
        rows = json.loads(out or "[]", parse_constant=pytest.fail)
        return {Path(row["folder"]).name: row for row in rows}

    return listed


def test_a_real_run_s_row_is_its_result(runs, capsys):
    result = train("env=CartPole-v1 policy=dqn trainer.total_steps=1200 engine.mode=eager", SMALL)
    (row,) = runs().values()
    assert row["settings"]["policy.hidden_sizes"] == [16]
    assert (row["score"], row["folder"]) == (result.best_return, str(result.path))
    assert abs(datetime.fromisoformat(row["date"]).timestamp() - time.time()) < 600
    main(["runs"])
    heading, line = (line.split() for line in capsys.readouterr().out.splitlines())
    assert heading == ["date", "env", "policy", "status", "steps", "score", "folder"]
    assert line[2:6] == ["CartPole-v1", "dqn", "finished", "1,200"]
    assert Path(line[-1]).samefile(result.path)


def test_old_runs_and_jobs_are_listed_but_no_sweep_rank_or_copy_in_mlflow(capsys):
    shutil.copytree(STORED, "outputs")
    shutil.copytree(STORED / "onpolicy", f"outputs/mlartifacts/{'a' * 32}/artifacts")
    shutil.copytree(STORED / "onpolicy", "outputs/onpolicy/ranks/1")
    Path("outputs/sweep/circle").symlink_to(Path("outputs").absolute())
    main(["runs", "--json", "engine.dump=false", "trainer.best_mode=max", "--sort", "folder"])
    out, err = capsys.readouterr()
    rows = {os.path.relpath(row["folder"], "outputs"): row for row in json.loads(out)}
    assert " ".join(rows) == "offline offpolicy onpolicy study/0 study/1 sweep/0 sweep/1"
    assert (rows["offline"]["steps"], rows["offline"]["score"]) == (36, -198.98776298708074)
    assert not err


def test_a_run_is_running_only_while_its_process_lives_and_listing_writes_nothing(runs):
    live, _ = (run_at(name, status="running") for name in ("live", "copied"))
    hold = "import sys, pathlib, runner.runs.folder as f\n"
    hold += "with f.RunFolder(pathlib.Path(sys.argv[1])).owned(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path().rglob("*")}

    with subprocess.Popen([sys.executable, "-c", hold, live], **pipes) as process:
        process.stdout.readline()
        before = files()
        assert list(runs("status=running")) == ["live"]
        process.send_signal(signal.SIGKILL)
    assert [row["status"] for row in runs().values()] == ["interrupted"] * 2
    assert files() == before


def test_asking_for_the_status_opens_nothing_for_writing_and_misleads_no_other_asker():
    fcntl = pytest.importorskip("fcntl")
    folder = RunFolder(run_at("killed", status="running"))
    folder.lock_file.touch()
    with folder.lock_file.open() as other_asker:
        fcntl.flock(other_asker, fcntl.LOCK_SH)
        assert not folder.is_owned()
    # A test may run as root, whom no file's mode stops.
    watched = """
import os, sys
sys.dont_write_bytecode = True
from runner.cli.main import main
def refuse(event, arguments):
    if event == "open" and "outputs" in str(arguments[0]):
        assert not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT), arguments
sys.addaudithook(refuse)
assert main(["runs", "--sort", "score", "--show", "engine.dump,policy.lr"]) == 0
assert not {"torch", "mlflow", "gymnasium"} & set(sys.modules)
"""
    assert "interrupted" in subprocess.check_output([sys.executable, "-c", watched], text=True)


def test_a_run_that_ends_while_it_is_listed_is_not_taken_for_a_killed_one(monkeypatch):
    folder = RunFolder(run_at("ending", status="running"))
    monkeypatch.setattr(folder, "is_owned", lambda: edit(folder.result_file, status="finished"))
    assert folder.true_report()["status"] == "finished"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "abcd"),
        ("--reverse", "dcba"),
        ("env=Maze-v0 --since 7d --sort score", "ba"),
        ("--since 36h", "ab"),
        ("env=*:Grid*", "d"),
        ("policy=dqn,sac", "bc"),
        ("policy!=ppo steps>=1e3", "c"),
        ("policy.lr=1e-3", "b"),
        ("policy.lr<0.1", "b"),
        ("policy.lr=lin_1e-3", "c"),
        ("policy.sizes=[64,64],[8]", "ab"),
        ("policy.sizes=null", "d"),
        ("+policy.noisy=true", "a"),
        ("wrapper=[clip]", "a"),
        ("wrapper=[]", "bcd"),
        ("policy.encoder=null", "acd"),
        ("policy.encoder=my.Net", "b"),
        ("--sort policy.sizes", "bacd"),
        ("--sort policy.sizes --reverse", "cabd"),
        ("--sort policy,steps", "bdac"),
        ("outputs/b", "b"),
        ("--sort score env=Maze-v0 outputs --reverse", "abc"),
    ],
)
def test_filters_and_orders(arguments, expected, runs):
    clip = {"wrapper": {"clip": {"_target_": "my.Clip"}}}
    run_at("a", 1, sizes=[64, 64], noisy=True, encoder=None, sections=clip)
    run_at("b", 2, age=DAY, policy="dqn", lr=0.001, sizes=[8], encoder={"_target_": "my.Net"})
    run_at("c", 3, age=8 * DAY, policy="sac", lr="lin_1e-3", sizes=[256], steps=1000)
    run_at("d", None, age=9 * DAY, env="my:Grid-v1", steps=50)
    assert "".join(runs(arguments)) == expected


def test_a_date_stands_for_the_whole_local_day(runs):
    for name, when in (("a", "03-01 23:59"), ("b", "03-02 00:00"), ("c", "03-02 23:59:59")):
        edit(run_at(name) / "run.json", created=datetime.fromisoformat(f"2026-{when}").timestamp())
    wanted = {"=": "cb", "!=": "a", "<": "a", "<=": "cba", ">": "", ">=": "cb"}
    assert {each: "".join(runs(f"date{each}2026-03-02")) for each in wanted} == wanted
    assert list(runs(["date=2026-03-02 23:59"])) == list(runs("--since 2026-03-02T12:00")) == ["c"]


def test_scores_are_ranked_by_their_mode_and_only_among_their_like(runs, capsys):
    for name, score in (("dear", 9), ("cheap", 2), ("diverged", float("nan"))):
        run_at(name, score, metric="test/info/cost", mode="min")
    assert (list(runs("--sort score")), runs.said) == (["cheap", "dear", "diverged"], "")
    run_at("old", 5)
    run_at("new", 7, metric="test/return")
    assert list(runs("--sort score")) == ["cheap", "dear", "new", "old", "diverged"]
    assert "differ in metric and mode. They form 2 groups" in runs.said
    main(["runs", "score<3"])
    assert "test/info/cost  min" in capsys.readouterr().out
    run_at("val", 6, sections={"test_env": {"kwargs": {"split": "val"}}})
    assert list(runs("metric=test/return --sort score")) == ["new", "val", "old"]
    assert "tested with different test_env.kwargs.split" in runs.said
    run_at("elsewhere", 8, sections={"test_env": {"id": "Other-v0"}})
    assert list(runs("mode=max --sort score")) == ["new", "val", "old", "elsewhere"]
    assert "differ in env" in runs.said


def test_a_filter_says_which_runs_it_could_not_judge(runs):
    run_at("new", _target_="my.Policy", gain=2)
    run_at("old", _target_="my.Policy", lr="lin_1e-3")
    run_at("other", _target_="my.Other")
    assert list(runs("policy.gain=2")) == ["new"]
    assert "policy.gain counts as null in 1 run saved without it" in runs.said
    assert set(runs("policy.lr<1")) == {"new", "other"}
    assert "1 run whose policy.lr is no number" in runs.said
    assert not runs("env=maze")
    assert "Their env is Maze-v0" in runs.said


@pytest.mark.parametrize("name", ["run.json", "result.json", "config.yaml"])
@pytest.mark.parametrize("text", ["", "[]", '{"a": ', "\xff", '{"format_version": 99}', None])
def test_a_damaged_run_is_named_and_hides_no_other(name, text, runs):
    run_at("sound")
    file = run_at("damaged") / name
    if text is None:
        file.unlink()
    else:
        file.write_bytes(text.encode("latin-1"))
    if (name, text) == ("result.json", None):  # it was killed as it began
        assert runs()["damaged"]["status"] == "interrupted"
    else:
        assert list(runs()) == ["sound"]
        assert "outputs/damaged is left out" in runs.said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        ("outputs outputs/a", "Give one folder"),
        ("lr=0.1", "Did you mean policy.lr?"),
        ("--sort scores", "Did you mean score?"),
        ("status=finish", "Did you mean finished?"),
        ("steps>many", "needs a number"),
        ("seed==0", "is no filter"),
        ("date>7d", "--since 7d"),
        ("--since yesterday", "an age such as"),
    ],
)
def test_a_mistake_is_refused(arguments, message, runs):
    run_at("a")
    runs(arguments, status=2)
    assert message in runs.said


def test_folders_can_be_pasted_and_no_text_reaches_the_terminal_as_a_command(capsys, runs):
    names = ["lr=1,seed=2", "it's [red] $(id)", "new\nline\x1b[2J", "données" + "x" * 200]
    for name in names:
        run_at(name, env="Maze\x1b[2J", url="https://me:hunter2@host", limit=float("inf"))
    main(["runs", "--show", "policy.url"])
    heading, *lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() and "hunter2" not in line for line in lines)
    script = "".join(f"touch {line[heading.index('folder') :]}/pasted\n" for line in lines)
    subprocess.run(["bash", "-ec", script], check=True)
    assert {path.parent.name for path in Path().rglob("pasted")} == set(names)
    (row,) = runs("outputs/lr=1,seed=2").values()
    assert (row["settings"]["policy.url"], row["settings"]["policy.limit"]) == (
        "https://me@host",
        "inf",
    )


def test_a_reader_that_leaves_early_is_no_error():
    run_at("a")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "runner", "runs"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


TEXTS = st.lists(st.sampled_from(["a", "b:", " ", "\n", "  ", "'", "- ", "#", "é", "x" * 70]))
KEYS = st.sampled_from(["a", "b", "_c", "d e", "f-g", 1])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | TEXTS.map("".join),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
SHARED = [64, 64]


@given(st.dictionaries(KEYS, VALUES | st.dictionaries(KEYS, VALUES)))
@example({"a": {"b": SHARED, "_c": SHARED}, "b": SHARED})
@example({"a": {"a": None}, "f-g": {"a": None}})
@example({"a": [{"a": 1, "b": 2}], "b": {"a": "x\n  b: y\nb: z"}})
def test_reading_a_config_entry_by_entry_gives_what_reading_it_whole_does(config):
    file = Path("config.yaml")
    file.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")
    assert read_settings(file) == leaves(config)
