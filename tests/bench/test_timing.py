"""The timing loop, on a clock that only the steps move."""

import gc
import itertools
import random

import pytest

from raiden_perf.benchmarks.attention import AttentionCase
from raiden_perf.model.cases import Sampling
from raiden_perf.timing.caches import CachePlan
from raiden_perf.timing.loop import Measurement, TimedCall, measure, to_result

MS = 10**6


class Clock:
    def __init__(self):
        self.now_ns = 0

    def __call__(self):
        return self.now_ns

    def taking(self, durations_ns):
        durations = (
            itertools.repeat(durations_ns) if isinstance(durations_ns, int) else iter(durations_ns)
        )

        def work(*_):
            self.now_ns += next(durations)

        return work


def fine(_):
    return None


def exactly(samples, warmups=0):
    return Sampling(budget_s=1e-12, min_samples=samples, max_samples=samples, warmups=warmups)


def run(durations_ns, sampling):
    clock = Clock()
    step = TimedCall(call=clock.taking(durations_ns), check=fine)
    return measure([step], sampling, CachePlan(), clock)[0]


def test_only_the_call_and_the_wait_for_it_are_timed():
    clock, queued = Clock(), []

    def synchronise():
        clock.now_ns += sum(queued)
        queued.clear()

    step = TimedCall(
        prepare=lambda _: queued.append(1000),
        arm=clock.taking(2000),
        call=lambda _: queued.append(7),
        check=clock.taking(4000),
        synchronise=synchronise,
    )
    caches = CachePlan()
    caches.flush = clock.taking(8000)
    assert measure([step], exactly(3, warmups=1), caches, clock)[0].samples_ns == [7, 7, 7]
    assert clock.now_ns == 4 * 15007


def test_the_flush_comes_after_all_that_could_warm_the_caches():
    events = []
    hooks = {
        name: lambda *_, name=name: events.append(name)
        for name in ("prepare", "arm", "synchronise", "call", "check")
    }
    caches = CachePlan()
    caches.flush = lambda: events.append("flush")
    measure([TimedCall(**hooks)], exactly(1), caches, itertools.count().__next__)
    assert events == ["prepare", "arm", "flush", "synchronise", "call", "synchronise", "check"]


def test_steps_take_turns_in_changing_order():
    calls = []
    steps = [TimedCall(call=lambda _, name=name: calls.append(name), check=fine) for name in "abc"]
    measure(steps, exactly(30), CachePlan(), itertools.count().__next__)
    rounds = ["".join(calls[start : start + 3]) for start in range(0, len(calls), 3)]
    assert len(rounds) == 30
    assert set(rounds) == {"".join(order) for order in itertools.permutations("abc")}


def test_every_call_is_checked_under_a_seed_of_its_own():
    prepared, checked = [], []
    steps = [TimedCall(prepare=prepared.append, call=fine, check=checked.append)] * 2
    measure(steps, exactly(5, warmups=2), CachePlan(), itertools.count().__next__)
    assert prepared == checked
    assert len({current.seed for current in checked}) == 14


def test_a_set_is_prepared_after_its_check_and_a_whole_rotation_before_its_call():
    events = []
    step = TimedCall(
        prepare=lambda current: events.append(f"p{current.buffer_set}"),
        call=lambda current: events.append(f"T{current.buffer_set}"),
        check=lambda current: events.append(f"c{current.buffer_set}"),
    )
    measure([step], exactly(4), CachePlan(sets=3), itertools.count().__next__)
    assert " ".join(events) == "p0 p1 p2 T0 c0 p0 T1 c1 p1 T2 c2 p2 T0 c0"


@pytest.mark.parametrize("bad_round", [0, 4, 6])
def test_damage_in_any_round_ends_that_step_alone_and_leaves_it_no_samples(bad_round):
    called = []
    damaged = TimedCall(
        call=called.append, check=lambda current: "bad" if current.number == bad_round else None
    )
    steps = [damaged, TimedCall(call=fine, check=fine)]
    bad, good = measure(steps, exactly(5, warmups=2), CachePlan(), itertools.count().__next__)
    assert (bad.corruption, bad.samples_ns) == (f"iteration {bad_round}: bad", [])
    assert len(called) == bad_round + 1
    assert (good.corruption, len(good.samples_ns)) == ("", 5)


def test_warm_up_lasts_until_the_calls_stop_getting_faster():
    slow_start = [20 * MS, 16 * MS, 12 * MS, 9 * MS, 7 * MS, 5 * MS, 3 * MS, 2 * MS]
    measurement = run(itertools.chain(slow_start, itertools.repeat(MS)), Sampling(warmups=1))
    assert set(measurement.samples_ns) == {MS}
    assert len(slow_start) <= measurement.warmups <= len(slow_start) + 6


def test_steady_samples_stop_before_the_budget_but_not_in_a_burst():
    measurement = run(10 * MS, Sampling(budget_s=2))
    assert measurement.details["stopped_by"] == "interval"
    assert 0.9 <= sum(measurement.samples_ns) / 1e9 <= 1.1
    assert measurement.warnings == []


def test_noisy_samples_go_on_until_the_budget_is_spent():
    rng = random.Random(0)
    measurement = run(iter(lambda: rng.randrange(5 * MS, 15 * MS), None), Sampling(budget_s=2))
    assert measurement.details["stopped_by"] == "budget"
    assert 1.8 <= sum(measurement.samples_ns) / 1e9 <= 2.02


def test_the_counts_outrank_the_budget():
    slow = run(1000 * MS, Sampling(budget_s=1, min_samples=5, warmups=2))
    assert (slow.warmups, len(slow.samples_ns)) == (2, 5)
    fast = run(1, Sampling(max_samples=20))
    assert (len(fast.samples_ns), fast.details["stopped_by"]) == (20, "max_samples")


def test_a_slow_first_call_does_not_use_up_the_samples_time():
    durations = itertools.chain([5000 * MS], itertools.repeat(MS))
    assert len(run(durations, Sampling(budget_s=1)).samples_ns) >= 250


def test_samples_that_still_trend_are_flagged_and_kept_in_order():
    durations = list(range(100, 205, 5))
    measurement = run(durations, exactly(20, warmups=1))
    assert measurement.samples_ns == durations[1:]
    assert "still trend" in measurement.warnings[0]
    assert measurement.details["trend"] > 0.3


def test_garbage_is_not_collected_inside_the_timer_and_a_failure_restores_that():
    def fail(_):
        raise OSError(f"collecting: {gc.isenabled()}")

    with pytest.raises(OSError, match="collecting: False"):
        measure([TimedCall(call=fail, check=fine)], exactly(1), CachePlan())
    assert gc.isenabled()


def test_a_result_is_the_median_in_base_units_and_a_corrupt_one_has_no_value():
    case = AttentionCase(seq_len=1, num_heads=1, num_kv_heads=1, head_dim=250)
    place = {"platform": "cpu", "hardware": "cpu-x"}
    good = Measurement(samples_ns=[9000, 1000, 2000])
    latency, bandwidth = (to_result(case, slot, good, **place) for slot in case.slots())
    assert (latency.value, latency.unit, latency.better) == (2e-6, "s", "lower")
    assert (bandwidth.value, bandwidth.unit) == (pytest.approx(1000 / 2e-6), "B/s")
    assert (bandwidth.samples_ns, bandwidth.verified) == ((9000, 1000, 2000), True)
    bad = to_result(case, case.slots()[0], Measurement(corruption="layer 1"), **place)
    assert (bad.status, bad.value, bad.verified, bad.reason) == ("corrupt", None, False, "layer 1")
