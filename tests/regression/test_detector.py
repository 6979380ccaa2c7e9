import copy
import csv
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf.model.limits import Limits, SeriesLimits
from raiden_perf.regression.backtest import replay
from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import WINDOW_NIGHTS, Night
from raiden_perf.regression.scale import sigma_of_moves
from raiden_perf.regression.verdicts import Rerun, sentence
from tests.support.needs import shared


def noisy(*stretches, sigma=0.01, seed=1):
    """Values around each (level, nights) in turn."""
    noise = random.Random(seed)
    return [level * math.exp(noise.gauss(0, sigma)) for level, n in stretches for _ in range(n)]


def judged(values, *, higher=True, reruns=None, provisional=(), **limits):
    detector = Detector(SeriesLimits(**limits), higher_is_better=higher, provisional=provisional)
    nights = [Night(*each) for each in enumerate(values)]
    return [detector.observe(night, (reruns or {}).get(night.id)).judgement for night in nights]


def verdicts(values, **options):
    return [judgement.verdict for judgement in judged(values, **options)]


def alerts(values, *, higher=True, **limits):
    detector = Detector(SeriesLimits(**limits), higher_is_better=higher)
    raised = replay(detector, ((Night(*each), None) for each in enumerate(values)))
    return [(alert.kind, alert.first_bad, alert.raised, alert.recovered) for alert in raised]


def test_the_first_nights_have_no_baseline_and_are_not_ok():
    assert verdicts(noisy((100, 6))) == ["no_baseline"] * 5 + ["ok"]


def test_one_bad_night_is_suspect_and_no_more():
    assert verdicts(noisy((100, 20), (55, 1), (100, 2)))[20:] == ["suspect", "ok", "ok"]


def test_a_step_is_confirmed_on_its_third_night_and_never_becomes_the_baseline():
    values = noisy((100, 20), (88, 300))
    found = judged(values)
    assert [each.verdict for each in found[20:]] == ["suspect"] * 2 + ["regressed"] * 298
    assert found[-1].baseline == pytest.approx(100, rel=0.01)
    assert alerts(values) == [("step", 20, 22, None)]


@pytest.mark.parametrize("nights_between", [1, 2, 3])
def test_a_large_drop_just_after_an_accepted_build_does_not_become_the_baseline(nights_between):
    detector = Detector(SeriesLimits(), higher_is_better=True)
    values = noisy((100, 15), (90, nights_between), (63, 5), sigma=0.005)
    opened = []
    for night in (Night(*each) for each in enumerate(values)):
        rerun = Rerun("build", 14, "old", 0.9) if night.id == 15 else None
        opened += filter(None, [detector.observe(night, rerun).opened])
        if rerun:
            detector.accept(1)
    found = [(alert.kind, alert.first_bad) for alert in opened]
    assert found == [("rerun", 15), ("step", 15 + nights_between)]


def test_a_time_regresses_upwards():
    assert alerts(noisy((100, 20), (115, 5)), higher=False) == [("step", 20, 22, None)]
    assert alerts(noisy((100, 20), (85, 20)), higher=False) == []


def test_an_alert_closes_when_the_level_is_back_but_not_when_it_is_half_back():
    values = noisy((100, 20), (80, 10), (92, 20), (100, 5))
    assert alerts(values) == [("step", 20, 22, 52)]
    assert verdicts(values)[52:] == ["ok"] * 3


def test_one_good_night_does_not_close_an_alert():
    assert alerts(noisy((100, 20), (85, 10), (100, 1), (85, 10))) == [("step", 20, 22, None)]


def test_a_second_step_is_a_second_alert_and_each_recovers_for_itself():
    values = noisy((100, 20), (90, 15), (78, 15), (90, 10), (100, 5))
    assert alerts(values) == [("step", 20, 22, 62), ("step", 35, 37, 52)]


def test_an_improvement_becomes_the_baseline_so_that_undoing_it_is_a_regression():
    values = noisy((100, 30), (112, 20), (100, 5))
    assert verdicts(values).count("improved") == 1
    assert alerts(values) == [("step", 50, 52, None)]


def test_a_lucky_streak_does_not_make_the_return_a_regression():
    assert alerts(noisy((100, 30), (115, 4), (100, 20))) == []


def test_a_slide_is_one_alert():
    slide = [(100 - night / 3, 1) for night in range(45)]
    assert len(alerts(noisy((100, 40), *slide, (85, 20), sigma=0.005))) == 1


def test_a_drift_too_slow_for_any_window_is_found():
    values = noisy(*((100 * 0.9998**night, 1) for night in range(400)), sigma=0.005)
    [(kind, _, raised, recovered)] = alerts(values)
    assert (kind, recovered) == ("drift", None)
    assert 240 < raised < 300


def test_a_collapse_is_regressed_at_once_and_one_normal_night_closes_it():
    assert alerts(noisy((300, 10), (100, 1), (300, 1))) == [("collapse", 10, 10, 11)]


def test_a_collapse_in_a_restless_series_needs_a_second_night():
    assert alerts(noisy((300, 10), (100, 1), (300, 3), sigma=0.05)) == []
    assert alerts(noisy((300, 10), (100, 2), sigma=0.05)) == [("collapse", 10, 11, None)]


def test_a_spell_like_a_recent_one_is_no_step_but_a_worse_one_is():
    past = [(100, 30), (90, 2), (100, 4), (90, 2), (100, 6)]
    assert alerts(noisy(*past, (91, 4), (100, 5), sigma=0.004)) == []
    assert alerts(noisy(*past, (80, 3), sigma=0.004)) == [("step", 44, 46, None)]


@pytest.mark.parametrize("bad", [95, 90, 70])
def test_a_regression_that_comes_back_is_found_again(bad):
    first, second = alerts(noisy((100, 30), (bad, 6), (100, 6), (bad, 12), sigma=0.007))
    assert (first[1], second[1], second[3]) == (30, 42, None)


def test_a_loss_that_a_series_spikes_would_hide_is_found():
    usual = [(100, 2), (60, 1)]
    [(kind, first_bad, _, _)] = alerts(noisy(*usual * 14, *[(x * 0.85, n) for x, n in usual] * 4))
    assert (kind, first_bad) == ("step", 42)


def test_a_watched_series_follows_its_level_and_never_alerts():
    found = judged(noisy((100, 20), (80, 10), (10, 1)), alerts=False, floor=90)
    assert {(each.verdict, each.missed) for each in found} == {("watched", None)}
    assert sentence(found[20]).startswith("Watched without alerts: 19.0% below")
    assert found[29].baseline == pytest.approx(80, rel=0.02)


def test_a_collapse_that_a_rerun_does_not_repeat_stays_suspect():
    values = noisy((300, 10), (100, 1))
    assert verdicts(values, reruns={10: Rerun("noise")})[-1] == "suspect"
    assert verdicts(values, reruns={10: Rerun("environment")})[-1] == "regressed"


def test_a_rerun_that_blames_the_build_regresses_a_night_within_its_limits():
    values = noisy((100, 20), (85, 10), sigma=0.1)
    assert "regressed" not in verdicts(values)
    assert set(verdicts(values, reruns={20: Rerun("build", 19, "old", 0.85)})[20:]) == {"regressed"}


def test_a_constant_series_ignores_changes_below_the_minimum_effect():
    assert set(verdicts([100] * 20 + [98] * 40)[5:]) == {"ok"}
    assert alerts([100] * 20 + [96] * 3) == [("step", 20, 22, None)]
    assert alerts([100] * 20 + [96] * 30, min_effect_pct=5) == []


@pytest.mark.parametrize(("higher", "bad"), [(True, 85), (False, 115)])
def test_good_nights_under_an_open_alert_say_that_they_count_towards_closing_it(higher, bad):
    found = judged(noisy((100, 20), (bad, 6), (100, 3)), higher=higher)[25:]
    assert [each.verdict for each in found] == ["regressed"] * 3 + ["ok"]
    assert ["would close the alert" in sentence(each) for each in found] == [0, 1, 1, 0]


def test_zeros_are_values_like_any_other():
    assert set(verdicts([0.0] * 30)[5:]) == {"ok"}
    assert verdicts([5.0] * 10 + [0.0])[-1] == "regressed"
    assert verdicts([0.0] * 10 + [0.001, 0.0], higher=False)[-2:] == ["suspect", "ok"]
    assert alerts([0.0] * 10 + [3.0] * 3, higher=False) == [("step", 10, 12, None)]
    assert alerts([-10.0] * 20 + [-12.0] * 3) == [("step", 20, 22, None)]


@pytest.mark.parametrize(("higher", "bad"), [(True, 89), (False, 91)])
def test_a_floor_holds_from_the_first_night_until_it_is_met(higher, bad):
    found = judged([bad, bad, 90], higher=higher, floor=90)
    assert [each.verdict for each in found] == ["regressed", "regressed", "no_baseline"]
    assert sentence(found[0]) == f"Regressed: 1.1% {'below' if higher else 'above'} its floor."


def test_a_provisional_baseline_raises_suspect_at_worst_and_never_says_ok():
    found = judged([95, 10, 10, 10, 10, 10], provisional=[100, 101, 99])
    assert [each.verdict for each in found] == ["no_baseline", *["suspect"] * 4, "ok"]
    assert sentence(found[1]) == "Suspect: 90.0% below a provisional, imported baseline."


@pytest.mark.parametrize("nights", [10, 30, 70])
def test_the_smallest_detectable_drop_is_about_what_gets_confirmed(nights):
    history = noisy((100, nights), sigma=0.02)
    last = judged(history)[-1]

    def confirmed(share):
        return bool(
            alerts([*history, *[last.baseline * (1 - share * last.detectable_pct / 100)] * 3])
        )

    assert confirmed(1.4)
    assert not confirmed(0.6)


@pytest.mark.parametrize("nights", [10, 60])
def test_the_noise_estimate_is_about_unbiased(nights):
    noise = random.Random(0)
    moves = [[abs(noise.gauss(0, math.sqrt(2))) for _ in range(nights)] for _ in range(500)]
    assert sum(map(sigma_of_moves, moves)) / 500 == pytest.approx(1, abs=0.1)


def test_a_young_series_that_wanders_raises_almost_no_alerts():
    noise, false_alerts = random.Random(0), 0
    for _ in range(300):
        drift, values = 0.0, []
        for _ in range(20):
            drift = 0.5 * drift + noise.gauss(0, 0.1)
            values.append(math.exp(drift))
        false_alerts += len(alerts(values))
    assert false_alerts <= 2


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.floats(-1e100, 1e100), st.integers(1, 25)), max_size=6),
    st.booleans(),
    st.sampled_from([None, 0.0, 1.0]),
    st.sampled_from([1, 3, 15]),
)
def test_any_values_get_a_finite_verdict_that_survives_a_restart(stretches, higher, floor, confirm):
    limits = SeriesLimits(floor=floor, confirm_nights=confirm, min_nights=3)
    steady = Detector(limits, higher_is_better=higher)
    for night in (Night(*each) for each in enumerate(noisy(*stretches))):
        restarted = Detector(limits, higher_is_better=higher, memory=copy.deepcopy(steady.memory))
        judgement = steady.observe(night).judgement
        assert judgement == restarted.observe(night).judgement
        assert (judgement.verdict == "regressed") == bool(steady.memory.alerts)
        assert all(math.isfinite(x) for x in (judgement.limit, judgement.change_pct) if x)
        assert sentence(judgement).endswith(".")
        assert len(steady.memory.regime) <= WINDOW_NIGHTS


def test_later_overrides_win_and_change_only_the_keys_that_they_give():
    overrides = [{"pattern": "dma/*", "floor": 1, "drift_pct": 9}, {"pattern": "*jax*", "floor": 2}]
    limits = Limits(min_effect_pct=4, series=overrides)
    assert limits.for_series("dma/jax") == SeriesLimits(min_effect_pct=4, floor=2, drift_pct=9)
    assert limits.for_series("h2h/x") == SeriesLimits(min_effect_pct=4)


def test_a_real_history_with_a_dip_and_a_lasting_drop():
    with shared("imports/history_steps.csv").open() as file:
        values = [float(row["value"]) for row in csv.DictReader(file)]
    assert alerts(values[:90]) == [("step", 15, 17, 73)]
    assert set(verdicts(values)[17:71]) == {"regressed"}
