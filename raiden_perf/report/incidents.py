"""Incidents with their alerts, as the table, the dashboard and notifications tell of them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from raiden_perf.store.tables.judgement import alerts, confirmations, incidents
from raiden_perf.store.tables.telemetry import SLOT_FIELDS, measurements, series

#: A row of `_select_alerts`.
Alert = sa.Row[Any]

_ALERT_STATES = ("open", "muted", "recovered", "accepted", "withdrawn")
_CAUSES = {"build": "build", "environment": "environment (the machine or network, not the build)"}


@dataclass(frozen=True)
class Incident:
    id: int
    pool: str
    #: `open`; `muted` while all of its open alerts are; else `closed`.
    state: str
    first_bad_at: datetime
    opened_at: datetime
    closed_at: datetime | None
    cause: str | None
    hop: str | None
    #: The open ones first, and of those the largest change.
    alerts: list[Alert]

    @property
    def open_alerts(self) -> list[Alert]:
        """Those of the series that are still slow, muted or not."""
        return [alert for alert in self.alerts if alert.state in ("open", "muted")]

    @property
    def cause_in_words(self) -> str:
        return _CAUSES.get(self.cause or "", "unknown")

    @property
    def builds(self) -> str:
        good, bad = self.alerts[0].last_good_build, self.alerts[0].first_bad_build
        if not (good and bad):
            return bad or "not recorded"
        return f"{bad} (unchanged)" if good == bad else f"{good} -> {bad}"


def read_incidents(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> list[Incident]:
    """The incidents that meet conditions on `incidents`, the oldest first."""
    members = defaultdict(list)
    for alert in connection.execute(_select_alerts().where(*conditions)):
        members[alert.incident_id].append(alert)
    query = sa.select(
        *incidents.c["id", "pool", "first_bad_at", "opened_at", "closed_at", "cause", "hop"]
    )
    found = []
    for row in connection.execute(query.where(*conditions).order_by(incidents.c.id)).mappings():
        if own := sorted(members[row["id"]], key=_urgency):
            state = own[0].state if own[0].state in ("open", "muted") else "closed"
            found.append(Incident(**row, state=state, alerts=own))
    return found


def _urgency(alert: Alert) -> tuple[int, float]:
    return _ALERT_STATES.index(alert.state), -abs(alert.change_pct or 0)


def _select_alerts() -> sa.Select[Any]:
    def run_of(measurement_id: sa.Column[Any]) -> sa.ScalarSelect[str]:
        query = sa.select(measurements.c.run_id).where(measurements.c.id == measurement_id)
        return query.scalar_subquery()

    is_muted = (alerts.c.state == "open") & (alerts.c.muted_until > datetime.now(UTC))
    telling = sa.case((alerts.c.kind == "rerun", alerts.c.raised_id), else_=alerts.c.first_bad_id)
    rerun = sa.select(confirmations.c.reason).where(confirmations.c.measurement_id == telling)
    return sa.select(
        *alerts.c["id", "incident_id", "series_id", "baseline", "value", "change_pct"],
        *alerts.c["first_bad_at", "closed_at", "first_bad_build", "last_good_build"],
        *alerts.c["cause", "hop", "hop_reason"],
        *series.c[("name", "unit", *SLOT_FIELDS)],
        sa.case((is_muted, "muted"), else_=alerts.c.state).label("state"),
        rerun.scalar_subquery().label("cause_reason"),
        run_of(alerts.c.first_bad_id).label("first_bad_run"),
        run_of(alerts.c.last_good_id).label("last_good_run"),
    ).select_from(alerts.join(incidents).join(series, series.c.id == alerts.c.series_id))
