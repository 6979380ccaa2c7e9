"""Typed queries, and the statements that SQLAlchemy spells for each database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")
Rows = Sequence[Mapping[str, Any]]


def select_fields(kind: type, *tables: sa.FromClause, **named: Any) -> sa.Select[Any]:
    """A column for each field of a dataclass: the one named, or that of the first table with it."""

    def column(name: str) -> Any:
        return named[name] if name in named else next(t.c[name] for t in tables if name in t.c)

    return sa.select(*(column(field.name).label(field.name) for field in fields(kind)))


def fetch(connection: sa.Connection, kind: Callable[..., T], query: sa.Select[Any]) -> list[T]:
    """The rows of a query that `select_fields` began."""
    return [kind(*row) for row in connection.execute(query)]


def insert_new(connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
    """Insert the rows whose keys are not there yet."""
    if rows:
        connection.execute(conflict_aware_insert(connection, table).on_conflict_do_nothing(), rows)


def upsert(connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
    """Insert rows, or overwrite the given columns of those with the same primary key."""
    if not rows:
        return
    insert = conflict_aware_insert(connection, table)
    keys = [column.name for column in table.primary_key]
    changes = {name: insert.excluded[name] for name in rows[0] if name not in keys}
    connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=changes), rows)


def conflict_aware_insert(connection: sa.Connection, table: sa.Table) -> Any:
    """An insert that has the `on_conflict_*` methods."""
    # Only the dialect in use is imported: the other would add to every command's start.
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)
