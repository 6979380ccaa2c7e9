"""What TPU Sync's own files, imported for a pool, say about that pool's series."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.cases import find_metric
from raiden_perf.model.hops import ROLE_OF_HOP
from raiden_perf.model.imports import DMA_GATE_HARDWARE, GATING_FORMAT, TELEMETRY_FORMAT
from raiden_perf.store.tables.telemetry import measurements, series

#: The newest values that make a provisional baseline.
PROVISIONAL_VALUES = 30


@dataclass(frozen=True)
class Reference:
    #: Oldest first. Another tool measured them, so they can raise `suspect` and no more.
    provisional: tuple[float, ...] = ()
    floor: float | None = None


def references(connection: sa.Connection, pool: str) -> dict[int, Reference]:
    """The reference of each of a pool's series that has one, by the series' id."""
    columns = series.c[
        "id", "benchmark", "case_name", "metric", "engine", "framework", "hardware", "floor"
    ]
    # TPU Sync's benchmarks neither rotate their buffers nor flush the caches.
    is_warm = series.c.cache_mode.in_(("", "warm"))
    in_pool = sa.select(*columns).where(series.c.pool == pool, is_warm).order_by(series.c.id)
    imported = defaultdict(list)
    formats = series.c.benchmark.in_((TELEMETRY_FORMAT, GATING_FORMAT))
    for row in connection.execute(in_pool.where(formats)):
        # Telemetry has its test's name before the case's.
        imported[row.case_name.rpartition("/")[2], row.metric].append(row)
    if not imported:
        return {}
    found = {}
    for row in connection.execute(in_pool):
        matches = [
            other
            for other in imported.get((row.case_name.rpartition("/")[2], row.metric), ())
            if other.engine in ("", row.engine)
            and other.framework in ("", row.framework)
            and _is_of_its_hardware(other, row.hardware)
        ]
        reference = _reference(connection, row, matches)
        if reference != Reference():
            found[row.id] = reference
    return found


def _is_of_its_hardware(imported: sa.Row[Any], hardware: str) -> bool:
    """TPU Sync's files name none, so unless the import did, it follows from their kind."""
    if imported.hardware:
        return bool(imported.hardware == hardware)
    if imported.benchmark == GATING_FORMAT:
        # Only the floors of DMA have a framework.
        return bool(imported.framework) and hardware == DMA_GATE_HARDWARE
    # Telemetry is from the pool's own hosts, where TPU Sync's script for torch uses one chip.
    is_many_chips = hardware.startswith("tpu-") and not hardware.endswith("-1")
    return not (imported.framework == "torch" and is_many_chips)


def _reference(
    connection: sa.Connection, row: sa.Row[Any], matches: list[sa.Row[Any]]
) -> Reference:
    floor = max((match.floor for match in matches if match.floor is not None), default=None)
    sources = [match.id for match in matches if match.benchmark == TELEMETRY_FORMAT]
    # Their telemetry times the copies between a device and its host.
    metric = find_metric(row.benchmark, row.metric) if sources else None
    if not metric or metric.hop not in ROLE_OF_HOP:
        return Reference(floor=floor)
    newest = (
        sa.select(measurements.c.value)
        .where(measurements.c.series_id.in_(sources), measurements.c.status == "ok")
        .order_by(measurements.c.measured_at.desc())
        .limit(PROVISIONAL_VALUES)
    )
    return Reference(tuple(reversed(connection.scalars(newest).all())), floor)
