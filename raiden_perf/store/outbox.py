"""The outbox: each event is recorded once, and owed to each destination until it is sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from raiden_perf.model.notifications import EventKind
from raiden_perf.store.statements import insert_new
from raiden_perf.store.tables.outbox import deliveries, events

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


def subjects(kind: EventKind) -> sa.Select[str]:
    """The query for what the recorded events of a kind are about."""
    return sa.select(events.c.subject).where(events.c.kind == kind)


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


def _update(delivery: Delivery) -> sa.Update:
    return deliveries.update().filter_by(
        event_id=delivery.event_id, destination=delivery.destination
    )
