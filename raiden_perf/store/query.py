"""Running a user's SQL so that it cannot write."""

import re
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from raiden_perf.errors import UsageError
from raiden_perf.model.words import UNSTORABLE
from raiden_perf.store.database import Store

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
    """The rows of one statement. Times and truth values come back alike from both databases."""
    first_word = _FIRST_WORD.match(query)
    if not first_word or first_word[1].lower() not in ("select", "with", "values", "explain"):
        raise UsageError(_READ_ONLY)
    if UNSTORABLE.search(query):
        raise UsageError("the query is not valid text")
    if store.path:
        return _ask_sqlite(store.path, query, timeout_s)
    return _ask_postgres(store, query, timeout_s)


def _ask_sqlite(path: Path, query: str, timeout_s: float) -> Answer:
    sqlite3.register_converter("BOOLEAN", lambda text: text != b"0")
    uri = f"{path.as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, detect_types=sqlite3.PARSE_DECLTYPES)) as reader:
        reader.set_authorizer(_authorize)
        deadline = time.monotonic() + timeout_s
        reader.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        try:
            cursor = reader.execute(query)
            rows = [tuple(map(_with_time, row)) for row in cursor]
        except sqlite3.Error as error:
            causes = {"SQLITE_AUTH": _READ_ONLY, "SQLITE_INTERRUPT": _too_slow(timeout_s)}
            cause = causes.get(getattr(error, "sqlite_errorname", ""), f"the query failed: {error}")
            raise UsageError(cause) from None
        return Answer([column[0] for column in cursor.description], rows)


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


def _ask_postgres(store: Store, query: str, timeout_s: float) -> Answer:
    import psycopg

    with store.read() as connection:
        # The driver's own connection takes the text as it is, with its % and : signs.
        driver: Any = connection.connection.driver_connection
        driver.execute(f"SET LOCAL statement_timeout = {max(1, round(timeout_s * 1000))}")
        # A read-only transaction still lets a superuser's functions write files and end sessions.
        if driver.execute("SHOW is_superuser").fetchone()[0] == "on":
            driver.execute("SET LOCAL ROLE pg_read_all_data")
        try:
            # A prepared statement is a single one, so none can end the transaction for the next.
            cursor = driver.execute(query, prepare=True)
            return Answer([column.name for column in cursor.description], cursor.fetchall())
        except psycopg.errors.ReadOnlySqlTransaction:
            raise UsageError(_READ_ONLY) from None
        except psycopg.errors.QueryCanceled:
            raise UsageError(_too_slow(timeout_s)) from None
        except psycopg.Error as error:
            raise UsageError(f"the query failed: {str(error).splitlines()[0]}") from None


def _too_slow(timeout_s: float) -> str:
    return f"the query took more than {timeout_s:g} s; narrow it, or raise --timeout-s"
