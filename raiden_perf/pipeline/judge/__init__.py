"""Judging what is stored: the pure detector, joined to the database. Every step can be repeated."""

from raiden_perf.pipeline.judge.nights import judge_all, judge_run
from raiden_perf.pipeline.judge.pools import (
    SeriesChanges,
    last_good_build,
    open_alerts,
    series_changes,
)
from raiden_perf.pipeline.judge.reruns import (
    Finding,
    Rounds,
    Suspect,
    record_confirmations,
    suspects,
    weigh,
)

__all__ = [
    "Finding",
    "Rounds",
    "SeriesChanges",
    "Suspect",
    "judge_all",
    "judge_run",
    "last_good_build",
    "open_alerts",
    "record_confirmations",
    "series_changes",
    "suspects",
    "weigh",
]
