"""What the series of one night say together: how fast its hosts were.

A night's *shift* is the loss that a series' peers had in common, against their own recent nights.
It never includes the series itself, and depends on no verdict or decision.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from raiden_perf.regression.scale import median, sigma_of_moves

#: The nights that give a series its usual level.
USUAL_NIGHTS = 20
_FEWEST_PEERS = 3
_FEWEST_MOVES = 8
# Where the hosts explain less of the noise, the shift adds as much error as it takes out.
_NOISE_LEFT = 0.65
_NOISE_LEFT_IF_CLEAR = 0.5


class Reading(NamedTuple):
    """A series' value of one night."""

    series: Hashable
    #: The series of a group were measured by one job, so they are each other's closest peers.
    group: str
    #: Rises with time. Readings with the same number ran together.
    night: int
    level: float
    #: Its shift has been worked out before, and stands.
    is_settled: bool = False
    shift: float | None = None


def shifts_of(readings: Sequence[Reading]) -> list[float | None]:
    """The shift of each reading of a pool; None for one with too few peers."""
    shifts = [reading.shift for reading in readings]
    nights: dict[int, list[int]] = defaultdict(list)
    for place, reading in enumerate(readings):
        nights[reading.night].append(place)
    # A series' levels without their shifts. Until it has one, its last level stands in.
    usual: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=USUAL_NIGHTS))
    last: dict[Hashable, float] = {}
    for _, places in sorted(nights.items()):
        night = [readings[place] for place in places]
        if not all(reading.is_settled for reading in night):
            levels = {
                r.series: usual[r.series] or [last[r.series]] for r in night if r.series in last
            }
            for place, shift in zip(places, _shifts_of_night(night, levels), strict=True):
                if not readings[place].is_settled:
                    shifts[place] = shift
        for place, reading in zip(places, night, strict=True):
            last[reading.series] = reading.level
            if (shift := shifts[place]) is not None:
                usual[reading.series].append(reading.level - shift)
    return shifts


def _shifts_of_night(
    night: Sequence[Reading], usual: Mapping[Hashable, Sequence[float]]
) -> Iterator[float | None]:
    """The median loss of the others in each series' group or, if that is small, in its pool."""
    known = {reading.series: reading for reading in night if reading.series in usual}
    losses = {series: reading.level - median(usual[series]) for series, reading in known.items()}
    groups: dict[str, list[float]] = defaultdict(list)
    for series in sorted(losses, key=losses.__getitem__):
        groups[known[series].group].append(losses[series])
    pool = sorted(losses.values())
    for reading in night:
        own = losses.get(reading.series)
        needed = _FEWEST_PEERS + (own is not None)
        voters = groups[reading.group] if len(groups[reading.group]) >= needed else pool
        yield _median_without(voters, own) if len(voters) >= needed else None


def _median_without(ordered: Sequence[float], own: float | None) -> float:
    skipped = len(ordered) if own is None else bisect_left(ordered, own)
    count = len(ordered) - (own is not None)
    return sum(ordered[i + (i >= skipped)] for i in ((count - 1) // 2, count // 2)) / 2


class HostFit(NamedTuple):
    """How a series follows its hosts."""

    #: Its loss for each unit of shift.
    slope: float
    #: The noise that is left.
    sigma: float
    moves: int
    #: The hosts explain most of the noise, which a fit seldom does by chance.
    is_clear: bool


def fit_hosts(moves: Sequence[tuple[float, float]]) -> HostFit | None:
    """Fit a series' nightly moves to those of its shift. None unless that cuts the noise."""
    if len(moves) < _FEWEST_MOVES:
        return None
    # The least absolute deviations, which ignore the series' own spikes and steps.
    ratios = sorted((own / shared, abs(shared)) for own, shared in moves if shared)
    remaining, slope = sum(weight for _, weight in ratios) / 2, 0.0
    for ratio, weight in ratios:
        if remaining > 0:
            slope, remaining = ratio, remaining - weight
    if slope <= 0:
        return None
    sigma = sigma_of_moves([abs(own - slope * shared) for own, shared in moves])
    whole = sigma_of_moves([abs(own) for own, _ in moves])
    if sigma >= _NOISE_LEFT * whole:
        return None
    return HostFit(slope, sigma, len(moves), is_clear=sigma < _NOISE_LEFT_IF_CLEAR * whole)
