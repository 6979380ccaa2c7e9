"""What `raiden_perf.status` reads of the runs, and what it records."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.model.runs import Run
from raiden_perf.store.rows import SlotRow
from raiden_perf.store.statements import fetch, select_fields, upsert
from raiden_perf.store.tables.operations import assignments, outcomes, pool_states
from raiden_perf.store.tables.telemetry import (
    SLOT_FIELDS,
    measurements,
    planned_slots,
    runs,
    series,
)
from raiden_perf.store.verdicts import EXCLUDED_RUNS

#: In place of a pool's name: all of a run, or of the deployment.
WHOLE = "*"
_RECENT_RUNS = 400


@dataclass(frozen=True)
class Part:
    """One pool's part of a run. Unlike an assignment, it can be read without any plug-in."""

    run_id: str
    pool: str
    failure: str = ""
    completed: bool = True
    named_suite: str = ""
    filtered: bool = False


@dataclass(frozen=True)
class Outcome:
    """How a run, or one pool's part of it, ended."""

    run_id: str
    pool: str
    state: str
    cause: str


@dataclass(frozen=True)
class PoolState:
    pool: str
    state: str
    exit_status: int
    summary: str
    cause: str
    expires_at: datetime | None


@dataclass(frozen=True)
class Placement(SlotRow):
    """Where a night measured a slot."""

    run_id: str
    name: str
    hardware: str
    link: str
    status: str
    #: Release 0.1.0 asked nobody to accept a move, and recorded no outcomes.
    predates_outcomes: bool

    @property
    def place(self) -> str:
        return " over ".join(filter(None, (self.hardware, self.link))) or "unknown hardware"


def recent_nights(connection: sa.Connection) -> list[Run]:
    """Newest first, without those that were excluded, or refused before they began."""
    refused = sa.select(outcomes.c.run_id).where(outcomes.c.state == "refused")
    query = select_fields(Run, runs).where(
        runs.c.kind == "nightly", runs.c.id.not_in(EXCLUDED_RUNS), runs.c.id.not_in(refused)
    )
    return fetch(connection, Run, query.order_by(runs.c.started_at.desc()).limit(_RECENT_RUNS))


def excluded_since(connection: sa.Connection, pool: str, moment: datetime) -> str | None:
    """A night of the pool after this moment that was excluded."""
    later = (runs.c.kind == "nightly", runs.c.started_at > moment, runs.c.id.in_(EXCLUDED_RUNS))
    own = sa.select(measurements.c.run_id).join(series).where(series.c.pool == pool)
    own = own.where(measurements.c.run_id == runs.c.id)
    run_id: str | None = connection.scalar(sa.select(runs.c.id).where(*later, own.exists()))
    return run_id


def read_parts(connection: sa.Connection, chosen: Sequence[Run]) -> dict[str, list[Part]]:
    """By run. One that was imported, or never planned, has pools but no assignments."""
    parts: dict[str, list[Part]] = {run.id: [] for run in chosen}
    query = select_fields(Part, assignments).where(assignments.c.run_id.in_(parts))
    for part in fetch(connection, Part, query.order_by(assignments.c.pool)):
        parts[part.run_id].append(part)
    other_records = (
        sa.select(outcomes.c.run_id, outcomes.c.pool).where(outcomes.c.pool != WHOLE),
        sa.select(planned_slots.c.run_id, planned_slots.c.pool),
        sa.select(measurements.c.run_id, series.c.pool).join_from(measurements, series),
    )
    for record in other_records:
        if without := [run_id for run_id, own in parts.items() if not own]:
            wanted = record.where(record.selected_columns.run_id.in_(without)).distinct()
            for run_id, pool in sorted(connection.execute(wanted)):
                parts[run_id].append(Part(run_id, pool))
    return parts


def cut_short(connection: sa.Connection, pool: str) -> set[str]:
    """The runs in which the pool's work never reached its last step."""
    query = sa.select(assignments.c.run_id).filter_by(pool=pool, completed=False)
    return set(connection.scalars(query))


def read_outcomes(connection: sa.Connection, run_id: str | None = None) -> list[Outcome]:
    query = select_fields(Outcome, outcomes)
    return fetch(connection, Outcome, query.where(outcomes.c.run_id == run_id) if run_id else query)


def save_outcomes(connection: sa.Connection, found: Sequence[Outcome]) -> None:
    upsert(connection, outcomes, [vars(outcome) for outcome in found])


def save_pool_states(connection: sa.Connection, states: Sequence[PoolState], now: datetime) -> bool:
    """Replace them all if any differs, and say whether one did."""
    before = fetch(connection, PoolState, select_fields(PoolState, pool_states))
    if set(before) == set(states):
        return False
    connection.execute(pool_states.delete())
    connection.execute(pool_states.insert(), [{**vars(each), "decided_at": now} for each in states])
    return True


def placements(connection: sa.Connection, run: Run, pool: str) -> list[Placement]:
    """Up to a run and oldest first, the nights of the pool's slots that have several series."""
    other = series.alias()
    same_slot = (other.c[name] == series.c[name] for name in ("pool", *SLOT_FIELDS))
    has_sibling = sa.exists().where(*same_slot, other.c.id != series.c.id)
    ids = connection.scalars(sa.select(series.c.id).where(series.c.pool == pool, has_sibling)).all()
    has_outcome = sa.exists().where(outcomes.c.run_id == runs.c.id)
    is_old = runs.c.finished_at.is_not(None) & ~has_outcome
    query = (
        select_fields(Placement, series, measurements, predates_outcomes=is_old)
        .select_from(measurements.join(series).join(runs))
        .where(measurements.c.series_id.in_(ids), measurements.c.kind == "nightly")
        .where(measurements.c.status.in_(("ok", "unsupported")), runs.c.id.not_in(EXCLUDED_RUNS))
        .where(runs.c.started_at <= run.started_at)
    )
    return fetch(connection, Placement, query.order_by(runs.c.started_at)) if ids else []


def imported_into(connection: sa.Connection, run_id: str) -> set[tuple[str, str]]:
    """The pools and benchmarks of a run's values."""
    query = sa.select(*series.c["pool", "benchmark"]).join_from(measurements, series)
    rows = connection.execute(query.where(measurements.c.run_id == run_id).distinct())
    return {(pool, benchmark) for pool, benchmark in rows}


def first_import_time(connection: sa.Connection, series_id: int) -> datetime:
    own = sa.select(measurements.c.measured_at).where(measurements.c.series_id == series_id)
    first: datetime = connection.scalars(own.order_by(measurements.c.measured_at).limit(1)).one()
    return first


def recent_import_times(connection: sa.Connection, series_id: int, count: int) -> list[datetime]:
    """Newest first, each once."""
    own = sa.select(measurements.c.measured_at).where(measurements.c.series_id == series_id)
    return list(
        connection.scalars(own.distinct().order_by(own.selected_columns[0].desc()).limit(count))
    )
