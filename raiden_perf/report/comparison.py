"""A build check's outcome, for a terminal, a script or a pull request."""

import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa
from rich.console import Console
from rich.table import Table
from rich.text import Text

from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.store import Store
from raiden_perf.store.runs import get_run
from raiden_perf.store.tables.operations import comparisons
from raiden_perf.store.tables.telemetry import series

#: Worst first, each with its style.
_OUTCOMES = {"slower": "bold red", "inconclusive": "yellow", "faster": "green", "same": ""}
_HEADINGS = ("Case", "Speed", "Interval", "Rounds", "Outcome")
_LEGEND = "Speed is the new build's over the known one's; the intervals allow for their number."


@dataclass(frozen=True)
class Row:
    series: str
    pool: str
    benchmark: str
    case_name: str
    metric: str
    engine: str
    framework: str
    role: str
    cache_mode: str
    platform: str
    link: str
    build: str
    against_build: str
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    rounds: int
    outcome: str

    def cells(self) -> tuple[str, ...]:
        side = self.role if self.benchmark == "dma" else ""
        parts = (self.benchmark, self.case_name, self.metric.removesuffix("bandwidth").rstrip("_"))
        engine = self.engine if self.engine == "tpu_sync" else ""
        cache = self.cache_mode if self.cache_mode != "warm" else ""
        label = " ".join(filter(None, (*parts, self.framework, engine, side, cache)))
        ratio = "–" if self.ratio is None else f"{self.ratio:.3f}×"
        has_interval = self.ratio_low is not None and self.ratio_high is not None
        interval = f"{self.ratio_low:.2f}–{self.ratio_high:.2f}" if has_interval else "–"
        return label, ratio, interval, str(self.rounds), self.outcome


@dataclass(frozen=True)
class BuildComparison:
    run_id: str
    exit_status: ExitStatus
    cause: str
    rows: list[Row]

    def by_pool(self) -> dict[str, list[Row]]:
        """Each pool's rows, under a title that says what was compared, and where."""
        tables = {}
        for pool in dict.fromkeys(row.pool for row in self.rows):
            rows = [row for row in self.rows if row.pool == pool]
            places = {row.platform.upper() for row in rows} | {row.link for row in rows}
            where = ", ".join(sorted(places - {""}))
            tables[f"{rows[0].build} against {rows[0].against_build} on {pool} ({where})"] = rows
        return tables

    def summary(self) -> str:
        counts = Counter(row.outcome for row in self.rows)
        tally = ", ".join(f"{counts[name]} {name}" for name in _OUTCOMES if counts[name])
        if self.exit_status == ExitStatus.FAILED:
            return f"Failed: {self.cause}"
        if counts["slower"]:
            return f"Slower: {tally}."
        more = " More rounds (--budget-s) or a quieter machine would settle the rest."
        return f"Not found slower: {tally}.{more if counts['inconclusive'] else ''}"


def read_comparison(store: Store, run_id: str) -> BuildComparison:
    own = [name for name in Row.__dataclass_fields__ if name in comparisons.c]
    described = [name for name in Row.__dataclass_fields__ if name in series.c and name not in own]
    query = (
        sa.select(series.c.name.label("series"), *comparisons.c[tuple(own)])
        .add_columns(*series.c[tuple(described)])
        .join_from(comparisons, series)
        .where(comparisons.c.run_id == run_id)
    )
    with store.read() as connection:
        run = get_run(connection, run_id)
        rows = [Row(**row) for row in connection.execute(query).mappings()]
    if run is None or run.exit_status is None:
        raise RunError(f"the run {run_id} has not finished")
    rows.sort(key=lambda row: (row.pool, list(_OUTCOMES).index(row.outcome), row.series))
    return BuildComparison(run_id, ExitStatus(run.exit_status), run.cause, rows)


def print_comparison(comparison: BuildComparison, console: Console) -> None:
    for title, rows in comparison.by_pool().items():
        console.print(title, style="bold")
        table = Table(box=None, pad_edge=False)
        table.add_column(_HEADINGS[0], overflow="fold")
        for heading in _HEADINGS[1:]:
            table.add_column(heading, justify="right", no_wrap=True)
        for row in rows:
            table.add_row(*map(Text, row.cells()), style=_OUTCOMES[row.outcome])
        console.print(table)
    if comparison.rows:
        console.print(_LEGEND, soft_wrap=True)
    console.print(comparison.summary(), soft_wrap=True)


def as_json(comparison: BuildComparison) -> dict[str, Any]:
    return {
        "run_id": comparison.run_id,
        "exit_status": int(comparison.exit_status),
        "cause": comparison.cause,
        "comparisons": [asdict(row) for row in comparison.rows],
    }


def as_markdown(comparison: BuildComparison) -> str:
    lines = [f"**{_escaped(comparison.summary())}**"]
    for title, rows in comparison.by_pool().items():
        lines += ["", _escaped(title), "", _markdown_row(_HEADINGS), "|---|--:|--:|--:|---|"]
        lines += [_markdown_row(row.cells()) for row in rows]
    return "\n".join([*lines, "", _LEGEND] if comparison.rows else lines)


def _markdown_row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    """Names and causes are users' text: no markup, no tags, no links, no mentions."""
    one_line = " ".join(text.split())
    return re.sub(r"[\\`*_~\[\]<>|&#!$@]", lambda match: f"&#{ord(match[0])};", one_line)
