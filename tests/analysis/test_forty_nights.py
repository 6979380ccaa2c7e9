"""A noisy machine lives through a slow link, its repair and a slow build."""

import math
import random

import pytest

from raiden_perf import analysis
from tests.support.nights import Pool
from tests.support.pipeline import QUICK_CASE
from tests.support.sites import Site
from tests.support.telemetry import result, time_of

PAYLOAD_BYTES = 2**26
SIZES = {"dtype": "fp32", "shape": [16, 32, 2, 8, 128], "num_layers": 16}
CASES = [{"benchmark": "dma", **SIZES}, QUICK_CASE, {"benchmark": "d2d_read", **SIZES}]


class Machine:
    """Copies wander by 15 % between nights and 6 % between processes; the link is steady."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # Its own, so that the nights do not depend on how many reruns there were.
        self.weather = random.Random(seed)
        self.link = 1e9
        self.drift = 0.0

    def next_night(self):
        self.drift = 0.5 * self.drift + self.weather.gauss(0, 0.13)

    def measure(self, build):
        def copy(rate):
            return rate * math.exp(self.drift + self.random.gauss(0, 0.06))

        def wire():
            return self.link * math.exp(self.random.gauss(0, 0.005))

        h2d = 8e9 * (0.7 if build.startswith("slow") else 1)
        found = [
            result(metric=metric, engine=engine, role=role, value=copy(rate))
            for role in ("sender", "receiver")
            for engine, metric, rate in [
                ("native", "d2h_bandwidth", 8e9),
                ("native", "h2d_bandwidth", h2d),
                ("standard", "d2h_bandwidth", 5e9),
                ("standard", "h2d_bandwidth", 5e9),
            ]
        ]
        rates = {"d2h": copy(8e9), "wire": wire(), "h2d": copy(h2d)}
        pair = {"metric": "bandwidth", "role": "pair", "payload_bytes": PAYLOAD_BYTES}
        busy = {hop: round(1e9 * PAYLOAD_BYTES / rate) for hop, rate in rates.items()}
        return [
            *found,
            result(benchmark="h2h", framework="", value=wire(), **pair),
            result(benchmark="d2d_read", value=0.97 * rates["wire"], hop_busy_ns=busy, **pair),
        ]


def steady_nights(pool, machine, count):
    for _ in range(count):
        machine.next_night()
        pool.night(machine.measure("good"), build="good")


def live_through_it_all(store, folder, monkeypatch, seed):
    site, machine, measured = Site(store, folder, monkeypatch, ["local"], CASES), Machine(seed), {}
    site.now = lambda: time_of(site.runs)

    def measure(_, attempt, slot):
        if (turn := (attempt.id, attempt.round, attempt.build.id)) not in measured:
            measured[turn] = {
                (each.benchmark, each.metric, each.engine, each.role): each
                for each in machine.measure(attempt.build.id)
            }
        found = measured[turn].get((slot.benchmark, slot.metric, slot.engine, slot.role))
        if found is None:
            return {"status": "unsupported"}
        return found.model_dump(include={"value", "hop_busy_ns", "payload_bytes"})

    site.measure = measure

    def incidents_after(nights, build="good"):
        for _ in range(nights):
            machine.next_night()
            site.night(build=site.wheel(build), reported=False)
        return Pool(store).rows("SELECT state, hop, cause FROM incidents ORDER BY id")

    assert incidents_after(20) == []
    assert "regressed" not in Pool(store).verdicts()

    machine.link *= 0.85
    assert incidents_after(3) == [("open", "wire", "environment")]
    assert {alert.benchmark for alert in analysis.open_alerts(store)} == {"h2h", "d2d_read"}
    assert incidents_after(4) == [("open", "wire", "environment")]

    machine.link /= 0.85
    repaired = ("closed", "wire", "environment")
    assert incidents_after(3) == [repaired]
    assert incidents_after(4) == [repaired]

    assert incidents_after(1, "slow") == [repaired, ("open", "h2d", "build")]
    assert incidents_after(5, "slow") == [repaired, ("open", "h2d", "build")]
    alerts = analysis.open_alerts(store)
    blamed = {(each.metric, each.last_good_build[:4], each.first_bad_build[:4]) for each in alerts}
    assert blamed == {("h2d_bandwidth", "good", "slow")}
    assert analysis.last_good_build(store, "local").startswith("good")

    assert incidents_after(1, "slow_again") == [repaired, ("open", "h2d", "build")]
    assert incidents_after(1, "good") == [repaired, ("closed", "h2d", "build")]


def test_series_that_one_build_slowed_are_one_incident_however_late_each_is_proved(sqlite_store):
    pool, machine = Pool(sqlite_store), Machine(seed=0)
    steady_nights(pool, machine, 10)
    for night in range(6):
        run_id = pool.night(machine.measure("slow"), build="slow")
        slowed = ("sender",) if night < 5 else ("sender", "receiver")
        suspects = [
            suspect
            for suspect in analysis.suspects(pool.store, run_id, "local")
            if (suspect.slot.engine, suspect.slot.metric) == ("native", "h2d_bandwidth")
        ]
        steady = {suspect.slot: dict.fromkeys(range(6), 8e9) for suspect in suspects}
        new = {
            slot: dict.fromkeys(range(6), 5e9) if slot.role in slowed else {0: 5e9}
            for slot in steady
        }
        findings = analysis.diagnose_suspects(suspects, new, steady, pool.limits)
        analysis.record_confirmations(pool.store, pool.limits, findings)
    first, second = analysis.open_alerts(sqlite_store)
    assert (second.raised_at - first.raised_at).days > 3
    assert second.first_bad_at == first.first_bad_at == first.raised_at
    assert first.incident_id == second.incident_id


def test_a_new_build_need_not_be_cleared_of_the_frameworks_own_copies(sqlite_store):
    pool, machine = Pool(sqlite_store), Machine(seed=0)
    steady_nights(pool, machine, 10)
    run_id = pool.night(machine.measure("new"), build="new")
    unvouched = [
        each for each in analysis.suspects(pool.store, run_id, "local") if not each.dropped
    ]
    assert {suspect.slot.engine for suspect in unvouched} == {"native"}


@pytest.mark.full
@pytest.mark.slow
def test_each_event_is_one_incident_with_its_hop_and_cause(sqlite_store, tmp_path, monkeypatch):
    # What fits in a night's budget.
    monkeypatch.setattr("raiden_perf.pipeline.experiments.rounds.MAX_ROUNDS", 10)
    live_through_it_all(sqlite_store, tmp_path, monkeypatch, seed=0)
