"""The statistics that every result carries."""

import math
import statistics
from collections.abc import Sequence

from raiden_perf.model.results import Summary
from raiden_perf.stats.intervals import mean_interval, median_interval


def summarise(samples_ns: Sequence[float]) -> Summary:
    """Summarise at least one sample."""
    ordered = sorted(samples_ns)
    return Summary(
        count=len(ordered),
        median_ns=statistics.median(ordered),
        mean_ns=statistics.fmean(ordered),
        stddev_ns=statistics.stdev(ordered) if len(ordered) > 1 else 0.0,
        p90_ns=_quantile(ordered, 0.90),
        p99_ns=_quantile(ordered, 0.99),
        median_interval_ns=median_interval(ordered),
        mean_interval_ns=mean_interval(ordered),
    )


def _quantile(ordered: Sequence[float], fraction: float) -> float:
    """Interpolated between the two nearest samples, as NumPy does by default."""
    position = fraction * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)
