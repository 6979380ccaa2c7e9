"""Counts, changes, times and users' text, as every message spells them."""

import re
from datetime import UTC, datetime

#: The characters that a database refuses.
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
#: Invisible, but emoji and several scripts are spelled with them.
_JOINERS = "\u200c\u200d"


def printable(text: str) -> str:
    """Users' text with what could drive a terminal, or reorder or hide text, spelled out."""
    if text.isprintable():
        return text
    return "".join(
        each if each.isprintable() or each in _JOINERS else ascii(each)[1:-1] for each in text
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 or noun.endswith("s") else f"{count} {noun}s"


def percent(change_pct: float | None) -> str:
    """A change from a baseline of zero has no percentage."""
    return "changed" if change_pct is None else f"{change_pct:+.1f}%"


def minute(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
