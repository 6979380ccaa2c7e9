import random

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf.stats import is_tight, is_warm, mean_interval, median_interval, summarise, trend


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 10**12), min_size=2, max_size=60))
def test_a_summary_agrees_with_numpy_and_keeps_the_order(samples):
    before = list(samples)
    summary = summarise(samples)
    assert samples == before
    assert summary.count == len(samples)
    assert (summary.median_ns, summary.p90_ns, summary.p99_ns) == pytest.approx(
        tuple(np.percentile(samples, [50, 90, 99]))
    )
    assert summary.mean_ns == pytest.approx(np.mean(samples))
    assert summary.stddev_ns == pytest.approx(np.std(samples, ddof=1))


def test_one_sample_has_no_spread_and_no_interval():
    summary = summarise([7])
    assert (summary.median_ns, summary.p99_ns, summary.stddev_ns) == (7, 7, 0)
    assert (summary.median_interval_ns, summary.mean_interval_ns) == (None, None)


def test_the_means_interval_is_students():
    for count in [*range(2, 40), 1000]:
        samples = np.random.default_rng(count).normal(size=count)
        expected = scipy.stats.t.interval(0.95, count - 1, samples.mean(), scipy.stats.sem(samples))
        assert mean_interval(samples.tolist()) == pytest.approx(expected, abs=1e-5)


def test_the_medians_interval_is_the_narrowest_that_covers_95_percent():
    assert median_interval(range(5)) is None
    for count in [*range(6, 80), 1000, 20_000]:
        low, high = median_interval(range(1, count + 1))
        assert low + high == count + 1
        below = scipy.stats.binom(count, 0.5).cdf
        assert 2 * below(low - 1) <= 0.05 < 2 * below(low)


def test_tightness_is_relative_to_the_median():
    samples = [98, 99, 100, 100, 101, 102]
    assert is_tight(samples, 0.02)
    assert not is_tight(samples, 0.019)
    assert not is_tight([100] * 5, 0.5)


def test_calls_are_warm_once_they_stop_getting_faster():
    assert not is_warm([100] * 5)
    assert not is_warm([900, 500, 300, 200, 150, 100])
    assert is_warm([900, 100, 100, 100, 400, 100])


def test_a_trend_has_its_size_and_direction():
    assert trend([100] * 5 + [120] * 5) == pytest.approx(0.2)
    assert trend([100] * 50 + [80] * 50) == pytest.approx(-0.2)


@pytest.mark.parametrize(
    "samples", [[], [5], [100] * 40, [100] * 50 + [103] * 50, [100, 100, 200, 200]]
)
def test_constant_slight_or_few_samples_have_no_trend(samples):
    assert trend(samples) is None


def test_noise_is_rarely_called_a_trend():
    rng = random.Random(0)
    runs = [[rng.lognormvariate(0, 0.3) for _ in range(30)] for _ in range(500)]
    assert sum(trend(run) is not None for run in runs) <= 10
