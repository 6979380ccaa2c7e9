"""Which hop made a transfer slower.

Everything is put in seconds a byte, so that a hop is blamed by the time that it added and not by
its own percentage: a copy ten times faster than the wire can halve without being the cause.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, Protocol

from raiden_perf.model.cases import find_case_type, find_metric
from raiden_perf.model.hops import ROLE_OF_HOP, Hop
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
    #: The same nights' benchmarks of this hop alone, with the same engine.
    alone: Sequence[Shift] = ()
    #: Those with other engines. They share the hardware but not the code, so they can convict
    #: the hop and never clear it.
    others: Sequence[Shift] = ()


class Witness(Protocol):
    """A series that measures one hop alone."""

    @property
    def engine(self) -> str: ...
    @property
    def framework(self) -> str: ...
    @property
    def role(self) -> str: ...


def own_hop(benchmark: str, metric: str) -> Hop | None:
    """The hop that a benchmark measures alone, if it is one."""
    declared = find_metric(benchmark, metric)
    return declared.hop if declared else None


def hops_of(benchmark: str) -> tuple[Hop, ...]:
    """The hops that a benchmark's figure is made of, if there are several."""
    kind = find_case_type(benchmark)
    return kind.hops if kind else ()


def is_witness(series: Witness, hop: Hop, engine: str, framework: str) -> bool:
    """Whether it says anything of that hop of a transfer. All engines share the wire."""
    role = ROLE_OF_HOP.get(hop)
    return not role or (series.engine, series.framework, series.role) == (engine, framework, role)


def ceiling_share(rate: float, *hop_rates: float | None) -> float | None:
    """A transfer's rate over that of its slowest hop, which perfect overlap would reach."""
    return rate / min(filter(None, hop_rates)) if all(hop_rates) else None


def blame(whole: Shift, evidence: Mapping[Hop, HopEvidence]) -> tuple[Hop, str]:
    """Name the hop behind a slower transfer, and say why. `evidence` has each of its hops."""
    enough = _BLAMED_SHARE * whole.added
    own = {hop: found for hop, found in evidence.items() if found.busy or found.alone}
    sure = {hop: _added(found, beyond_noise=True) for hop, found in own.items()}
    for hop, found in evidence.items():
        if hop not in own and found.others:
            added = median([shift.added_beyond_noise for shift in found.others])
            sure |= {hop: [added]} if added >= enough else {}
    if whole.added <= 0 or not sure:
        return "unknown", "The hops' own figures are missing or show no change."
    figures = "; ".join(
        _describe(hop, found) if hop in sure else f"{hop} not measured with this engine"
        for hop, found in evidence.items()
    )
    reason = f"Time per byte {whole.growth_pct:+.0f}%: {figures}."
    # By the mean, since a hop with two kinds of witness has not added twice the time.
    worst = max(sure, key=lambda hop: fmean(sure[hop]))
    if max(sure[worst]) >= enough:
        return worst, reason
    possible = sum(max(0, *_added(found, beyond_noise=False)) for found in own.values())
    return "pipeline" if len(own) == len(evidence) and possible < enough else "unknown", reason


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
    if not parts:
        growth_pct = median([shift.growth_pct for shift in found.others])
        parts.append(f"{growth_pct:+.0f}% with other engines")
    return f"{hop} {' and '.join(parts)}"
