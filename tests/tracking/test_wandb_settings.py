"""Which of W&B's settings hold. These tests read them, and start no W&B run."""

import itertools
from pathlib import Path

import pytest

import runner
from runner.cli.commands import sync
from runner.config.compose import compose
from runner.config.schema import check_outline
from runner.launch.trackers import with_resolved_trackers
from runner.runs.folder import RunFolder
from runner.tracking import WandB

MODES = ("disabled", "offline", "online")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(Path("home").absolute()))
    monkeypatch.setattr(WandB, "_open", lambda *_: pytest.fail("a W&B run would have started"))


def write(folder, text, encoding="utf-8"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "settings").write_text(f"[default]\n{text}\n", encoding)


def saved(*overrides, **where):
    config = compose(["env=X", "policy=dqn", "tracker=[wandb]", *overrides]).config
    return with_resolved_trackers(check_outline(config), **where)["tracker"]["wandb"]


def mode_now(section, *overrides, project="."):
    tracker = WandB(**{key: value for key, value in section.items() if key != "_target_"})
    return tracker.mode_for({"overrides": overrides, "project": project})


@pytest.mark.parametrize(
    ("key", "default", "values"),
    [
        ("mode", "online", ("offline", "disabled", "offline", "online")),
        ("project", "runner", "abcd"),
        ("entity", None, "abcd"),
    ],
)
def test_ours_wins_over_the_variable_the_folder_s_file_and_the_user_s(
    key, default, values, monkeypatch
):
    assert saved()[key] == default
    write("home", f"{key} = {values[0]}")
    assert saved()[key] == values[0]
    write("wandb", f"{key} = {values[1]}\r", "utf-8-sig")  # as Notepad saves it
    assert saved()[key] == values[1]
    monkeypatch.setenv(f"WANDB_{key.upper()}", values[2])
    assert saved()[key] == values[2]
    assert saved(f"tracker.wandb.{key}={values[3]}")[key] == values[3]


@pytest.mark.parametrize("folder", ["p/wandb", "p/.wandb", "p/scratch/wandb"])
def test_the_file_is_the_project_s_wherever_the_run_works(folder, monkeypatch):
    monkeypatch.setenv("WANDB_DIR", "scratch")
    online = saved()
    write(folder, "mode = dryrun")
    assert saved(project=Path("p"))["mode"] == "offline"
    assert mode_now(online, project="p") == "offline"


def test_a_resume_sends_no_more_than_either_the_start_or_the_present_allows(monkeypatch):
    for first, now in itertools.product(MODES, MODES):
        monkeypatch.setenv("WANDB_MODE", first)
        section, given = saved(), saved(f"tracker.wandb.mode={first}")
        released = {key: value for key, value in section.items() if key != "force_mode"}
        monkeypatch.setenv("WANDB_MODE", now)
        least = MODES[min(MODES.index(first), MODES.index(now))]
        assert mode_now(section) == mode_now(released) == least
        assert mode_now(given) == mode_now(released, f"tracker.wandb.mode={first}") == first


def test_a_sweep_s_later_jobs_go_where_it_began(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    (sweep := RunFolder(Path())).create({"trackers": {"wandb": (began := saved())}})
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_PROJECT", "other")
    assert saved(sweep=sweep) == began


def test_sync_says_that_a_disabled_w_and_b_got_nothing(capsys):
    about = {"trackers": {"wandb": saved()}, "overrides": [], "project": "."}
    RunFolder(Path()).create(about)
    write("wandb", "mode = disabled")
    assert sync.main(["."]) == 0
    assert "W&B is disabled" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [("mode = of", "no mode of"), ("offline", "cannot be read"), ("project = a/b", "PROJECT=a/b")],
)
def test_a_setting_that_makes_no_sense_is_refused_and_never_taken_for_online(text, message):
    write("wandb", text)
    with pytest.raises(runner.UsageError, match=message):
        saved()
