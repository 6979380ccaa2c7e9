"""Alerts for people and for scripts."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from raiden_perf.analysis.details import AlertDetails
from raiden_perf.cli.columns import print_columns, printable
from raiden_perf.model.units import format_value
from raiden_perf.model.words import minute, percent
from raiden_perf.report.incidents import with_changes
from raiden_perf.store.alerts import AlertRow
from raiden_perf.store.triage import Decision

_PUBLIC = (
    *("id", "incident_id", "series", "pool", "kind", "change_pct", "baseline", "value", "unit"),
    *("first_bad_at", "raised_at", "closed_at", "first_bad_build", "last_good_build"),
    *("cause", "software_changes", "hop", "muted_until", "moved_counters", "slowest_member"),
)
_KINDS = {
    "step": "a confirmed step",
    "drift": "a gradual drift",
    "collapse": "a drop too large to be noise",
    "floor": "past its floor",
    "rerun": "a build that a rerun showed to be slower",
}


def when(moment: datetime | None) -> str:
    return minute(moment) if moment else "-"


def alert_as_json(alert: AlertRow) -> dict[str, object]:
    return {name: getattr(alert, name) for name in _PUBLIC} | {"state": _state(alert)}


def details_as_json(details: AlertDetails) -> dict[str, object]:
    fields = dataclasses.asdict(details)
    return alert_as_json(details.alert) | {name: fields[name] for name in fields if name != "alert"}


def print_alerts(alerts: Sequence[AlertRow]) -> None:
    """Each incident's alerts together."""
    by_incident = defaultdict(list)
    for alert in alerts:
        by_incident[alert.incident_id].append(alert)
    headings = ("incident", "alert", "state", "change", "first bad", "cause", "hop", "series")
    rows = [
        [
            *(str(alert.incident_id or "-"), str(alert.id), _state(alert)),
            *(percent(alert.change_pct), when(alert.first_bad_at)),
            *(alert.cause, alert.hop or "-", alert.series),
        ]
        for members in by_incident.values()
        for alert in members
    ]
    print_columns(headings, rows)


def print_details(details: AlertDetails) -> None:
    alert = details.alert
    levels = (format_value(value, alert.unit) for value in (alert.baseline, alert.value))
    ending = {"open": "", "muted": f" until {when(alert.muted_until)}"}
    for decision in details.decisions:
        if decision.action == "accept" and not decision.undone_at:
            ending["accepted"] = f" at {when(decision.created_at)} by {decision.author}"
    others = f", with alerts {', '.join(map(str, details.others))}" if details.others else ""
    fields = {
        f"Alert {alert.id}": [alert.series],
        "State": [_state(alert) + ending.get(_state(alert), f" at {when(alert.closed_at)}")],
        "Change": [f"{percent(alert.change_pct)}, {' to '.join(levels)}: {_KINDS[alert.kind]}"],
        "Last good": [_night(details.last_good_at, details.last_good_run, alert.last_good_build)],
        "First bad": [_night(alert.first_bad_at, details.first_bad_run, alert.first_bad_build)],
        **_blame(details),
        "Last night": [details.last_night],
        "Cause": [with_changes(alert.cause, alert.software_changes), *details.reruns],
        "Hop": [alert.hop or "", alert.hop_reason],
        "Slowest": [alert.slowest_member or ""],
        "Counters": [moved["text"] for moved in alert.moved_counters],
        "Incident": [f"{alert.incident_id or 'none'}{others}"],
        "Environment": _environment(details),
        "Reproduce": [details.command],
        "Decide": _ways_to_decide(alert),
        "Decisions": [" ".join(decision_cells(decision)).strip() for decision in details.decisions],
    }
    for label, lines in fields.items():
        for number, line in enumerate(filter(None, lines)):
            print(f"{'' if number else label:<13}{printable(line)}")


def _ways_to_decide(alert: AlertRow) -> list[str]:
    if alert.state != "open":
        return []
    whole = f"for all of its incident, give `{alert.incident_id} --incident` in place of {alert.id}"
    return [
        f"raiden-perf alerts accept {alert.id} --reason ''",
        f"raiden-perf alerts mute {alert.id} --for 7d --reason ''",
        whole if alert.incident_id else "",
    ]


def decision_cells(decision: Decision) -> list[str]:
    alert = f"alert {decision.alert_id}" if decision.alert_id else "a deleted alert"
    what = f"{decision.action} {decision.run_id or alert}"
    if decision.action == "mute":
        what += f" until {when(decision.until)}"
    undone = f"(undone {when(decision.undone_at)} by {decision.undone_by}: {decision.undo_reason})"
    signed = (str(decision.id), when(decision.created_at), decision.author)
    return [*signed, what, decision.reason, undone if decision.undone_at else ""]


def _state(alert: AlertRow) -> str:
    return alert.state_at(datetime.now(UTC))


def _night(moment: datetime | None, run_id: str | None, build: str) -> str:
    if moment is None:
        return "none"
    return f"{when(moment)}, run {run_id}" + (f", build {build}" if build else "")


def _blame(details: AlertDetails) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = defaultdict(list)
    for label, text, link in details.blame.facts():
        fields[label] += [text, link]
    return fields


def _environment(details: AlertDetails) -> list[str]:
    if details.environment_changes is None:
        return ["not recorded for both nights"]
    changes = details.environment_changes.items()
    return [f"{key}: {old} -> {new}" for key, (old, new) in changes] or ["no recorded change"]
