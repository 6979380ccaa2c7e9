"""Whether samples, in the order taken, have settled."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import median

from raiden_perf.stats.intervals import median_interval

# Smaller changes are common on a healthy machine, and smaller than what a night can detect.
_NOTABLE_CHANGE = 0.05
# Two-sided 1 %, which five samples against five can just reach.
_SIGNIFICANT_Z = 2.576
# The shortest window whose median ignores one outlier.
_WARM_WINDOW = 3


def is_warm(times: Sequence[float]) -> bool:
    """Whether the latest few calls were no longer notably faster than the few before."""
    if len(times) < 2 * _WARM_WINDOW:
        return False
    earlier, latest = times[-2 * _WARM_WINDOW : -_WARM_WINDOW], times[-_WARM_WINDOW:]
    return median(latest) >= (1 - _NOTABLE_CHANGE) * median(earlier)


def is_tight(times: Sequence[float], target: float) -> bool:
    """Whether half the width of the median's interval is within this fraction of the median."""
    interval = median_interval(times)
    return interval is not None and (interval[1] - interval[0]) / 2 <= target * median(times)


def trend(times: Sequence[float]) -> float | None:
    """The relative change from the first half's median to the second's, if it is a real one.

    Real is notable in size, and significant by the Mann-Whitney test. Times are above zero.
    """
    half = len(times) // 2
    if half == 0:
        return None
    first, second = sorted(times[:half]), times[-half:]
    wins = sum(bisect_left(first, time) + bisect_right(first, time) for time in second) / 2
    z = (wins - half**2 / 2) / math.sqrt(half**2 * (2 * half + 1) / 12)
    change = median(second) / median(first) - 1
    return change if abs(z) >= _SIGNIFICANT_Z and abs(change) >= _NOTABLE_CHANGE else None
