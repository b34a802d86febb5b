"""Estimates with 95% intervals, which hold with few seeds.

The estimates across envs are those of Agarwal et al., 2021, "Deep Reinforcement Learning at the
Edge of the Statistical Precipice". Their percentile bootstrap is too narrow with few seeds, and is
not used. A stratum holds one score for each seed on one env.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from runner.core.spaces import Array

CONFIDENCE = 0.95
_QUANTILE = (1 + CONFIDENCE) / 2
_Z = float(stats.norm.ppf(_QUANTILE))
_CHANCES = np.linspace(0, 1, 2001)


class Estimate(NamedTuple):
    """A value and its interval, as numbers or as arrays. A sample of one has no interval."""

    value: Any
    low: Any = None
    high: Any = None


def mean(scores: ArrayLike) -> Estimate:
    """Return the mean, with Student's interval. The seeds or episodes lie along the last axis."""
    values = np.asarray(scores, float)
    count, centre = values.shape[-1], values.mean(-1)
    if count < 2:
        return Estimate(centre)
    margin = stats.t.ppf(_QUANTILE, count - 1) * values.std(-1, ddof=1) / np.sqrt(count)
    return Estimate(centre, centre - margin, centre + margin)


def proportion(successes: int, trials: int) -> Estimate:
    """Return the proportion, with Wilson's interval, which keeps its width at 0 and at 1."""
    return _wilson(successes / trials, trials)


def interquartile_mean(strata: Sequence[Array]) -> Estimate:
    """Return the mean of the middle half of all scores.

    With Student's interval, from each env's winsorised variance and Welch's formula.
    """
    pooled = np.sort(np.concatenate(strata))
    cut, sizes = len(pooled) // 4, np.array([len(each) for each in strata])
    middle = pooled[cut : len(pooled) - cut]
    value = middle.mean()
    if sizes.min() < 2:
        return Estimate(value)
    # Halfway to the scores that were cut: the middle's own ends are too close with few runs.
    low, high = (middle[0] + pooled[cut - 1]) / 2, (middle[-1] + pooled[-cut]) / 2
    low, high = (low, high) if cut else (pooled[0], pooled[-1])
    shares = sizes * [each.clip(low, high).var(ddof=1) for each in strata] / len(middle) ** 2
    if not shares.any():
        return Estimate(value, value, value)
    freedom = shares.sum() ** 2 / (shares**2 / (sizes - 1)).sum()
    margin = stats.t.ppf(_QUANTILE, freedom) * np.sqrt(shares.sum())
    return Estimate(value, value - margin, value + margin)


def performance_profile(strata: Sequence[Array], thresholds: Array) -> Estimate:
    """Return the share of runs that score above each threshold, with every env counting equally."""
    shares = np.mean([(scores > thresholds[:, None]).mean(-1) for scores in strata], 0)
    if min(map(len, strata)) < 2:
        return Estimate(shares)
    return _wilson(shares, len(strata) ** 2 / sum(1 / len(scores) for scores in strata))


def probability_of_improvement(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """Return how likely a run of `first` is to beat one of `second` on an env drawn at random.

    A tie counts as half. The interval has each probability that lies within two of its own standard
    errors, which are those of Mann and Whitney's U for exponential scores.
    """
    pairs = list(zip(first, second, strict=True))
    value = np.mean([(np.sign(ours[:, None] - theirs) + 1).mean() / 2 for ours, theirs in pairs])
    if min(map(len, [*first, *second])) < 2:
        return Estimate(value)
    p = np.union1d(_CHANCES, [value])
    shared = (1 - p) / (2 - p) + p / (1 + p)
    variance = sum(
        p * (1 - p) * (1 + ((len(a) + len(b)) / 2 - 1) * shared) / (len(a) * len(b))
        for a, b in pairs
    )
    plausible = p[np.abs(p - value) * len(pairs) <= _Z * np.sqrt(variance)]
    return Estimate(value, plausible[0], plausible[-1])


def _wilson(share: Any, trials: float) -> Estimate:
    pull = _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(share, np.clip(centre - margin, 0, share), np.clip(centre + margin, share, 1))
