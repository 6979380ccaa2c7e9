"""The outbox: each event is recorded once, and owed to each destination until it is sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from raiden_perf.errors import ExitStatus
from raiden_perf.model.notifications import EventKind
from raiden_perf.model.runs import Run
from raiden_perf.store.statements import insert_new
from raiden_perf.store.tables.judgement import incidents
from raiden_perf.store.tables.outbox import deliveries, events
from raiden_perf.store.tables.telemetry import planned_slots, runs

#: Longer than any attempt to send takes.
CLAIM = timedelta(minutes=5)


@dataclass(frozen=True)
class Event:
    kind: EventKind
    subject: str
    title: str
    body: str


@dataclass(frozen=True)
class Delivery:
    event_id: int
    destination: str
    event: Event


def subjects(connection: sa.Connection, kind: EventKind) -> list[str]:
    """What the recorded events of a kind are about."""
    return list(connection.scalars(sa.select(events.c.subject).where(events.c.kind == kind)))


def unannounced_failed_nights(connection: sa.Connection) -> list[Run]:
    announced = sa.select(events.c.subject).where(events.c.kind == "failed_night")
    query = (
        runs.select()
        .where(runs.c.kind == "nightly", runs.c.exit_status == int(ExitStatus.FAILED))
        .where(runs.c.id.not_in(announced))
        .order_by(runs.c.started_at)
    )
    return [Run(**row) for row in connection.execute(query).mappings()]


def is_unannounced_incident(announced_ids: list[int]) -> sa.ColumnElement[bool]:
    return (incidents.c.state == "open") & incidents.c.id.not_in(announced_ids) & _is_settled()


def is_open_incident(ids: Iterable[int]) -> sa.ColumnElement[bool]:
    return (incidents.c.state == "open") & incidents.c.id.in_(ids) & _is_settled()


def is_ended_incident(announced_ids: list[int]) -> sa.ColumnElement[bool]:
    return (incidents.c.state == "closed") & incidents.c.id.in_(announced_ids) & _is_settled()


def record(
    connection: sa.Connection, event: Event, destinations: Iterable[str], now: datetime
) -> None:
    """Record an event unless it is known. A destination that is added later is not owed it."""
    known = sa.select(events.c.id).filter_by(kind=event.kind, subject=event.subject)
    if connection.scalar(known) is None:
        insert = events.insert().values(**vars(event), created_at=now).returning(events.c.id)
        event_id = connection.execute(insert).scalar_one()
        rows = [{"event_id": event_id, "destination": name} for name in destinations]
        insert_new(connection, deliveries, rows)


def claim_next(connection: sa.Connection, destination: str, now: datetime) -> Delivery | None:
    """Take a destination's oldest unsent message, unless another process is sending to it."""
    unsent = sa.select(events, deliveries.c.claimed_until).join_from(deliveries, events)
    unsent = unsent.where(deliveries.c.destination == destination, deliveries.c.sent_at.is_(None))
    row = connection.execute(unsent.order_by(events.c.id).limit(1)).first()
    if row is None or (row.claimed_until and row.claimed_until > now):
        return None
    delivery = Delivery(row.id, destination, Event(row.kind, row.subject, row.title, row.body))
    claim = {"claimed_until": now + CLAIM, "attempts": deliveries.c.attempts + 1}
    connection.execute(_update(delivery).values(claim))
    return delivery


def mark_sent(connection: sa.Connection, delivery: Delivery, now: datetime) -> None:
    connection.execute(_update(delivery).values(claimed_until=None, sent_at=now, error=""))


def mark_failed(connection: sa.Connection, delivery: Delivery, error: str) -> None:
    connection.execute(_update(delivery).values(claimed_until=None, error=error))


def undelivered(connection: sa.Connection) -> list[tuple[str, str, str]]:
    """The destination, title and last error of each message that has failed so far."""
    query = (
        sa.select(deliveries.c.destination, events.c.title, deliveries.c.error)
        .join_from(deliveries, events)
        .where(deliveries.c.sent_at.is_(None), deliveries.c.error != "")
        .order_by(events.c.id)
    )
    return [(name, title, error) for name, title, error in connection.execute(query)]


def _is_settled() -> sa.ColumnElement[bool]:
    """A night judges its series a batch at a time and finds causes last, so wait for its end."""
    running = sa.select(runs.c.id).where(runs.c.kind == "nightly", runs.c.finished_at.is_(None))
    at_work = sa.select(planned_slots.c.pool).where(planned_slots.c.run_id.in_(running))
    return incidents.c.pool.not_in(at_work)


def _update(delivery: Delivery) -> sa.Update:
    return deliveries.update().filter_by(
        event_id=delivery.event_id, destination=delivery.destination
    )
