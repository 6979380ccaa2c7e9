"""Reading the counters of measurements, without their samples."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from raiden_perf.model.counters import Counters
from raiden_perf.model.runs import Arm
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.telemetry import measurement_details, measurements, series

_COUNTERS = measurement_details.c.counters


@dataclass(frozen=True)
class RoundCounters:
    series: str
    arm: Arm
    counters: Counters


def read_counters(connection: sa.Connection, measurement_ids: Collection[int]) -> list[Counters]:
    """Of those of the measurements that have any."""
    wanted = measurement_details.c.measurement_id.in_(measurement_ids)
    return list(filter(None, connection.scalars(sa.select(_COUNTERS).where(wanted))))


def counters_of_rounds(connection: sa.Connection, run_id: str) -> list[RoundCounters]:
    """Of each round of a build check that gave a value."""
    own = measurements.c
    query = (
        select_fields(RoundCounters, measurements, measurement_details, series=series.c.name)
        .select_from(measurements.join(series).join(measurement_details))
        .where(own.run_id == run_id, own.kind == "build_check", own.status == "ok")
        .where(_COUNTERS.is_not(None))
    )
    return fetch(connection, RoundCounters, query)
