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
from raiden_perf.status.runs import figure_concerns
from raiden_perf.store.figures import Figure, latest_imports
from raiden_perf.store.outcomes import first_import_time, recent_import_times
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
    due = []
    for (pool, _), figures in histories.items():
        newest = max(figures, key=lambda figure: figure.measured_at)
        patience = _patience(connection, newest)
        ends_at = None
        # Rows that came without times have made-up ones, which say nothing of their age.
        if patience and first_import_time(connection, newest.id).year != UNDATED_START.year:
            ends_at = newest.measured_at + max(patience, _LEAST_PATIENCE)
        has_ended = bool(now and ends_at and ends_at < now)
        if has_nights and (has_ended or not ends_at):
            continue
        if has_ended:
            message = f"the imported history ended {minute(newest.measured_at)}"
            headline = message[0].upper() + message[1:]
            concerns.append(Concern("stale", pool, message, headline=headline))
        elif now and ends_at:
            due.append(ends_at)
        absent, retired = _overdue(connection, figures, newest)
        current = [figure for figure in figures if figure.name not in {*absent, *retired}]
        concerns += _concerns(pool, current, absent, newest)
        judged[pool] += sum(figure.state in ("ok", "improved") for figure in current)
    return Status(tuple(concerns), dict(judged), "The imported history", min(due, default=None))


def _concerns(
    pool: str, current: Sequence[Figure], absent: Sequence[str], newest: Figure
) -> Iterator[Concern]:
    yield from figure_concerns(pool, current)
    if broken := tuple(f.name for f in current if f.state in ("corrupt", "failed", "missing")):
        message = f"{counted(len(broken), 'series')} without a good latest value"
        yield Concern("failed", pool, message, series=broken, headline=message)
    if absent:
        message = (
            f"{counted(len(absent), 'series')} of the imported history stopped coming; if that is "
            f"intended, run `raiden-perf alerts accept-series {newest.run_id}`"
        )
        yield Concern("absent", pool, message, newest.run_id, tuple(absent))


def _overdue(
    connection: sa.Connection, figures: Sequence[Figure], newest: Figure
) -> tuple[list[str], list[str]]:
    """The series that the history goes on without, and those of them that someone has let go."""
    accepted = read_decisions(connection, action="accept_series", undone_at=None)
    let_go_at = max((each.until for each in accepted if each.until), default=None)
    absent: list[str] = []
    retired: list[str] = []
    for figure in figures:
        behind = newest.measured_at - figure.measured_at
        if behind and (patience := _patience(connection, figure)) and behind > patience:
            was_overdue = let_go_at and let_go_at - figure.measured_at > patience
            (retired if was_overdue else absent).append(figure.name)
    return absent, retired


def _patience(connection: sa.Connection, figure: Figure) -> timedelta | None:
    times = recent_import_times(connection, figure.id, _RECENT_VALUES)
    if len(times) < _FEWEST_VALUES:
        return None
    usual_s = statistics.median((new - old).total_seconds() for new, old in pairwise(times))
    return timedelta(seconds=_OVERDUE_INTERVALS * usual_s)
