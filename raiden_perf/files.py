"""Files and folders that several processes share."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the path's place: no reader sees a part of it."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[int]:
    """Hold a folder's lock, and give its descriptor. Unless it waits, BlockingIOError if taken."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


def sqlite_companions(database: Path) -> list[Path]:
    """The files beside an SQLite database that are part of it while they exist."""
    return [Path(f"{database}-{suffix}") for suffix in ("wal", "shm", "journal")]
