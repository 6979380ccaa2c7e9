"""A build check's outcome, for a terminal, a script or a pull request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.model.counters import MovedCounter, in_words
from raiden_perf.model.requests import DEFAULT_TOLERANCE_PCT
from raiden_perf.model.units import format_value
from raiden_perf.report import profiles
from raiden_perf.report.counters import moved_in_comparison
from raiden_perf.report.night import NOT_VERIFIED
from raiden_perf.report.profiles import BuildProfiles
from raiden_perf.report.text import markdown_text, one_line
from raiden_perf.status import run_status
from raiden_perf.store import Store
from raiden_perf.store.activity import ComparedSeries, compared_series, tolerance_of
from raiden_perf.store.runs import get_run, verifies

#: Worst first, each with its style.
_OUTCOMES = {"slower": "bold red", "inconclusive": "yellow", "faster": "green", "same": ""}
_HEADINGS = ("Case", "Speed", "Interval", "Rounds", "Outcome")
_MARKDOWN_HEADINGS = ("Case", "Known", "New", *_HEADINGS[1:4], "Hop", "Outcome")
_LEGEND = "Speed is the new build's over the known one's; the intervals are Bonferroni-corrected."
_COUNTERS_HEADING = "Counters that moved:"
_NAMED_LOSSES = 3
_COUNTER_LINES = 5
#: The rest are folded, and beyond the second only counted: GitHub cuts a comment at 65,536.
_UNFOLDED_ROWS, _FOLDED_ROWS = 20, 250


@dataclass(frozen=True)
class BuildComparison:
    run_id: str
    exit_status: ExitStatus
    cause: str
    #: Worst first.
    rows: list[ComparedSeries]
    #: Why attempts failed that were then repeated.
    retries: tuple[str, ...] = ()
    tolerance_pct: float = DEFAULT_TOLERANCE_PCT
    require_conclusive: bool = False
    #: Whether something failed, beside any loss that is not excluded.
    has_failed: bool = False
    #: By the name of each series in which any moved.
    moved_counters: dict[str, list[MovedCounter]] = field(default_factory=dict)
    profiles: Sequence[BuildProfiles] = ()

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

    def label(self, row: ComparedSeries) -> str:
        """The engine is named where there are several."""
        side = row.role if row.role != "pair" else ""
        parts = (row.benchmark, row.case_name, row.metric.removesuffix("bandwidth").rstrip("_"))
        engine = row.engine if any(other.engine != row.engine for other in self.rows) else ""
        cache = row.cache_mode if row.cache_mode != "warm" else ""
        return " ".join(filter(None, (*parts, row.framework, engine, side, cache)))

    def leaves_loss_open(self, row: ComparedSeries) -> bool:
        """Whether a series that was not found slower may have lost more than is tolerated."""
        if self.require_conclusive:
            return row.outcome == "inconclusive"
        return row.outcome != "slower" and row.worst_loss_pct >= self.tolerance_pct

    def counter_lines(self, rows: Sequence[ComparedSeries]) -> list[str]:
        """For the worst few of these rows."""
        lines = [
            f"{self.label(row)}: {in_words(self.moved_counters[row.series])}"
            for row in rows
            if row.series in self.moved_counters
        ]
        rest = len(lines) - _COUNTER_LINES
        return [*lines[:_COUNTER_LINES], *([f"and {rest} more series"] if rest > 0 else [])]

    def summary(self) -> str:
        if self.has_failed:
            return f"Failed: {self.cause}"
        counts = Counter(row.outcome for row in self.rows)
        tally = ", ".join(f"{counts[name]} {name}" for name in _OUTCOMES if counts[name])
        retried = f" Retried on {self.retries[0]}" if self.retries else ""
        if self.exit_status == ExitStatus.REGRESSION:
            return f"Slower: {tally}.{retried}"
        opening = "Not passed" if self.exit_status else "Not found slower"
        return f"{opening}: {tally}. {self._what_is_excluded()}{retried}"

    def _what_is_excluded(self) -> str:
        loss = f"A loss of {self.tolerance_pct:g}%"
        rows = sorted(filter(self.leaves_loss_open, self.rows), key=lambda r: -r.worst_loss_pct)
        if not rows:
            return f"{loss} is excluded in every series."
        named = [f"{self.label(row)} ({up_to(row)})" for row in rows[:_NAMED_LOSSES]]
        more = f" and {len(rows) - len(named)} more" if len(rows) > len(named) else ""
        return (
            f"{loss} is NOT excluded in {', '.join(named)}{more}. "
            "More rounds (--budget-s) or a quieter machine would settle that."
        )


def up_to(row: ComparedSeries) -> str:
    return "any loss" if row.ratio_low is None else f"up to {row.worst_loss_pct:.0f}%"


def read_comparison(store: Store, run_id: str) -> BuildComparison:
    with store.read() as connection:
        run = get_run(connection, run_id)
        if run is None or run.exit_status is None:
            raise RunError(f"the run {run_id} has not finished")
        rows = compared_series(connection, run_id)
        status = run_status(connection, run_id)
        tolerance_pct, require_conclusive = tolerance_of(connection, run_id)
        moved_counters = moved_in_comparison(connection, run_id)
        profiled = profiles.read_profiles(connection, run_id)
    rows.sort(key=lambda row: (list(_OUTCOMES).index(row.outcome), row.ratio or 0, row.series))
    return BuildComparison(
        run_id,
        ExitStatus(run.exit_status),
        run.cause,
        rows,
        retries=tuple(map(str, status.of("retried"))),
        tolerance_pct=tolerance_pct,
        require_conclusive=require_conclusive,
        has_failed=run.exit_status == ExitStatus.FAILED and status.state != "not_excluded",
        moved_counters=moved_counters,
        profiles=profiled,
    )


def speed_cells(row: ComparedSeries) -> tuple[str, str, str]:
    """The ratio, its interval and the rounds."""
    ratio = "–" if row.ratio is None else f"{row.ratio:.3f}×"
    has_interval = row.ratio_low is not None and row.ratio_high is not None
    interval = f"{row.ratio_low:.2f}–{row.ratio_high:.2f}" if has_interval else "–"
    return ratio, interval, str(row.rounds)


def print_comparison(comparison: BuildComparison, console: Console) -> None:
    for title, rows in comparison.by_pool().items():
        console.print(title, style="bold")
        table = Table(box=None, pad_edge=False)
        table.add_column(_HEADINGS[0], overflow="fold")
        for heading in _HEADINGS[1:]:
            table.add_column(heading, justify="right", no_wrap=True)
        for row in rows:
            cells = (comparison.label(row), *speed_cells(row), row.outcome)
            table.add_row(*map(Text, cells), style=_OUTCOMES[row.outcome])
        console.print(table)
        if moved := comparison.counter_lines(rows):
            console.print("\n  ".join([_COUNTERS_HEADING, *map(one_line, moved)]), soft_wrap=True)
    if comparison.rows:
        console.print(_LEGEND, soft_wrap=True)
    for line in profiles.as_text(comparison.profiles):
        console.print(line, soft_wrap=True)
    console.print(comparison.summary(), soft_wrap=True)


def as_json(comparison: BuildComparison) -> dict[str, Any]:
    return {
        "run_id": comparison.run_id,
        "exit_status": int(comparison.exit_status),
        "cause": comparison.cause,
        "retries": comparison.retries,
        "tolerance_pct": comparison.tolerance_pct,
        "not_excluded": [row.series for row in comparison.rows if comparison.leaves_loss_open(row)],
        "comparisons": [
            asdict(row) | {"moved_counters": comparison.moved_counters.get(row.series, [])}
            for row in comparison.rows
        ],
        "profiles": profiles.as_json(comparison.profiles),
    }


def as_markdown(comparison: BuildComparison) -> str:
    lines = [f"**{markdown_text(comparison.summary())}**"]
    for title, rows in comparison.by_pool().items():
        urgent = [r for r in rows if r.outcome == "slower" or comparison.leaves_loss_open(r)]
        shown = urgent[:_UNFOLDED_ROWS]
        lines += ["", markdown_text(title)]
        if shown:
            lines += _markdown_table(comparison, shown)
        if rest := [row for row in rows if row not in shown]:
            lines += ["", f"<details><summary>{len(rest)}{' more' * bool(shown)} series</summary>"]
            lines += _markdown_table(comparison, rest[:_FOLDED_ROWS])
            if len(rest) > _FOLDED_ROWS:
                lines += ["", f"`v_comparisons` has the other {len(rest) - _FOLDED_ROWS}."]
            lines += ["", "</details>"]
        if moved := comparison.counter_lines(rows):
            lines += ["", _COUNTERS_HEADING, "", *(f"- {markdown_text(line)}" for line in moved)]
    lines += profiles.as_markdown(comparison.profiles)
    return "\n".join([*lines, "", _LEGEND] if comparison.rows else lines)


def _markdown_table(comparison: BuildComparison, rows: Sequence[ComparedSeries]) -> list[str]:
    lines = ["", _markdown_row(_MARKDOWN_HEADINGS), "|---|--:|--:|--:|--:|--:|---|---|"]
    for row in rows:
        figures = (format_value(value, row.unit) for value in (row.against_value, row.value))
        cells = (comparison.label(row), *figures, *speed_cells(row), row.hop or "", row.outcome)
        lines.append(_markdown_row(cells))
    return lines


def _markdown_row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(map(markdown_text, cells))} |"
