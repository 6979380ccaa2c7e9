import pytest

from raiden_perf.model.hops import HOPS
from raiden_perf.regression.hops import HopEvidence, Shift, blame, ceiling_share, own_hop

COSTS = {"d2h": 0.1, "wire": 1.0, "h2d": 0.1}
WHOLE = Shift([1.05] * 5, [1.3] * 3)


def shift(hop, factor=1):
    return Shift([COSTS[hop] * each for each in (1, 1.01, 0.99)], [COSTS[hop] * factor])


def evidence(**factors):
    return {hop: HopEvidence(shift(hop, factors.get(hop, 1))) for hop in HOPS}


@pytest.mark.parametrize(("hop", "factor"), [("d2h", 13), ("wire", 1.25), ("h2d", 13)])
def test_the_hop_that_added_the_time_is_blamed(hop, factor):
    assert blame(WHOLE, evidence(**{hop: factor}))[0] == hop


def test_a_fast_hop_that_halves_does_not_outweigh_a_slow_one():
    assert blame(WHOLE, evidence(h2d=2, wire=1.2)) == (
        "wire",
        "Time per byte +24%: d2h +0% in the transfer; wire +20% in the transfer; "
        "h2d +100% in the transfer.",
    )


def test_an_engine_without_hop_times_is_explained_by_the_hops_own_benchmarks():
    alone = {hop: HopEvidence(alone=[shift(hop, 13 if hop == "d2h" else 1)]) for hop in HOPS}
    assert blame(WHOLE, alone)[0] == "d2h"


def test_fine_hops_blame_the_pipeline_only_if_all_three_were_measured():
    assert blame(WHOLE, evidence())[0] == "pipeline"
    assert blame(WHOLE, evidence() | {"wire": HopEvidence()})[0] == "unknown"
    assert blame(WHOLE, {})[0] == "unknown"


def test_a_hop_that_moved_within_its_noise_is_neither_blamed_nor_cleared():
    wild = HopEvidence(Shift([0.6, 1, 1.4, 0.8, 1.2], [1.25]))
    assert blame(WHOLE, evidence() | {"wire": wild})[0] == "unknown"


def test_single_hop_benchmarks_carry_their_own_hop():
    benchmarks = [("dma", "d2h_bandwidth"), ("dma", "h2d_bandwidth"), ("h2h", "bandwidth")]
    assert [own_hop(*each) for each in benchmarks] == ["d2h", "h2d", "wire"]
    assert own_hop("attention", "latency") is None


def test_the_ceiling_is_the_slowest_hop():
    assert ceiling_share(9, 80, 10, 70) == 0.9
    assert ceiling_share(9, 80, None, 70) is None
