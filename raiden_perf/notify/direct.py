"""Sending a message when the database or the configuration cannot be relied on."""

import contextlib
import hashlib
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from raiden_perf.errors import UsageError
from raiden_perf.files import write_atomically
from raiden_perf.model.config import config_path
from raiden_perf.model.notifications import Destination
from raiden_perf.model.user_files import MAX_FILE_BYTES, read_toml
from raiden_perf.resources import home_dir
from raiden_perf.store.outbox import Event

#: From a header under `notifications` to the next header.
_OWN_TABLE = re.compile(r"^[ \t]*\[[ \t]*notifications\b.*\n(?:(?![ \t]*\[).*\n)*", re.MULTILINE)


def send_directly(event: Event, config_file: Path | None = None) -> list[str]:
    """Send an event to each destination that has not had it, and return a line for each failure.

    The state folder remembers what was sent. If it cannot, a message is repeated, never lost.
    """
    from raiden_perf.notify.delivery import DeliveryError, send

    failures = []
    for name, destination in readable_destinations(config_file).items():
        key = hashlib.sha256(f"{name}/{event.kind}/{event.subject}".encode()).hexdigest()
        marker = home_dir() / "sent" / key[:32]
        if event.kind not in destination.events or _exists(marker):
            continue
        try:
            send(destination, event.kind, event.title, event.body)
        except DeliveryError as error:
            failures.append(f"cannot notify {name}: {error}")
        else:
            with contextlib.suppress(OSError):
                write_atomically(marker, "")
    return failures


def readable_destinations(config_file: Path | None = None) -> dict[str, Destination]:
    """Each destination whose own table is right, whatever is wrong with the rest of the file."""
    path = config_path(config_file)
    found = {}
    for document in _documents(path) if path else ():
        for name, table in _table(_table(document, "notifications"), "destinations").items():
            with contextlib.suppress(ValidationError):
                found[name] = Destination.model_validate(table)
    return found


def _documents(path: Path) -> list[dict[str, Any]]:
    """The whole file or, if it is not TOML, those of our own tables that are."""
    with contextlib.suppress(UsageError):
        return [read_toml(path)]
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return []
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return []
    documents = []
    for table in _OWN_TABLE.findall(f"{text}\n"):
        with contextlib.suppress(ValueError, RecursionError):
            documents.append(tomllib.loads(table))
    return documents


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    child = parent.get(key)
    return child if isinstance(child, dict) else {}


def _exists(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.exists()
    return False
