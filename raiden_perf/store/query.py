"""Running a user's SQL so that it cannot write."""

import itertools
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from raiden_perf.errors import UsageError
from raiden_perf.model.words import UNSTORABLE
from raiden_perf.store.database import Store

#: SQLite builds a value in this process's memory; PostgreSQL does so in the server's.
MAX_VALUE_BYTES = 16 * 2**20

Stream = tuple[list[str], Iterator[tuple[Any, ...]]]

_READ_ONLY = "`sql` only reads: give one SELECT, WITH, VALUES or EXPLAIN statement"
_FIRST_WORD = re.compile(r"(?:\s|\(|--[^\n]*+|/\*.*?\*/)*+(\w*)", re.DOTALL)
_STORED_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}")
_SQLITE_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: list[tuple[Any, ...]]


def run_query(store: Store, query: str, timeout_s: float) -> Answer:
    """All the rows of one statement, for a result that is known to be small."""
    with streaming(store, query, timeout_s) as (columns, rows):
        return Answer(columns, list(rows))


@contextmanager
def streaming(store: Store, query: str, timeout_s: float) -> Iterator[Stream]:
    """One statement's columns, and its rows as they come.

    Times and truth values come back alike from both databases.
    """
    first_word = _FIRST_WORD.match(query)
    if not first_word or first_word[1].lower() not in ("select", "with", "values", "explain"):
        raise UsageError(_READ_ONLY)
    if UNSTORABLE.search(query):
        raise UsageError("the query is not valid text")
    with (
        _ask_sqlite(store.path, query, timeout_s)
        if store.path
        else _ask_postgres(store, query, timeout_s)
    ) as stream:
        yield stream


@contextmanager
def _ask_sqlite(path: Path, query: str, timeout_s: float) -> Iterator[Stream]:
    sqlite3.register_converter("BOOLEAN", lambda text: text != b"0")
    uri = f"{path.as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, detect_types=sqlite3.PARSE_DECLTYPES)) as reader:
        reader.set_authorizer(_authorize)
        reader.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        deadline = time.monotonic() + timeout_s
        reader.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            cursor = reader.execute(query)
            columns = [column[0] for column in cursor.description]
            yield columns, (tuple(map(_with_time, row)) for row in cursor)
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_INTERRUPT" and time.monotonic() <= deadline:
                # Ctrl-C was raised in the progress handler, whose exceptions the driver drops.
                raise KeyboardInterrupt from None
            causes = {
                "SQLITE_AUTH": _READ_ONLY,
                "SQLITE_INTERRUPT": _too_slow(timeout_s),
                "SQLITE_TOOBIG": f"a value is larger than {MAX_VALUE_BYTES >> 20} MiB",
            }
            raise UsageError(causes.get(name, f"the query failed: {error}")) from None


def _with_time(cell: object) -> object:
    """A time is known by its spelling, since SQLite gives `MAX(measured_at)` no type."""
    if isinstance(cell, str) and _STORED_TIME.fullmatch(cell):
        with suppress(ValueError):
            return datetime.fromisoformat(cell).replace(tzinfo=UTC)
    return cell


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    # Setting up a table function such as json_each looks like an update of the schema.
    is_setup = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    describes = action == sqlite3.SQLITE_PRAGMA and subject == "table_info"
    allowed = action in _SQLITE_READS or is_setup or describes
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@contextmanager
def _ask_postgres(store: Store, query: str, timeout_s: float) -> Iterator[Stream]:
    import psycopg

    with store.read() as connection:
        # The driver's own connection takes the text as it is, with its % and : signs.
        driver: Any = connection.connection.driver_connection
        driver.execute(f"SET LOCAL statement_timeout = {max(1, round(timeout_s * 1000))}")
        # A read-only transaction still lets a superuser's functions write files and end sessions.
        if driver.execute("SHOW is_superuser").fetchone()[0] == "on":
            driver.execute("SET LOCAL ROLE pg_read_all_data")
        try:
            # A streamed statement is a single one, so none can end the transaction for the next.
            cursor = driver.cursor()
            with closing(cursor.stream(query)) as rows:
                if first := list(itertools.islice(rows, 1)):
                    columns = [column.name for column in cursor.description]
                else:
                    columns = _postgres_columns(driver, query)
                yield columns, itertools.chain(first, rows)
        except psycopg.errors.ReadOnlySqlTransaction:
            raise UsageError(_READ_ONLY) from None
        except psycopg.errors.QueryCanceled:
            raise UsageError(_too_slow(timeout_s)) from None
        except psycopg.Error as error:
            raise UsageError(f"the query failed: {str(error).splitlines()[0]}") from None


def _postgres_columns(driver: Any, query: str) -> list[str]:
    """The driver names a stream's columns only along with a row."""
    encoding = driver.info.encoding
    driver.pgconn.prepare(b"", query.encode(encoding))
    described = driver.pgconn.describe_prepared(b"")
    return [described.fname(index).decode(encoding) for index in range(described.nfields)]


def _too_slow(timeout_s: float) -> str:
    return f"the query took more than {timeout_s:g} s; narrow it, or raise --timeout-s"
