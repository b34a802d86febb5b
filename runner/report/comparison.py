"""Methods compared across envs, on final returns brought to one scale."""

import itertools
from collections import defaultdict

import numpy as np

from runner.core.spaces import Array
from runner.report import statistics
from runner.report.curves import MOST_SHOWN
from runner.report.grouping import Group, Report, count
from runner.report.logged_run import TEST

_THRESHOLDS = 101
_MOST_PAIRED = 6  # methods, which make 15 pairs


class Comparison:
    """Normalised scores of the methods across envs.

    It is empty unless some method has results on each of at least two envs.
    """

    def __init__(self, report: Report) -> None:
        tasks = [task for task in report.tasks if any(group.tests for group in task.groups)]
        self.scales: dict[str, tuple[float, float]] = {}
        self.notes: list[str] = []
        results = defaultdict[str, list[Group]](list)
        for task in tasks if len(tasks) > 1 else ():
            for group in task.groups:
                results[group.method] += [group] * bool(group.tests)
        whole = {method: groups for method, groups in results.items() if len(groups) == len(tasks)}
        complete: dict[str, list[Array]] = {method: [] for method in whole}
        for place, task in enumerate(tasks if whole else ()):
            # All tests, the untrained agent's too: the final ones alone may differ by mere noise.
            tests = np.concatenate(
                [each for groups in whole.values() for each in groups[place].tests]
            )
            own = float(tests.min()), float(tests.max())
            own = own[::-1] if task.minimises(TEST) else own
            low, high = self.scales[task.name] = report.references.get(task.name, own)
            for method, groups in whole.items():
                complete[method].append((groups[place].finals(TEST) - low) / (high - low or 1))
        self._explain(sorted(name for name in results.keys() - whole if results[name]), complete)
        if report.references and (lacking := self.scales.keys() - report.references.keys()):
            self.notes.append(
                f"Scaled by its own tests, for want of a reference: {', '.join(sorted(lacking))}."
            )
        scores = np.concatenate(
            [[0, 1], *(each for strata in complete.values() for each in strata)]
        )
        self.thresholds = np.linspace(scores.min(), scores.max(), _THRESHOLDS)
        means = {label: statistics.interquartile_mean(each) for label, each in complete.items()}
        ranked = sorted(means, key=lambda label: -means[label].value)[:MOST_SHOWN]
        self.means = {label: means[label] for label in ranked}
        self.profiles = {
            label: statistics.performance_profile(complete[label], self.thresholds)
            for label in ranked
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
