"""Copying a whole database, from either kind to either kind."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from raiden_perf.errors import UsageError
from raiden_perf.files import replacing, sqlite_companions
from raiden_perf.store.database import Store, StoreError
from raiden_perf.store.schema import VERSION_TABLE, upgrade
from raiden_perf.store.tables.base import Json, UtcDateTime
from raiden_perf.store.tables.telemetry import runs, series
from raiden_perf.store.upkeep.relations import all_tables

_BATCH_BYTES = 4_000_000
#: Rows that are fetched at once. Those of a table of files may have megabytes each.
_FETCHED_ROWS, _FETCHED_FILES = 1000, 4


def count_rows(connection: sa.Connection) -> dict[str, int]:
    """Of each table that has any."""
    counts = {
        table.name: connection.scalar(sa.select(sa.func.count()).select_from(table))
        for table in _stored_tables(connection)
    }
    return {name: count for name, count in counts.items() if count}


def require_no_history(target: Store) -> None:
    if target.path and not target.path.exists():
        return
    with target.read() as connection:
        _require_no_history(connection, target.name)


def copy_database(source: sa.Connection, target: Store) -> None:
    """Every row with its id, in one transaction that ends by reading them all back."""
    upgrade(target, source.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar_one())
    tables = _stored_tables(source)
    with target.write() as connection:
        _require_no_history(connection, target.name)
        # A command that only looked at the new database may have given it an id and a status.
        for table in reversed(tables):
            connection.execute(table.delete())
        for table in tables:
            try:
                written = _copy_table(source, connection, table)
            except (sa.exc.DataError, sa.exc.IntegrityError) as error:
                cause = str(error.orig).strip().splitlines()[0]
                raise StoreError(f"cannot copy the table {table.name}: {cause}") from error
            if written != sum(_digest(text) for _, text in _rows(connection, table)):
                raise StoreError(f"the copy of the table {table.name} differs, so none was kept")


def back_up(store: Store, path: Path) -> dict[str, int]:
    """One snapshot as an SQLite file, which appears once it is whole. Returns the rows' counts."""
    with replacing(path) as partial, store.read() as source:
        try:
            # It holds the deployment's secret.
            partial.touch(0o600)
            with closing(sqlite3.connect(partial)) as file:
                file.execute("PRAGMA journal_mode = WAL")
                if store.path:
                    # This also keeps tables and views that users have added.
                    own: Any = source.connection.driver_connection
                    own.backup(file)
            if not store.path:
                with Store(f"sqlite:///{partial}") as target:
                    copy_database(source, target)
            with closing(sqlite3.connect(partial)) as file:
                # One file with no companions, which can also be read from a read-only disk.
                file.execute("PRAGMA journal_mode = DELETE")
                if (found := file.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                    raise StoreError(f"the database {store.name} is damaged: {found}")
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"cannot write {path}: {cause}") from error
        finally:
            for leftover in sqlite_companions(partial):
                leftover.unlink(missing_ok=True)
        return count_rows(source)


def _require_no_history(connection: sa.Connection, name: str) -> None:
    if not connection.dialect.has_table(connection, VERSION_TABLE):
        return
    if any(connection.scalar(sa.select(sa.exists(table.c.id))) for table in (runs, series)):
        raise UsageError(f"the database {name} has a history already; name an empty one")


def _stored_tables(connection: sa.Connection) -> list[sa.Table]:
    """Our tables as this database has them, since it may be of an older release."""
    ours = {table.name for table in all_tables()}
    stored = sa.MetaData()

    @sa.event.listens_for(stored, "column_reflect")
    def use_portable_type(_inspector: object, _table: object, column: dict[str, Any]) -> None:
        if isinstance(column["type"], sa.DateTime):
            column["type"] = UtcDateTime()
        elif isinstance(column["type"], sa.JSON):
            column["type"] = Json
        elif isinstance(column["type"], sa.Float):
            column["type"] = sa.Double()
        else:
            column["type"] = column["type"].as_generic()

    stored.reflect(connection, only=lambda name, _: name in ours)
    return stored.sorted_tables


def _copy_table(source: sa.Connection, target: sa.Connection, table: sa.Table) -> int:
    """Returns a digest of the rows that does not depend on their order."""
    names = table.c.keys()
    digest, size_bytes = 0, 0
    batch: list[dict[str, Any]] = []
    for row, text in _rows(source, table):
        batch.append(dict(zip(names, row, strict=True)))
        digest += _digest(text)
        size_bytes += len(text)
        if size_bytes > _BATCH_BYTES:
            target.execute(table.insert(), batch)
            batch, size_bytes = [], 0
    if batch:
        target.execute(table.insert(), batch)
    if target.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        # Else the next row would get the id 1 again. A column without a sequence gives NULL.
        sequence = sa.func.pg_get_serial_sequence(table.name, key.name)
        target.execute(sa.select(sa.func.setval(sequence, sa.func.max(key))))
    return digest


def _rows(connection: sa.Connection, table: sa.Table) -> Iterator[tuple[sa.Row[Any], str]]:
    has_files = "text" in table.c or any(isinstance(c.type, sa.LargeBinary) for c in table.c)
    at_once = _FETCHED_FILES if has_files else _FETCHED_ROWS
    query = table.select().order_by(*table.primary_key).execution_options(yield_per=at_once)
    with connection.execute(query) as rows:
        for row in rows:
            # SQLite stores -0.0 as 0.0, which adding zero does too.
            yield row, ascii([cell + 0.0 if isinstance(cell, float) else cell for cell in row])


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest())
