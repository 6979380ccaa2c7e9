"""The status of what other tools measured. It has no plan, so its own past says what is due."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import sqlalchemy as sa

from raiden_perf.model.runs import UNDATED_START
from raiden_perf.model.words import counted, minute
from raiden_perf.status.concerns import Concern, Status
from raiden_perf.status.runs import figure_concerns, watched_concerns
from raiden_perf.store.figures import Figure, latest_imports
from raiden_perf.store.outcomes import first_import_time, imported_into, recent_import_times
from raiden_perf.store.triage import read_decisions

#: A series is overdue after this many of its usual intervals.
_OVERDUE_INTERVALS = 3
#: A weekend and a holiday are no reason to call a daily history ended.
_LEAST_PATIENCE = timedelta(days=7)
#: With fewer values, a series has no usual interval.
_FEWEST_VALUES = 3
_RECENT_VALUES = 10


def imports_status(connection: sa.Connection, now: datetime | None, *, has_nights: bool) -> Status:
    """Beside a deployment's own nights, a history that has ended is only background."""
    histories: dict[tuple[str, str], list[Figure]] = defaultdict(list)
    for figure in latest_imports(connection):
        histories[figure.pool, figure.benchmark].append(figure)
    concerns: list[Concern] = []
    judged: dict[str, int] = defaultdict(int)
    live: dict[str, list[Figure]] = defaultdict(list)
    due = []
    accepted_at = {
        history: decision.until
        for decision in read_decisions(connection, action="accept_series", undone_at=None)
        if decision.run_id and decision.until
        for history in imported_into(connection, decision.run_id)
    }
    for (pool, benchmark), figures in histories.items():
        newest = max(figures, key=lambda figure: figure.measured_at)
        ends_at = _ends_at(connection, figures)
        let_go_at = accepted_at.get((pool, benchmark))
        has_ended = bool(now and ends_at and ends_at < now)
        is_retired = ends_at and let_go_at and ends_at < let_go_at
        if is_retired or (has_nights and (has_ended or not ends_at)):
            continue
        if has_ended:
            headline = f"The imported history ended {minute(newest.measured_at)}"
            message = (
                f"its {benchmark} history has ended; beside one that goes on, `raiden-perf alerts "
                f"accept-series {newest.run_id}` lets it go"
            )
            concerns.append(Concern("stale", pool, message, headline=headline))
        elif now and ends_at:
            due.append(ends_at)
        absent, retired = _overdue(connection, figures, newest, let_go_at)
        gone = {figure.name for figure in (*absent, *retired)}
        current = [figure for figure in figures if figure.name not in gone]
        concerns += _concerns(pool, current, absent, newest)
        live[pool] += current
        judged[pool] += sum(figure.state in ("ok", "improved") for figure in current)
    for pool, own in live.items():
        concerns += watched_concerns(pool, own)
    return Status(tuple(concerns), dict(judged), "The imported history", min(due, default=None))


def _concerns(
    pool: str, current: Sequence[Figure], absent: Sequence[Figure], newest: Figure
) -> Iterator[Concern]:
    yield from figure_concerns(pool, current)
    if broken := tuple(f.name for f in current if f.state in ("corrupt", "failed", "missing")):
        message = f"{counted(len(broken), 'series')} without a good latest value"
        yield Concern("failed", pool, message, series=broken, headline=message)
    if absent:
        last_at = max(figure.measured_at for figure in absent)
        message = (
            f"{counted(len(absent), 'series')} of the imported history stopped coming, with no "
            f"value since {minute(last_at)}, {_span(newest.measured_at - last_at)} before its "
            f"newest; if that is intended, run `raiden-perf alerts accept-series {newest.run_id}`, "
            "or `raiden-perf db retire`, which also closes their alerts"
        )
        yield Concern("absent", pool, message, newest.run_id, tuple(f.name for f in absent))


def _span(behind: timedelta) -> str:
    return counted(behind.days, "day") if behind.days else "under a day"


def _overdue(
    connection: sa.Connection, figures: Sequence[Figure], newest: Figure, let_go_at: datetime | None
) -> tuple[list[Figure], list[Figure]]:
    """The series that the history goes on without, and those of them that someone has let go."""
    absent: list[Figure] = []
    retired: list[Figure] = []
    for figure in figures:
        behind = newest.measured_at - figure.measured_at
        if behind and (patience := _patience(connection, figure)) and behind > patience:
            was_overdue = let_go_at and let_go_at - figure.measured_at > patience
            (retired if was_overdue else absent).append(figure)
    return absent, retired


def _ends_at(connection: sa.Connection, figures: Sequence[Figure]) -> datetime | None:
    """When a history has ended if no value comes; None if it has no rhythm, or no real times."""
    newest_first = sorted(figures, key=lambda figure: figure.measured_at, reverse=True)
    for figure in newest_first:
        if patience := _patience(connection, figure):
            is_undated = first_import_time(connection, figure.id).year == UNDATED_START.year
            last_at = newest_first[0].measured_at
            return None if is_undated else last_at + max(patience, _LEAST_PATIENCE)
    return None


def _patience(connection: sa.Connection, figure: Figure) -> timedelta | None:
    times = recent_import_times(connection, figure.id, _RECENT_VALUES)
    if len(times) < _FEWEST_VALUES:
        return None
    usual_s = statistics.median((new - old).total_seconds() for new, old in pairwise(times))
    return timedelta(seconds=_OVERDUE_INTERVALS * usual_s)
