"""Explaining alerts: cause, hop and counters, and the incident of series that moved together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from raiden_perf.analysis.causes import find_cause
from raiden_perf.analysis.transfers import NightsOfRun, explain_transfer
from raiden_perf.regression.backtest import TOGETHER_NIGHTS
from raiden_perf.regression.counters import moved_since
from raiden_perf.regression.hops import hops_of, own_hop
from raiden_perf.regression.scale import median
from raiden_perf.regression.steps import LOOK_BACK_NIGHTS
from raiden_perf.store import verdicts
from raiden_perf.store.alerts import (
    AlertRow,
    awaiting_reruns,
    incidents_between,
    read_alerts,
    save_alert,
    save_incident,
)
from raiden_perf.store.counters import read_counters
from raiden_perf.store.verdict_rows import JudgedNight

_GOOD_NIGHTS = 10
_KNOWN_CAUSES = ("build", "dependency", "environment")


def explain_alerts(connection: sa.Connection, ending_run: str | None = None) -> None:
    """Explain the alerts that are new or changed, and bring their incidents up to date.

    An alert joins no incident while its own night's reruns may still withdraw it.
    """
    waiting = {key for key, run_id in awaiting_reruns(connection).items() if run_id != ending_run}
    nights_of_run = lru_cache(maxsize=32)(partial(verdicts.nights_of_run, connection))
    touched: set[tuple[int, object]] = set()
    for alert in read_alerts(connection, explained=False):
        is_settled = alert.id not in waiting
        values = {}
        if alert.state != "withdrawn":
            values = _explain(connection, alert, nights_of_run, is_settled=is_settled)
        save_alert(connection, alert.id, {**values, "explained": is_settled})
        incident_id, cause = values.get("incident_id", alert.incident_id), values.get("cause")
        # The next alert looks for its incident by that one's cause and state.
        if incident_id and (incident_id, (cause, alert.state)) not in touched:
            touched.add((incident_id, (cause, alert.state)))
            _refresh(connection, incident_id)
    for incident_id in {incident_id for incident_id, _ in touched}:
        _refresh(connection, incident_id)


def _explain(
    connection: sa.Connection, alert: AlertRow, nights_of_run: NightsOfRun, *, is_settled: bool
) -> dict[str, Any]:
    good = verdicts.nights_before(connection, alert.series_id, alert.first_bad_at, _GOOD_NIGHTS)
    since = verdicts.nights_from(connection, alert.series_id, alert.first_bad_at, LOOK_BACK_NIGHTS)
    bad = [night for night in since if night.measured_at <= alert.raised_at]
    cause, changes = find_cause(connection, alert, good, bad)
    hop, hop_reason = own_hop(alert.benchmark, alert.metric), ""
    if hops_of(alert.benchmark):
        hop, hop_reason = explain_transfer(alert, good, bad, nights_of_run)
    found: dict[str, Any] = {
        "cause": cause,
        "software_changes": changes,
        "hop": hop,
        "hop_reason": hop_reason,
        "moved_counters": moved_since(
            *(read_counters(connection, [night.id for night in each]) for each in (good, bad))
        ),
    }
    if is_settled and not alert.incident_id:
        found["incident_id"] = _incident_for(connection, replace(alert, **found), [*good, *bad])
    return found


def _refresh(connection: sa.Connection, incident_id: int) -> None:
    members = read_alerts(connection, incident_id=incident_id)
    save_incident(connection, incident_id, _summarise(members))


def _incident_for(connection: sa.Connection, alert: AlertRow, nights: Sequence[JudgedNight]) -> int:
    """That of the same slower build, or of about the same night and no other cause, or new."""
    if alert.cause == "build":
        # Reruns may need several nights to prove all that one build has slowed.
        for other in read_alerts(
            connection, state="open", cause="build", first_bad_build=alert.first_bad_build
        ):
            # A build that is upgraded in place keeps its id, however often that happens.
            in_place = alert.first_bad_build == alert.last_good_build
            is_same = not in_place or other.software_changes == alert.software_changes
            if other.pool == alert.pool and other.incident_id and is_same:
                return other.incident_id
    times = sorted(night.measured_at.timestamp() for night in nights)
    night_s = median([later - earlier for earlier, later in pairwise(times)] or [0])
    reach = timedelta(seconds=TOGETHER_NIGHTS * night_s)
    near = incidents_between(
        connection, alert.pool, alert.first_bad_at - reach, alert.first_bad_at + reach
    )
    fitting = [
        incident
        for incident in near
        # An incident that has ended is not reopened: its recovery may have been announced.
        if (incident.closed_at is None or incident.closed_at >= alert.raised_at)
        and len({incident.cause, alert.cause} - {"unknown"}) < 2
    ]
    if fitting:
        return min(fitting, key=lambda each: abs(each.first_bad_at - alert.first_bad_at)).id
    return save_incident(connection, None, {"pool": alert.pool, **_summarise([alert])})


def _summarise(members: Sequence[AlertRow]) -> dict[str, Any]:
    standing = [alert for alert in members if alert.state != "withdrawn"] or members
    endings = [alert.closed_at for alert in standing if alert.closed_at]
    is_open = len(endings) < len(standing)
    causes = {alert.cause for alert in standing}
    cause = next((cause for cause in _KNOWN_CAUSES if cause in causes), "unknown")
    changes = Counter(
        a.software_changes for a in standing if a.cause == cause and a.software_changes
    )
    hops = Counter(alert.hop for alert in standing if alert.hop)
    return {
        "state": "open" if is_open else "closed",
        "first_bad_at": min(alert.first_bad_at for alert in standing),
        "opened_at": min(alert.raised_at for alert in standing),
        "closed_at": None if is_open else max(endings),
        "cause": cause,
        "software_changes": max(changes, key=changes.__getitem__, default=""),
        "hop": max(hops, key=lambda hop: (hop != "unknown", hops[hop]), default=None),
    }
