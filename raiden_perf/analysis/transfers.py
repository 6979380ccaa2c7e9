"""Gathering what the same nights say about each hop of a slower transfer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from raiden_perf.model.hops import ROLE_OF_HOP, Hop
from raiden_perf.model.naming import tpu_devices
from raiden_perf.regression import hops
from raiden_perf.regression.hops import HopEvidence, Shift
from raiden_perf.store.alerts import AlertRow
from raiden_perf.store.verdict_rows import JudgedNight

#: The judged nights that a run gave on a pool.
NightsOfRun = Callable[[str, str], Sequence[JudgedNight]]

_BAD_NIGHTS = 5


def explain_transfer(
    alert: AlertRow,
    good: Sequence[JudgedNight],
    bad: Sequence[JudgedNight],
    nights_of_run: NightsOfRun,
) -> tuple[Hop, str]:
    """Name the hop behind an alert, from its last good nights and its bad ones, and say why."""
    good_runs = {night.run_id for night in good}
    bad_runs = {night.run_id for night in bad[-_BAD_NIGHTS:]}
    nights = (nights_of_run(run_id, alert.pool) for run_id in good_runs | bad_runs)
    own: list[JudgedNight] = []
    path = hops.hops_of(alert.benchmark)
    alone: dict[Hop, dict[int, list[JudgedNight]]] = {hop: defaultdict(list) for hop in path}
    for night in chain.from_iterable(nights):
        if night.unit != "B/s" or night.value <= 0:
            continue
        if night.series_id == alert.series_id:
            own.append(night)
            continue
        hop = hops.own_hop(night.benchmark, night.metric)
        if hop and hop in path and hops.is_witness(night, hop, alert.engine, alert.framework):
            alone[hop][night.series_id].append(night)

    def shift(costs: Sequence[tuple[str, float]]) -> Shift | None:
        before = [cost for run_id, cost in costs if run_id in good_runs]
        after = [cost for run_id, cost in costs if run_id in bad_runs]
        return Shift(before, after) if before and after else None

    def witnesses(hop: Hop, *, same_engine: bool) -> list[Shift]:
        chosen = (e for e in alone[hop].values() if (e[0].engine == alert.engine) == same_engine)
        # torch's copies are of all the chips at once, and its read is of one.
        devices = tpu_devices(own[0].hardware) if hop in ROLE_OF_HOP else None
        return [found for each in chosen if (found := shift(_costs(each, devices)))]

    whole = shift(_costs(own))
    if whole is None:
        return "unknown", "There are no rates from before and after to compare."
    evidence = {
        hop: HopEvidence(
            busy=shift(_busy_costs(own, hop)),
            alone=witnesses(hop, same_engine=True),
            others=witnesses(hop, same_engine=False),
        )
        for hop in path
    }
    return hops.blame(whole, evidence)


def _costs(nights: Sequence[JudgedNight], devices: int | None = None) -> list[tuple[str, float]]:
    """Seconds a byte; with `devices`, as they would be on that many."""
    return [
        (night.run_id, (tpu_devices(night.hardware) / devices if devices else 1) / night.value)
        for night in nights
    ]


def _busy_costs(nights: Sequence[JudgedNight], hop: Hop) -> list[tuple[str, float]]:
    return [
        (night.run_id, busy_ns / 1e9 / night.payload_bytes)
        for night in nights
        if (busy_ns := getattr(night, f"{hop}_busy_ns")) and night.payload_bytes
    ]
