"""Alerts and the incidents that group them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.counters import MovedCounter
from raiden_perf.store.rows import SlotRow
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.judgement import alerts, confirmations, incidents
from raiden_perf.store.tables.operations import assignments
from raiden_perf.store.tables.telemetry import measurement_details, measurements, runs, series


@dataclass(frozen=True)
class AlertRow:
    """A row of `alerts`, and what describes its series."""

    id: int
    series_id: int
    incident_id: int | None
    kind: str
    state: str
    baseline: float
    value: float
    change_pct: float | None
    first_bad_id: int
    last_good_id: int | None
    raised_id: int
    first_bad_at: datetime
    raised_at: datetime
    closed_at: datetime | None
    first_bad_build: str
    last_good_build: str
    explained: bool
    cause: str
    software_changes: str
    hop: str | None
    hop_reason: str
    moved_counters: list[MovedCounter]
    muted_until: datetime | None
    known_since: datetime | None
    announced: bool
    series: str
    pool: str
    benchmark: str
    case_name: str
    metric: str
    engine: str
    framework: str
    platform: str
    unit: str
    #: On the night that raised it, if the case has more than two members.
    slowest_member: str | None

    def state_at(self, now: datetime) -> str:
        """The state as `v_alerts` gives it."""
        is_muted = self.state == "open" and self.muted_until and self.muted_until > now
        return "muted" if is_muted else self.state


@dataclass(frozen=True)
class IncidentRow:
    id: int
    pool: str
    state: str
    first_bad_at: datetime
    opened_at: datetime
    closed_at: datetime | None
    cause: str
    software_changes: str
    hop: str | None


@dataclass(frozen=True)
class IncidentAlert(SlotRow):
    """An alert as its incident is reported."""

    id: int
    incident_id: int
    series_id: int
    #: The series'.
    name: str
    unit: str
    #: As `v_alerts` gives it.
    state: str
    baseline: float
    value: float
    change_pct: float | None
    first_bad_at: datetime
    closed_at: datetime | None
    first_bad_build: str
    last_good_build: str
    first_bad_run: str
    last_good_run: str | None
    cause: str
    cause_reason: str | None
    software_changes: str
    hop: str | None
    hop_reason: str
    moved_counters: list[MovedCounter]
    slowest_member: str | None


def _slowest_member() -> sa.ScalarSelect[str]:
    name = measurement_details.c.details["slowest_member"].as_string()
    own = measurement_details.c.measurement_id == alerts.c.raised_id
    return sa.select(name).where(own).scalar_subquery()


def read_alerts(
    connection: sa.Connection, *, series_ids: Collection[int] | None = None, **equal: object
) -> list[AlertRow]:
    """The alerts whose columns have the given values, oldest first."""
    described = series.c[
        "pool", "benchmark", "case_name", "metric", "engine", "framework", "platform", "unit"
    ]
    named = series.c.name.label("series"), _slowest_member().label("slowest_member")
    query = sa.select(alerts, *named, *described).join_from(alerts, series)
    if series_ids is not None:
        query = query.where(alerts.c.series_id.in_(series_ids))
    query = query.where(*(alerts.c[name] == value for name, value in equal.items()))
    rows = connection.execute(query.order_by(alerts.c.first_bad_at, alerts.c.id))
    return [AlertRow(**row) for row in rows.mappings()]


def awaiting_reruns(connection: sa.Connection) -> dict[int, str]:
    """The alerts without an incident whose night may yet rerun them, each with that night."""
    own_part = (assignments.c.run_id == runs.c.id) & (assignments.c.pool == series.c.pool)
    query = (
        sa.select(alerts.c.id, runs.c.id)
        .join_from(alerts, measurements, measurements.c.id == alerts.c.raised_id)
        .join(series, series.c.id == alerts.c.series_id)
        .join(runs, runs.c.id == measurements.c.run_id)
        .join(assignments, own_part)
        .where(~alerts.c.explained, alerts.c.incident_id.is_(None))
        .where(runs.c.finished_at.is_(None), ~assignments.c.completed)
    )
    return dict(connection.execute(query).all())


def save_alert(connection: sa.Connection, alert_id: int | None, values: Mapping[str, Any]) -> None:
    """Change an alert's columns, or add an alert if there is no id."""
    _save(connection, alerts, alert_id, values)


def save_incident(
    connection: sa.Connection, incident_id: int | None, values: Mapping[str, Any]
) -> int:
    return _save(connection, incidents, incident_id, values)


def incidents_between(
    connection: sa.Connection, pool: str, start: datetime, end: datetime
) -> list[IncidentRow]:
    """A pool's incidents whose first bad night lies between two moments."""
    began = incidents.c.first_bad_at.between(start, end)
    return incident_rows(connection, incidents.c.pool == pool, began)


def open_on(pools: Collection[str]) -> sa.ColumnElement[bool]:
    """The condition for these pools' open incidents."""
    return (incidents.c.state == "open") & incidents.c.pool.in_(pools)


def incident_rows(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> list[IncidentRow]:
    query = select_fields(IncidentRow, incidents).where(*conditions).order_by(incidents.c.id)
    return fetch(connection, IncidentRow, query)


def incident_alerts(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> list[IncidentAlert]:
    """The alerts of the incidents that meet conditions on `incidents`."""

    def run_of(measurement_id: sa.Column[Any]) -> sa.ScalarSelect[str]:
        query = sa.select(measurements.c.run_id).where(measurements.c.id == measurement_id)
        return query.scalar_subquery()

    is_muted = (alerts.c.state == "open") & (alerts.c.muted_until > datetime.now(UTC))
    decisive = sa.case((alerts.c.kind == "rerun", alerts.c.raised_id), else_=alerts.c.first_bad_id)
    rerun = sa.select(confirmations.c.reason).where(confirmations.c.measurement_id == decisive)
    query = select_fields(
        IncidentAlert,
        alerts,
        series,
        state=sa.case((is_muted, "muted"), else_=alerts.c.state),
        cause_reason=rerun.scalar_subquery(),
        slowest_member=_slowest_member(),
        first_bad_run=run_of(alerts.c.first_bad_id),
        last_good_run=run_of(alerts.c.last_good_id),
    ).select_from(alerts.join(incidents).join(series, series.c.id == alerts.c.series_id))
    return fetch(connection, IncidentAlert, query.where(*conditions))


def _save(
    connection: sa.Connection, table: sa.Table, key: int | None, values: Mapping[str, Any]
) -> int:
    if key is None:
        insert = table.insert().values(**values).returning(table.c.id)
        return int(connection.execute(insert).scalar_one())
    connection.execute(table.update().where(table.c.id == key).values(**values))
    return key
