"""Connections and transactions that behave the same on SQLite and PostgreSQL."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from raiden_perf.errors import RunError, UsageError
from raiden_perf.resources import home_dir

URL_VARIABLE = "RAIDEN_PERF_DB_URL"
CONNECT_TIMEOUT_S = 10
#: How long a writer waits for its turn. A large import is the longest turn.
LOCK_TIMEOUT_S = 300
#: The key of PostgreSQL's advisory lock: "raiden" in ASCII.
_WRITER_LOCK = 0x72616964656E


class StoreError(RunError):
    """The database cannot be used."""


class StoreUnreachableError(StoreError):
    """The database does not answer, or cannot do the work now. Trying again may help."""


class Store:
    """One database. Nothing is opened until the first transaction."""

    def __init__(self, url: str | None = None) -> None:
        self.url = _parse_url(url or os.environ.get(URL_VARIABLE))
        #: The file of an SQLite database; None for PostgreSQL.
        self.path = Path(self.url.database or "") if self.url.drivername == "sqlite" else None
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
        sqlite = ("PRAGMA query_only = ON", "BEGIN")
        postgres = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",)
        with self._transaction(sqlite if self.path else postgres) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that commits unless it raises.

        Writers take turns on both databases, so what one has read still holds when it writes.
        One opened inside another would wait for it.
        """
        sqlite = ("PRAGMA query_only = OFF", "BEGIN IMMEDIATE")
        postgres = (
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s'",
            f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})",
        )
        with self._transaction(sqlite if self.path else postgres) as connection:
            yield connection
            connection.commit()

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _transaction(self, opening: tuple[str, ...]) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                for statement in opening:
                    connection.exec_driver_sql(statement)
                yield connection
        except sa.exc.DatabaseError as error:
            # SQLite reports a damaged file with the base class; the other subclasses are bugs.
            if type(error) not in (sa.exc.OperationalError, sa.exc.DatabaseError):
                raise
            cause = str(error.orig).strip().splitlines()[0]
            remedy = "check the file and its disk" if self.path else f"check ${URL_VARIABLE}"
            message = f"cannot use the database {self.name}: {cause}; {remedy}"
            raise StoreUnreachableError(message) from error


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
        url, connect_args={"timeout": LOCK_TIMEOUT_S, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    # Keepalives end the wait for a server that has vanished. The URL may override any of these.
    defaults = {"connect_timeout": CONNECT_TIMEOUT_S, "keepalives_idle": 30}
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
        connection.commit()

    return engine
