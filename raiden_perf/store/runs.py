"""A run from start to finish, and what it planned against what it stored."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from raiden_perf.model.cases import find_case_type
from raiden_perf.model.runs import Run, RunKind
from raiden_perf.model.series import ANY_METRIC, Slot
from raiden_perf.store.statements import fetch, insert_new, select_fields
from raiden_perf.store.tables.telemetry import (
    SLOT_FIELDS,
    measurements,
    planned_slots,
    runs,
    series,
)


@dataclass(frozen=True)
class Problem:
    """A slot that keeps its run from passing."""

    pool: str
    slot: Slot
    #: `unsupported` is a problem only where the slot has worked before.
    status: Literal["failed", "corrupt", "missing", "unsupported", "unverified"]
    reason: str


def slot_of(row: object) -> Slot:
    return Slot(**{name: getattr(row, name) for name in SLOT_FIELDS})


def uncovered(owed: Iterable[Slot], stored: Collection[Slot]) -> list[Slot]:
    """The slots that no stored one answers."""
    return [
        slot
        for slot in owed
        if slot not in stored and not (slot.metric == ANY_METRIC and any(map(slot.covers, stored)))
    ]


def start_run(
    connection: sa.Connection,
    run_id: str,
    kind: RunKind,
    *,
    suite: str = "",
    started_at: datetime | None = None,
) -> None:
    """Record a run, unless it is recorded already."""
    started_at = started_at or datetime.now(UTC)
    row = {"id": run_id, "kind": kind, "suite": suite, "started_at": started_at}
    insert_new(connection, runs, [row])


def finish_run(
    connection: sa.Connection,
    run_id: str,
    exit_status: int,
    cause: str = "",
    *,
    finished_at: datetime | None = None,
) -> None:
    """Record a run's outcome. The same outcome again changes nothing; another replaces it."""
    differs = runs.c.exit_status.is_distinct_from(int(exit_status)) | (runs.c.cause != cause)
    finished_at = finished_at or datetime.now(UTC)
    connection.execute(
        runs.update()
        .where(runs.c.id == run_id, differs)
        .values(exit_status=int(exit_status), cause=cause, finished_at=finished_at)
    )


def get_run(connection: sa.Connection, run_id: str) -> Run | None:
    row = connection.execute(runs.select().where(runs.c.id == run_id)).mappings().first()
    return Run(**row) if row else None


def unfinished_runs(connection: sa.Connection) -> list[Run]:
    query = runs.select().where(runs.c.finished_at.is_(None)).order_by(runs.c.started_at)
    return [Run(**row) for row in connection.execute(query).mappings()]


def plan_slots(connection: sa.Connection, run_id: str, pool: str, slots: Iterable[Slot]) -> None:
    """Record the results that a pool owes, so that an absent one fails the run."""
    rows = [{"run_id": run_id, "pool": pool, **slot.slot.model_dump()} for slot in slots]
    insert_new(connection, planned_slots, rows)


def planned(connection: sa.Connection, run_id: str, pool: str) -> list[Slot]:
    return [slot for owner, slot in _plan(connection, run_id) if owner == pool]


def problems(connection: sa.Connection, run_id: str) -> list[Problem]:
    """Everything that makes a run incomplete. Reruns only explain a night, so they do not count."""
    query = (
        sa.select(
            series.c.pool,
            *series.c[SLOT_FIELDS],
            *measurements.c["status", "reason", "verified", "kind"],
            sa.case((measurements.c.status == "unsupported", _worked_before())).label("worked"),
        )
        .select_from(measurements.join(series).join(runs))
        .where(runs.c.id == run_id, measurements.c.kind == runs.c.kind)
        .order_by(measurements.c.id)
    )
    found = []
    stored: dict[str, set[Slot]] = defaultdict(set)
    for row in connection.execute(query):
        slot = slot_of(row)
        stored[row.pool].add(slot)
        if row.status in ("failed", "corrupt", "missing") or row.worked:
            found.append(Problem(row.pool, slot, row.status, row.reason))
        elif (
            row.status == "ok"
            and not row.verified
            and row.kind != "import"
            and verifies(slot.benchmark)
        ):
            found.append(Problem(row.pool, slot, "unverified", "its data was not verified"))
    absent = [
        entry for entry in _plan(connection, run_id) if uncovered([entry[1]], stored[entry[0]])
    ]
    found += [Problem(pool, slot, "missing", "no result was stored") for pool, slot in absent]
    # A build check measures a slot in many rounds.
    return list(dict.fromkeys(found))


def lost_figures(connection: sa.Connection, run_id: str) -> list[Problem]:
    """Those that a case which names its own figures has stopped giving."""
    return [
        problem
        for problem in problems(connection, run_id)
        if problem.status == "missing" and not is_declared(problem.slot)
    ]


def is_declared(slot: Slot) -> bool:
    """Whether its benchmark knows the metric before it has run."""
    kind = find_case_type(slot.benchmark)
    return kind is not None and slot.metric in kind.metrics


def verifies(benchmark: str) -> bool:
    """Whether a benchmark's results must be verified to pass."""
    kind = find_case_type(benchmark)
    return kind is None or kind.verifies


def all_runs(connection: sa.Connection) -> list[Run]:
    """Oldest first."""
    return fetch(connection, Run, select_fields(Run, runs).order_by(runs.c.started_at, runs.c.id))


def last_fresh_data(connection: sa.Connection) -> dict[str, datetime]:
    """When each pool last gave a nightly value."""
    newest = (
        sa.select(measurements.c.measured_at)
        .where(measurements.c.series_id == series.c.id)
        .where(measurements.c.kind == "nightly", measurements.c.status == "ok")
        .order_by(measurements.c.measured_at.desc())
        .limit(1)
        .scalar_subquery()
    )
    query = sa.select(series.c.pool, sa.func.max(newest)).group_by(series.c.pool)
    return {pool: moment for pool, moment in connection.execute(query) if moment}


def _plan(connection: sa.Connection, run_id: str) -> list[tuple[str, Slot]]:
    query = planned_slots.select().where(planned_slots.c.run_id == run_id)
    rows = connection.execute(query.order_by(*planned_slots.c))
    return [(row.pool, slot_of(row)) for row in rows]


def _worked_before() -> sa.Exists:
    """Whether an earlier night has a value for the slot, on the same pool and hardware."""
    earlier, same = measurements.alias(), series.alias()
    return (
        sa.exists()
        .where(*(same.c[name] == series.c[name] for name in (*SLOT_FIELDS, "pool", "hardware")))
        .where(earlier.c.series_id == same.c.id, earlier.c.measured_at < measurements.c.measured_at)
        .where(earlier.c.kind == "nightly", earlier.c.status == "ok")
        .correlate(measurements, series)
    )
