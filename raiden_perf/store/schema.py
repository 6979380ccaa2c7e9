"""Opening a database: creating it, upgrading it, or refusing one that this release cannot read."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from raiden_perf.files import locked, replacing, sqlite_companions
from raiden_perf.model.words import counted
from raiden_perf.resources import bundled
from raiden_perf.store.database import (
    URL_VARIABLE,
    Store,
    StoreError,
    StoreMissingError,
    StoreUnreachableError,
)

#: Not Alembic's default, which Airflow uses and which would clash in a shared database.
VERSION_TABLE = "raiden_perf_version"
_SQLITE_HEADER_BYTES = 100


@dataclass(frozen=True)
class Upgrade:
    #: None for a database that was empty.
    old_revision: str | None
    new_revision: str
    backup: Path | None = None


def open_store(url: str | None = None, *, create: bool = True) -> Store:
    """The database at a URL, at $RAIDEN_PERF_DB_URL, or in the state folder.

    One that was never set up is created, or with `create=False` is a `StoreMissingError`.
    An older SQLite file is backed up and upgraded. An older PostgreSQL database is left for
    `db upgrade`, since other hosts may be using it and we cannot back it up.
    """
    store = Store(url)
    try:
        revision = _stored_revision(store)
        if revision is None and not create:
            raise StoreMissingError(
                f"there is no raiden-perf database at {store.name}; set ${URL_VARIABLE} or "
                "$RAIDEN_PERF_HOME as the pipeline has them, or run `raiden-perf db upgrade`"
            )
        if revision != revisions()[-1]:
            if revision in revisions() and not store.path:
                raise StoreError(
                    f"the database {store.name} is from an older release of raiden-perf; "
                    "back it up, then run `raiden-perf db upgrade`"
                )
            upgrade(store)
    except BaseException:
        store.close()
        raise
    return store


def open_if_current() -> Store:
    """The deployment's database, for a caller that must not create or upgrade it."""
    store = Store()
    try:
        revision = _stored_revision(store)
        if revision is None:
            raise StoreMissingError(f"there is no raiden-perf database at {store.name}")
        if revision != revisions()[-1]:
            raise StoreError(f"the database {store.name} is from another release of raiden-perf")
    except BaseException:
        store.close()
        raise
    return store


def revisions() -> list[str]:
    """Oldest first. Read from the files' names, since importing Alembic is slow."""
    files = (bundled("migrations") / "versions").glob("[0-9]*.py")
    return sorted(path.name.partition("_")[0] for path in files)


def upgrade(store: Store, revision: str | None = None) -> Upgrade:
    """Migrate to a revision, by default the newest, in one transaction."""
    revision = revision or revisions()[-1]
    if store.path:
        _prepare_file(store, store.path)
    with store.write() as connection:
        # Read in the writer's turn: another process may just have done the work.
        old = _revision(connection)
        if old == revision:
            return Upgrade(old, revision)
        if old and old not in revisions():
            raise StoreError(
                f"the database {store.name} is from a newer release of raiden-perf (schema {old}; "
                f"this release knows up to {revisions()[-1]}); upgrade raiden-perf"
            )
        backup = _back_up(store.path, old) if store.path and old else None
        try:
            _migrate(connection, revision)
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().splitlines()[0]
            raise StoreError(f"cannot set up the database {store.name}: {cause}") from error
    return Upgrade(old, revision, backup)


def _stored_revision(store: Store) -> str | None:
    if store.path and not _exists(store.path):
        return None
    with store.read() as connection:
        return _revision(connection)


def _revision(connection: sa.Connection) -> str | None:
    if not connection.dialect.has_table(connection, VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def _migrate(connection: sa.Connection, revision: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(bundled("migrations")).replace("%", "%%"))
    command.upgrade(config, revision)


def _exists(path: Path) -> bool:
    """SQLite would take a file that was cut to nothing for a new one, and delete its log."""
    try:
        size = path.stat().st_size if path.is_file() else None
    except OSError as error:
        raise StoreUnreachableError(f"cannot use the database {path}: {error.strerror}") from error
    if size is not None and size < _SQLITE_HEADER_BYTES:
        raise StoreError(
            f"the database {path} has only {counted(size, 'byte')}, so its contents are lost; "
            "restore it from a backup, or delete it to start with no history"
        )
    return size is not None


def _prepare_file(store: Store, path: Path) -> None:
    """Give the file a write-ahead log, so that a writer never blocks the readers."""
    try:
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        # Of two processes that change the mode at once, SQLite fails one without waiting.
        with locked(path.parent, wait=True):
            if not _exists(path):
                _create_file(path)
            store.use_write_ahead_log()
    except (OSError, sqlite3.Error) as error:
        raise StoreUnreachableError(f"cannot use the database {path}: {error}") from error


def _create_file(path: Path) -> None:
    """It appears with its header, so an empty file is never a first use, running or killed."""
    if path.exists():
        raise StoreError(f"cannot use the database {path}: it is not a regular file")
    # A deleted database's log would be replayed into the new one.
    for leftover in sqlite_companions(path):
        leftover.unlink(missing_ok=True)
    with replacing(path) as partial, closing(sqlite3.connect(partial)) as file:
        file.execute("PRAGMA journal_mode = WAL")


def _back_up(path: Path, revision: str) -> Path:
    backup = path.with_name(f"{path.name}.{revision}.{datetime.now(UTC):%Y%m%dT%H%M%S}.backup")
    try:
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup)) as copy:
            source.backup(copy)
    except sqlite3.Error as error:
        backup.unlink(missing_ok=True)
        raise StoreError(f"cannot back up {path}, so it was not upgraded: {error}") from error
    return backup
