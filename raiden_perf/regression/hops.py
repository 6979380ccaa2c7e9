"""Which hop made a transfer slower.

Everything is put in seconds a byte, so that a hop is blamed by the time that it added and not by
its own percentage: a copy ten times faster than the wire can halve without being the cause.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from raiden_perf.model.hops import HOPS, Hop
from raiden_perf.regression.scale import median, sigma_of_distances

# A hop is to blame for at least this share of the added time, by at least this much noise.
_BLAMED_SHARE = 1 / 3
_BLAMED_SIGMAS = 2


class Shift(NamedTuple):
    """Seconds a byte on the last good nights and on the bad ones. Neither is empty."""

    good: Sequence[float]
    bad: Sequence[float]

    @property
    def added(self) -> float:
        return median(self.bad) - median(self.good)

    @property
    def added_beyond_noise(self) -> float:
        centre = median(self.good)
        noise = sigma_of_distances([abs(cost - centre) for cost in self.good])
        return self.added if self.added > _BLAMED_SIGMAS * noise else 0.0

    @property
    def growth_pct(self) -> float:
        good = median(self.good)
        return 100 * self.added / good if good else 0.0


class HopEvidence(NamedTuple):
    """What is known of one hop."""

    #: The engine's busy time in the transfer itself.
    busy: Shift | None = None
    #: The same nights' benchmarks of this hop alone.
    alone: Sequence[Shift] = ()


def own_hop(benchmark: str, metric: str) -> Hop | None:
    """The hop that a benchmark measures alone, if it is one."""
    if benchmark == "dma":
        return next((hop for hop in HOPS if metric.startswith(hop)), None)
    return "wire" if benchmark == "h2h" else None


def ceiling_share(
    d2d: float, d2h: float | None, wire: float | None, h2d: float | None
) -> float | None:
    """A transfer's rate over that of its slowest hop, which perfect overlap would reach."""
    return d2d / min(d2h, wire, h2d) if d2h and wire and h2d else None


def blame(whole: Shift, evidence: Mapping[Hop, HopEvidence]) -> tuple[Hop, str]:
    """Name the hop behind a slower transfer, and say why."""
    known = {hop: found for hop, found in evidence.items() if found.busy or found.alone}
    if whole.added <= 0 or not known:
        return "unknown", "The hops' own figures are missing or show no change."
    figures = "; ".join(_describe(hop, found) for hop, found in known.items())
    reason = f"Time per byte {whole.growth_pct:+.0f}%: {figures}."
    sure = {hop: _added(found, beyond_noise=True) for hop, found in known.items()}
    worst = max(sure, key=lambda hop: sum(sure[hop]))
    if max(sure[worst]) >= _BLAMED_SHARE * whole.added:
        return worst, reason
    possible = sum(max(0, *_added(found, beyond_noise=False)) for found in known.values())
    hops_are_fine = len(known) == len(HOPS) and possible < _BLAMED_SHARE * whole.added
    return "pipeline" if hops_are_fine else "unknown", reason


def _added(found: HopEvidence, *, beyond_noise: bool) -> list[float]:
    """The time that a hop added, by each kind of witness."""
    witnesses = ([found.busy] if found.busy else [], found.alone)
    return [
        median([shift.added_beyond_noise if beyond_noise else shift.added for shift in shifts])
        for shifts in witnesses
        if shifts
    ]


def _describe(hop: Hop, found: HopEvidence) -> str:
    parts = [f"{found.busy.growth_pct:+.0f}% in the transfer"] if found.busy else []
    if found.alone:
        parts.append(f"{median([shift.growth_pct for shift in found.alone]):+.0f}% alone")
    return f"{hop} {' and '.join(parts)}"
