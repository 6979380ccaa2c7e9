"""Cases whose figures are known only once they have run. They plan one slot, of `ANY_METRIC`."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.results import Result
from raiden_perf.model.series import ANY_METRIC, Slot
from raiden_perf.store.retirement import IS_RETIRED
from raiden_perf.store.rows import Batch, in_batch, series_row
from raiden_perf.store.runs import is_declared, plan_slots
from raiden_perf.store.tables.judgement import triage
from raiden_perf.store.tables.telemetry import (
    measurement_details,
    measurements,
    planned_slots,
    series,
)
from raiden_perf.store.verdicts import EXCLUDED_RUNS


def resolve_metrics(
    connection: sa.Connection, batch: Batch, results: Sequence[Result]
) -> Iterator[Result]:
    """The results to store: a failure of a whole case becomes one of each figure that it had."""
    arrived: dict[Slot, list[Result]] = {}
    for result in results:
        if result.metric != ANY_METRIC and not is_declared(result):
            whole = result.slot.model_copy(update={"metric": ANY_METRIC})
            arrived.setdefault(whole, []).append(result)
    for whole, own in arrived.items():
        if any(result.value is not None for result in own):
            _make_way(connection, batch, whole, own)
    for result in results:
        is_whole = result.metric == ANY_METRIC
        figures = _last_figures(connection, batch, result) if is_whole else []
        yield from [result.model_copy(update=figure) for figure in figures] or [result]


def _make_way(connection: sa.Connection, batch: Batch, whole: Slot, own: list[Result]) -> None:
    """Replace what stood in for a case's figures: its planned slot, and its failures."""
    metrics = {result.metric for result in own}
    plan = {"run_id": batch.run_id, "pool": batch.pool, **whole.model_dump()}
    if connection.execute(planned_slots.delete().filter_by(**plan)).rowcount:
        owed = set(metrics)
        if batch.kind == "nightly":
            owed |= set(connection.scalars(_metrics_of_last_night(batch, whole)))
        slots = [whole.model_copy(update={"metric": metric}) for metric in owed]
        plan_slots(connection, batch.run_id, batch.pool, slots)
    # A case that has only ever failed has a series, which becomes that of its first figure.
    of_case = _of_case(batch.pool, whole)
    if set(connection.scalars(sa.select(series.c.metric).where(*of_case))) == {ANY_METRIC}:
        first = sa.select(sa.func.min(series.c.id)).where(*of_case)
        completed = series.update().where(series.c.id == connection.scalar(first))
        connection.execute(completed, series_row(own[0], batch.pool))
    outdated = sa.select(measurements.c.id).join(series).where(*in_batch(batch), *of_case)
    outdated = outdated.where(measurements.c.status == "failed", series.c.metric.not_in(metrics))
    if ids := connection.scalars(outdated).all():
        details = measurement_details.c.measurement_id.in_(ids)
        connection.execute(measurement_details.delete().where(details))
        connection.execute(measurements.delete().where(measurements.c.id.in_(ids)))


def _last_figures(connection: sa.Connection, batch: Batch, whole: Slot) -> list[dict[str, Any]]:
    """Those of the case's last night, or if it has had none, all that it ever gave."""
    query = sa.select(*series.c["metric", "unit", "better"]).where(*_of_case(batch.pool, whole))
    query = query.where(series.c.metric != ANY_METRIC).order_by(series.c.id)
    known = {row["metric"]: dict(row) for row in connection.execute(query).mappings()}
    last = set(connection.scalars(_metrics_of_last_night(batch, whole)))
    return [figure for metric, figure in known.items() if metric in last or not last]


def _metrics_of_last_night(batch: Batch, whole: Slot) -> sa.Select[str]:
    """The last night on which the case gave any value. Tonight counts for its reruns.

    A figure that it lacked is still owed, until someone accepts that night's series.
    """
    gave = [
        *_of_case(batch.pool, whole),
        measurements.c.kind == "nightly",
        measurements.c.status == "ok",
    ]
    earlier = [measurements.c.run_id != batch.run_id] if batch.kind == "nightly" else []
    newest = (
        sa.select(measurements.c.run_id)
        .join(series)
        .where(*gave, *earlier, measurements.c.run_id.not_in(EXCLUDED_RUNS))
        .order_by(measurements.c.measured_at.desc())
        .limit(1)
        .correlate(None)
    )
    query = sa.select(series.c.metric).join(measurements)
    accepted = sa.select(triage.c.run_id).filter_by(action="accept_series", undone_at=None)
    is_owed = (measurements.c.status == "ok") | measurements.c.run_id.not_in(accepted)
    query = query.where(*_of_case(batch.pool, whole), series.c.metric != ANY_METRIC, is_owed)
    query = query.where(~IS_RETIRED)
    return query.where(
        measurements.c.kind == "nightly", measurements.c.run_id == newest.scalar_subquery()
    )


def _of_case(pool: str, slot: Slot) -> list[sa.ColumnElement[bool]]:
    parts = {"pool": pool, **slot.slot.model_dump(exclude={"metric"})}
    return [series.c[name] == value for name, value in parts.items()]
