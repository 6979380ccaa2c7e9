"""Keeping the stored alerts in step with the detector's.

An alert keeps its id, its mute and its incident when its series is judged afresh, even if its
first bad night moves: people have been told about it, and have made decisions on it.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from raiden_perf.regression.memory import Alert
from raiden_perf.regression.scale import change_pct
from raiden_perf.store.alerts import AlertRow, read_alerts, save_alert
from raiden_perf.store.news import UNHEARD
from raiden_perf.store.retirement import retired_through
from raiden_perf.store.verdicts import cleared_night, read_measurements


class AlertLife(NamedTuple):
    """An alert of the detector, and how it ended."""

    alert: Alert
    state: Literal["open", "recovered", "accepted", "retired"] = "open"
    closed_at: datetime | None = None


def record_alerts(
    connection: sa.Connection,
    series_id: int,
    lives: Sequence[AlertLife],
    stored: Sequence[AlertRow],
) -> None:
    """Make the stored alerts of a series say what the detector says. The rest are withdrawn."""
    if lives:
        # The detector knows nothing of retirement, so to it these alerts are still open.
        stored = [*stored, *read_alerts(connection, series_ids=[series_id], state="retired")]
        if through := retired_through(connection, series_id):
            lives = [
                life if life.closed_at else AlertLife(life.alert, "retired", through)
                for life in lives
            ]
    wanted = [_columns(connection, series_id, life) for life in lives]
    exact = {alert.first_bad_id: alert for alert in stored}
    matches = [exact.pop(columns["first_bad_id"], None) for columns in wanted]
    spare = list(exact.values())
    for columns, match in zip(wanted, matches, strict=True):
        alert = match or _take_overlapping(spare, columns)
        if alert is None:
            save_alert(connection, None, {**columns, "series_id": series_id, "explained": False})
        elif any(getattr(alert, name) != value for name, value in columns.items()):
            news = UNHEARD if alert.state != columns["state"] else {}
            save_alert(connection, alert.id, {**columns, **news, "explained": False})
    for alert in spare:
        if alert.state != "withdrawn":
            closed_at = alert.closed_at or alert.raised_at
            withdrawn = {"state": "withdrawn", "closed_at": closed_at, "explained": False}
            save_alert(connection, alert.id, withdrawn)


def _columns(connection: sa.Connection, series_id: int, life: AlertLife) -> dict[str, Any]:
    alert = life.alert
    ids = [key for key in (alert.first_bad, alert.raised, alert.last_good) if key is not None]
    nights = read_measurements(connection, ids)
    last_good = None if alert.last_good is None else nights[alert.last_good]
    if last_good and last_good.build == nights[alert.first_bad].build:
        last_good = cleared_night(connection, series_id, last_good)
    return {
        "kind": alert.kind,
        "state": life.state,
        "baseline": alert.baseline,
        "value": alert.value,
        "change_pct": change_pct(alert.value, alert.baseline),
        "first_bad_id": alert.first_bad,
        "last_good_id": last_good.id if last_good else None,
        "raised_id": alert.raised,
        "first_bad_at": nights[alert.first_bad].measured_at,
        "raised_at": nights[alert.raised].measured_at,
        "closed_at": life.closed_at,
        "first_bad_build": nights[alert.first_bad].build,
        "last_good_build": last_good.build if last_good else "",
    }


def _take_overlapping(spare: list[AlertRow], columns: dict[str, Any]) -> AlertRow | None:
    """Remove and return the stored alert that was raised on some of the same nights."""
    for alert in spare:
        if (
            alert.first_bad_at <= columns["raised_at"]
            and columns["first_bad_at"] <= alert.raised_at
        ):
            spare.remove(alert)
            return alert
    return None
