import math
import random

import pytest
from scipy import stats

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.regression.comparison import Comparison, Paired, compare_one, interval
from raiden_perf.regression.screening import new_goes_first, next_round_set, open_series

LIMITS = SeriesLimits()
STEADY = [10, 12, 9, 11, 10, 13]


def paired(new, old, better="higher"):
    return Paired(dict(enumerate(new)), dict(enumerate(old)), better)


def check(seed, speeds, sigma, full_rounds, *, is_rough=False):
    """The outcomes within the time of so many rounds of every case, each of one series.

    A rough machine drifts, stalls, and favours whoever goes second.
    """
    noise = random.Random(seed)
    series = [Paired({}, {}, "higher") for _ in speeds]
    found = dict.fromkeys(range(len(speeds)), Comparison(0, "inconclusive"))
    left, first, sets = full_rounds * len(speeds), 0, 0
    while wanted := open_series(found):
        count, rounds = next_round_set([found[key].rounds for key in wanted], sets)
        if (left := left - count * rounds) < 0:
            break
        for key in wanted[:count]:
            for number in range(first, first + rounds):
                drift = noise.gauss(0, 0.2)
                arms = [(series[key].new, speeds[key]), (series[key].old, 1)]
                for turn, (arm, speed) in enumerate(arms if new_goes_first(number) else arms[::-1]):
                    trouble = is_rough * (drift + 0.02 * turn - 0.5 * (noise.random() < 0.03))
                    arm[number] = speed * math.exp(trouble + noise.gauss(0, sigma))
            found[key] = compare_one(series[key], len(speeds), LIMITS)
        first, sets = first + rounds, sets + 1
    return [each.outcome for each in found.values()]


def test_a_loss_of_10_percent_in_one_of_170_series_is_found_in_the_time_of_six_rounds():
    found = [check(seed, [0.9] + [1] * 169, 0.02, 6) for seed in range(100)]
    assert sum(outcomes[0] == "slower" for outcomes in found) >= 95
    assert sum("slower" in outcomes[1:] for outcomes in found) <= 5


@pytest.mark.full
def test_a_build_is_seldom_called_slower_than_itself_however_many_cases():
    found = [check(seed, [1] * 8, 0.08, 60, is_rough=True) for seed in range(100)]
    assert sum("slower" in outcomes for outcomes in found) <= 100 // 20


@pytest.mark.full
def test_a_slowdown_of_15_percent_is_found_among_other_cases_on_a_rough_machine():
    found = [check(seed, [0.85] + [1] * 7, 0.08, 40, is_rough=True)[0] for seed in range(50)]
    assert found.count("slower") >= 47


@pytest.mark.full
@pytest.mark.parametrize("degrees_of_freedom", [2, 1000])
def test_the_interval_keeps_its_error_rate_when_it_is_read_after_every_round(degrees_of_freedom):
    missed = 0
    for seed in range(300):
        new = [
            math.exp(0.05 * t) for t in stats.t.rvs(degrees_of_freedom, size=60, random_state=seed)
        ]
        looks = (compare_one(paired(new[:n], [1] * n), 1, LIMITS) for n in range(4, 61))
        missed += any(each.low is not None and not each.low <= 1 <= each.high for each in looks)
    assert 0 < missed <= 300 * 0.05


def test_the_interval_of_one_look_is_students_while_nothing_is_trimmed():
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
    found = compare_one(paired([factor * x for x in STEADY], STEADY, better), 1, LIMITS)
    assert (found.outcome, found.ratio, found.settled) == (outcome, pytest.approx(ratio), True)


def test_more_cases_widen_each_interval():
    pair = paired([9, 9.2, 8.9, 9.1, 8.8, 9.3], [10] * 6)
    alone, among_many = (compare_one(pair, count, LIMITS) for count in (1, 50))
    assert among_many.low < alone.low < alone.ratio < alone.high < among_many.high


@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_too_few_rounds_are_inconclusive(rounds):
    found = compare_one(paired([1] * rounds, [10] * 6), 1, LIMITS)
    assert (found.outcome, found.low, found.rounds) == ("inconclusive", None, rounds)
    assert not found.settled


@pytest.mark.parametrize(
    ("factor", "limits", "tolerance_pct", "outcome"),
    [
        (0.85, {"min_effect_pct": 20}, None, "same"),
        # No limit lets a loss through that the gate is to exclude.
        (0.85, {"min_effect_pct": 20}, 10, "slower"),
        (0.98, {}, 1, "slower"),
        (0.98, {}, 10, "same"),
        (0.99, {"floor": 10.45}, None, "slower"),
        (0.99, {"floor": 20}, None, "same"),
    ],
)
def test_a_series_own_limits_and_the_tolerance_count(factor, limits, tolerance_pct, outcome):
    pair = paired([factor * x for x in STEADY], STEADY)
    assert compare_one(pair, 1, SeriesLimits(**limits), tolerance_pct).outcome == outcome


def test_a_tolerance_is_a_share_of_the_speed():
    pair = paired([9.7, 10.3] * 5, [10] * 10)
    worst_pct = 100 * (1 - compare_one(pair, 1, LIMITS).low)
    outcomes = [compare_one(pair, 1, LIMITS, worst_pct + each).outcome for each in (-0.01, 0.01)]
    assert outcomes == ["inconclusive", "same"]
