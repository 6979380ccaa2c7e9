"""Words that the terminal, the dashboard and notifications share."""

import re
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from raiden_perf.model.units import format_value
from raiden_perf.model.words import percent

# Control characters move a terminal's cursor and end a mail header; the others reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")


def one_line(text: str, limit: int | None = None) -> str:
    """A user's text as one harmless line, cut to a length."""
    line = _UNPRINTABLE.sub(" ", text).strip()
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def change_in_words(row: sa.Row[Any]) -> str:
    """A figure's or an alert's change from its baseline."""
    before, after = (format_value(value, row.unit) for value in (row.baseline, row.value))
    return f"{percent(row.change_pct)} ({before} -> {after})"


def page_link(dashboard_url: str, *parts: object) -> str:
    """The address of one of the dashboard's pages, such as `("series", name)`."""
    return f"{dashboard_url}#/" + "/".join(quote(str(part), safe="") for part in parts)
