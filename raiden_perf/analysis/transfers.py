"""Gathering what the same nights say about each hop of a slower `d2d_read`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from raiden_perf.model.hops import HOPS, ROLE_OF_HOP, Hop
from raiden_perf.regression import hops
from raiden_perf.regression.hops import HopEvidence, Shift
from raiden_perf.store.alerts import AlertRow
from raiden_perf.store.verdicts import Row

#: The judged nights that a run gave on a pool.
NightsOfRun = Callable[[str, str], Sequence[Row]]

_BAD_NIGHTS = 5


def explain_transfer(
    alert: AlertRow, good: Sequence[Row], bad: Sequence[Row], nights_of_run: NightsOfRun
) -> tuple[Hop, str]:
    """Name the hop behind an alert, from its last good nights and its bad ones, and say why."""
    good_runs = {night.run_id for night in good}
    bad_runs = {night.run_id for night in bad[-_BAD_NIGHTS:]}
    nights = (nights_of_run(run_id, alert.pool) for run_id in good_runs | bad_runs)
    own: list[Row] = []
    alone: dict[Hop, dict[int, list[Row]]] = {hop: defaultdict(list) for hop in HOPS}
    for night in chain.from_iterable(nights):
        if night.unit != "B/s" or night.value <= 0:
            continue
        if night.series_id == alert.series_id:
            own.append(night)
        elif hop := _hop_in_transfer(night, alert):
            alone[hop][night.series_id].append(night)

    def shift(costs: Sequence[tuple[str, float]]) -> Shift | None:
        before = [cost for run_id, cost in costs if run_id in good_runs]
        after = [cost for run_id, cost in costs if run_id in bad_runs]
        return Shift(before, after) if before and after else None

    whole = shift(_costs(own))
    if whole is None:
        return "unknown", "There are no rates from before and after to compare."
    evidence = {
        hop: HopEvidence(
            busy=shift(_busy_costs(own, hop)),
            alone=[found for each in alone[hop].values() if (found := shift(_costs(each)))],
        )
        for hop in HOPS
    }
    return hops.blame(whole, evidence)


def _hop_in_transfer(night: Row, alert: AlertRow) -> Hop | None:
    """The hop of the alert's transfer that another series measures alone, if any."""
    hop = hops.own_hop(night.benchmark, night.metric)
    if hop is None or hop == "wire":
        return hop
    same_path = (night.engine, night.framework) == (alert.engine, alert.framework)
    return hop if same_path and night.role == ROLE_OF_HOP[hop] else None


def _costs(nights: Sequence[Row]) -> list[tuple[str, float]]:
    return [(night.run_id, 1 / night.value) for night in nights]


def _busy_costs(nights: Sequence[Row], hop: Hop) -> list[tuple[str, float]]:
    return [
        (night.run_id, busy_ns / 1e9 / night.payload_bytes)
        for night in nights
        if (busy_ns := getattr(night, f"{hop}_busy_ns")) and night.payload_bytes
    ]
