"""Estimates with 95% intervals. Those across envs follow Agarwal et al., 2021, "Deep
Reinforcement Learning at the Edge of the Statistical Precipice".

A stratum holds one score for each seed on one env, and is resampled by itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from runner.spaces import Array

CONFIDENCE = 0.95
RESAMPLES = 2000


class Estimate(NamedTuple):
    """Numbers, or arrays of them. There is no interval where a sample has one value."""

    value: Any
    low: Any = None
    high: Any = None


def mean_of_episodes(returns: Sequence[float]) -> Estimate:
    """With Student's interval."""
    mean = float(np.mean(returns))
    if len(returns) < 2:
        return Estimate(mean)
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(returns) - 1) * stats.sem(returns))
    return Estimate(mean, mean - margin, mean + margin)


def proportion(successes: int, trials: int) -> Estimate:
    """With Wilson's interval, which keeps its width at 0 and at 1."""
    interval = stats.binomtest(successes, trials).proportion_ci(CONFIDENCE, "wilson")
    return Estimate(successes / trials, float(interval.low), float(interval.high))


def mean_of_seeds(scores: ArrayLike) -> Estimate:
    """The seeds lie along the last axis, so that a whole curve is resampled at once."""
    return _bootstrap([np.asarray(scores, float)], lambda sample: sample.mean(-1))


def interquartile_mean(strata: Sequence[Array]) -> Estimate:
    return _bootstrap(strata, lambda *each: stats.trim_mean(np.concatenate(each, -1), 0.25, -1))


def performance_profile(strata: Sequence[Array], thresholds: Array) -> Estimate:
    """The share of runs that score above each threshold, with every env counting equally."""
    above = [scores > thresholds[:, None] for scores in strata]
    return _bootstrap(above, lambda *each: np.mean([runs.mean(-1) for runs in each], 0))


def probability_of_improvement(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """That a run of `first` beats a run of `second` on an env drawn at random. A tie is half."""

    def wins(ours: Array, theirs: Array) -> Any:
        n, m = ours.shape[-1], theirs.shape[-1]
        ranks = stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1)
        return (ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m)  # Mann and Whitney's U

    def over_envs(*each: Array) -> Any:
        return np.mean(list(map(wins, each[: len(first)], each[len(first) :])), 0)

    return _bootstrap([*first, *second], over_envs)


def _bootstrap(strata: Sequence[Array], statistic: Callable[..., Any]) -> Estimate:
    """The percentile interval. Its seed is fixed, so that the same runs give the same report."""
    value = statistic(*strata)
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return Estimate(value)
    interval = stats.bootstrap(
        strata,
        lambda *each, axis: statistic(*each),
        n_resamples=RESAMPLES,
        batch=max(1, 10**7 // sum(stratum.size for stratum in strata)),
        axis=-1,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, interval.low, interval.high)
