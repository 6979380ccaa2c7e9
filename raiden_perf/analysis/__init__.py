"""Judging what is stored: the pure detector, joined to the database. Every step can be repeated."""

from raiden_perf.analysis.incidents import explain_alerts
from raiden_perf.analysis.nights import judge_all, judge_run
from raiden_perf.analysis.pools import last_good_build, open_alerts
from raiden_perf.analysis.reruns import (
    Confirmation,
    Rounds,
    Suspect,
    diagnose_suspects,
    record_confirmations,
    suspects,
)

__all__ = [
    "Confirmation",
    "Rounds",
    "Suspect",
    "diagnose_suspects",
    "explain_alerts",
    "judge_all",
    "judge_run",
    "last_good_build",
    "open_alerts",
    "record_confirmations",
    "suspects",
]
