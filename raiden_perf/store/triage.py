"""The record of people's decisions: accepted levels and series, muted alerts and excluded runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.judgement import alerts, triage

Action = Literal["accept", "mute", "exclude", "accept_series", "add_series"]


@dataclass(frozen=True)
class Decision:
    """A row of `triage`."""

    id: int
    action: Action
    alert_id: int | None
    run_id: str | None
    reason: str
    author: str
    created_at: datetime
    until: datetime | None
    undone_at: datetime | None
    undone_by: str | None
    undo_reason: str | None


def read_decisions(connection: sa.Connection, **equal: object) -> list[Decision]:
    """The decisions whose columns have the given values, oldest first."""
    rows = connection.execute(triage.select().filter_by(**equal).order_by(triage.c.id))
    return [Decision(**row) for row in rows.mappings()]


def add_decision(connection: sa.Connection, **values: object) -> int:
    insert = triage.insert().values(**values).returning(triage.c.id)
    return int(connection.execute(insert).scalar_one())


def mark_undone(
    connection: sa.Connection, decision_id: int, author: str, reason: str, now: datetime
) -> None:
    undone = {"undone_at": now, "undone_by": author, "undo_reason": reason}
    connection.execute(triage.update().filter_by(id=decision_id).values(undone))


@dataclass(frozen=True)
class Acceptance:
    #: The time of the last night that it takes as normal.
    until: datetime
    #: Of its alert.
    raised_at: datetime


def acceptances(connection: sa.Connection, series_id: int) -> list[Acceptance]:
    """Those that stand, earliest first."""
    query = (
        select_fields(Acceptance, triage, alerts)
        .join_from(triage, alerts)
        .where(triage.c.action == "accept", triage.c.undone_at.is_(None))
        .where(alerts.c.series_id == series_id)
    )
    return fetch(connection, Acceptance, query.order_by(triage.c.until))
