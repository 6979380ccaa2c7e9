"""95 % confidence intervals. They avoid SciPy, whose import would slow every worker's start."""

import math
import statistics
from collections.abc import Sequence

_TAIL = 0.025
# Student's t for 1 to 9 degrees of freedom, where the series below converges badly.
_SMALL_T = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004,
            2.262157)  # fmt: skip


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Two order statistics, whatever the distribution; None below six samples."""
    rank = _lower_rank(len(samples))
    if rank == 0:
        return None
    ordered = sorted(samples)
    return ordered[rank - 1], ordered[-rank]


def samples_for(percentile: float) -> int:
    """The fewest samples that give a percentile an interval: 36 for p90, and 368 for p99."""
    return math.ceil(math.log(_TAIL) / math.log(percentile / 100))


def mean_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval; None below two samples."""
    count = len(samples)
    if count < 2:
        return None
    mean = statistics.fmean(samples)
    margin = _student_t(count - 1) * statistics.stdev(samples) / math.sqrt(count)
    return mean - margin, mean + margin


def _lower_rank(count: int) -> int:
    """The largest k for which fewer than k samples lie below the median in 2.5 % of runs."""
    log_scale = math.lgamma(count + 1) - count * math.log(2)
    tail = 0.0
    for below in range(count):
        tail += math.exp(log_scale - math.lgamma(below + 1) - math.lgamma(count - below + 1))
        if tail > _TAIL:
            return below
    return 0


def _student_t(freedom: int) -> float:
    """Abramowitz and Stegun, 26.7.5: within 1e-5 from ten degrees of freedom."""
    if freedom <= len(_SMALL_T):
        return _SMALL_T[freedom - 1]
    z = statistics.NormalDist().inv_cdf(1 - _TAIL)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(terms))
