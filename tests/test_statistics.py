"""Each estimate against SciPy's own function, or against its definition written as loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from runner.analysis import statistics

SCORES = st.lists(st.integers(0, 6), min_size=1, max_size=7).map(np.float64)  # with many ties


def stratified_interval(strata, statistic):
    rng = np.random.default_rng(1)
    values = [statistic([rng.choice(each, len(each)) for each in strata]) for _ in range(2000)]
    return np.percentile(values, [2.5, 97.5], axis=0)


def middle_half(strata):
    pooled = sorted(np.concatenate(strata))
    return np.mean(pooled[len(pooled) // 4 : len(pooled) - len(pooled) // 4])


def wins(strata):
    pairs = zip(strata[: len(strata) // 2], strata[len(strata) // 2 :], strict=True)
    return np.mean([(np.sign(ours[:, None] - theirs) + 1).mean() / 2 for ours, theirs in pairs])


@settings(max_examples=20)
@given(st.lists(st.tuples(SCORES, SCORES), min_size=1, max_size=3))
def test_the_estimates_across_envs(pairs):
    first, second = zip(*pairs, strict=True)
    assert statistics.interquartile_mean(first).value == pytest.approx(middle_half(first))
    u = [stats.mannwhitneyu(a, b, method="asymptotic")[0] / len(a) / len(b) for a, b in pairs]
    improvement = statistics.probability_of_improvement(first, second)
    assert improvement.value == pytest.approx(np.mean(u))
    assert (improvement.low is None) == (min(map(len, first + second)) == 1)
    thresholds = np.arange(7.0)
    shares = np.mean([stats.ecdf(each).sf.evaluate(thresholds) for each in first], 0)
    assert statistics.performance_profile(first, thresholds).value == pytest.approx(shares)


def test_the_intervals_resample_within_each_env():
    rng = np.random.default_rng(0)
    # So far apart that resampling across envs would give intervals several times as wide.
    first, second = ([rng.normal(10 * env, 1, 12 + env) for env in range(3)] for _ in range(2))
    thresholds = np.array([0.0, 10.0])
    for estimate, expected in (
        (statistics.interquartile_mean(first), stratified_interval(first, middle_half)),
        (
            statistics.probability_of_improvement(first, second),
            stratified_interval(first + second, wins),
        ),
    ):
        np.testing.assert_allclose(estimate[1:], expected, atol=0.06 * np.ptp(expected))
    shares = stratified_interval(
        first, lambda strata: [np.mean([(s > t).mean() for s in strata]) for t in thresholds]
    )
    # A share moves by whole runs, and other draws may put a percentile on the next one.
    profile = statistics.performance_profile(first, thresholds)
    np.testing.assert_allclose(profile[1:], shares, atol=1 / 36)


def test_the_band_of_a_curve_is_scipy_s_at_each_point():
    curves = np.random.default_rng(0).normal(size=(3, 8))
    estimate = statistics.mean_of_seeds(curves)
    for point, seeds in enumerate(curves):
        interval = stats.bootstrap(
            [seeds], np.mean, n_resamples=2000, method="percentile", rng=np.random.default_rng(0)
        ).confidence_interval
        assert [each[point] for each in estimate] == pytest.approx([seeds.mean(), *interval])


def test_the_intervals_of_an_evaluation():
    returns = [1.0, 4.0, 2.0, 9.0]
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert statistics.mean_of_episodes(returns) == pytest.approx((4, *interval))
    assert statistics.mean_of_episodes([3.0]) == (3, None, None)
    assert statistics.mean_of_episodes([3.0, 3.0]) == (3, 3, 3)
    assert statistics.proportion(10, 10) == pytest.approx((1, 10 / (10 + 1.96**2), 1), abs=1e-4)
