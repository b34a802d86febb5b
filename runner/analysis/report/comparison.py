"""Methods compared across envs, on final returns brought to one scale."""

import itertools
from collections import defaultdict

import numpy as np

from runner.analysis import statistics
from runner.analysis.report.curves import MOST_SHOWN
from runner.analysis.report.study import Study, count
from runner.spaces import Array

THRESHOLDS = np.linspace(0, 1, 101)
_MOST_PAIRED = 6  # methods, which make 15 pairs


class Comparison:
    """It is empty unless some method has results on each of at least two envs."""

    def __init__(self, study: Study) -> None:
        tasks = [task for task in study.tasks if any(group.tests for group in task.groups)]
        self.scales: dict[str, tuple[float, float]] = {}
        self.notes: list[str] = []
        scores = defaultdict[str, list[Array]](list)
        for task in tasks if len(tasks) > 1 else ():
            # All tests, the untrained agent's too: the final ones alone may differ by mere noise.
            tests = np.concatenate([each for group in task.groups for each in group.tests])
            low, high = self.scales[task.name] = float(tests.min()), float(tests.max())
            for group in task.groups:
                if group.tests:
                    scores[group.label].append((group.final_returns - low) / (high - low or 1))
        complete = {label: each for label, each in scores.items() if len(each) == len(tasks)}
        self._explain(sorted(scores.keys() - complete.keys()), complete)
        means = {label: statistics.interquartile_mean(each) for label, each in complete.items()}
        ranked = sorted(means, key=lambda label: -means[label].value)[:MOST_SHOWN]
        self.means = {label: means[label] for label in ranked}
        self.profiles = {
            label: statistics.performance_profile(complete[label], THRESHOLDS) for label in ranked
        }
        self.improvements = {
            (one, other): statistics.probability_of_improvement(complete[one], complete[other])
            for one, other in itertools.combinations(ranked[:_MOST_PAIRED], 2)
        }

    def _explain(self, lacking: list[str], complete: dict[str, list[Array]]) -> None:
        if lacking:
            more = f" and {len(lacking) - 5} more" if len(lacking) > 5 else ""
            self.notes.append(
                f"Left out, for want of results on every env: {', '.join(lacking[:5])}{more}."
            )
        if any(len(set(map(len, strata))) > 1 for strata in complete.values()):
            self.notes.append(
                "The envs have unequal numbers of seeds, and the interquartile mean leans towards "
                "those with more."
            )
        if len(complete) > MOST_SHOWN:
            self.notes.append(
                f"Of {count(len(complete), 'method')}, the best {MOST_SHOWN} are shown."
            )
        if len(complete) > _MOST_PAIRED:
            self.notes.append(f"The best {_MOST_PAIRED} methods are compared in pairs.")
