"""The statistics that every result carries."""

import statistics
from collections.abc import Sequence

import numpy as np

from raiden_perf.model.results import Summary
from raiden_perf.stats.intervals import mean_interval, median_interval, samples_for


def summarise(samples_ns: Sequence[float]) -> Summary:
    """Summarise at least one sample."""
    return Summary(
        count=len(samples_ns),
        median_ns=statistics.median(samples_ns),
        mean_ns=statistics.fmean(samples_ns),
        stddev_ns=statistics.stdev(samples_ns) if len(samples_ns) > 1 else 0.0,
        p90_ns=float(np.quantile(samples_ns, 0.90)),
        p99_ns=float(np.quantile(samples_ns, 0.99)),
        median_interval_ns=median_interval(samples_ns),
        mean_interval_ns=mean_interval(samples_ns),
    )


def tail(samples_ns: Sequence[int], percentile: float) -> int | None:
    """None below `samples_for`. It is a sample: interpolating would dilute one stall in 100."""
    if len(samples_ns) < samples_for(percentile):
        return None
    return int(np.percentile(samples_ns, percentile, method="higher"))
