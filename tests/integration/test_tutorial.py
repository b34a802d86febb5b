"""Runs the tutorial's own commands with small budgets, and checks what they come to."""

import contextlib
import csv
import importlib
import io
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import curve, report

from runner.cli.main import main

ROOT = Path(__file__).parents[2]
PROJECT = ROOT / "examples/battery"
PAGE = (ROOT / "docs/tutorial.md").read_text()
PROFIT = "test/info/profit"
TRIALS = 3
# So few trials would find good values only by luck, so they search near the full study's best.
NEAR = "policy.lr=interval(1e-3,3e-3) policy.gae_lambda=interval(0.3,0.5)"
BUDGETS = {
    "outputs/first": "trainer.total_steps=2000",
    "outputs/tuning": f"trainer.total_steps=2000 hydra.sweeper.n_trials={TRIALS} {NEAR}",
    "outputs/final": "trainer.total_steps=4e4 trainer.step_per_epoch=2e4",
}


def follow(words):
    match words:
        case ["python", "-m", "runner", *rest]:
            if folder := re.search(r"hydra\.\w+\.dir=(\S+)", " ".join(rest)):
                rest = [word for word in rest if not re.search("n_trials|interval", word)]
                rest += [*BUDGETS[folder[1]].split(), "tracker=[]", "device=cpu"]
            assert main(rest) == 0, words
        case ["python", script]:
            print(subprocess.check_output([sys.executable, script], text=True))
        case ["cp", source, target]:
            shutil.copy(source, target)
        case _:
            assert words[0] in ("pip", "cd"), words


def printed_by(action, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        action(*arguments)
    return printed.getvalue()


@pytest.mark.slow
def test_the_study_beats_the_timetable_on_the_test_days(monkeypatch):
    leftovers = shutil.ignore_patterns("outputs", "prices.csv", "tuned.yaml")
    shutil.copytree(PROJECT, ".", ignore=leftovers, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    lines = re.findall(r"(?m)^\$ (.*)", PAGE.replace("\\\n", ""))
    printed = {line: printed_by(follow, shlex.split(line)) for line in lines}
    baselines = printed["python battery.py"]
    assert baselines.strip() in PAGE

    # The tuning chose the trial with the highest mean profit, and the final runs have its values.
    trials = [[Path(f"outputs/tuning/{2 * n + k}") for k in (0, 1)] for n in range(TRIALS)]
    chosen = max(trials, key=lambda runs: sum(curve(run, PROFIT)[-1][1] for run in runs))
    finals = [Path(f"outputs/final/{job}") for job in range(6)]
    tuned, *configs = (yaml.safe_load((r / "config.yaml").read_text()) for r in chosen[:1] + finals)
    assert all(config["policy"] == tuned["policy"] for config in configs)

    scores = {}
    for run, config in zip(finals, configs, strict=True):
        assert config["env"]["kwargs"]["split"] == "train"
        assert config["test_env"]["kwargs"]["split"] == "val"
        assert report(run)["best_score"] == max(value for _, value in curve(run, PROFIT))
        wears = [value for _, value in curve(run, "curriculum/wear")]
        assert wears == sorted(wears)
        assert wears[-1] == 50
        (kept,) = run.glob("evaluations/*.json")
        profits = json.loads(kept.read_text())["info"]["profit"]
        assert len(profits) == 100
        label = "PPO, curriculum" if wears[0] < 10 else "PPO"
        scores.setdefault(label, {})[config["seed"]] = np.mean(profits)

    timetable = float(re.search(r"(?m)^test +100 +(\S+)", baselines)[1])
    table = list(csv.DictReader(Path("outputs/table.csv").read_text().splitlines()))
    assert [row["method"] for row in table] == ["PPO, curriculum", "PPO"]
    for row in table:
        by_seed = scores[row["method"]]
        assert (set(by_seed), row["seeds"], row["metric"]) == ({0, 1, 2}, "3", PROFIT)
        assert float(row["mean"]) == pytest.approx(np.mean(list(by_seed.values())))
        assert float(row["mean"]) > timetable
        assert f"{float(row['mean']):.1f}" in Path("outputs/table.tex").read_text()

    listed = re.findall(r"outputs/final/\d", next(printed[x] for x in lines if " runs " in x))
    assert Path(listed[0]) == max(finals, key=lambda run: report(run)["best_score"])

    # The exported file, played by the page's own loop, earns what `evaluate` said of its run.
    snippet = re.findall(r"(?s)```python\n(.*?)```", PAGE)[-1]
    earned = float(printed_by(exec, snippet, {}).split()[0])
    assert earned == pytest.approx(scores["PPO"][0], abs=0.5)
    for picture in re.findall(r"\(tutorial-(\w+\.png)\)", PAGE):
        assert Path("outputs", picture).read_bytes().startswith(b"\x89PNG")


def test_the_page_shows_the_project_s_own_files():
    shown = re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", PAGE)
    assert {name: (PROJECT / name).read_text() for name, _ in shown} == dict(shown) != {}
    assert re.search(r"(?s)```python\n(.*?)```", PAGE)[1] in (PROJECT / "battery.py").read_text()


def test_the_baselines_are_optimal_and_earn_what_the_env_pays(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    battery = importlib.import_module("battery")
    days = battery.make_prices()
    plans = np.array(list(itertools.product((-1, 0, 1), repeat=8)))
    plans = plans[np.isin(plans.cumsum(axis=1), range(battery.CAPACITY + 1)).all(axis=1)]
    for hours in days[:5, 13:21]:
        best = max(battery.mean_profit(hours, plan) for plan in plans)
        assert battery.mean_profit(hours, battery.best_orders(hours)) == pytest.approx(best)

    np.savetxt("prices.csv", days, delimiter=",", header="hours")
    env = battery.Battery("prices.csv", "test")
    for day in days[700:]:
        env.reset()
        orders = battery.best_orders(day)
        *_, ended, _, info = [env.step(order) for order in orders][-1]
        assert (ended, info["profit"]) == (True, pytest.approx(battery.mean_profit(day, orders)))
    with pytest.raises(StopIteration):
        env.reset()
