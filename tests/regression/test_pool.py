"""Seeded pools, which need nothing from outside."""

import math
import random
from statistics import median

import pytest

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.regression.backtest import History, replay_pool
from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import Night
from raiden_perf.regression.peers import Reading, fit_hosts, shifts_of
from tests.support.pool_values import FIRST_BAD, pool_values

IN_TIME = 10


def alerts_of(values, together=True):
    histories = {
        name: History(
            Detector(SeriesLimits(), higher_is_better=True),
            "job",
            [(Night(*each), None) for each in enumerate(own)],
            dict(enumerate(range(len(own)))),
        )
        for name, own in values.items()
    }
    return replay_pool(histories, together=together)


def delay(alerts):
    return min((a.raised - FIRST_BAD for a in alerts if a.raised >= FIRST_BAD), default=math.inf)


def delays_and_false_alerts(loss, seeds, together=True, **pool):
    delays, false_alerts = [], 0
    for seed in range(seeds):
        alerts = list(alerts_of(pool_values(seed, [loss] * 2 + [0] * 6, **pool), together).values())
        delays += map(delay, alerts[:2])
        false_alerts += sum(map(len, alerts[2:]))
    return delays, false_alerts


def share_in_time(delays):
    return sum(each < IN_TIME for each in delays) / len(delays)


@pytest.mark.parametrize("sigma", [0.01, pytest.param(0.02, marks=pytest.mark.full)])
@pytest.mark.parametrize(("loss", "wanted"), [(0.10, 0.95), (0.05, 0.60)])
def test_losses_are_found_on_two_kinds_of_host(loss, wanted, sigma):
    delays, false_alerts = delays_and_false_alerts(loss, 20, sigma=sigma)
    assert share_in_time(delays) >= wanted
    assert false_alerts <= 6  # in 120 series, when their first week hardly met the slow kind


@pytest.mark.full
def test_it_is_the_peers_that_find_them():
    alone, _ = delays_and_false_alerts(0.10, 20, together=False)
    assert share_in_time(alone) < 0.7


def test_on_one_kind_of_host_with_spikes_losses_are_found_and_little_else():
    delays, false_alerts = delays_and_false_alerts(0.10, 15, slow_share=0, spike_share=0.04)
    assert share_in_time(delays) >= 0.95
    assert (median(delays), false_alerts) == (2, 0)


@pytest.mark.parametrize(("slow_share", "loss"), [(0, 0.05), (0.5, 0.10), (0.5, 0.20)])
def test_a_loss_in_every_series_at_once_is_no_slower_host(slow_share, loss):
    for seed in range(4):
        alerts = alerts_of(pool_values(seed, [loss] * 6, slow_share=slow_share, nights=60))
        newest = [own[-1] for own in alerts.values()]
        assert all(each.raised >= FIRST_BAD and each.recovered is None for each in newest)


@pytest.mark.parametrize("losses", [[0.1, 0, 0, 0, 0, 0], [0.1] * 6], ids=["one", "all"])
def test_an_alert_has_the_size_of_its_loss_and_lasts_as_long(losses):
    for seed in range(3):
        [alert] = alerts_of(pool_values(seed, losses, mended=65, nights=80))["s0"]
        assert alert.change_pct == pytest.approx(-10, abs=2.5)
        assert 65 <= alert.recovered < 80


def test_a_gain_of_its_peers_is_not_held_against_a_series():
    pools = (pool_values(seed, [0] + [-0.2] * 5, nights=70) for seed in range(8))
    assert [delay(alerts_of(values)["s0"]) for values in pools] == [math.inf] * 8


def test_series_that_move_together_share_an_incident():
    first_bad = {"a": 12, "b": 13, "c": 19}
    values = {name: [100] * night + [80] * (23 - night) for name, night in first_bad.items()}
    assert [own[0].incident for own in alerts_of(values).values()] == [1, 1, 2]


def test_a_shift_is_that_of_the_others_in_the_group_or_else_in_the_pool():
    tonight = {"a1": 1, "a2": 2, "a3": 3, "a4": 40, "b1": 5, "b2": 6}
    readings = [Reading(name, name[0], 0, 0) for name in tonight]
    readings += [Reading(name, name[0], 1, level) for name, level in tonight.items()]
    assert shifts_of(readings) == [None] * 6 + [3, 3, 2, 2, 3, 3]


def test_a_series_follows_its_hosts_only_if_they_explain_it():
    noise = random.Random(0)
    shared = [noise.choice([-0.1, 0, 0.1]) + noise.gauss(0, 0.004) for _ in range(40)]
    fit = fit_hosts([(2 * each + noise.gauss(0, 0.01), each) for each in shared])
    assert fit.slope == pytest.approx(2, abs=0.1)
    assert fit_hosts([(noise.gauss(0, 0.05), each) for each in shared]) is None
