"""Tuning on an env whose return is known: it pays `reward` for each of ten steps."""

import json
import shutil
import statistics
from pathlib import Path

import optuna
import pytest
import yaml
from helpers import cli, curve, report, words
from hydra.core.override_parser.overrides_parser import OverridesParser
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from sweeping import HOLD, TINY, held, hold_after, started, sweep, wait_for

import runner
from runner.config.compose import compose
from runner.launch.command_line import run_hydra
from runner.sweeps.experiment import as_experiment
from runner.sweeps.space import SearchSpace

STUDY = (
    f"-m hydra/sweeper=optuna {TINY.replace('Bandit', 'Counter')} {HOLD} seed=0,1 "
    "+env.kwargs.reward=tag(log,interval(0.1,10)) hydra.sweeper.n_trials=6 "
    "hydra.sweeper.n_startup_trials=2 hydra.sweeper.n_jobs=2"
)


def trials(folder):
    return optuna.load_study(study_name="runner", storage=f"sqlite:///{folder}/study.db").trials


def outline(folder):
    return [(t.state, t.params, t.value, t.intermediate_values) for t in trials(folder)]


@pytest.mark.slow
def test_a_study_prunes_finds_the_best_and_resumes_to_the_same_trials(capfd):
    sweep(STUDY, "hydra.sweep.dir=straight")
    done = trials("straight")
    for trial in done:
        worth, runs = 10 * trial.params["env.kwargs.reward"], trial.user_attrs["runs"]
        earlier = [t.value for t in done[: trial.number // 2 * 2] if t.state.name == "COMPLETE"]
        behind = bool(earlier) and worth < statistics.median(earlier)
        assert trial.value == pytest.approx(worth)
        assert trial.state.name == ("PRUNED" if behind else "COMPLETE")
        steps = [report(f"straight/{run}")["env_steps"] for run in runs]
        assert steps == ([20] if behind else [40, 40])
    assert {trial.state.name for trial in done[2:]} == {"PRUNED", "COMPLETE"}
    listed = json.loads(cli("runs straight status=pruned --json").stdout)
    pruned = [t.user_attrs["runs"][0] for t in done if t.state.name == "PRUNED"]
    assert sorted(Path(run["folder"]).name for run in listed) == sorted(pruned)

    best = max(done, key=lambda trial: trial.value)
    Path("conf/experiment").mkdir(parents=True)
    shutil.copy("straight/best.yaml", "conf/experiment/tuned.yaml")
    tuned = compose(["experiment=tuned"]).config
    assert tuned["env"]["kwargs"] == {"reward": best.params["env.kwargs.reward"]}
    assert (tuned["env"]["id"], tuned["trainer"]["total_steps"]) == ("toys:Counter", 40)

    hold_after(5)
    with started(STUDY, "hydra.sweeper.n_trials=5 hydra.sweep.dir=killed") as process:
        wait_for(lambda: held("killed"), process)
    Path("hold").unlink()
    assert 2 <= len(trials("killed")) < 5
    sweep("resume=killed hydra.sweeper.n_trials=6")
    assert outline("killed") == outline("straight")
    run = held("killed")[0]
    assert curve(run, "loss/policy") == curve(f"straight/{run.name}", "loss/policy")

    sweep("resume=killed trainer.total_steps=80", status=2)
    assert "cannot change in a study" in capfd.readouterr().err
    Path("conf/collector").mkdir()
    Path("conf/collector/sync.yaml").write_text("num_envs: 3")
    sweep("resume=killed hydra.sweeper.n_trials=7", status=2)
    assert "config files have changed" in capfd.readouterr().err


@pytest.mark.slow
def test_a_trial_is_the_mean_of_its_seeds_last_tests_and_a_failed_one_ends_no_study():
    space = "seed=0,1,2 policy.gamma=0.9,99 trainer.episode_per_test=9 hydra.sweeper.n_trials=4"
    sweep("-m hydra/sweeper=optuna", TINY, space, "hydra.sweep.dir=a?%20")
    Path("a?%20").rename("study")
    done = trials("study")
    outcomes = {(trial.params["policy.gamma"], trial.state.name) for trial in done}
    assert outcomes == {("0.9", "COMPLETE"), ("99", "FAIL")}
    trial = next(trial for trial in done if trial.value is not None)
    lasts = [curve(f"study/{run}", "test/return")[-1][1] for run in trial.user_attrs["runs"]]
    assert len(set(lasts)) > 1
    assert trial.value == pytest.approx(sum(lasts) / 3)


@pytest.mark.parametrize(
    ("text", "distribution"),
    [
        ("interval(0,1)", FloatDistribution(0, 1)),
        ("tag(log,interval(1e-5,1))", FloatDistribution(1e-5, 1, log=True)),
        ("int(interval(1,8))", IntDistribution(1, 8)),
        ("tag(log,int(interval(1,8)))", IntDistribution(1, 8, log=True)),
        ("range(2,10,2)", IntDistribution(2, 8, step=2)),
        ("range(9,0,-3)", IntDistribution(3, 9, step=3)),
        ("choice([8],[8,8])", CategoricalDistribution(["[8,8]", "[8]"])),
        ("shuffle(b,a)", CategoricalDistribution(["a", "b"])),
    ],
)
def test_hydras_syntax_is_the_search_space(text, distribution):
    space = SearchSpace(OverridesParser.create().parse_overrides([f"key={text}"]))
    assert space.distributions == {"key": distribution}


@pytest.mark.parametrize(
    "overrides",
    [
        "env=Pendulum-v1 policy=sac policy.lr=3e-05 policy.hidden_sizes=[8,8] tracker=[]",
        "env=ALE/Pong-v5 policy=dqn ~preset wrapper=[time_limit] +env.kwargs={a:'1e3',b:no}",
        "experiment=base policy=ppo policy.gamma=0.1 trainer.total_steps=1e3",
        "env=CartPole-v1 policy=dqn trainer=offline ~preset ~buffer dataset=a.hdf5",
    ],
)
@pytest.mark.slow
def test_the_experiment_file_composes_to_what_the_overrides_do(overrides):
    Path("conf/experiment").mkdir(parents=True)
    base = [{"override /env": "Acrobot-v1"}, {"override /policy": "dqn"}, "_self_"]
    content = {"defaults": base, "policy": {"gamma": 0.5, "lr": 0.25}}
    Path("conf/experiment/base.yaml").write_text(yaml.safe_dump(content))
    loader = run_hydra(["-m"], print).loader
    Path("conf/experiment/tuned.yaml").write_text(as_experiment(words(overrides), loader, "Tuned."))
    assert compose(["experiment=tuned"]).config == compose(words(overrides)).config


@pytest.mark.parametrize(
    "defaults",
    [
        ["common", {"override /policy": "dqn"}, {"override /env": "Acrobot-v1"}, "_self_"],
        ["common", {"override /hydra/sweeper": "optuna"}, {"override /collector": "subprocess"}],
        [{"/extra": "one"}, "common"],
    ],
)
@pytest.mark.slow
def test_the_experiment_file_can_replace_the_one_that_was_tuned(defaults):
    for name, content in {
        "experiment/common": {"seed": 7, "trainer": {"total_steps": 5}},
        "extra/one": {"value": 1},
        "extra/two": {"value": 2},
        "experiment/mine": {
            "defaults": defaults,
            "policy": {"gamma": 0.5, "lr": 0.25},
            "trainer": {"total_steps": "${seed}"},
            "env": {"kwargs": {"url": "db://me:hunter2@host"}},
        },
    }.items():
        Path(f"conf/{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        Path(f"conf/{name}.yaml").write_text(yaml.safe_dump(content))
    overrides = words("experiment=mine policy=ppo policy.lr=0.125")
    overrides += ["extra=two"] * ({"/extra": "one"} in defaults)
    tuned, file = compose(overrides).config, Path("conf/experiment/mine.yaml")
    file.write_text(file.read_text() + "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '0,1'}}}")
    file.write_text(as_experiment(overrides, run_hydra(["-m"], print).loader, "Tuned."))
    jobs = []
    assert run_hydra(["experiment=mine"], jobs.append) is None
    assert jobs[0].config == tuned
    assert "hunter2" not in file.read_text()


@pytest.mark.slow
def test_an_experiment_whose_own_values_come_first_is_included_and_says_so():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/last.yaml").write_text("seed: 2")
    Path("conf/experiment/mine.yaml").write_text("{defaults: [_self_, last], seed: 1}")
    text = as_experiment(["experiment=mine"], run_hydra(["-m"], print).loader, "Tuned.")
    Path("conf/experiment/tuned.yaml").write_text(text)
    assert compose(["experiment=tuned"]).config["seed"] == 2
    assert "needs another name" in text


@pytest.mark.slow
def test_the_best_trial_follows_the_test_env_and_the_chosen_metric(capfd):
    """Training pays for action 1, and tests for 0. So in tests the lowest rate does best."""
    study = (
        f"-m hydra/sweeper=optuna {TINY.replace('toys:Bandit', 'studies:Lever')} "
        "trainer.total_steps=80 trainer.episode_per_test=20 trainer.step_per_collect=20 "
        "+test_env.kwargs.pays=0 policy.lr=0,0.1 hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=1"
    )
    sweep(study, "hydra.sweep.dir=returns")
    by_rate = {float(trial.params["policy.lr"]): trial.value for trial in trials("returns")}
    assert by_rate[0] > by_rate[0.1] == 0
    assert yaml.safe_load(Path("returns/best.yaml").read_text())["policy"]["lr"] == 0

    costs = (
        f"-m hydra/sweeper=optuna {TINY.replace('toys:Bandit', 'studies:Lever')} "
        "+env.kwargs.tariff.rate=0 +env.kwargs.tariff.base=interval(1,9) hydra.sweeper.n_trials=6 "
        "hydra.sweeper.n_jobs=2 hydra.sweeper.n_startup_trials=2 "
        "trainer.best_metric=test/info/cost trainer.best_mode=min"
    )
    sweep(costs, "hydra.sweep.dir=costs")
    done = trials("costs")
    for trial in done:
        earlier = [t.value for t in done[: trial.number // 2 * 2] if t.state.name == "COMPLETE"]
        behind = bool(earlier) and trial.value > statistics.median(earlier)
        assert trial.value == pytest.approx(trial.params["env.kwargs.tariff.base"])
        assert trial.state.name == ("PRUNED" if behind else "COMPLETE")
    best = yaml.safe_load(Path("costs/best.yaml").read_text())["env"]["kwargs"]["tariff"]["base"]
    assert best == pytest.approx(min(trial.value for trial in done))
    printed = capfd.readouterr()
    assert "last test/info/cost" in printed.out
    assert "".join(printed).count("tested on different envs") == 1  # of the second study alone

    # Job 2 has the study's pruner, which a dearer tariff would trip. A rerun leaves it behind.
    pruner = yaml.safe_load(Path("costs/2/config.yaml").read_text())["callbacks"]["pruner"]
    assert pruner["bars"] == [None, pytest.approx(statistics.fmean(t.value for t in done[:2]))]
    sweep("--config-path costs/2 env.kwargs.tariff.base=99 hydra.run.dir=again")
    assert report("again")["env_steps"] == 40
    dear = words(
        TINY.replace("toys:Bandit", "studies:Lever"), "+env.kwargs.tariff={base:99,rate:0}"
    )
    dear += ["trainer.best_metric=test/info/cost", "trainer.best_mode=min"]
    dear += [f"+callbacks.pruner.{key}={json.dumps(value)}" for key, value in pruner.items()]
    assert runner.run(dear).env_steps == 20
