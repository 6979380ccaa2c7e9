"""The words of each notification: plain text, with users' text kept to one line."""

from collections import Counter
from datetime import datetime

from raiden_perf.clock import now
from raiden_perf.model.counters import in_words
from raiden_perf.model.runs import Run
from raiden_perf.model.words import counted, minute, percent
from raiden_perf.report.commits import Culprit
from raiden_perf.report.incidents import Alert, Incident
from raiden_perf.report.night import ProblemGroup
from raiden_perf.report.text import change_in_words, one_line, page_link
from raiden_perf.status import Concern, Status
from raiden_perf.store.outbox import Event

# These keep a message within what chat services take in one piece.
_LISTED = 5
_LINE_LIMIT = 300
_WORSE = "worse-"
_ENDINGS = {
    "failed": ("Failed night", "is incomplete"),
    "refused": ("Refused request", "measured nothing"),
    "series_changed": ("Series changed", "cannot be judged"),
}


def new_incident(incident: Incident, episode: int, dashboard_url: str) -> Event:
    """`episode` is 1, and one more each time that the incident reopens after a recovery."""
    what = "Regression" if episode == 1 else "Regression reopened"
    return _regression(incident, incident.open_alerts, what, str(episode), [], dashboard_url)


def worsened(incident: Incident, gained: list[Alert], number: int, dashboard_url: str) -> Event:
    """`number` counts the incident's messages."""
    opening = (
        f"Incident {incident.id} has gained {counted(len(gained), 'alert')}, "
        f"and has {len(incident.open_alerts)} open."
    )
    label = f"{_WORSE}{number}"
    return _regression(incident, gained, "Regression worsened", label, [opening], dashboard_url)


def is_worsening(subject: str) -> bool:
    return f"#{_WORSE}" in subject


def _regression(
    incident: Incident, alerts: list[Alert], what: str, label: str, opening: list[str], url: str
) -> Event:
    size = f"{'up to ' * (len(alerts) > 1)}{percent(alerts[0].change_pct)}"
    lines = [
        *opening,
        *_alert_lines(alerts),
        *_facts(incident),
        f"Triage: raiden-perf alerts show {alerts[0].id}",
    ]
    title = f"{what}{_on(incident.pool)}: {counted(len(alerts), 'series')}, {size}"
    link = page_link(url, "incidents", incident.id)
    return Event("incident", f"{incident.id}#{label}", _title(title), _body(lines, link))


def culprit(incident: Incident, found: Culprit, dashboard_url: str) -> Event:
    title = f"Culprit{_on(incident.pool)}: {found.text}"
    lines = [f"Incident {incident.id} has been bisected.", *_alert_lines(incident.open_alerts)]
    body = _body([*lines, *_facts(incident)], page_link(dashboard_url, "incidents", incident.id))
    return Event("culprit", f"{incident.id}#{found.build}", _title(title), body)


def incident_of(subject: str) -> int:
    """The incident that an `incident` or `recovery` event is about."""
    return int(subject.partition("#")[0])


def recovery(incident: Incident, episode: int, dashboard_url: str) -> Event:
    endings = Counter(alert.state for alert in incident.alerts)
    lines = [
        f"Incident {incident.id} is closed: "
        + ", ".join(f"{count} {state}" for state, count in endings.items())
        + ". It was:",
        *_alert_lines(incident.alerts),
        *_facts(incident),
    ]
    title = f"Recovered{_on(incident.pool)}: {counted(endings['recovered'], 'series')}"
    link = page_link(dashboard_url, "incidents", incident.id)
    return Event("recovery", f"{incident.id}#{episode}", _title(title), _body(lines, link))


def failed_night(
    run: Run, status: Status, problems: list[ProblemGroup], dashboard_url: str
) -> Event:
    what, how = _ENDINGS.get(status.state, _ENDINGS["failed"])
    pools = sorted({each.pool for each in status.concerns if each.exit_status == run.exit_status})
    lines = [
        f"Run {run.id}, started {minute(run.started_at)}, {how}.",
        f"Cause: {run.cause or 'not recorded'}",
        *_first_few([_problem_line(group) for group in problems]),
    ]
    title = f"{what}{_on(', '.join(filter(None, pools)))}"
    link = page_link(dashboard_url, "runs", run.id)
    return Event("failed_night", run.id, _title(title), _body(lines, link))


def warning(concern: Concern, dashboard_url: str) -> Event:
    """Of a night that passed. A build is told of once, however many nights leave it uncleared."""
    is_build = concern.state == "not_cleared"
    subject = f"{concern.pool}/{concern.message if is_build else concern.run_id}"
    title = f"{'Build not cleared' if is_build else 'Attempt retried'}{_on(concern.pool)}"
    lines = [f"Run {concern.run_id}: {concern.message}", *_first_few(list(concern.series))]
    link = page_link(dashboard_url, "runs", concern.run_id)
    return Event("warning", subject, _title(title), _body(lines, link))


def stale_pool(pool: str, last_fresh_at: datetime | None, dashboard_url: str) -> Event:
    """One silence is one event: fresh data gives the next silence another subject."""
    since = f"since {minute(last_fresh_at)}" if last_fresh_at else "yet"
    lines = [
        f"The pool {pool} has given no nightly value {since}, so a regression would go unseen.",
        f"See that the scheduler is running, then: raiden-perf doctor --pool {pool}",
    ]
    subject = f"{pool}@{last_fresh_at.timestamp() if last_fresh_at else 'never'}"
    title = _title(f"No fresh data from {pool}")
    return Event("stale_pool", subject, title, _body(lines, page_link(dashboard_url)))


def leaked_host(pool: str, lease_id: str, obstacle: str) -> Event:
    """Each day is another subject."""
    lines = [
        f"The hosts of the lease {lease_id} are not released, and may be costing money.",
        f"Cause: {obstacle}",
        "The watchdog goes on trying. Mend the cause, or delete them by hand.",
    ]
    title = _title(f"Cannot release the hosts of {pool}")
    return Event("leaked_host", _daily(lease_id), title, _body(lines))


def watchdog_trouble(topic: str, troubles: list[str]) -> Event:
    """Each day is another subject, and so is each topic."""
    title = _title(f"The watchdog has trouble with {topic}")
    return Event("pipeline_failure", _daily(topic), title, _body(_first_few(troubles)))


def failed_dag_run(dag_id: str, dag_run_id: str, cause: str) -> Event:
    lines = [f"The DAG run {dag_run_id} could not report its outcome.", f"Cause: {cause}"]
    title = _title(f"Failure in {dag_id}")
    return Event("pipeline_failure", _daily(f"{dag_id}/{dag_run_id}"), title, _body(lines))


def shortened(body: str, limit: int) -> str:
    """The start of a body, and its last line if that leaves room, since it may be the link."""
    start, _, last = body.rpartition("\n")
    if start and len(last) < limit * 3 // 4:
        return f"{start[: limit - len(last) - 4]}...\n{last}"
    return f"{body[: limit - 3]}..."


def _daily(subject: str) -> str:
    return f"{subject}@{now():%Y-%m-%d}"


def _alert_lines(alerts: list[Alert]) -> list[str]:
    return _first_few([f"{change_in_words(alert)} {alert.name}" for alert in alerts])


def _facts(incident: Incident) -> list[str]:
    moved = next(filter(None, (alert.moved_counters for alert in incident.alerts)), None)
    return [
        f"First bad night: {minute(incident.first_bad_at)}",
        f"Build: {incident.builds}",
        *(
            line
            for label, text, link in incident.blame.facts()
            for line in filter(None, (f"{label}: {text}", link))
        ),
        *([f"Hop: {incident.hop}"] if incident.hop else []),
        f"Cause: {incident.cause_in_words}",
        *([f"Counters: {in_words(moved)}"] if moved else []),
    ]


def _problem_line(group: ProblemGroup) -> str:
    cases = group.cases[0] + " and others" * (len(group.cases) > 1)
    return f"{counted(group.count, 'result')} {group.label} ({cases}): {group.reason}"


def _first_few(lines: list[str]) -> list[str]:
    rest = len(lines) - _LISTED
    return [*lines[:_LISTED], *([f"and {rest} more"] if rest > 0 else [])]


def _on(pool: str) -> str:
    return f" on {pool}" if pool else ""


def _title(text: str) -> str:
    return one_line(f"raiden-perf: {text}", 150)


def _body(lines: list[str], *links: str) -> str:
    return "\n".join([*(one_line(line, _LINE_LIMIT) for line in lines), *links])
