"""Incidents with their alerts, as the table, the dashboard and notifications tell of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import sqlalchemy as sa

from raiden_perf.report.commits import Blame, blame_alerts, merged
from raiden_perf.store.alerts import IncidentAlert, IncidentRow, incident_alerts, incident_rows

Alert = IncidentAlert

_ALERT_STATES = ("open", "muted", "accepted", "retired", "recovered", "withdrawn")
_CAUSES = {
    "build": "build",
    "dependency": "dependency",
    "environment": "environment (the machine or network, not the build)",
}


@dataclass(frozen=True)
class Incident(IncidentRow):
    """Its `state` is `open`; `muted` while all of its open alerts are; else `closed`."""

    #: The open ones first, and of those the largest change.
    alerts: list[Alert]
    blame: Blame

    @property
    def open_alerts(self) -> list[Alert]:
        """Those of the series that are still slow, muted or not."""
        return [alert for alert in self.alerts if alert.state in ("open", "muted")]

    @property
    def cause_in_words(self) -> str:
        return with_changes(_CAUSES.get(self.cause, "unknown"), self.software_changes)

    @property
    def builds(self) -> str:
        """Those of most of its series. Series that began on different nights may differ."""
        standing = [alert for alert in self.alerts if alert.state != "withdrawn"] or self.alerts
        pairs = Counter((alert.last_good_build, alert.first_bad_build) for alert in standing)
        [((good, bad), count)] = pairs.most_common(1)
        share = f", for {count} of {len(standing)} series" if len(pairs) > 1 else ""
        if not (good and bad):
            return (bad or "not recorded") + share
        if good != bad:
            return f"{good} -> {bad}{share}"
        return f"{bad} ({'changed in place' if self.cause == 'build' else 'unchanged'}){share}"


def with_changes(cause: str, software_changes: str | None) -> str:
    return f"{cause} ({software_changes})" if software_changes else cause


def read_incidents(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> list[Incident]:
    """The incidents that meet conditions on `incidents`, the oldest first."""
    members = defaultdict(list)
    for alert in incident_alerts(connection, *conditions):
        members[alert.incident_id].append(alert)
    blames = blame_alerts(connection, [alert for own in members.values() for alert in own])
    found = []
    for row in incident_rows(connection, *conditions):
        if own := sorted(members[row.id], key=_urgency):
            state = own[0].state if own[0].state in ("open", "muted") else "closed"
            standing = [alert for alert in own if alert.state != "withdrawn"] or own
            blame = merged([blames[alert.id] for alert in standing])
            found.append(Incident(**vars(replace(row, state=state)), alerts=own, blame=blame))
    return found


def ranked(incidents: list[Incident]) -> list[Incident]:
    return sorted(incidents, key=_weight, reverse=True)


def _weight(incident: Incident) -> tuple[bool, bool, float]:
    """Unmuted first, then what is put down to software, then the largest."""
    size_pct = abs(incident.alerts[0].change_pct or 0)
    return incident.state == "open", incident.cause in ("build", "dependency"), size_pct


def _urgency(alert: Alert) -> tuple[int, float]:
    return _ALERT_STATES.index(alert.state), -abs(alert.change_pct or 0)
