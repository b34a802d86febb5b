"""Tuning with Optuna.

Trials run in rounds. What a round tries, and where it prunes, follows from the rounds before it
alone. So a study has one outcome, however its jobs are timed and wherever it is killed.
"""

import dataclasses
import hashlib
import logging
import sqlite3
import statistics
from collections.abc import Callable
from math import isfinite, nan
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState

from runner.config.games import terms_of_tests
from runner.config.overrides import prepared
from runner.config.sweeps.pruning import is_behind
from runner.config.sweeps.study import Study
from runner.config.tested_env import as_tested
from runner.core.errors import UsageError
from runner.core.files import write_text
from runner.core.goal import Goal
from runner.core.passwords import hide
from runner.core.settings import Count, check_value
from runner.runs.metrics import read_points
from runner.sweeps.experiment import as_experiment
from runner.sweeps.folder import JobFiles, Plan
from runner.sweeps.limits import MOST_TRIALS, check_job_count
from runner.sweeps.multirun import Multirun, with_callback
from runner.sweeps.scheduler import Scheduler
from runner.sweeps.space import SearchSpace

log = logging.getLogger(__name__)

_NAME = "runner"
_CLUSTER_ROUND = 8  # trials, where the launcher's parallel_jobs is not known
Curve = list[tuple[int, float]]


class OptunaSearch:
    """Runs trials whose values Optuna suggests, with one job for each trial and seed."""

    def __init__(self, multirun: Multirun, settings: Study) -> None:
        self._multirun, self._folder, self.settings = multirun, multirun.folder, settings
        self._space = SearchSpace(multirun.parsed())
        if settings.n_trials > MOST_TRIALS:
            raise UsageError(
                f"hydra.sweeper.n_trials={settings.n_trials}: a study may have {MOST_TRIALS:,}."
            )
        check_job_count([("trials", settings.n_trials), ("seeds", len(self._space.seeds))])
        if fixed := {"trainer.best_metric", "trainer.best_mode"} & set(self._space.distributions):
            raise UsageError(f"{min(fixed)} says what the study aims at, so it takes one value.")
        self._has_warned = False
        self.trials: list[FrozenTrial] = []  # those that have ended
        self.on_trial: Callable[[FrozenTrial], None] = lambda trial: None
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    @property
    def goal(self) -> Goal:
        """What the trials are judged by, which is what chooses each run's best checkpoint."""
        return _goal_of(self._folder.job(0))

    @property
    def _first(self) -> Plan:
        return self._folder.job(0).plan()

    def first_plans(self) -> list[Plan]:
        """Return the plans of the first trial, which is drawn at random whatever the goal."""
        return self._plans(0, self._suggest(0, 1, Goal())[0], [])

    def ranking(self) -> list[FrozenTrial]:
        """Return the complete trials, best first."""
        goal = self.goal
        return sorted(_complete(self.trials), key=lambda trial: -goal.merit(trial.value))

    def best(self) -> FrozenTrial | None:
        """Return the best complete trial, if there is one."""
        return next(iter(self.ranking()), None)

    def has_succeeded(self) -> bool:
        """Return whether any trial is complete."""
        return self.best() is not None

    def run(self, scheduler: Scheduler) -> None:
        """Run rounds of trials until there are `n_trials`, and keep best.yaml up to date."""
        size = self.settings.n_jobs or scheduler.launcher.parallel_jobs or _CLUSTER_ROUND
        # A path does not go into the URL, where a ? or a % in it would name another file.
        connect = {"creator": lambda: sqlite3.connect(self._folder.study_file)}
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=connect)
        study = optuna.create_study(
            storage=storage, study_name=_NAME, direction=_direction(self.goal), load_if_exists=True
        )
        self.trials = study.get_trials()
        self._save_best()
        while (done := len(self.trials)) < self.settings.n_trials:
            first = done - done % size  # a kill may have left a round half recorded
            numbers = range(done, min(first + size, self.settings.n_trials))
            jobs = self._plan_round(first, numbers)
            self._run_round(scheduler, jobs)
            for own in jobs:
                study.add_trial(self._outcome(own))
            self.trials = study.get_trials(deepcopy=False)
            for trial in self.trials[done:]:
                self.on_trial(trial)
            self._save_best()
            if len(self.trials) >= self.settings.n_startup_trials and self.best() is None:
                return  # the fault is hardly in the values

    def _plan_round(self, first: int, numbers: range) -> list[list[JobFiles]]:
        if not self._multirun.is_unchanged(self._first):
            raise UsageError(
                "The config files have changed since this study began, so new trials would not "
                "compare with the old. Undo the change and resume, or start a new study."
            )
        seeds, rounds = len(self._space.seeds), []
        suggestions = self._suggest(first, numbers.stop - first, self.goal)
        for number in numbers:
            jobs = [self._folder.job(number * seeds + place) for place in range(seeds)]
            if not jobs[0].is_planned():
                plans = self._plans(number, suggestions[number - first], self.trials[:first])
                for job, plan in reversed(list(zip(jobs, plans, strict=True))):
                    job.write_plan(plan)
            rounds.append(jobs)
        return rounds

    def _suggest(self, first: int, count: int, goal: Goal) -> list[dict[str, Any]]:
        """A sampler's random state is not saved, so each trial has a sampler and a seed."""
        study = optuna.create_study(direction=_direction(goal))
        study.add_trials(self.trials[:first])
        suggestions = []
        for number in range(first, first + count):
            digest = hashlib.sha256(f"{self.settings.seed} {number}".encode()).digest()
            seed = int.from_bytes(digest[:4])
            study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=self.settings.n_startup_trials, seed=seed
            )
            suggestions.append(study.ask(self._space.distributions).params)
        return suggestions

    def _plans(self, number: int, values: dict[str, Any], earlier: list[FrozenTrial]) -> list[Plan]:
        seeds, words = self._space.seeds, self._space.overrides(values)
        plans = [
            dataclasses.replace(
                self._multirun.plan(number * len(seeds) + place, [*words, *seed]),
                trial={"number": number, "values": values},
            )
            for place, seed in enumerate(seeds)
        ]
        trainer = plans[0].config()["trainer"]
        goal = Goal.of(trainer)
        if trainer.get("episode_per_test") == 0 and goal.needs_tests:
            raise UsageError("Tuning goes by the tests. Set trainer.episode_per_test above 0.")
        if number and goal != self.goal:
            raise UsageError(f"Trial {number} has another trainer.best_metric or best_mode than 0.")
        if number and not self._has_warned and (doubt := _unequal_tests(plans[0], self._first)):
            self._has_warned = True
            log.warning(doubt)
        if bars := self._bars(trainer, _complete(earlier)):
            pruner = {"_target_": "runner.config.sweeps.Pruner", "bars": bars, "mode": goal.mode}
            plans[0] = with_callback(plans[0], "pruner", pruner)
        return plans

    def _bars(self, trainer: dict[str, Any], complete: list[FrozenTrial]) -> list[float | None]:
        """The median rule. Optuna's own pruners need the study, which a job cannot reach."""
        if self.settings.prune_after is None or len(complete) < self.settings.n_startup_trials:
            return []
        try:
            total, period = _budget(trainer)
        except UsageError:
            return []  # the job is refused with that message, and the study goes on
        curves = [sorted(trial.intermediate_values.items()) for trial in complete]
        return [
            statistics.median(_value_at(curve, step) for curve in curves)
            if step >= max(1, self.settings.prune_after * total)
            else None
            for step in range(0, total, period)
        ]

    def _run_round(self, scheduler: Scheduler, trials: list[list[JobFiles]]) -> None:
        """Where a trial may be pruned, its first seed decides whether the others run."""
        gated = [jobs for jobs in trials if _bars_of(jobs[0])]
        scheduler.run([job for jobs in trials for job in (jobs[:1] if _bars_of(jobs[0]) else jobs)])
        passed = [jobs for jobs in gated if jobs[0].is_finished() and not _was_pruned(jobs[0])]
        scheduler.run([job for jobs in passed for job in jobs[1:]])

    def _outcome(self, jobs: list[JobFiles]) -> FrozenTrial:
        curves = [_curve(job) for job in jobs if job.is_finished()]
        if jobs[0].is_finished() and _was_pruned(jobs[0]):
            state, value = TrialState.PRUNED, curves[0][-1][1]
        elif len(curves) == len(jobs) and all(map(_has_last_score, jobs, curves)):
            state, value = TrialState.COMPLETE, statistics.fmean(curve[-1][1] for curve in curves)
        else:
            state, value = TrialState.FAIL, None
        return optuna.trial.create_trial(
            state=state,
            value=value,
            params=(jobs[0].plan().trial or {})["values"],
            distributions=self._space.distributions,
            intermediate_values=dict(_curve(jobs[0])),
            user_attrs={"runs": [job.plan().subfolder for job in jobs if job.result()]},
        )

    def _save_best(self) -> None:
        if best := self.best():
            score = f"{best.value:.6g}" + f" for {self.goal.metric}" * (self.goal != Goal())
            heading = f"The best of {len(self.trials)} trials: {best.number}, with {score}."
            words = hide(prepared(self._space.overrides(best.params)))
            text = as_experiment(words, self._multirun.loader, heading)
            write_text(self._folder.best_experiment, text)


def _complete(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    return [trial for trial in trials if trial.state == TrialState.COMPLETE]


def _budget(trainer: dict[str, Any]) -> tuple[int, int]:
    total, period = (
        check_value(Count, trainer.get(key), f"trainer.{key}")
        for key in ("total_steps", "step_per_epoch")
    )
    return total, period


def _goal_of(job: JobFiles) -> Goal:
    return Goal.of(job.plan().config()["trainer"])


def _unequal_tests(plan: Plan, first: Plan) -> str | None:
    """Return a warning if the tests of two trials differ, so that their scores do not compare."""
    one, other = plan.config(), first.config()
    if as_tested(one)["env"] != as_tested(other)["env"]:
        return (
            "The trials are tested on different envs, so the study will favour the easiest. "
            "Give test_env one value of each setting of the env that is searched."
        )
    if terms_of_tests(one) != terms_of_tests(other):
        return (
            "The trials' tests are different games, so the study will favour the easiest. Give "
            "test_opponent, agents.sides and agents.test_opening one value each."
        )
    return None


def _direction(goal: Goal) -> Literal["maximize", "minimize"]:
    return "maximize" if goal.mode == "max" else "minimize"


def _curve(job: JobFiles) -> Curve:
    """Return each step at which the job logged its goal's metric, with the value."""
    points, name = read_points(job.run().metrics_file), _goal_of(job).metric
    return [(point["step"], point[name]) for point in points if isfinite(point.get(name, nan))]


def _has_last_score(job: JobFiles, curve: Curve) -> bool:
    """An earlier test must not stand in for a last one that gave no score."""
    return bool(curve) and (not _goal_of(job).needs_tests or curve[-1][0] == job.step())


def _value_at(curve: Curve, step: int) -> float:
    """At the first test from that step on. A run that ended sooner keeps its last value."""
    return next((value for tested, value in curve if tested >= step), curve[-1][1])


def _bars_of(job: JobFiles) -> list[float | None]:
    return list(job.plan().config()["callbacks"].get("pruner", {}).get("bars", []))


def _was_pruned(job: JobFiles) -> bool:
    if not (bars := _bars_of(job)):
        return False
    (total, period), step = _budget(job.plan().config()["trainer"]), job.step()
    best = job.run().result().best_score
    return step < total and is_behind(bars, step // period, best, _goal_of(job))
