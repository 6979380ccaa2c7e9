"""Judging what is stored: the pure detector, joined to the database. Every step can be repeated."""

from raiden_perf.pipeline.judge.nights import judge_all, judge_run
from raiden_perf.pipeline.judge.pools import last_good_build, open_alerts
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
    "Suspect",
    "judge_all",
    "judge_run",
    "last_good_build",
    "open_alerts",
    "record_confirmations",
    "suspects",
    "weigh",
]
