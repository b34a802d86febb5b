"""Which store and which experiment a run goes to."""

import contextlib
import socket
import sys
from pathlib import Path

import pytest
import sqlalchemy
from helpers import cli, curve, resume, words
from hypothesis import given
from hypothesis import strategies as st
from ui_server import served_result, ui_server

import runner
from runner.cli.commands import report, sync
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.core.passwords import complete, redact
from runner.launch.trackers import as_digested, with_resolved_trackers
from runner.tracking.mlflow_store import open_store
from runner.tracking.uris import resolve_uri, sqlite_file, sqlite_uri

QUICK = "env=toys:Counter policy=random trainer.total_steps=20 trainer.step_per_collect=10"
NAME, ID = "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"


def saved(*overrides):
    config = check_outline(compose(words(QUICK, *overrides)).config)
    return with_resolved_trackers(config)["tracker"]["mlflow"]


@pytest.mark.slow
def test_the_experiment_is_chosen_as_mlflow_chooses_it(monkeypatch):
    def chosen(variables, *overrides):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return saved(*overrides)["experiment"]

    assert (chosen({}), chosen({NAME: "", ID: ""}), chosen({NAME: "a"})) == (
        "runner",
        "runner",
        "a",
    )
    with pytest.raises(runner.UsageError, match="does not exist"):
        chosen({ID: "1"})
    assert list(Path().iterdir()) == []

    client = open_store(resolve_uri(None))
    a, gone = client.create_experiment("a", Path("here").absolute().as_uri()), "2"
    client.delete_experiment(client.create_experiment("gone"))
    assert chosen({ID: a}) == chosen({ID: a, NAME: "a"}) == "a"
    assert chosen({ID: "99", NAME: "a"}, "tracker.mlflow.experiment=runner") == "runner"
    assert chosen({NAME: "a"}, "tracker.mlflow.artifact_location=here/") == "a"
    for variables, overrides, message in (
        ({ID: a, NAME: "b"}, "", "Unset one"),
        ({ID: "99"}, "", "ID=99 was not found"),
        ({ID: "a"}, "", "ID=a was not found"),
        ({ID: gone}, "", "restore -x 2"),
        ({NAME: "gone"}, "", "restore -x 2"),
        ({NAME: "a"}, "tracker.mlflow.artifact_location=there", "keeps its artifacts in .*here"),
        ({"MLFLOW_RUN_CONTEXT": "team=a"}, "", "JSON"),
    ):
        with pytest.raises(runner.UsageError, match=message):
            chosen(variables, overrides)


@pytest.mark.slow
def test_a_store_that_is_down_does_not_stop_a_run_with_a_named_experiment(monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        monkeypatch.setenv(NAME, "a")
        assert saved()["experiment"] == "a"


@pytest.fixture
def plugin(monkeypatch):
    """An installed package that gives MLflow a store for shelf://PATH."""
    (info := Path("site/shelf-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shelf\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[mlflow.tracking_store]\nshelf = shelf:store\n")
    Path("site/shelf.py").write_text(
        "def store(store_uri, artifact_uri):\n"
        "    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore\n"
        "    return SqlAlchemyStore(store_uri.replace('shelf:', 'sqlite:/'), 'shelved')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")


@pytest.mark.slow
@pytest.mark.usefixtures("plugin")
def test_a_plugin_s_store_takes_a_run(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"shelf://{Path('s.db').absolute()}")
    assert "not up to date" not in cli(QUICK).stderr
    (run,) = open_store(resolve_uri("sqlite:///s.db")).search_runs(["1"])
    assert run.info.status == "FINISHED"
    assert Path("shelved/1", run.info.run_id, "artifacts/result.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("shelf://me:hunter2@127.0.0.1/a", "install the plugin for shelf://"),
        ("postgresql+psycopg://me:hunter2@127.0.0.1/a", r"driver psycopg\. .*'\.\[postgres\]'"),
        ("postgresql+pg8000://me:hunter2@127.0.0.1/a", "needs the driver pg8000"),
        ("postgresql+nothing://me:hunter2@127.0.0.1/a", "not a database's URI"),
        ("postgresql://me:a@hunter2@127.0.0.1/a", "%40"),
    ],
)
def test_a_store_that_cannot_work_is_refused_at_the_start(uri, message, monkeypatch):
    for driver in ("psycopg", "pg8000"):
        monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(runner.UsageError, match=message) as refusal:
        saved()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_a_run_in_an_odd_folder_stays_in_the_project_and_in_its_experiment(monkeypatch):
    (project := Path("why? 50%20 #1 été").absolute()).mkdir()
    with contextlib.chdir(project):
        with monkeypatch.context() as patch:
            patch.setenv(NAME, "first")
            patch.setenv("MLFLOW_RUN_CONTEXT", '{"team": "a"}')
            patch.setenv("MLFLOW_RUN_ID", "a" * 32)
            patch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
            cli(QUICK, "hydra.job.chdir=true hydra.run.dir=run")
        monkeypatch.setenv(NAME, "second")
        run_id = resume("run", "trainer.total_steps=30").mlflow_run_id
        assert sync.main([run_id]) == report.main(["--experiment", "first"]) == 0

        client = open_store(resolve_uri(None))
        (run,) = client.search_runs([client.get_experiment_by_name("first").experiment_id])
        assert (run.data.tags["team"], run.data.tags["mlflow.parentRunId"]) == ("a", "a" * 32)
        history = client.get_metric_history(run_id, "test/return")
        assert [(each.step, each.value) for each in history] == curve("run", "test/return")
        assert client.get_experiment_by_name("second") is None
        assert client.search_model_versions() == []

        with ui_server() as server:
            assert served_result(server, run_id)["env_steps"] == 30
    assert list(Path.cwd().iterdir()) == [project]
    assert sorted(path.name for path in project.iterdir()) == ["outputs", "run"]
    assert list(project.rglob("mlflow.db")) == [project / "outputs/mlflow.db"]
    assert (project / "outputs/mlartifacts" / run_id / "artifacts/result.json").exists()


@given(st.text("a2F%?# é", min_size=1))
def test_a_sqlite_uri_names_its_file(name):
    uri = sqlite_uri(f"/{name}/mlflow.db", "sqlite:///other.db?timeout=9")
    assert sqlite_file(uri) == Path("/", name, "mlflow.db")
    assert sqlalchemy.make_url(uri).query == {"timeout": "9"}
    assert resolve_uri(uri) == uri


def test_a_path_that_needs_no_escape_is_saved_as_it_always_was():
    assert resolve_uri("sqlite:////5% #1 été/a.db") == "sqlite:////5% #1 été/a.db"


@given(
    st.sampled_from(["me", "me@server"]),
    st.text("xyz/:?#%& ", min_size=1),
    st.sampled_from(["", "?sslmode=require"]),
)
def test_whatever_a_database_takes_for_the_password_is_hidden(user, password, options):
    uri = f"postgresql+psycopg://{user}:{password}@db:5432/a{options}"
    assert sqlalchemy.make_url(uri).password == password
    assert redact(uri) == f"postgresql+psycopg://{user}@db:5432/a{options}"
    assert complete(str(redact(uri)), [uri]).full == uri


def test_a_password_among_a_database_s_options_is_hidden():
    assert redact("postgresql://db:1/a?user=me&password=x&b=1") == "postgresql://db:1/a?user=me&b=1"


def test_a_stored_sweep_s_digest_has_the_names_that_conf_had():
    now = {"tracker": {"mlflow": {"uri": None, "experiment": None, "video": False}}}
    then = {"tracker": {"mlflow": {"uri": None, "experiment": "runner", "video": False}}}
    assert repr(as_digested(now)) == repr(then)
