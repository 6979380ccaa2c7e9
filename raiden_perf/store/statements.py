"""The statements that SQLite and PostgreSQL share but SQLAlchemy spells for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

Rows = Sequence[Mapping[str, Any]]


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
