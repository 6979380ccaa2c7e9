"""Storing what the workers measured, and marking what they did not."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.cases import without_value
from raiden_perf.model.results import Result, ResultDocument, Status, identified
from raiden_perf.model.series import Slot
from raiden_perf.store.rows import Batch, details_row, measurement_row, series_row
from raiden_perf.store.runs import planned, slot_of
from raiden_perf.store.statements import insert_new, upsert
from raiden_perf.store.tables.telemetry import (
    SLOT_FIELDS,
    environments,
    measurement_details,
    measurements,
    series,
)

__all__ = ["Batch", "close_gaps", "ingest", "stored_slots"]

#: A result replaces only one to its left: a retry mends a failure, and nothing hides corruption.
_RANKS: tuple[Status, ...] = ("missing", "failed", "unsupported", "ok", "corrupt")

_OWN = measurements.c.series_id == series.c.id
_NEWEST = sa.select(sa.func.max(measurements.c.measured_at)).where(_OWN).scalar_subquery()
#: A pool's series of one slot, the most recently measured first.
_SERIES_OF_SLOT = (
    sa.select(
        *series.c["id", "name", "hardware", "link"],
        sa.exists().where(_OWN, measurements.c.status == "ok").label("has_value"),
    )
    .where(*(series.c[name] == sa.bindparam(name) for name in ("pool", *SLOT_FIELDS)))
    .order_by(_NEWEST.desc().nulls_last())
)


def ingest(connection: sa.Connection, batch: Batch, document: ResultDocument) -> int:
    """Store a document's results, one for each slot of the batch, and count those written."""
    names = {result.case_name for result in document.results}
    query = _stored(batch).where(series.c.case_name.in_(names))
    stored = {slot_of(row): (row.id, row.status) for row in connection.execute(query)}
    environment = identified(document.environment) if document.environment else None
    details: dict[int, dict[str, Any]] = {}
    for result in document.results:
        old_id, old_status = stored.get(result.slot, (None, None))
        if old_status and _RANKS.index(result.status) <= _RANKS.index(old_status):
            continue
        if environment and not details:
            insert_new(connection, environments, [environment])
        series_id = _series_id(connection, result, batch.pool)
        row = measurement_row(result, batch, series_id, environment["id"] if environment else None)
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
    gaps = tuple(without_value(slot, status, reason) for slot in owed if slot not in stored)
    return ingest(connection, batch, ResultDocument(results=gaps))


def _stored(batch: Batch) -> sa.Select[Any]:
    query = (
        sa.select(measurements.c.id, measurements.c.status, *series.c[SLOT_FIELDS])
        .join_from(measurements, series)
        .where(measurements.c.run_id == batch.run_id, series.c.pool == batch.pool)
        .where(measurements.c.kind == batch.kind, measurements.c.round == batch.round)
    )
    # A series has one value a night, even if a retry ran another build.
    return query if batch.kind == "nightly" else query.where(measurements.c.build == batch.build)


def _series_id(connection: sa.Connection, result: Result, pool: str) -> int:
    """The result's series, created if it is new.

    A failure may not know its hardware or link. It joins the series that its slot was last in;
    if there is none, it starts one that the slot's first value completes.
    """
    row = series_row(result, pool)
    known = connection.execute(_SERIES_OF_SLOT, {"pool": pool, **result.slot.model_dump()}).all()
    if result.status != "ok":
        for old in known:
            if result.hardware in ("", old.hardware) and result.link in ("", old.link):
                return int(old.id)
    same = [old for old in known if old.name == row["name"]]
    if same and same[0].has_value:
        return int(same[0].id)
    if incomplete := same or [old for old in known if not old.has_value and not old.hardware]:
        connection.execute(series.update().where(series.c.id == incomplete[0].id), row)
        return int(incomplete[0].id)
    return int(connection.execute(series.insert().returning(series.c.id), row).scalar_one())
