"""Words that the terminal, the dashboard and notifications share."""

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from raiden_perf.model.units import format_value
from raiden_perf.model.words import percent, printable

# `bench` uses this file, and needs no SQL.
if TYPE_CHECKING:
    from raiden_perf.store.alerts import IncidentAlert
    from raiden_perf.store.figures import Figure

_BREAKS = re.compile(r"[^\S ]+")
#: What would make markup, a tag, a link, a mention or a table's cell.
_MARKDOWN = re.compile(r"[\\`*_~\[\]<>|&#!$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def one_line(text: str, limit: int | None = None) -> str:
    """A user's text as one harmless line, cut to a length."""
    line = printable(_BREAKS.sub(" ", text).strip())
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def markdown_text(text: str) -> str:
    """A user's text as one line of Markdown that shows it and does nothing else."""
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", one_line(text))


def change_in_words(row: "Figure | IncidentAlert") -> str:
    """A figure's or an alert's change from its baseline."""
    before, after = (format_value(value, row.unit) for value in (row.baseline, row.value))
    member = getattr(row, "slowest_member", None)
    return f"{percent(row.change_pct)} ({before} -> {after}{f'; slowest: {member}' * bool(member)})"


def page_link(dashboard_url: str, *parts: object) -> str:
    """The address of one of the dashboard's pages, such as `("series", name)`."""
    return f"{dashboard_url}#/" + "/".join(quote(str(part), safe="") for part in parts)
