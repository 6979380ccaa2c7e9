import math
import random

import pytest
from scipy import stats

from raiden_perf.regression.comparison import (
    LOOKS,
    MAX_ROUNDS,
    Paired,
    compare,
    interval,
    new_goes_first,
)


def paired(new, old, better="higher"):
    return Paired(dict(enumerate(new)), dict(enumerate(old)), better)


def experiment(seed, speeds, sigma):
    """Rounds on a machine with moods, stalls, and a favour for whoever goes second."""
    noise = random.Random(seed)
    series = {key: Paired({}, {}, "higher") for key in range(len(speeds))}
    found = compare(series)
    for number in range(MAX_ROUNDS):
        drift = noise.gauss(0, 0.2)
        for key in (key for key in series if not found[key].settled):
            arms = [(series[key].new, speeds[key]), (series[key].old, 1)]
            for turn, (arm, speed) in enumerate(arms if new_goes_first(number) else arms[::-1]):
                stall = 0.5 * (noise.random() < 0.03)
                arm[number] = speed * math.exp(drift + 0.02 * turn + noise.gauss(0, sigma) - stall)
        if number + 1 in LOOKS:
            found = compare(series)
    return [each.outcome for each in found.values()]


@pytest.mark.full
def test_a_build_is_seldom_called_slower_than_itself_however_many_cases_and_looks():
    assert sum("slower" in experiment(seed, [1] * 8, 0.08) for seed in range(100)) <= 100 // 20


@pytest.mark.full
def test_a_slowdown_of_15_percent_is_found_among_other_cases():
    found = [experiment(seed, [0.85] + [1] * 7, 0.08)[0] for seed in range(50)]
    assert found.count("slower") >= 47


def test_the_interval_is_students_while_nothing_is_trimmed():
    losses = [0.1, 0.13, 0.07, 0.11, 0.09]
    expected = stats.ttest_1samp(losses, 0).confidence_interval(0.95)
    assert interval(losses, 0.05)[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("factor", "better", "outcome", "ratio"),
    [
        (0.8, "higher", "slower", 0.8),
        (1.25, "lower", "slower", 0.8),
        (1.25, "higher", "faster", 1.25),
        (0.99, "higher", "same", 0.99),
    ],
)
def test_the_ratio_is_of_speeds_and_a_small_sure_change_is_the_same(factor, better, outcome, ratio):
    old = [10, 12, 9, 11, 10, 13]
    found = compare({"a": paired([factor * x for x in old], old, better)})["a"]
    assert (found.outcome, found.ratio, found.settled) == (outcome, pytest.approx(ratio), True)


def test_more_cases_widen_each_interval():
    pair = paired([9, 9.2, 8.9, 9.1, 8.8, 9.3], [10] * 6)
    alone, among_many = (compare(dict.fromkeys(range(count), pair))[0] for count in (1, 50))
    assert among_many.low < alone.low < alone.ratio < alone.high < among_many.high


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_too_few_rounds_are_inconclusive(rounds):
    found = compare({"a": paired([1] * rounds, [10] * 6)})["a"]
    assert (found.outcome, found.low, found.rounds) == ("inconclusive", None, rounds)
    assert not found.settled


def test_a_series_settles_only_at_a_look():
    settled = [compare({"a": paired([1] * n, [2] * n)})["a"].settled for n in range(3, 11)]
    assert settled == [False, False, False, True, False, False, False, True]
