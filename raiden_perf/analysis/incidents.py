"""Explaining alerts: the cause, the hop, and the incident of series that moved together."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from raiden_perf.analysis.transfers import NightsOfRun, explain_transfer
from raiden_perf.regression.hops import own_hop
from raiden_perf.regression.scale import median
from raiden_perf.regression.steps import LOOK_BACK_NIGHTS
from raiden_perf.store import verdicts
from raiden_perf.store.alerts import (
    AlertRow,
    incidents_between,
    read_alerts,
    save_alert,
    save_incident,
)
from raiden_perf.store.verdicts import Row

_GOOD_NIGHTS = 10
#: Noise blurs a first bad night, so alerts that began this close together are one incident.
_TOGETHER_NIGHTS = 2.5


def explain_alerts(connection: sa.Connection) -> None:
    """Explain the alerts that are new or changed, and bring their incidents up to date."""
    nights_of_run = lru_cache(maxsize=32)(partial(verdicts.nights_of_run, connection))
    touched: set[tuple[int, object]] = set()
    for alert in read_alerts(connection, explained=False):
        values = {} if alert.state == "withdrawn" else _explain(connection, alert, nights_of_run)
        save_alert(connection, alert.id, {**values, "explained": True})
        incident_id, cause = values.get("incident_id", alert.incident_id), values.get("cause")
        # The next alert looks for its incident by that one's cause and state.
        if incident_id and (incident_id, (cause, alert.state)) not in touched:
            touched.add((incident_id, (cause, alert.state)))
            _refresh(connection, incident_id)
    for incident_id in {incident_id for incident_id, _ in touched}:
        _refresh(connection, incident_id)


def _explain(
    connection: sa.Connection, alert: AlertRow, nights_of_run: NightsOfRun
) -> dict[str, Any]:
    good = verdicts.nights_before(connection, alert.series_id, alert.first_bad_at, _GOOD_NIGHTS)
    since = verdicts.nights_from(connection, alert.series_id, alert.first_bad_at, LOOK_BACK_NIGHTS)
    bad = [night for night in since if night.measured_at <= alert.raised_at]
    cause = _cause(alert, good, bad)
    hop, hop_reason = own_hop(alert.benchmark, alert.metric), ""
    if alert.benchmark == "d2d_read":
        hop, hop_reason = explain_transfer(alert, good, bad, nights_of_run)
    incident_id = alert.incident_id or _incident_for(connection, alert, cause, [*good, *bad])
    return {"cause": cause, "hop": hop, "hop_reason": hop_reason, "incident_id": incident_id}


def _cause(alert: AlertRow, good: Sequence[Row], bad: Sequence[Row]) -> str:
    found = {night.cause for night in bad}
    if "build" in found:
        return "build"
    # The first bad night may be put a little late, so the build must be older than that.
    around = (*good[: math.ceil(_TOGETHER_NIGHTS)], *bad)
    builds = {alert.last_good_build, *(night.build for night in around)}
    unchanged = len(builds) == 1 and "" not in builds
    return "environment" if unchanged or "environment" in found else "unknown"


def _refresh(connection: sa.Connection, incident_id: int) -> None:
    members = read_alerts(connection, incident_id=incident_id)
    save_incident(connection, incident_id, _summarise(members))


def _incident_for(
    connection: sa.Connection, alert: AlertRow, cause: str, nights: Sequence[Row]
) -> int:
    """That of the same slower build, or of about the same night and no other cause, or new."""
    if cause == "build":
        # Reruns may need several nights to prove all that one build has slowed.
        for other in read_alerts(
            connection, state="open", cause="build", first_bad_build=alert.first_bad_build
        ):
            if other.pool == alert.pool and other.incident_id:
                return other.incident_id
    times = sorted(night.measured_at.timestamp() for night in nights)
    night_s = median([later - earlier for earlier, later in pairwise(times)] or [0])
    reach = timedelta(seconds=_TOGETHER_NIGHTS * night_s)
    near = incidents_between(
        connection, alert.pool, alert.first_bad_at - reach, alert.first_bad_at + reach
    )
    fitting = [
        incident
        for incident in near
        # An incident that has ended is not reopened: its recovery may have been announced.
        if (incident.state == "open" or incident.closed_at >= alert.raised_at)
        and {incident.cause, cause} != {"build", "environment"}
    ]
    if fitting:
        return int(min(fitting, key=lambda each: abs(each.first_bad_at - alert.first_bad_at)).id)
    return save_incident(connection, None, {"pool": alert.pool, **_summarise([alert])})


def _summarise(members: Sequence[AlertRow]) -> dict[str, Any]:
    standing = [alert for alert in members if alert.state != "withdrawn"] or members
    endings = [alert.closed_at for alert in standing if alert.closed_at]
    is_open = len(endings) < len(standing)
    causes = {alert.cause for alert in standing}
    hops = Counter(alert.hop for alert in standing if alert.hop)
    return {
        "state": "open" if is_open else "closed",
        "first_bad_at": min(alert.first_bad_at for alert in standing),
        "opened_at": min(alert.raised_at for alert in standing),
        "closed_at": None if is_open else max(endings),
        "cause": next((cause for cause in ("build", "environment") if cause in causes), "unknown"),
        "hop": max(hops, key=lambda hop: (hop != "unknown", hops[hop]), default=None),
    }
