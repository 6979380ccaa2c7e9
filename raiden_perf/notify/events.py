"""Telling people of each event once, through the outbox."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import sqlalchemy as sa

from raiden_perf.model.config import Config
from raiden_perf.model.notifications import Destination, EventKind
from raiden_perf.notify import messages
from raiden_perf.report.dashboard import default_path
from raiden_perf.report.incidents import ranked, read_incidents
from raiden_perf.report.night import problem_groups
from raiden_perf.status.deployment import pool_nights
from raiden_perf.status.runs import own_status
from raiden_perf.store import Store, outbox
from raiden_perf.store.commits import is_bisected
from raiden_perf.store.news import mark_announced, unannounced_alerts


def notify(store: Store, config: Config) -> list[str]:
    """Record what is new, send what is owed, and return a line for each destination that failed.

    Events are recorded even with no destination, so that one added later starts with the news.
    """
    url = _dashboard_url(config)
    with store.write() as connection:
        for event in [
            *_incident_events(connection, url),
            *_failed_nights(connection, url),
            *_warnings(connection, config, url),
        ]:
            _record(connection, config, event)
    destinations = config.notifications.destinations.items()
    return [line for name, each in destinations if (line := _deliver(store, name, each))]


def note_stale_pool(
    store: Store, config: Config, pool: str, last_fresh_at: datetime | None
) -> None:
    """Record that a pool is silent, for `notify` to send. The same silence is recorded once."""
    note(store, config, messages.stale_pool(pool, last_fresh_at, _dashboard_url(config)))


def note(store: Store, config: Config, event: outbox.Event) -> None:
    """Record an event, unless its subject is known, for `notify` to send."""
    with store.write() as connection:
        _record(connection, config, event)


def destination_problems(config: Config) -> list[str]:
    """What would keep a message from each destination, found without sending one."""
    from raiden_perf.notify.delivery import DeliveryError, check_destination
    from raiden_perf.notify.heartbeat import check_heartbeat

    found = []
    for name, destination in config.notifications.destinations.items():
        try:
            check_destination(destination)
        except DeliveryError as error:
            found.append(f"cannot notify {name}: {error}")
    if config.notifications.heartbeat:
        try:
            check_heartbeat(config.notifications.heartbeat)
        except DeliveryError as error:
            found.append(f"cannot send the heartbeat: {error}")
    return found


def _dashboard_url(config: Config) -> str:
    return config.notifications.dashboard_url or default_path().as_uri()


def _record(connection: sa.Connection, config: Config, event: outbox.Event) -> None:
    destinations = config.notifications.destinations.items()
    names = [name for name, destination in destinations if event.kind in destination.events]
    outbox.record(connection, event, names, datetime.now(UTC))


def _incident_events(connection: sa.Connection, url: str) -> Iterator[outbox.Event]:
    """An incident is news while it is open and unmuted; its recovery only if it was news.

    It is news once more when it gains an alert, and when excluding the nights of its recovery
    reopens it.
    """
    announced, ended = _times_told(connection, "incident"), _times_told(connection, "recovery")
    known = list(announced - ended)
    untold = unannounced_alerts(connection)
    has_grown = outbox.is_open_incident({*known} & {*untold.values()})
    told = Counter(map(messages.incident_of, outbox.subjects(connection, "incident")))
    is_news = outbox.is_unannounced_incident(known) | has_grown
    for incident in ranked(read_incidents(connection, is_news)):
        if incident.id in known:
            gained = [a for a in incident.alerts if a.id in untold and a.state == "open"]
            if gained:
                yield messages.worsened(incident, gained, told[incident.id] + 1, url)
                mark_announced(connection, [alert.id for alert in gained])
        elif incident.state == "open":
            yield messages.new_incident(incident, announced[incident.id] + 1, url)
            mark_announced(connection, [alert.id for alert in incident.open_alerts])
    # One that is announced with its culprit gets this too, at the next pass.
    for incident in read_incidents(connection, is_bisected(known)):
        if incident.state == "open":
            yield from (messages.culprit(incident, each, url) for each in incident.blame.culprits)
    for incident in read_incidents(connection, outbox.is_ended_incident(known)):
        if any(alert.state == "recovered" for alert in incident.alerts):
            yield messages.recovery(incident, announced[incident.id], url)


def _times_told(connection: sa.Connection, kind: EventKind) -> Counter[int]:
    """How often each incident has opened, or has recovered."""
    subjects = outbox.subjects(connection, kind)
    return Counter(messages.incident_of(s) for s in subjects if not messages.is_worsening(s))


def _failed_nights(connection: sa.Connection, url: str) -> Iterator[outbox.Event]:
    for run in outbox.unannounced_failed_nights(connection):
        problems = problem_groups(connection, run.id)
        yield messages.failed_night(run, own_status(connection, run), problems, url)


def _warnings(connection: sa.Connection, config: Config, url: str) -> Iterator[outbox.Event]:
    for pool, [(run, _), *_] in pool_nights(connection, config).items():
        status = own_status(connection, run).of_pool(pool)
        if not status.exit_status:
            yield from (messages.warning(c, url) for c in status.of("not_cleared", "retried"))


def _deliver(store: Store, name: str, destination: Destination) -> str:
    """Send in order and stop at a failure, so that no recovery overtakes its incident."""
    from raiden_perf.notify.delivery import DeliveryError, send

    while True:
        with store.write() as connection:
            delivery = outbox.claim_next(connection, name, datetime.now(UTC))
        if delivery is None:
            return ""
        try:
            send(destination, delivery.event.kind, delivery.event.title, delivery.event.body)
        except DeliveryError as error:
            with store.write() as connection:
                outbox.mark_failed(connection, delivery, str(error))
            return f"cannot notify {name}: {error}; the next night or watchdog tries again"
        with store.write() as connection:
            outbox.mark_sent(connection, delivery, datetime.now(UTC))
