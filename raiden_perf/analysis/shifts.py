"""Giving each new value of a pool its shift, before any series is judged.

A shift is stored with its value, so that one series can be judged afresh without the others.
"""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.regression.peers import USUAL_NIGHTS, Reading, shifts_of
from raiden_perf.regression.scale import level_of
from raiden_perf.store.shifts import PoolValue, new_values_in_context, save_shifts
from raiden_perf.store.verdict_rows import PastValue


def record_shifts(connection: sa.Connection, pool: str) -> None:
    values = new_values_in_context(connection, pool, USUAL_NIGHTS)
    numbers = number_runs(values)
    shifts = shifts_of(
        [
            Reading(
                row.series_id,
                row.benchmark,
                numbers[row.run_id],
                level_of(row.value, higher_is_better=row.better == "higher"),
                is_settled=row.judged,
                shift=row.peer_shift,
            )
            for row in values
        ]
    )
    pairs = zip(values, shifts, strict=True)
    save_shifts(connection, {row.id: shift for row, shift in pairs if shift != row.peer_shift})


def number_runs(values: Iterable[PoolValue | PastValue]) -> dict[str, int]:
    """Number the runs of a pool's values by their first ones."""
    starts: dict[str, datetime] = {}
    for row in values:
        starts[row.run_id] = min(row.measured_at, starts.get(row.run_id, row.measured_at))
    in_order = sorted(starts, key=lambda run_id: (starts[run_id], run_id))
    return {run_id: number for number, run_id in enumerate(in_order)}
