"""Storing what the workers measured, and marking what they did not."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from raiden_perf.model.cases import without_value
from raiden_perf.model.results import Result, ResultDocument, Status, identified
from raiden_perf.model.series import Slot
from raiden_perf.store.open_metrics import resolve_metrics
from raiden_perf.store.rows import (
    Batch,
    details_row,
    in_batch,
    measurement_row,
    series_row,
    software_row,
)
from raiden_perf.store.runs import planned, slot_of, uncovered
from raiden_perf.store.statements import insert_new, upsert
from raiden_perf.store.tables.telemetry import (
    SLOT_FIELDS,
    environments,
    measurement_details,
    measurements,
    series,
    software,
)

__all__ = ["Batch", "close_gaps", "ingest", "stored_slots"]

#: A result replaces only one to its left: a retry mends a failure, and nothing hides corruption.
_RANKS: tuple[Status, ...] = ("missing", "failed", "unsupported", "ok", "corrupt")

_OWN = measurements.c.series_id == series.c.id
_NEWEST = sa.select(sa.func.max(measurements.c.measured_at)).where(_OWN).scalar_subquery()
#: A pool's series of one slot, the most recently measured first.
_SERIES_OF_SLOT = (
    sa.select(
        *series.c["id", "name", "hardware", "link", "unit", "better"],
        sa.exists().where(_OWN, measurements.c.status == "ok").label("has_value"),
    )
    .where(*(series.c[name] == sa.bindparam(name) for name in ("pool", *SLOT_FIELDS)))
    .order_by(_NEWEST.desc().nulls_last())
)


class _KnownSeries(NamedTuple):
    id: int
    name: str
    hardware: str
    link: str
    unit: str
    better: str
    has_value: bool


def ingest(connection: sa.Connection, batch: Batch, document: ResultDocument) -> int:
    """Store a document's results, one for each slot of the batch, and count those written."""
    results = list(resolve_metrics(connection, batch, document.results))
    names = {result.case_name for result in results}
    query = _stored(batch).where(series.c.case_name.in_(names))
    stored = {slot_of(row): (row.id, row.status) for row in connection.execute(query)}
    environment = identified(document.environment) if document.environment else None
    details: dict[int, dict[str, Any]] = {}
    for reported in results:
        parameters = {"pool": batch.pool, **reported.slot.model_dump()}
        known = [_KnownSeries._make(row) for row in connection.execute(_SERIES_OF_SLOT, parameters)]
        result = _in_stored_unit(reported, batch.pool, known)
        old_id, old_status = stored.get(result.slot, (None, None))
        if old_status and _RANKS.index(result.status) <= _RANKS.index(old_status):
            continue
        if environment and not details:
            insert_new(connection, environments, [environment])
        if loaded := software_row(result.subject, result.dependencies):
            insert_new(connection, software, [loaded])
        row = measurement_row(
            result,
            batch,
            _series_id(connection, result, batch.pool, known),
            environment["id"] if environment else None,
            loaded["id"] if loaded else None,
        )
        update = measurements.update().where(measurements.c.id == old_id)
        statement = update if old_id else measurements.insert()
        row_id = connection.execute(statement.returning(measurements.c.id), row).scalar_one()
        details[row_id] = details_row(result, row_id)
        stored[result.slot] = (row_id, result.status)
    upsert(connection, measurement_details, list(details.values()))
    return len(details)


def stored_slots(connection: sa.Connection, batch: Batch) -> dict[Slot, Status]:
    return {slot_of(row): row.status for row in connection.execute(_stored(batch))}


def close_gaps(
    connection: sa.Connection,
    batch: Batch,
    status: Status,
    reason: str,
    slots: Iterable[Slot] | None = None,
) -> int:
    """Give a status to each slot, by default each planned one, that has no result yet."""
    stored = stored_slots(connection, batch)
    owed = planned(connection, batch.run_id, batch.pool) if slots is None else slots
    gaps = tuple(without_value(slot, status, reason) for slot in uncovered(owed, stored))
    return ingest(connection, batch, ResultDocument(results=gaps))


def _stored(batch: Batch) -> sa.Select[Any]:
    query = sa.select(measurements.c.id, measurements.c.status, *series.c[SLOT_FIELDS])
    return query.join_from(measurements, series).where(*in_batch(batch))


def _in_stored_unit(result: Result, pool: str, known: Sequence[_KnownSeries]) -> Result:
    """A program may change what it prints. Such a value must not be judged against the old ones."""
    name = result.series_key(pool).name
    for old in known:
        differs = (old.unit, old.better) != (result.unit, result.better)
        if differs and old.name == name and old.has_value and result.value is not None:
            reason = (
                f"{result.metric} is now in '{result.unit}' with {result.better} as better, but "
                f"its series is in '{old.unit}' with {old.better}; give the case another name"
            )
            return result.model_copy(update={"status": "failed", "value": None, "reason": reason})
    return result


def _series_id(
    connection: sa.Connection, result: Result, pool: str, known: Sequence[_KnownSeries]
) -> int:
    """The result's series, created if it is new.

    A failure may not know its hardware or link. It joins the series that its slot was last in;
    if there is none, it starts one that the slot's first value completes.
    """
    row = series_row(result, pool)
    if result.status != "ok":
        for old in known:
            if result.hardware in ("", old.hardware) and result.link in ("", old.link):
                return old.id
    same = [old for old in known if old.name == row["name"]]
    if same and same[0].has_value:
        return same[0].id
    if incomplete := same or [old for old in known if not old.has_value and not old.hardware]:
        connection.execute(series.update().where(series.c.id == incomplete[0].id), row)
        return incomplete[0].id
    return int(connection.execute(series.insert().returning(series.c.id), row).scalar_one())
