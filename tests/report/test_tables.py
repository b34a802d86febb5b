"""The tables by any metric, the table of kept scores, and what a paper needs of them."""

import csv
from pathlib import Path

import numpy as np
import optuna
import pytest
from made_up_runs import add_evaluation, make_run

from runner import UsageError
from runner.cli.commands.report import main
from runner.report import diagnostics
from runner.report.grouping import Report
from runner.report.sources import read_folders

COST = "test/info/cost"
BY_COST = {"trainer": {"best_metric": COST, "best_mode": "min"}}


@pytest.fixture
def report(capsys):
    """Returns the CSV's rows, and what was printed."""

    def run(*words):
        capsys.readouterr()
        main(["runs", "--output", "table.csv", *words])
        with open("table.csv", newline="") as file:
            return list(csv.DictReader(file)), " ".join(capsys.readouterr().out.split())

    return run


def columns(rows, names):
    return [tuple(row[name] for name in names.split()) for row in rows]


def test_best_is_at_the_checkpoint_that_the_run_s_own_metric_chose(report):
    make_run("runs/a", [0, 5, 9, 7], logged={COST: [8, 2, 6, 4]}, sections=BY_COST)
    make_run("runs/b", [0, 1, 2, 3], logged={COST: [8, 7, 1, 3]}, sections=BY_COST, policy="dqn")
    rows, printed = report()
    assert columns(rows, "method final_return best_return metric metric_final metric_best") == [
        ("dqn", "3.0", "2.0", COST, "3.0", "1.0"),
        ("ppo", "7.0", "5.0", COST, "4.0", "2.0"),
    ]
    assert "final cost best cost Maze-v0 dqn 1 300 3.00 1.00" in printed
    assert "Best is its lowest" in printed
    rows, printed = report("--metric", "test/return")
    assert "final return return at best Maze-v0 ppo 1 300 7.00 5.00" in printed
    assert f"Best is the checkpoint with its lowest {COST}" in printed
    assert "metric" not in rows[0]


def test_a_metric_that_chose_nothing_is_read_at_the_best_return_and_gaps_are_named(report):
    make_run("runs/a", [0, 9, 7], logged={COST: [1, 2, 3]})
    make_run("runs/b", [0, 1, 2], logged={COST: [5, 5, None]}, seed=1)
    rows, printed = report("--metric", COST)
    assert columns(rows, "seeds metric_seeds metric_final metric_best") == [
        ("2", "1", "3.0", "2.0")
    ]
    assert "ppo 1 of 2 200 3.00 2.00" in printed
    assert f"for want of a final {COST}: runs/b" in printed
    with pytest.raises(UsageError, match=f"Did you mean {COST}"):
        report("--metric", "cost")


def test_runs_with_other_test_envs_are_on_another_env(report):
    env = {"id": "M", "kwargs": {"split": "train", "noise": 1}, "max_episode_steps": 9}
    for seed, sections in enumerate(
        [
            {},
            {"test_env": {"id": "M", "kwargs": {"split": "train"}}},
            {"test_env": {"kwargs": {"split": "val"}}},
            {"test_env": {"kwargs": {"noise": None}}},
            {"test_env": {"max_episode_steps": None}},
            {"test_env": {"id": "N", "kwargs": {"split": "train"}}},
            {"wrapper": {"fog": {"_target_": "Fog", "test_only": True}}},
        ]
    ):
        make_run(f"runs/{seed}", [0, 1], seed=seed, sections={"env": env} | sections)
    assert columns(report()[0], "env method seeds") == [
        ("M", "ppo", "2"),
        ("M (tested on N)", "ppo", "1"),
        ("M (tested on fog=Fog)", "ppo", "1"),
        ("M (tested on max_episode_steps=null)", "ppo", "1"),
        ("M (tested on noise=null)", "ppo", "1"),
        ("M (tested on split=val)", "ppo", "1"),
    ]


@pytest.mark.parametrize("name", ["test_only", "train_only"])
def test_an_env_s_argument_is_not_taken_for_a_wrapper_s_flag(name, report):
    for seed, value in enumerate([False, True]):
        env = {"id": "M", "kwargs": {name: value}}
        make_run(f"runs/{seed}", [0, 1], seed=seed, sections={"env": env})
    add_evaluation("runs/0", 1, **{name: True})
    add_evaluation("runs/1", 2, split="val")
    add_evaluation("runs/1", 3, split="test")

    assert columns(report()[0], "env seeds") == [(f"M {name}=false", "1"), (f"M {name}=true", "1")]
    assert columns(report("--evaluations")[0], "evaluated_on mean") == [
        (f"{name}=true", "1.0"),
        ("split=test", "3.0"),
        ("split=val", "2.0"),
    ]


def test_kept_scores_are_pooled_only_if_alike_and_current(report):
    for seed in range(6):
        status = "failed" if seed == 5 else "finished"
        make_run(f"runs/{seed}", [0, 1], seed=seed, status=status)
    with pytest.raises(UsageError, match="No run has been evaluated"):
        report("--evaluations")
    for seed, score in {0: 10, 1: 20, 2: 1000, 4: float("nan"), 5: 1000}.items():
        add_evaluation(f"runs/{seed}", score, split="test", metrics={COST: score / 10})
    add_evaluation("runs/0", 1000, split="test", episodes=1)  # a quick look
    add_evaluation("runs/0", 7)
    add_evaluation("runs/3", 1000, split="test").write_text("{")
    Path("runs/2/checkpoints/best.npz").write_text("the agent after a resume")
    rows, printed = report("--evaluations")
    assert columns(rows, "evaluated_on seeds mean left_out") == [
        ("split=test", "2", "15.0", "4"),
        ("the training env", "1", "7.0", "5"),
    ]
    assert float(rows[0]["high"]) == pytest.approx(15 + 5 * 12.7062)
    for text in (
        "1 failed, 1 not evaluated, 1 not finite, 1 outdated",
        "Not evaluated on split=test: runs/3.",
        "the best agent has changed: runs/2.",
        "runs/3/evaluations/step-100-",
    ):
        assert text in printed
    rows, _ = report("--evaluations", "split=test", "--metric", COST)
    assert columns(rows, "metric mean") == [(COST, "1.5")]
    rows, printed = report()
    assert ("final_return" in rows[0], "split=test 2 2 15.0" in printed) == (True, True)
    with pytest.raises(UsageError, match="There are: split=test; the training env"):
        report("--evaluations", "split=val")
    with pytest.raises(UsageError, match="No evaluation has train/return"):
        report("--evaluations", "--metric", "train/return")


def test_a_study_s_trials_keep_their_seeds_together_and_its_choice_is_named(report):
    pruner = {"callbacks": {"pruner": {"_target_": "runner.config.sweeps.Pruner", "bars": [1]}}}
    Path("runs").mkdir()
    Path("runs/sweep.json").write_text("{}")
    study = optuna.create_study(storage="sqlite:///runs/study.db", direction="minimize")
    for number, (state, cost, seeds) in enumerate(
        [("COMPLETE", 5, 2), ("PRUNED", 0, 1), ("COMPLETE", 3, 2)]
    ):
        names = [f"{number}-{seed}" for seed in range(seeds)]
        for seed, name in enumerate(names):
            sections = BY_COST | ({} if seed else pruner)
            make_run(
                f"runs/{name}", [1], seed=seed, lr=number, logged={COST: [cost]}, sections=sections
            )
            add_evaluation(f"runs/{name}", 1, split="test", metrics={COST: number})
        state = optuna.trial.TrialState[state]
        study.add_trial(
            optuna.trial.create_trial(state=state, value=cost, user_attrs={"runs": names})
        )
    rows, printed = report("--evaluations")
    assert columns(rows, "method seeds mean") == [
        ("ppo lr=2", "2", "2.0"),
        ("ppo lr=0", "2", "0.0"),
    ]
    assert "best trial is 2: ppo lr=2." in printed
    assert "as pruned: runs/1-0." in printed


def test_labels_rename_and_order_and_never_merge(report):
    for env in "AB":
        for name, score, settings in (
            ("p", 3, {"lr": 1}),
            ("q", 2, {"lr": 2}),
            ("r", 1, {"policy": "dqn"}),
        ):
            add_evaluation(make_run(f"runs/{env}{name}", [0, score], env=env, **settings), 1, g=2)
    labels = [f"--label={each}" for each in ("B=Maze", "dqn", "ppo lr=2=PPO (a=b)", "g=2=heavy")]
    labels.append("--label=test/return=gold")
    expected = [(env, each) for env in ("Maze", "A") for each in ("dqn", "PPO (a=b)", "ppo lr=1")]
    assert columns(report(*labels, "--output", "with.svg")[0], "env method") == expected
    rows, printed = report(
        *labels, "--evaluations", "g=2", "--no-caption", "--output", "without.svg"
    )
    assert columns(rows, "env method evaluated_on") == [(*each, "heavy") for each in expected]
    captioned, bare = Path("with.svg").read_text(), Path("without.svg").read_text()
    assert ("Means over seeds" in captioned, "Means over seeds" in bare) == (True, False)
    assert ("episodes gold" in printed, "<!-- gold -->" in bare) == (True, True)
    assert bare.index("dqn (1 seed)") < bare.index("PPO (a=b) (1 seed)") < bare.index("ppo lr=1")
    for label, message in (("dqn=ppo lr=1", "would be called"), ("dqm=DQN", "Did you mean dqn")):
        with pytest.raises(UsageError, match=message):
            report("--label", label)


def test_latex_keeps_names_as_text(report):
    make_run("runs/a", [0, -2], policy=r"\input{x}$&#^_%~<>|--", env="[A]")
    make_run("runs/b", [0, 6], env="*B", sections={"trainer": {"stop_return": 5}})
    (make_run("runs/c\n\\bad", [0]) / "run.json").write_text("[")
    for _ in range(2):  # an earlier table is replaced
        report("--output", "table.tex")
    lines = Path("table.tex").read_text().splitlines()
    assert [line for line in lines if not line.startswith("%")] == [
        r"\begin{tabular}{llrrrr}",
        r"\toprule",
        r"env & method & seeds & steps & final return & best return \\",
        r"\midrule",
        r"{*}B & ppo & 1 & 100 & 6.00$^*$ & 6.00 \\",
        r"\midrule",
        r"{[}A{]} & \textbackslash{}input\{x\}\$\&\#\textasciicircum{}\_\%\textasciitilde{}"
        r"\textless{}\textgreater{}\textbar{}-{}- & 1 & 100 & $-$2.00 & 0.0 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_diagnostics_stay_within_the_page_s_budget_and_keep_a_spike(monkeypatch):
    values = np.zeros(1000)
    values[501] = 100
    for seed in range(3):
        make_run(f"runs/{seed}", [0] * 1000, seed=seed, logged={"loss/q": values.tolist()})
    monkeypatch.setattr(diagnostics, "_ALL_POINTS", 900)
    data = diagnostics.for_page(Report(read_folders([Path("runs")], page=True)))
    lines = [line for run in data["groups"][0]["runs"] for line in run["lines"].values()]
    assert sum(len(values) for _, values in lines) == 900
    steps, losses = lines[data["names"].index("loss/q")]
    assert (data["steps"][steps][np.argmax(losses)], max(losses)) == (50_900, 10)


def test_a_study_s_long_numbers_are_cut_unless_that_would_make_two_alike(report):
    for name, (env, lr) in enumerate(
        [("A", 1 / 3e4), ("A", 2 / 3), ("B", 1 / 3), ("B", 1 / 3.001)]
    ):
        make_run(f"runs/{name}", [0, -name], env=env, lr=lr)
    rows, printed = report("--label", "ppo lr=0.667=wild")
    assert [row["method"] for row in rows[:2]] == ["wild", f"ppo lr={1 / 3e4}"]
    assert ("A ppo lr=3.33e-05 1" in printed, f"B ppo lr={1 / 3} 1" in printed) == (True, True)
