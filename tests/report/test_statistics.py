"""Each estimate against SciPy's own function, or against its definition written as loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from runner.report import statistics

SCORES = st.lists(st.integers(0, 6), min_size=1, max_size=7).map(np.float64)  # with many ties


def middle_half(strata):
    pooled = sorted(np.concatenate(strata))
    return np.mean(pooled[len(pooled) // 4 : len(pooled) - len(pooled) // 4])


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


def coverage(estimate, truth, trials=1000):
    rng = np.random.default_rng(0)
    return np.mean(
        [each.low <= truth <= each.high for each in (estimate(rng) for _ in range(trials))]
    )


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_of_a_mean_covers_as_often_as_it_claims(seeds):
    band = statistics.mean(np.random.default_rng(0).normal(size=(20_000, seeds)))
    assert np.mean((band.low <= 0) & (band.high >= 0)) == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize(
    ("envs", "seeds", "apart"), [(2, 3, 0), (2, 5, 5), (4, 3, 1), (3, 10, 0.5)]
)
def test_the_intervals_across_envs_cover_as_often_as_they_claim(envs, seeds, apart):
    """Within three standard errors of 1,000 trials. Shares move by whole runs, and may be wider."""
    centres = apart * np.arange(envs)

    def draw(rng, lead=0):
        return [rng.normal(centre + lead, 1, seeds) for centre in centres]

    assert (
        0.93
        <= coverage(lambda rng: statistics.interquartile_mean(draw(rng)), centres.mean())
        < 0.99
    )
    bar, share = np.array([0.5]), stats.norm.sf(0.5, centres).mean()
    assert coverage(lambda rng: statistics.performance_profile(draw(rng), bar), share) >= 0.93
    for lead in (0, 1):
        chance = stats.norm.cdf(lead / np.sqrt(2))
        better = coverage(
            lambda rng, lead=lead: statistics.probability_of_improvement(
                draw(rng, lead), draw(rng)
            ),
            chance,
        )
        assert 0.93 <= better < 0.995


def test_the_intervals_of_an_evaluation():
    returns = [1.0, 4.0, 2.0, 9.0]
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert statistics.mean(returns) == pytest.approx((4, *interval))
    assert statistics.mean([3.0]) == (3, None, None)
    assert statistics.mean([3.0, 3.0]) == (3, 3, 3)
    for successes in (0, 3, 10):
        wilson = stats.binomtest(successes, 10).proportion_ci(0.95, "wilson")
        assert statistics.proportion(successes, 10) == pytest.approx((successes / 10, *wilson))
