"""The counters that differ between the two builds of a build check."""

from collections import defaultdict

import sqlalchemy as sa

from raiden_perf.model.counters import Counters, MovedCounter
from raiden_perf.model.runs import Arm
from raiden_perf.regression.counters import moved_between
from raiden_perf.store.counters import counters_of_rounds


def moved_in_comparison(connection: sa.Connection, run_id: str) -> dict[str, list[MovedCounter]]:
    """By the name of each series in which any moved."""
    rounds: dict[str, dict[Arm, list[Counters]]] = defaultdict(lambda: defaultdict(list))
    for row in counters_of_rounds(connection, run_id):
        rounds[row.series][row.arm].append(row.counters)
    return {
        name: moved
        for name, arms in rounds.items()
        if (moved := moved_between(arms["baseline"], arms["candidate"], out_of=len(rounds)))
    }
