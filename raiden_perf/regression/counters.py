"""Which counters moved by more than their own noise."""

import math
import statistics
from collections.abc import Sequence

from raiden_perf.model.counters import COUNTERS, Counters, MovedCounter, by_counter, moved_counter

#: Under normal noise, the share of unchanged series in which any counter is named.
FALSE_NAMING_RATE = 0.01
_FEWEST_BEFORE = 3


def moved_since(good: Sequence[Counters], bad: Sequence[Counters]) -> list[MovedCounter]:
    """Between a series' earlier nights, which give the noise, and its few bad ones."""
    return _moved(good, bad, FALSE_NAMING_RATE, pooled=False)


def moved_between(
    baseline: Sequence[Counters], candidate: Sequence[Counters], *, out_of: int = 1
) -> list[MovedCounter]:
    """Between two arms' rounds. `out_of` series share the false naming rate."""
    return _moved(baseline, candidate, FALSE_NAMING_RATE / out_of, pooled=True)


def _moved(
    before: Sequence[Counters], after: Sequence[Counters], rate: float, *, pooled: bool
) -> list[MovedCounter]:
    """Student's test on logarithms, Bonferroni-corrected for the counters; the largest first."""
    old, new = by_counter(before), by_counter(after)
    keys = [key for key in new if key[1] in COUNTERS and len(old.get(key, ())) >= _FEWEST_BEFORE]
    found = []
    for member, name in keys:
        counter, sides = COUNTERS[name], (old[member, name], new[member, name])
        first, second = ([math.log(v + counter.negligible) for v in side] for side in sides)
        size = _shift(first, second)
        if size >= math.log(counter.least_ratio) and size > _noise(
            first, second, rate / len(keys), pooled=pooled
        ):
            found.append((size, moved_counter(member, name, *map(statistics.median, sides))))
    return [moved for _, moved in sorted(found, key=lambda pair: -pair[0])]


def _shift(first: Sequence[float], second: Sequence[float]) -> float:
    """How far more than half of the second values have gone, so that one spike is no move."""
    centre = statistics.median(first)
    return max(statistics.median_low(second) - centre, centre - statistics.median_high(second))


def _noise(first: Sequence[float], second: Sequence[float], rate: float, *, pooled: bool) -> float:
    # Importing SciPy would slow every command's start.
    from scipy.special import stdtrit  # type: ignore[import-untyped]

    sides = (first, second) if pooled else (first,)
    freedom = sum(len(side) - 1 for side in sides)
    variance = sum(len(side) * statistics.pvariance(side) for side in sides) / freedom
    error = math.sqrt(variance * (_median_variance(first) + _median_variance(second)))
    return float(stdtrit(freedom, 1 - rate / 2)) * error


def _median_variance(values: Sequence[float]) -> float:
    """That of the median of so many values of variance 1, or a little more."""
    return min(1, math.pi / 2 / len(values))
