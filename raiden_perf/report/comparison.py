"""A build check's outcome, for a terminal, a script or a pull request."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.report.night import NOT_VERIFIED
from raiden_perf.report.text import markdown_text
from raiden_perf.status import run_status
from raiden_perf.store import Store
from raiden_perf.store.activity import ComparedSeries, compared_series
from raiden_perf.store.runs import get_run, verifies

#: Worst first, each with its style.
_OUTCOMES = {"slower": "bold red", "inconclusive": "yellow", "faster": "green", "same": ""}
_HEADINGS = ("Case", "Speed", "Interval", "Rounds", "Outcome")
_LEGEND = "Speed is the new build's over the known one's; the intervals are Bonferroni-corrected."


def _cells(row: ComparedSeries, rows: list[ComparedSeries]) -> tuple[str, ...]:
    """The engine is named where the table has several."""
    side = row.role if row.role != "pair" else ""
    parts = (row.benchmark, row.case_name, row.metric.removesuffix("bandwidth").rstrip("_"))
    engine = row.engine if any(other.engine != row.engine for other in rows) else ""
    cache = row.cache_mode if row.cache_mode != "warm" else ""
    label = " ".join(filter(None, (*parts, row.framework, engine, side, cache)))
    ratio = "–" if row.ratio is None else f"{row.ratio:.3f}×"
    has_interval = row.ratio_low is not None and row.ratio_high is not None
    interval = f"{row.ratio_low:.2f}–{row.ratio_high:.2f}" if has_interval else "–"
    return label, ratio, interval, str(row.rounds), row.outcome


@dataclass(frozen=True)
class BuildComparison:
    run_id: str
    exit_status: ExitStatus
    cause: str
    rows: list[ComparedSeries]
    #: Why attempts failed that were then repeated.
    retries: tuple[str, ...] = ()

    def by_pool(self) -> dict[str, list[ComparedSeries]]:
        """The rows of each pool and pair of builds, under a title that names them."""
        tables = {}
        for key in dict.fromkeys((row.pool, row.build, row.against_build) for row in self.rows):
            pool = key[0]
            rows = [row for row in self.rows if (row.pool, row.build, row.against_build) == key]
            places = {row.platform.upper() for row in rows} | {row.link for row in rows}
            places |= {NOT_VERIFIED for row in rows if not verifies(row.benchmark)}
            where = ", ".join(sorted(places - {""}))
            tables[f"{rows[0].build} against {rows[0].against_build} on {pool} ({where})"] = rows
        return tables

    def summary(self) -> str:
        counts = Counter(row.outcome for row in self.rows)
        tally = ", ".join(f"{counts[name]} {name}" for name in _OUTCOMES if counts[name])
        if self.exit_status == ExitStatus.FAILED:
            return f"Failed: {self.cause}"
        retried = f" Retried on {self.retries[0]}" if self.retries else ""
        if self.exit_status == ExitStatus.REGRESSION:
            return f"Slower: {tally}.{retried}"
        more = " More rounds (--budget-s) or a quieter machine would settle the rest."
        return f"Not found slower: {tally}.{more if counts['inconclusive'] else ''}{retried}"


def read_comparison(store: Store, run_id: str) -> BuildComparison:
    with store.read() as connection:
        run = get_run(connection, run_id)
        if run is None or run.exit_status is None:
            raise RunError(f"the run {run_id} has not finished")
        rows = compared_series(connection, run_id)
        retries = tuple(map(str, run_status(connection, run_id).of("retried")))
    rows.sort(key=lambda row: (row.pool, list(_OUTCOMES).index(row.outcome), row.series))
    return BuildComparison(run_id, ExitStatus(run.exit_status), run.cause, rows, retries)


def print_comparison(comparison: BuildComparison, console: Console) -> None:
    for title, rows in comparison.by_pool().items():
        console.print(title, style="bold")
        table = Table(box=None, pad_edge=False)
        table.add_column(_HEADINGS[0], overflow="fold")
        for heading in _HEADINGS[1:]:
            table.add_column(heading, justify="right", no_wrap=True)
        for row in rows:
            table.add_row(*map(Text, _cells(row, rows)), style=_OUTCOMES[row.outcome])
        console.print(table)
    if comparison.rows:
        console.print(_LEGEND, soft_wrap=True)
    console.print(comparison.summary(), soft_wrap=True)


def as_json(comparison: BuildComparison) -> dict[str, Any]:
    return {
        "run_id": comparison.run_id,
        "exit_status": int(comparison.exit_status),
        "cause": comparison.cause,
        "retries": comparison.retries,
        "comparisons": [asdict(row) for row in comparison.rows],
    }


def as_markdown(comparison: BuildComparison) -> str:
    lines = [f"**{markdown_text(comparison.summary())}**"]
    for title, rows in comparison.by_pool().items():
        lines += ["", markdown_text(title), "", _markdown_row(_HEADINGS), "|---|--:|--:|--:|---|"]
        lines += [_markdown_row(_cells(row, rows)) for row in rows]
    return "\n".join([*lines, "", _LEGEND] if comparison.rows else lines)


def _markdown_row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(map(markdown_text, cells))} |"
