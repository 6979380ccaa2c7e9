import random

import pytest

from raiden_perf.model.counters import COUNTERS, in_words, merge_counters
from raiden_perf.regression.counters import moved_between, moved_since
from tests.support.telemetry import result


def noisy(rng, count, sigma=0.3, **factors):
    """Every counter on both members, well above what is negligible."""
    return [
        {
            member: {
                name: 100 * c.negligible * rng.lognormvariate(0, sigma) * factors.get(name, 1)
                for name, c in COUNTERS.items()
            }
            for member in ("sender", "receiver")
        }
        for _ in range(count)
    ]


def only(name, *values):
    return [{"sender": {name: value}} for value in values]


@pytest.mark.parametrize(("moved", "counts"), [(moved_since, (10, 2)), (moved_between, (6, 6))])
def test_noise_is_hardly_ever_named_and_a_real_move_is(moved, counts):
    rng = random.Random(1)
    before, after = counts
    assert sum(bool(moved(noisy(rng, before), noisy(rng, after))) for _ in range(100)) <= 3
    found = moved(noisy(rng, before, 0.05), noisy(rng, after, 0.05, minor_faults=3))
    assert [each["counter"] for each in found] == ["minor_faults"] * 2


def test_a_move_is_told_in_its_unit_with_the_largest_first():
    def nights(share, cpu):
        return [{"sender": {"cpu_s_per_byte": cpu, "tcp_retransmit_share": share}}] * 3

    assert in_words(moved_since(nights(0, 2e-10), nights(0.031, 3e-10))) == (
        "TCP retransmissions on the sender: 0 -> 3.10% of segments; "
        "CPU time on the sender: 0.200 -> 0.300 s/GB"
    )


def test_a_spike_a_trifle_a_short_history_and_an_unknown_counter_are_not_named():
    assert not moved_since(only("minor_faults", 100, 101, 99), only("minor_faults", 100, 9000, 99))
    assert not moved_since(only("minor_faults", 0, 0, 0), only("minor_faults", 2, 2))
    assert not moved_since(only("minor_faults", 0, 0), only("minor_faults", 9000))
    assert not moved_since(only("of_a_newer_build", 1, 1, 1), only("of_a_newer_build", 9000))


def test_slices_are_merged_by_their_samples():
    first, second = {"sender": {"minor_faults": 1}}, {"sender": {"minor_faults": 5, "tcp_rtt_s": 2}}
    merged = merge_counters([(first, 30), (second, 10), ({}, 99)])
    assert merged == {"sender": {"minor_faults": 2, "tcp_rtt_s": 2}}


@pytest.mark.parametrize("foreign", [3, {"cycles": 3}, {"sender": {"x": -1}}, {"<b>": {"x": 1}}])
def test_another_programs_counters_do_not_cost_its_result(foreign):
    assert result(counters=foreign).counters == {}
