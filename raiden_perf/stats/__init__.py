"""Statistics of one run's samples. Pure functions, which never reorder their input."""

from raiden_perf.stats.intervals import mean_interval, median_interval, samples_for
from raiden_perf.stats.steadiness import is_tight, is_warm, trend
from raiden_perf.stats.summary import summarise, tail

__all__ = [
    "is_tight",
    "is_warm",
    "mean_interval",
    "median_interval",
    "samples_for",
    "summarise",
    "tail",
    "trend",
]
