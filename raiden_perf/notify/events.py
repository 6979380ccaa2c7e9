"""Telling people, once, of new incidents, recoveries, failed nights and stale pools."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import sqlalchemy as sa

from raiden_perf.errors import ExitStatus
from raiden_perf.model.config import Config
from raiden_perf.model.notifications import Destination, EventKind
from raiden_perf.model.runs import Run
from raiden_perf.notify import messages
from raiden_perf.report.dashboard import default_path
from raiden_perf.report.incidents import read_incidents
from raiden_perf.report.night import problem_groups
from raiden_perf.store import Store, outbox
from raiden_perf.store.tables.judgement import incidents
from raiden_perf.store.tables.telemetry import planned_slots, runs


def notify(store: Store, config: Config) -> list[str]:
    """Record what is new, send what is owed, and return a line for each destination that failed.

    Events are recorded even with no destination, so that one added later starts with the news.
    """
    url = _dashboard_url(config)
    with store.write() as connection:
        for event in [*_incident_events(connection, url), *_failed_nights(connection, url)]:
            _record(connection, config, event)
    destinations = config.notifications.destinations.items()
    return [line for name, each in destinations if (line := _deliver(store, name, each))]


def note_stale_pool(
    store: Store, config: Config, pool: str, last_fresh_at: datetime | None
) -> None:
    """Record that a pool is silent, for `notify` to send. The same silence is recorded once."""
    event = messages.stale_pool(pool, last_fresh_at, _dashboard_url(config))
    with store.write() as connection:
        _record(connection, config, event)


def destination_problems(config: Config) -> list[str]:
    """What would keep a message from each destination, found without sending one."""
    from raiden_perf.notify.delivery import DeliveryError, check_destination

    found = []
    for name, destination in config.notifications.destinations.items():
        try:
            check_destination(destination)
        except DeliveryError as error:
            found.append(f"cannot notify {name}: {error}")
    return found


def _dashboard_url(config: Config) -> str:
    return config.notifications.dashboard_url or default_path().as_uri()


def _record(connection: sa.Connection, config: Config, event: outbox.Event) -> None:
    destinations = config.notifications.destinations.items()
    names = [name for name, destination in destinations if event.kind in destination.events]
    outbox.record(connection, event, names, datetime.now(UTC))


def _incident_events(connection: sa.Connection, url: str) -> Iterator[outbox.Event]:
    """An incident is news while it is open and unmuted; its recovery only if it was news.

    Excluding the nights of a recovery reopens its incident, which is then news once more.
    """
    announced, ended = _times_told(connection, "incident"), _times_told(connection, "recovery")
    is_known = incidents.c.id.in_(list(announced - ended))
    # A night judges its series a batch at a time and finds causes last, so wait for its end.
    running = sa.select(runs.c.id).where(runs.c.kind == "nightly", runs.c.finished_at.is_(None))
    at_work = sa.select(planned_slots.c.pool).where(planned_slots.c.run_id.in_(running))
    settled = incidents.c.pool.not_in(at_work)
    for incident in read_incidents(connection, incidents.c.state == "open", ~is_known, settled):
        if incident.state == "open":
            yield messages.new_incident(incident, announced[incident.id] + 1, url)
    for incident in read_incidents(connection, incidents.c.state == "closed", is_known, settled):
        if any(alert.state == "recovered" for alert in incident.alerts):
            yield messages.recovery(incident, announced[incident.id], url)


def _times_told(connection: sa.Connection, kind: EventKind) -> Counter[int]:
    return Counter(map(messages.incident_of, connection.scalars(outbox.subjects(kind))))


def _failed_nights(connection: sa.Connection, url: str) -> Iterator[outbox.Event]:
    failed = (
        runs.select()
        .where(runs.c.kind == "nightly", runs.c.exit_status == int(ExitStatus.FAILED))
        .where(runs.c.id.not_in(outbox.subjects("failed_night")))
        .order_by(runs.c.started_at)
    )
    for row in connection.execute(failed).mappings().all():
        problems = problem_groups(connection, row["id"])
        pools = sorted({group.pool for group in problems})
        yield messages.failed_night(Run(**row), pools, problems, url)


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
