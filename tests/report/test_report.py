"""The report: its numbers, its files, and its page in a real browser."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from browsers import chromium
from helpers import cli, train
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import add_evaluation, make_run, make_study
from playwright.sync_api import expect

import runner
from runner import UsageError
from runner.cli.commands.report import main
from runner.report.comparison import Comparison
from runner.report.curves import lines_of
from runner.report.grouping import Report
from runner.report.logged_run import TEST, LoggedRun
from runner.report.outputs import write_report
from runner.report.sources import Found, read_folders
from runner.report.table import of_tests

MARKUP = "</script><script>window.ran=1</script><a href='x'>a</a>"


def study(path="runs"):
    return Report(read_folders([Path(path)]))


def labels(path="runs"):
    return {task.name: sorted(group.label for group in task.groups) for task in study(path).tasks}


def rows(path="runs"):
    write_report([Path(path)], Path("table.csv"))
    with open("table.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_real_runs_are_grouped_and_the_command_never_imports_torch():
    quick = "env=toys:Counter trainer.total_steps=20 trainer.step_per_collect=10"
    for settings_ in (
        "seed=0",
        "seed=1 engine.threads=2",
        "policy.gamma=0.5",
        "+env.kwargs.length=3",
    ):
        train(quick, "policy=ppo", settings_)
    train(quick, "policy=dqn wrapper=[time_limit] wrapper.time_limit.max_episode_steps=4")
    assert [(r["env"], r["method"], r["seeds"], r["final_return"]) for r in rows("outputs")] == [
        ("toys:Counter", "ppo gamma=0.5", "1", "10.0"),
        ("toys:Counter", "ppo gamma=0.99", "2", "10.0"),
        ("toys:Counter", "dqn wrapper=[time_limit]", "1", "4.0"),
        ("toys:Counter length=3", "ppo", "1", "3.0"),
    ]
    script = (
        "import sys; from runner.cli.main import main; "
        "sys.exit(main('report outputs --output a.html'.split()) or 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "toys:Counter ppo gamma=0.99 2 20 10.0 [10.0, 10.0]" in " ".join(printed.split())


def test_only_finished_runs_count_and_each_seed_counts_once():
    make_run("runs/a", [0, 9, 4], seed=0)
    make_run("runs/b", [0, 1, 2, 3, 8], seed=1)
    make_run("runs/failed", [0, 1000], seed=2, status="failed")
    make_run("runs/killed", [], seed=3, status="running")
    make_run("runs/alone", [0, 5], policy="dqn", status="failed")
    make_run("runs/untested", [None, None], policy="sac")
    shutil.copytree("runs/a", "runs/copy")
    (make_run("runs/damaged", [0, 1000], seed=4) / "metrics.jsonl").write_text("{}")
    ppo, dqn, sac = rows()
    t = 12.7062  # Student's, for one degree of freedom
    assert list(map(float, list(ppo.values())[2:])) == pytest.approx(
        [2, 200, 400, 6, 6 - 2 * t, 6 + 2 * t, 8.5, 8.5 - t / 2, 8.5 + t / 2, 2, 0], abs=1e-4
    )
    assert (dqn["seeds"], dqn["final_return"], dqn["unfinished"]) == ("0", "", "1")
    assert (sac["seeds"], sac["final_return"]) == ("1", "")
    notes = " ".join(of_tests(study()).notes)
    for text in (
        "runs/damaged cannot be read",
        "1 run with the settings and the seed of another",
        "3 unfinished runs (2 failed, 1 interrupted)",
        "1 run without tests",
        "stopped earlier",
    ):
        assert text in notes
    group = study().groups[0]
    both, longer, failed = lines_of(group, TEST, "steps")
    assert (both.x.tolist(), both.y.value.tolist()) == ([0, 100, 200], [0, 5, 3])
    assert (longer.x.tolist(), longer.y.value.tolist()) == ([200, 300, 400], [3, 3, 8])
    assert (longer.y.low, failed.kind, failed.y.value.tolist()) == (None, "unfinished", [0, 1000])
    assert lines_of(group, TEST, "time")[0].x.tolist() == [0, 2, 4]
    for name in ("a.html", "a.png"):
        write_report([Path("runs")], Path(name))


def test_a_method_with_a_preset_for_each_env_is_one_method_across_envs():
    for seed in range(2):
        make_run(f"runs/a{seed}", [0, 10], env="A", seed=seed, untyped={"lr": 1})
        make_run(f"runs/b{seed}", [-8, -4], env="B", seed=seed, untyped={"lr": 2})
        make_run(f"runs/c{seed}", [0, 5], env="A", seed=seed, policy="dqn")
        make_run(f"runs/d{seed}", [-8, 0], env="B", seed=seed, policy="dqn")
    make_run("runs/e", [0, 1], env="A", policy="sac")
    assert labels() == {"A": ["dqn", "ppo", "sac"], "B": ["dqn", "ppo"]}
    comparison = Comparison(study())
    assert comparison.scales == {"A": (0, 10), "B": (-8, 0)}
    assert {name: each.value for name, each in comparison.means.items()} == {
        "dqn": 0.75,
        "ppo": 0.75,
    }
    assert [each.value for each in comparison.improvements.values()] == [0.5]
    assert comparison.notes == ["Left out, for want of results on every env: sac."]


def two_methods():
    for seed in range(2):
        make_run(f"runs/a{seed}", [0, 10 + seed], env="A", seed=seed, untyped={"lr": 1})
        make_run(f"runs/b{seed}", [0, 50], env="B", seed=seed, untyped={"lr": 2})
        make_run(f"runs/c{seed}", [0, 2], env="A", seed=seed, policy="dqn")
        make_run(f"runs/d{seed}", [0, 60 + seed], env="B", seed=seed, policy="dqn")


@pytest.mark.parametrize(
    "third", [{"policy": "sac"}, {"lr": 3}, {"policy": "dqn", "seed": 2, "status": "failed"}]
)
def test_what_is_left_out_changes_nothing_across_envs(third):
    two_methods()
    before = Comparison(study())
    make_run("runs/third", [0, -2000], env="A", **third)
    after = Comparison(study())
    assert list(before.means) == ["ppo", "dqn"]
    assert (after.scales, after.means) == (before.scales, before.means)


def test_reference_scores_set_the_scale():
    two_methods()
    scaled = Comparison(Report(read_folders([Path("runs")]), references={"A": (2, 4)}))
    assert scaled.scales == {"A": (2, 4), "B": (0, 61)}
    assert scaled.means["ppo"].value == pytest.approx((50 / 61 + 4) / 2)
    assert (scaled.thresholds[-1], scaled.notes[0][-2:]) == (4.5, "B.")
    main(["runs", "--reference", "A=-2,4", "--reference=B=0,1e3", "--output", "a.html"])
    assert "the reference scores that were given" in Path("a.html").read_text()


def test_a_final_return_that_was_selected_or_is_not_finite_is_marked(capsys):
    goal = {"sections": {"trainer": {"stop_return": 5}}}
    make_run("runs/lucky", [0, 6], **goal)
    make_run("runs/short", [0, 3, 4], policy="dqn", **goal)
    make_run("runs/nan", [0, 9, float("nan")], policy="dqn", seed=1, **goal)
    assert [(r["final_return"], r["stopped_at_goal"]) for r in rows()] == [
        ("6.0", "1"),
        ("4.0", "0"),
    ]
    main(["runs"])
    printed = capsys.readouterr().out
    assert ("6.00*" in printed, "4.00*" in printed) == (True, False)
    assert "1 run whose last test is not finite (runs/nan)" in printed


def test_a_label_has_only_what_differs_on_its_env():
    for env, policy, count in [("A", "ppo", 4), ("A", "dqn", 1), ("B", "ppo", 8), ("B", "dqn", 8)]:
        make_run(f"runs/{env}{policy}", [0, 1], env=env, policy=policy, width=count)
    assert labels() == {"A": ["dqn width=1", "ppo width=4"], "B": ["dqn", "ppo"]}
    assert set(Comparison(study()).means) == {"dqn", "ppo"}


@pytest.mark.parametrize("sweep", ["", "-m hydra.sweep.dir=outputs/sweep"])
@pytest.mark.slow
def test_a_saved_config_gives_further_seeds_of_the_same_method(sweep):
    words = "env=CartPole-v1 policy=ppo trainer.total_steps=8 trainer.episode_per_test=1 tracker=[]"
    first = runner.run(words.split()).path
    cli(f"--config-path {first} tracker=[] seed={'2,3' if sweep else 1}", sweep)
    assert [(r["method"], r["seeds"]) for r in rows("outputs")] == [("ppo", "3" if sweep else "2")]
    assert len(list(first.parent.iterdir())) == (1 if sweep else 2)


def test_each_dataset_is_a_task_of_its_own():
    for name in ("expert", "medium"):
        make_run(f"runs/{name}", [0, 1], policy="bc", sections={"dataset": f"/data/{name}.hdf5"})
    assert list(labels()) == ["Maze-v0 dataset=expert.hdf5", "Maze-v0 dataset=medium.hdf5"]
    assert study().tasks[0].x_title("steps") == "gradient steps"
    make_run("envless", [None, None], env=None, sections={"dataset": "/data/robot.hdf5"})
    assert list(labels("envless")) == ["dataset=robot.hdf5"]


KEYS = st.sampled_from(["policy.a", "policy.b", "policy.c", "trainer.a", "wrapper.w.a", "env.a"])


@settings(max_examples=100)
@given(st.lists(st.tuples(st.dictionaries(KEYS, st.sampled_from("12")), st.sets(KEYS)), min_size=1))
def test_different_settings_never_share_a_row_or_a_name(cases):
    runs = [
        LoggedRun("", "ppo on E", "finished", 0, {"env.id": "E", **own}, list(typed), None, {})
        for own, typed in cases
    ]
    names = [(task.name, g.label) for task in Report(Found(runs)).tasks for g in task.groups]
    assert len(names) == len(set(names)) == len({frozenset(own.items()) for own, _ in cases})


@pytest.mark.slow
def test_names_stay_text_in_every_file():
    make_run("runs/a", [0, 2], policy="=1+1", env="@SUM(A1)")
    make_run("runs/b", [0, -1], policy="_<b>|$\\x$", env="@SUM(A1)")
    first, second = rows()
    assert (first["env"], first["method"], second["final_return"]) == ("'@SUM(A1)", "'=1+1", "-1.0")
    main(["runs", *(f"--output=out/a.{kind}" for kind in ("md", "svg", "png", "pdf"))])
    assert (
        r"| @SUM(A1) | \_\<b\>\|\$\\x\$ | 1 | 100 | -1.00 | 0.0 |" in Path("out/a.md").read_text()
    )
    assert ElementTree.parse("out/a.svg").getroot().tag.endswith("svg")
    assert "$\\x$ (1 seed)" in Path("out/a.svg").read_text()
    assert Path("out/a.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/a.pdf").read_bytes().startswith(b"%PDF")
    main(["runs", *(f"--output={file}" for file in [*Path("out").iterdir(), "table.csv"])])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name runs"),
        ("empty", "empty holds no runs"),
        ("nowhere", "does not exist"),
        ("broken", "no runs to report on. broken cannot be read"),
        ("runs --output a.docx", "ends in .csv, .html"),
        ("runs --output mine.md", "exists, and is not a report"),
        ("runs --metric loss/none", "No run has logged loss/none"),
        ("runs --reference Maze-v0=3", "should be ENV=LOW,HIGH"),
        ("runs --reference Maze-v1=0,1", "no run is on Maze-v1. Did you mean Maze-v0"),
        ("--experiment runner", "no MLflow store"),
    ],
)
def test_a_mistake_gets_a_message(words, message):
    make_run("runs/a", [0, 1])
    (make_run("broken", [0, 1]) / "run.json").write_text("[")
    Path("empty").mkdir()
    Path("mine.md").write_text("my notes")
    with pytest.raises(UsageError, match=message):
        main(words.split())
    assert Path("mine.md").read_text() == "my notes"


@pytest.fixture(scope="module")
def browser():
    with chromium(loopback=False) as opened:
        yield opened


@pytest.fixture
def open_report(browser):
    """Also fails the test if the page has an error, or asks for anything but itself."""
    page, faults, file = browser.new_page(), [], Path("report.html").absolute()
    page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: line.type != "error" or faults.append(line.text))

    def open_():
        write_report([Path("runs")], file)
        page.goto(file.as_uri())
        return page

    yield open_
    page.close()
    assert not faults


@pytest.mark.slow
def test_the_page_draws_toggles_and_needs_no_network(open_report):
    make_study("runs", envs=2, methods=2, seeds=3, tests=5)
    make_run("runs/<script>", [0, 1], policy=MARKUP, env="Maze-v1")
    page = open_report()
    expect(page.locator(".plot.js-plotly-plot")).to_have_count(5)
    plot = page.locator("#curves-0")
    traces = plot.locator(".scatterlayer .trace")
    expect(traces).to_have_count(4)  # a band and a line for each method
    expect(plot.locator(".legendtext")).to_have_text(
        ["ppo lr=0.002 (3 seeds)", "ppo lr=0.001 (3 seeds)"]
    )
    plot.locator(".legendtoggle").first.click()
    expect(traces).to_have_count(2)
    page.get_by_label("time").check()
    expect(plot.locator(".xtitle")).to_have_text("seconds of training")
    expect(traces).to_have_count(2)
    assert plot.evaluate("plot => plot.data[1].x") == [0, 2, 4, 6, 8]

    expect(page.locator("#returns")).to_contain_text(MARKUP)
    expect(page.locator("#runs")).to_contain_text("runs/<script>")
    expect(page.locator("#curves-1 .legendtext").last).to_contain_text("</script><script>")
    assert (page.evaluate("window.ran"), page.locator(".legend a, td a").count()) == (None, 0)


@pytest.mark.slow
def test_the_wide_band_of_two_seeds_does_not_flatten_the_curves(open_report):
    make_run("runs/0", [0, 100], seed=0)
    make_run("runs/1", [0, 20], seed=1)
    plot = open_report().locator("#curves-0")
    expect(plot.locator(".scatterlayer .trace")).to_have_count(2)
    assert plot.evaluate("plot => plot.layout.yaxis.range") == pytest.approx([-15, 115])
    write_report([Path("runs")], Path("curves.svg"))
    drawn = Path("curves.svg").read_text()
    assert ("<!-- 80 -->" in drawn, "<!-- 400 -->" in drawn) == (True, False)


@pytest.mark.slow
def test_a_page_of_500_runs_draws_only_what_can_be_read(open_report):
    make_study("runs", envs=10, methods=25, seeds=2, tests=3)
    page = open_report()
    expect(page.locator("#returns tr")).to_have_count(251)
    expect(page.locator("#curves-0 .scatterlayer .trace")).to_have_count(20)
    expect(page.locator("#curves-0 .legendtext")).to_have_count(25)
    expect(page.locator("#profiles .trace")).to_have_count(0)
    page.locator("#profiles").scroll_into_view_if_needed()
    expect(page.locator("#profiles .scatterlayer .trace")).to_have_count(20)
    assert page.locator("#diagnostics figure").count() <= 10


@pytest.mark.slow
def test_the_page_has_each_run_s_diagnostics_and_the_kept_scores(open_report):
    make_run("runs/a", [0, 1, 2], logged={"diagnostics/grad_norm": [None, 5, 7], "mine": [1, 1, 1]})
    make_run("runs/b", [0, 1], seed=1, status="failed", logged={f"loss/{MARKUP}": [None, 3]})
    make_run("runs/old", [0, 0], policy="dqn")
    add_evaluation("runs/a", 42, split=MARKUP)
    page = open_report()
    expect(page.locator("#scores tr").last).to_contain_text(f"split={MARKUP}")
    page.locator("#diagnostics").scroll_into_view_if_needed()
    titles, returns = page.locator("#diagnostics b"), ["test/return", "train/return"]
    expect(titles).to_have_text([*returns, "diagnostics/grad_norm", f"loss/{MARKUP}"])
    expect(page.locator("#key li")).to_have_text(["seed 0 (runs/a)", "seed 1 (runs/b), failed"])
    norms = page.locator("#diagnostics .js-plotly-plot").nth(2)
    assert norms.evaluate("plot => plot.data.map(d => [d.x, d.y])") == [[[100, 200], [5, 7]]]
    page.locator("#run").select_option(label="seed 1")
    expect(titles).to_have_text([*returns, f"loss/{MARKUP}"])
    page.locator("#method").select_option(label="dqn")
    expect(titles).to_have_text(returns)
    assert page.evaluate("window.ran") is None
