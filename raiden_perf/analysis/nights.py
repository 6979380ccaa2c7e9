"""Giving each stored night its verdict.

A series' detector is stored between nights, so a new night costs the same whatever the history.
Whatever changes the past (a late result, an excluded run, an accepted level, other limits) has
the series judged afresh from its first night, by the same code.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from raiden_perf.analysis.alerts import AlertLife, record_alerts
from raiden_perf.analysis.incidents import explain_alerts
from raiden_perf.analysis.shifts import number_runs, record_shifts
from raiden_perf.model.limits import Limits, SeriesLimits
from raiden_perf.regression.backtest import History, Raised, replay_pool
from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import MEMORY_VERSION, RULES_VERSION, Memory, Night
from raiden_perf.regression.verdicts import Judgement, Rerun, sentence
from raiden_perf.store import Store, verdicts
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.references import Reference, references
from raiden_perf.store.triage import acceptances
from raiden_perf.store.verdict_rows import DetectorState, NewValue, PastValue, SeriesRow, Value

# Other writers get their turn between batches, and a long history is never all in memory.
_BATCH_SERIES = 100
_MEMORY = TypeAdapter(Memory)


def judge_run(store: Store, limits: Limits, run_id: str, pool: str) -> None:
    """Judge the series that a run measured on a pool, with any of their nights that are new."""
    with store.read() as connection:
        chosen = verdicts.series_in(connection, run_id, pool)
    judge_series(store, limits, chosen)


def judge_all(store: Store, limits: Limits) -> int:
    """Judge everything stored, and say for how many series that was news."""
    with store.read() as connection:
        chosen = verdicts.series_in(connection, None, None)
    return judge_series(store, limits, chosen)


def judge_series(store: Store, limits: Limits, chosen: Sequence[SeriesRow]) -> int:
    """Bring these series' verdicts, alerts and incidents up to date. They come sorted by pool."""
    return _judge(store.write, limits, chosen)


def judge_afresh(connection: sa.Connection, limits: Limits, series_ids: set[int]) -> None:
    """From their first nights, within the caller's transaction."""
    verdicts.forget_states(connection, series_ids)
    chosen = [row for row in verdicts.series_in(connection, None, None) if row.id in series_ids]
    _judge(lambda: nullcontext(connection), limits, chosen)


def _judge(
    write: Callable[[], AbstractContextManager[sa.Connection]],
    limits: Limits,
    chosen: Sequence[SeriesRow],
) -> int:
    judged = 0
    for pool, group in groupby(chosen, key=lambda row: row.pool):
        rows = list(group)
        with write() as connection:
            record_shifts(connection, pool)
            known = references(connection, pool)
        for start in range(0, len(rows), _BATCH_SERIES):
            with write() as connection:
                batch = rows[start : start + _BATCH_SERIES]
                judged += _judge_batch(connection, limits, known, batch)
    with write() as connection:
        explain_alerts(connection)
    return judged


def backtest_stored(
    store: Store, limits: Limits
) -> Iterator[tuple[dict[int, datetime], dict[str, list[Raised]]]]:
    """For each pool, its values' times, and the alerts that these limits would have raised."""
    with store.read() as connection:
        everything = verdicts.series_in(connection, None, None)
        for pool, group in groupby(everything, key=lambda row: row.pool):
            known = references(connection, pool)
            past = {series: verdicts.read_history(connection, series.id) for series in group}
            values = [night for nights in past.values() for night in nights]
            runs = number_runs(values)
            numbers = {night.id: runs[night.run_id] for night in values}
            histories = {}
            for series, nights in past.items():
                own = _limits_of(limits, series.name, known.get(series.id, Reference()))
                detector = Detector(own, higher_is_better=series.better == "higher")
                judged = [(_night(night), _rerun(night)) for night in nights]
                histories[series.name] = History(detector, series.benchmark, judged, numbers)
            yield {night.id: night.measured_at for night in values}, replay_pool(histories)


def _night(night: Value) -> Night:
    return Night(night.id, night.value, night.build, night.peer_shift)


def _rerun(night: PastValue) -> Rerun | None:
    if night.cause is None:
        return None
    found = (night.against_id, night.against_build or "", night.ratio, night.ratio_low)
    if night.proved_slower:
        return Rerun("build", *found)
    if night.cause == "noise":
        return Rerun("noise", *found)
    return Rerun("unknown", *found, repeated=night.cause != "unknown")


def _limits_of(limits: Limits, name: str, reference: Reference) -> SeriesLimits:
    """A series' limits. An imported floor holds unless the configuration sets one."""
    own = limits.for_series(name)
    if own.floor is None and reference.floor is not None:
        return own.model_copy(update={"floor": reference.floor})
    return own


class _Pass:
    """One series' nights going through its detector, and the rows that come of it."""

    def __init__(self, series: SeriesRow, limits: SeriesLimits, reference: Reference) -> None:
        self._series, self._limits, self._provisional = series, limits, reference.provisional
        # `alerts` is newer than some stored digests, which its default must not outdate.
        chosen = limits.model_dump(exclude={"alerts"} if limits.alerts else None)
        settings = (MEMORY_VERSION, series.better, chosen, reference.provisional)
        self.settings = hashlib.sha256(repr(settings).encode()).hexdigest()[:24]
        self._detector = self._start(Memory())
        self._judged_through: datetime | None = None
        self.verdict_rows: dict[int, dict[str, Any]] = {}
        self.lives: dict[int, AlertLife] = {}

    def carry_on(self, state: DetectorState, nights: Sequence[NewValue]) -> None:
        self._detector = self._start(_MEMORY.validate_python(state.memory))
        self.lives = {alert.first_bad: AlertLife(alert) for alert in self._detector.memory.alerts}
        for night in nights:
            self._observe(night, None, RULES_VERSION)

    def start_afresh(self, connection: sa.Connection) -> None:
        nights = verdicts.read_history(connection, self._series.id)
        pending = acceptances(connection, self._series.id)
        times = {night.id: night.measured_at for night in nights}
        for night, following in zip(nights, [*nights[1:], None], strict=False):
            self._observe(night, _rerun(night), night.rules_version or 1)
            while pending and (following is None or following.measured_at > pending[0].until):
                raised_at = pending.pop(0).raised_at
                alerts = self._detector.memory.alerts
                self._accept(night, sum(times[each.first_bad] <= raised_at for each in alerts))

    def state(self) -> DetectorState:
        memory = _MEMORY.dump_python(self._detector.memory, mode="json")
        return DetectorState(self._series.id, self.settings, self._judged_through, memory)

    def _start(self, memory: Memory) -> Detector:
        return Detector(
            self._limits,
            higher_is_better=self._series.better == "higher",
            memory=memory,
            provisional=self._provisional,
        )

    def _observe(self, night: Value, rerun: Rerun | None, rules: int) -> None:
        outcome = self._detector.observe(_night(night), rerun, rules)
        self._judged_through = night.measured_at
        self._keep(night, outcome.judgement)
        for alert in outcome.recovered:
            self.lives[alert.first_bad] = AlertLife(alert, "recovered", night.measured_at)
        if outcome.opened:
            self.lives[outcome.opened.first_bad] = AlertLife(outcome.opened)

    def _accept(self, night: Value, count: int) -> None:
        if count:
            for alert in self._detector.memory.alerts[:count]:
                self.lives[alert.first_bad] = AlertLife(alert, "accepted", night.measured_at)
            self._keep(night, self._detector.accept(count))

    def _keep(self, night: Value, judgement: Judgement) -> None:
        self.verdict_rows[night.id] = {
            "measurement_id": night.id,
            "series_id": self._series.id,
            "verdict": judgement.verdict,
            "baseline": judgement.baseline,
            "limit_value": judgement.limit,
            "change_pct": judgement.change_pct,
            "noise_pct": judgement.noise_pct,
            "detectable_pct": judgement.detectable_pct,
            "nights_used": judgement.nights_used,
            "provisional": judgement.provisional,
            "missed": judgement.missed,
            "reason": sentence(judgement),
        }


def _judge_batch(
    connection: sa.Connection,
    limits: Limits,
    known: dict[int, Reference],
    batch: Sequence[SeriesRow],
) -> int:
    ids = [series.id for series in batch]
    states = verdicts.read_states(connection, ids)
    unjudged = verdicts.take_unjudged(connection, ids, RULES_VERSION)
    still_open = read_alerts(connection, series_ids=ids, state="open")
    verdict_rows: list[dict[str, Any]] = []
    new_states = []
    for series in batch:
        reference = known.get(series.id, Reference())
        work = _Pass(series, _limits_of(limits, series.name, reference), reference)
        state, new = states.get(series.id), unjudged.get(series.id, [])
        if state is None or state.settings != work.settings or _changes_the_past(new, state):
            verdicts.delete_verdicts(connection, series.id)
            work.start_afresh(connection)
            stored = read_alerts(connection, series_ids=[series.id])
        elif nights := [row for row in new if row.counts]:
            work.carry_on(state, nights)
            stored = [alert for alert in still_open if alert.series_id == series.id]
        else:
            continue
        record_alerts(connection, series.id, list(work.lives.values()), stored)
        verdict_rows += work.verdict_rows.values()
        new_states.append(work.state())
    verdicts.save_judgements(connection, verdict_rows, new_states)
    return len(new_states)


def _changes_the_past(new: Sequence[NewValue], state: DetectorState) -> bool:
    through = state.judged_through
    return any(
        row.verdict or (row.counts and through and row.measured_at <= through) for row in new
    )
