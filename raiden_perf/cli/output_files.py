"""The one check that every command makes before it writes a file that the user named."""

import os
from contextlib import suppress
from pathlib import Path

from raiden_perf.errors import UsageError
from raiden_perf.files import sqlite_companions, write_atomically
from raiden_perf.model.config import config_path

_SQLITE_SIGNATURE = b"SQLite format 3\0"


def require_safe_output(path: Path, *inputs: Path | None, flag: str = "--out") -> None:
    """Refuse a path that is a database, a part of one, or an input, under whatever name.

    Call it before `open_store`: closing a file drops the locks that SQLite holds on it.
    """
    target = _resolved(path)
    # The second is the database of which it might be the log.
    databases = (target, Path(str(target).rpartition("-")[0]))
    for database in filter(None, (_own_database(), *filter(_is_sqlite, databases))):
        if any(_is_same(target, each) for each in (database, *sqlite_companions(database))):
            raise UsageError(f"{flag} names the database {database}, or its log; give another file")
    for each in filter(None, (*inputs, config_path())):
        if os.path.isfile(each) and _is_same(target, _resolved(each)):  # noqa: PTH113
            raise UsageError(f"{flag} would overwrite {path}, which is an input")


def write_output(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
            path.write_text(text, encoding="utf-8")
        else:
            write_atomically(path.resolve(), text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _own_database() -> Path | None:
    """It may be damaged, or not there yet. A worker has none, and no SQLAlchemy."""
    with suppress(ModuleNotFoundError, UsageError):
        from raiden_perf.store.database import database_file

        path = database_file()
        return path and _resolved(path)
    return None


def _resolved(path: Path) -> Path:
    # `Path.resolve` raises on a loop of links, which the write itself reports better.
    return Path(os.path.realpath(path))


def _is_sqlite(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE
    return False


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return one == other
