"""Connections and transactions that behave the same on SQLite and PostgreSQL."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.words import printable
from raiden_perf.resources import home_dir

URL_VARIABLE = "RAIDEN_PERF_DB_URL"
CONNECT_TIMEOUT_S = 10
#: How long a writer waits for its turn. A large import is the longest turn.
LOCK_TIMEOUT_S = 300
#: A wait that lasts this long is announced.
QUIET_WAIT_S = 2.0
#: SQLite waits for a lock in C, where Python sees no signal, so it is asked again and again.
_SQLITE_WAIT_S = 0.2
#: The key of PostgreSQL's advisory lock: "raiden" in ASCII.
_WRITER_LOCK = 0x72616964656E
_LOCK_NOT_AVAILABLE = "55P03"

# Beneath the pipeline's progress, so that a run shows it there. Elsewhere it goes to stderr.
_log = logging.getLogger("raiden_perf.progress.store")


class StoreError(RunError):
    """The database cannot be used."""


class StoreMissingError(StoreError):
    """No database has been set up there."""


class StoreUnreachableError(StoreError):
    """The database does not answer, or cannot do the work now. Trying again may help."""


class Store:
    """One database. Nothing is opened until the first transaction."""

    def __init__(self, url: str | None = None) -> None:
        self.url = _parse_url(url or os.environ.get(URL_VARIABLE))
        #: The file of an SQLite database; None for PostgreSQL.
        self.path = _file_of(self.url)
        #: A caller that must end soon, as after Ctrl-C, may lower it.
        self.lock_timeout_s: float = LOCK_TIMEOUT_S
        self._engine = _sqlite_engine(self.url) if self.path else _postgres_engine(self.url)

    @property
    def name(self) -> str:
        """The database for people. A query string can hold a password too, so it is left out."""
        if self.path:
            return str(self.path)
        url = self.url
        return str(
            sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        )

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction that sees one snapshot and cannot write."""
        with self._connection() as connection:
            if self.path:
                # The last takes the snapshot, and so meets any lock here.
                self._run(connection, "PRAGMA query_only = ON", "BEGIN", "PRAGMA schema_version")
            else:
                self._run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that commits unless it raises.

        Writers take turns on both databases, so what one has read still holds when it writes.
        One opened inside another would wait for it.
        """
        with self._connection() as connection:
            if self.path:
                self._run(connection, "PRAGMA query_only = OFF", "BEGIN IMMEDIATE")
            else:
                self._run(
                    connection,
                    f"SET LOCAL lock_timeout = '{self.lock_timeout_s:g}s'",
                    f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})",
                )
            yield connection
            if self.path and connection.in_transaction():
                # In a copy that has no write-ahead log, this waits for the readers.
                self._run(connection, "COMMIT")
            connection.commit()

    def use_write_ahead_log(self) -> None:
        with self._connection() as connection:
            self._run(connection, "PRAGMA query_only = OFF", "PRAGMA journal_mode = WAL")

    def compact(self) -> None:
        """Give an SQLite file's free space back to the disk. PostgreSQL reuses it by itself."""
        if self.path:
            with self._connection() as connection:
                steps = ("PRAGMA query_only = OFF", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)")
                self._run(connection, *steps)

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self._announcing(f"waiting for the database {self.name} to answer"):
                connection = self._engine.connect()
            with connection:
                yield connection
        except sa.exc.DatabaseError as error:
            # SQLite reports a damaged file with the base class; the other subclasses are bugs.
            if type(error) not in (sa.exc.OperationalError, sa.exc.DatabaseError):
                raise
            cause = str(error.orig).strip().splitlines()[0]
            remedy = "check the file and its disk" if self.path else f"check ${URL_VARIABLE}"
            if _is_locked(error):
                remedy = "try again once the process that holds its lock has ended"
            message = f"cannot use the database {self.name}: {cause}; {remedy}"
            raise StoreUnreachableError(message) from error

    def _run(self, connection: sa.Connection, *statements: str) -> None:
        """Statements that may have to wait for another process's lock."""
        started_s, is_announced = time.monotonic(), False
        message = (
            f"waiting up to {self.lock_timeout_s:g} s for the database {self.name}, "
            "which another process has locked"
        )
        remaining = list(statements)
        with self._announcing(message):
            while remaining:
                try:
                    connection.exec_driver_sql(remaining[0]).close()
                    del remaining[0]
                except sa.exc.OperationalError as error:
                    waited_s = time.monotonic() - started_s
                    if not (self.path and _is_locked(error)) or waited_s > self.lock_timeout_s:
                        raise
                    if waited_s > QUIET_WAIT_S and not is_announced:
                        _log.warning("%s", printable(message))
                        is_announced = True
                    # SQLite does not wait at all where it fears a deadlock.
                    time.sleep(0.01)

    @contextmanager
    def _announcing(self, message: str) -> Iterator[None]:
        """PostgreSQL's driver does its own waiting, and sees signals, but says nothing."""
        if self.path:
            yield
            return
        timer = threading.Timer(QUIET_WAIT_S, _log.warning, ("%s", printable(message)))
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def database_file() -> Path | None:
    """The SQLite file that commands use, whether it exists or not; None for PostgreSQL."""
    return _file_of(_parse_url(os.environ.get(URL_VARIABLE)))


def _file_of(url: sa.URL) -> Path | None:
    return Path(url.database or "") if url.drivername == "sqlite" else None


def _is_locked(error: sa.exc.DatabaseError) -> bool:
    is_busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
    return is_busy or getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE


def _parse_url(text: str | None) -> sa.URL:
    if not text:
        return sa.URL.create("sqlite", database=str(home_dir() / "telemetry.db"))
    # The text is never shown: it may hold a password.
    problem = f"${URL_VARIABLE} must be postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE"
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(problem) from None
    if "@" in (url.host or "") + (url.database or "") and url.get_backend_name() != "sqlite":
        raise UsageError(f"{problem}; write an @ in the password as %40")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return sa.URL.create("sqlite", database=str(Path(url.database or "").absolute()))
    raise UsageError(problem)


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    # The driver's own transactions start too late and leave out DDL, so `Store` begins them.
    engine = sa.create_engine(
        url, connect_args={"timeout": _SQLITE_WAIT_S, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    # These end the wait for a server that has vanished within a minute. The URL may override them.
    defaults = {
        "connect_timeout": CONNECT_TIMEOUT_S,
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "tcp_user_timeout": 60_000,
    }
    arguments = {key: value for key, value in defaults.items() if key not in url.query}
    try:
        engine = sa.create_engine(url, connect_args=arguments, pool_pre_ping=True)
    except ImportError:
        raise UsageError(
            "PostgreSQL needs its driver: pip install 'raiden-perf[postgres]'"
        ) from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sa.engine.interfaces.DBAPIConnection, _: object) -> None:
        # A date written without a zone then means what it does on SQLite.
        connection.cursor().execute("SET TIME ZONE 'UTC'")
        # A reader waits too, for a table that a migration or a person has locked.
        connection.cursor().execute(f"SET lock_timeout = '{LOCK_TIMEOUT_S}s'")
        connection.commit()

    return engine
