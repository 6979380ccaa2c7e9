"""The record of what was done to the history, by whom and why."""

from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.upkeep import upkeep


@dataclass
class Entry:
    action: str
    subject: str
    reason: str
    author: str
    created_at: datetime
    #: How many of each thing it changed or deleted.
    counts: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def add_entry(connection: sa.Connection, entry: Entry) -> None:
    # A database of an older release has no log yet, and is backed up before it gets one.
    if connection.dialect.has_table(connection, upkeep.name):
        connection.execute(upkeep.insert(), vars(entry))


def read_entries(connection: sa.Connection) -> list[Entry]:
    return fetch(connection, Entry, select_fields(Entry, upkeep).order_by(upkeep.c.id))
