"""Tuning with Optuna.

Trials run in rounds. What a round tries, and where it prunes, follows from the rounds before it
alone. So a study has one outcome, however its jobs are timed and wherever it is killed.
"""

import dataclasses
import hashlib
import math
import sqlite3
import statistics
from collections.abc import Callable
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from runner.config.overrides import prepared
from runner.config.sweeps.dispatch import Dispatcher
from runner.config.sweeps.experiment import as_experiment
from runner.config.sweeps.folder import JobFiles, Plan
from runner.config.sweeps.multirun import Multirun, with_callback
from runner.config.sweeps.pruning import is_behind
from runner.config.sweeps.space import Space
from runner.errors import UsageError
from runner.files import write_text
from runner.runs.metrics import read_points
from runner.settings import Count, CountOrZero, Fraction, check_value
from runner.tracking.uris import without_password

_NAME = "runner"
_CLUSTER_ROUND = 8  # trials, where the launcher's width is not known
Curve = list[tuple[int, float]]


class Study:
    def __init__(
        self,
        multirun: Multirun,
        *,
        n_trials: Count,
        n_jobs: Count | None,
        n_startup_trials: Count,
        prune_after: Fraction | None,
        seed: CountOrZero,
    ) -> None:
        self._multirun, self._folder = multirun, multirun.folder
        self.n_trials, self._n_jobs, self._n_startup = n_trials, n_jobs, n_startup_trials
        self._prune_after, self._seed = prune_after, seed
        self._space = Space(multirun.parsed())
        self.trials: list[FrozenTrial] = []  # those that have ended
        self.on_trial: Callable[[FrozenTrial], None] = lambda trial: None
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def first_plans(self) -> list[Plan]:
        return self._plans(0, self._suggest(0, 1)[0], [])

    def ranking(self) -> list[FrozenTrial]:
        return sorted(_complete(self.trials), key=lambda trial: -trial.values[0])

    def best(self) -> FrozenTrial | None:
        return next(iter(self.ranking()), None)

    def run(self, dispatcher: Dispatcher) -> None:
        size = self._n_jobs or dispatcher.launcher.width or _CLUSTER_ROUND
        # A path does not go into the URL, where a ? or a % in it would name another file.
        connect = {"creator": lambda: sqlite3.connect(self._folder.study_file)}
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=connect)
        study = optuna.create_study(
            storage=storage, study_name=_NAME, direction="maximize", load_if_exists=True
        )
        self.trials = study.get_trials()
        self._save_best()
        while (done := len(self.trials)) < self.n_trials:
            first = done - done % size  # a kill may have left a round half recorded
            numbers = range(done, min(first + size, self.n_trials))
            jobs = self._plan_round(first, numbers)
            self._run_round(dispatcher, jobs)
            for own in jobs:
                study.add_trial(self._outcome(own))
                self.trials = study.get_trials(deepcopy=False)
                self.on_trial(self.trials[-1])
            self._save_best()
            if len(self.trials) >= self._n_startup and self.best() is None:
                return  # the fault is hardly in the values

    def _plan_round(self, first: int, numbers: range) -> list[list[JobFiles]]:
        if not self._multirun.is_unchanged(self._folder.job(0).plan()):
            raise UsageError(
                "The config files have changed since this study began, so new trials would not "
                "compare with the old. Undo the change and resume, or start a new study."
            )
        seeds, rounds = len(self._space.seeds), []
        suggestions = self._suggest(first, numbers.stop - first)
        for number in numbers:
            jobs = [self._folder.job(number * seeds + place) for place in range(seeds)]
            if not jobs[0].is_planned():
                plans = self._plans(number, suggestions[number - first], self.trials[:first])
                for job, plan in reversed(list(zip(jobs, plans, strict=True))):
                    job.write_plan(plan)
            rounds.append(jobs)
        return rounds

    def _suggest(self, first: int, count: int) -> list[dict[str, Any]]:
        """A sampler's random state is not saved, so each trial has a sampler and a seed."""
        study = optuna.create_study(direction="maximize")
        study.add_trials(self.trials[:first])
        suggestions = []
        for number in range(first, first + count):
            seed = int.from_bytes(hashlib.sha256(f"{self._seed} {number}".encode()).digest()[:4])
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=self._n_startup, seed=seed)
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
        if trainer.get("episode_per_test") == 0:
            raise UsageError("Tuning goes by the tests. Set trainer.episode_per_test above 0.")
        if bars := self._bars(trainer, _complete(earlier)):
            pruner = {"_target_": "runner.config.sweeps.Pruner", "bars": bars}
            plans[0] = with_callback(plans[0], "pruner", pruner)
        return plans

    def _bars(self, trainer: dict[str, Any], complete: list[FrozenTrial]) -> list[float | None]:
        """The median rule. Optuna's own pruners need the study, which a job cannot reach."""
        if self._prune_after is None or len(complete) < self._n_startup:
            return []
        try:
            total, period = _budget(trainer)
        except UsageError:
            return []  # the job is refused with that message, and the study goes on
        curves = [sorted(trial.intermediate_values.items()) for trial in complete]
        return [
            statistics.median(_value_at(curve, step) for curve in curves)
            if step >= max(1, self._prune_after * total)
            else None
            for step in range(0, total, period)
        ]

    def _run_round(self, dispatcher: Dispatcher, trials: list[list[JobFiles]]) -> None:
        """Where a trial may be pruned, its first seed decides whether the others run."""
        gated = [jobs for jobs in trials if _bars_of(jobs[0])]
        dispatcher.run([job for jobs in trials for job in (jobs[:1] if jobs in gated else jobs)])
        passed = [jobs for jobs in gated if jobs[0].is_finished() and not _was_pruned(jobs[0])]
        dispatcher.run([job for jobs in passed for job in jobs[1:]])

    def _outcome(self, jobs: list[JobFiles]) -> FrozenTrial:
        curves = [_test_curve(job) for job in jobs if job.is_finished()]
        if jobs[0].is_finished() and _was_pruned(jobs[0]):
            state, value = TrialState.PRUNED, curves[0][-1][1]
        elif len(curves) == len(jobs):
            state, value = TrialState.COMPLETE, statistics.fmean(curve[-1][1] for curve in curves)
        else:
            state, value = TrialState.FAIL, None
        return optuna.trial.create_trial(
            state=state,
            value=value,
            params=(jobs[0].plan().trial or {})["values"],
            distributions=self._space.distributions,
            intermediate_values=dict(_test_curve(jobs[0])),
            user_attrs={"runs": [job.plan().subfolder for job in jobs if job.result()]},
        )

    def _save_best(self) -> None:
        if best := self.best():
            heading = (
                f"The best of {len(self.trials)} trials: {best.number}, with {best.value:.6g}."
            )
            words = [
                without_password(word) for word in prepared(self._space.overrides(best.params))
            ]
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


def _test_curve(job: JobFiles) -> Curve:
    points = read_points(job.run().metrics_file)
    return [(point["step"], point["test/return"]) for point in points if "test/return" in point]


def _value_at(curve: Curve, step: int) -> float:
    """At the first test from that step on. A run that ended sooner keeps its last value."""
    return next((value for tested, value in curve if tested >= step), curve[-1][1])


def _bars_of(job: JobFiles) -> list[float | None]:
    return list(job.plan().config()["callbacks"].get("pruner", {}).get("bars", []))


def _was_pruned(job: JobFiles) -> bool:
    if not (bars := _bars_of(job)):
        return False
    (total, period), step = _budget(job.plan().config()["trainer"]), job.step()
    best = max((value for _, value in _test_curve(job)), default=math.inf)
    return step < total and is_behind(bars, step // period, best)
