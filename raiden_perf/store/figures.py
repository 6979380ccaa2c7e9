"""Measurements with their series and verdicts, as reports show them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from raiden_perf.model.limits import NOISY_PCT
from raiden_perf.model.results import Better
from raiden_perf.model.runs import SUITE_IN_USE, Arm, MeasurementKind, Run
from raiden_perf.store.retirement import IS_RETIRED
from raiden_perf.store.rows import SlotRow
from raiden_perf.store.runs import verifies
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.judgement import confirmations, verdicts
from raiden_perf.store.tables.operations import assignments
from raiden_perf.store.tables.telemetry import (
    BASELINE_KINDS,
    environments,
    measurement_details,
    measurements,
    runs,
    series,
    software,
)
from raiden_perf.store.verdicts import EXCLUDED_RUNS


@dataclass(frozen=True)
class Figure(SlotRow):
    """A series, with one measurement and its verdict."""

    id: int
    name: str
    pool: str
    hardware: str
    link: str
    method_version: int
    platform: str
    unit: str
    better: Better
    parameters: dict[str, Any]
    payload_bytes: int
    floor: float | None
    #: A status that is not `ok`, `unverified`, `noisy`, a verdict, or `unjudged`.
    state: str
    run_id: str
    measured_at: datetime
    kind: MeasurementKind
    build: str
    subject_name: str | None
    subject_version: str | None
    value: float | None
    verified: bool
    d2h_busy_ns: int | None
    wire_busy_ns: int | None
    h2d_busy_ns: int | None
    baseline: float | None
    change_pct: float | None
    noise_pct: float | None
    detectable_pct: float | None
    reason: str
    rerun_cause: str | None
    rerun_reason: str | None
    rerun_changes: str | None
    rerun_against: str | None

    @property
    def is_uncleared(self) -> bool:
        """Its new build was doubted, and the reruns neither cleared it nor found it slower."""
        is_new = self.rerun_against not in (None, "", self.build)
        return is_new and self.rerun_cause == "unknown" and self.state != "regressed"


@dataclass(frozen=True)
class RunResult:
    """One measurement of a run. The fields from `payload_bytes` on are None without details."""

    series_id: int
    state: str
    kind: MeasurementKind
    build: str
    round: int
    arm: Arm | None
    experiment_round: int | None
    value: float | None
    reason: str
    verified: bool
    environment_id: str | None
    change_pct: float | None
    payload_bytes: int | None
    samples_ns: list[int] | None
    summary: dict[str, Any] | None
    details: dict[str, Any] | None
    warnings: list[str] | None
    counters: dict[str, dict[str, float]] | None


class Trend(NamedTuple):
    """A series' nights by column, oldest first."""

    #: Since 1970. Making millions of datetimes would take longer than all the rest.
    times_s: Sequence[int] = ()
    run_ids: Sequence[str] = ()
    builds: Sequence[str] = ()
    values: Sequence[float | None] = ()
    states: Sequence[str] = ()
    baselines: Sequence[float | None] = ()
    limits: Sequence[float | None] = ()


def night_figures(connection: sa.Connection, run_id: str) -> list[Figure]:
    query = _select_figures(connection).where(_measured_in(run_id))
    return fetch(connection, Figure, query.order_by(measurements.c.id))


def latest_figures(connection: sa.Connection) -> list[Figure]:
    """A series that only build checks have measured has no night; its newest round stands in."""
    own, each = measurements.alias(), series.alias()
    newest = (
        sa.select(own.c.id)
        .where(own.c.series_id == each.c.id)
        .order_by(own.c.measured_at.desc(), own.c.id.desc())
        .limit(1)
    )
    night = newest.where(own.c.kind.in_(BASELINE_KINDS))
    ids = sa.select(sa.func.coalesce(night.scalar_subquery(), newest.scalar_subquery()))
    query = _select_figures(connection).where(measurements.c.id.in_(ids.select_from(each)))
    return fetch(connection, Figure, query.order_by(series.c.id))


def latest_imports(connection: sa.Connection) -> list[Figure]:
    """Of each series whose newest value that is not excluded was imported."""
    own, each = measurements.alias(), series.alias()
    newest = (
        sa.select(own.c.id)
        .where(own.c.series_id == each.c.id, own.c.kind.in_(BASELINE_KINDS))
        .where(own.c.run_id.not_in(EXCLUDED_RUNS))
        .order_by(own.c.measured_at.desc(), own.c.id.desc())
        .limit(1)
    )
    ids = sa.select(newest.scalar_subquery()).select_from(each)
    query = _select_figures(connection).where(measurements.c.id.in_(ids), ~IS_RETIRED)
    return [figure for figure in fetch(connection, Figure, query) if figure.kind == "import"]


def read_trend(connection: sa.Connection, figure: Figure) -> Trend:
    rows = connection.execute(_select_trend(verifies(figure.benchmark)), {"series_id": figure.id})
    return Trend(*zip(*rows.all(), strict=True))


def run_results(connection: sa.Connection, run_id: str) -> list[RunResult]:
    state = _state(_must_verify(connection))
    query = (
        select_fields(RunResult, measurements, verdicts, measurement_details, state=state)
        .join_from(measurements, series)
        .outerjoin(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .outerjoin(measurement_details)
        .where(measurements.c.run_id == run_id)
    )
    return fetch(connection, RunResult, query.order_by(measurements.c.id))


def run_environments(connection: sa.Connection, run_id: str) -> dict[str, dict[str, Any]]:
    used = sa.select(measurements.c.environment_id).where(measurements.c.run_id == run_id)
    return dict(connection.execute(environments.select().where(environments.c.id.in_(used))).all())


def night_warnings(connection: sa.Connection, run_id: str) -> list[list[str]]:
    """The warnings of each result that has any."""
    query = sa.select(measurement_details.c.warnings).join(measurements)
    return list(filter(None, connection.scalars(query.where(_measured_in(run_id)))))


def series_of_night_before(connection: sa.Connection, run: Run, pool: str) -> set[str]:
    """The last that had no filter, and if there is a recent one, that ran the pool's own suite."""
    names = sa.select(series.c.name).join_from(measurements, series).where(series.c.pool == pool)
    earlier = (
        sa.select(runs.c.id)
        .where(runs.c.kind == "nightly", runs.c.started_at < run.started_at)
        .where(names.where(_measured_in(runs.c.id)).exists())
        .order_by(runs.c.started_at.desc())
    )
    part = sa.select(assignments.c.run_id).where(assignments.c.pool == pool)
    earlier = earlier.where(runs.c.id.not_in(part.where(assignments.c.filtered)))
    own_suite = earlier.where(runs.c.id.not_in(part.where(assignments.c.named_suite != "")))
    own_suite = own_suite.where(runs.c.started_at > run.started_at - SUITE_IN_USE)
    before = connection.scalar(own_suite.limit(1)) or connection.scalar(earlier.limit(1))
    return set(connection.scalars(names.where(_measured_in(before), ~IS_RETIRED)))


def _measured_in(run_id: object) -> sa.ColumnElement[bool]:
    return (measurements.c.run_id == run_id) & (measurements.c.kind == "nightly")


def _must_verify(connection: sa.Connection) -> sa.ColumnElement[bool]:
    stored = connection.scalars(sa.select(series.c.benchmark).distinct())
    return series.c.benchmark.not_in([name for name in stored if not verifies(name)])


def _state(must_verify: sa.ColumnElement[bool]) -> sa.ColumnElement[str]:
    """A value is only as good as its verdict, and one that we could verify only if we did."""
    return sa.case(
        (measurements.c.status != "ok", measurements.c.status),
        (must_verify & ~measurements.c.verified & (measurements.c.kind != "import"), "unverified"),
        ((verdicts.c.verdict == "ok") & (verdicts.c.detectable_pct > NOISY_PCT), "noisy"),
        else_=sa.func.coalesce(verdicts.c.verdict, "unjudged"),
    )


def _select_figures(connection: sa.Connection) -> sa.Select[Any]:
    return (
        select_fields(
            Figure,
            *(series, measurements, verdicts, software),
            state=_state(_must_verify(connection)),
            reason=sa.func.coalesce(verdicts.c.reason, measurements.c.reason),
            rerun_cause=confirmations.c.cause,
            rerun_reason=confirmations.c.reason,
            rerun_against=confirmations.c.against_build,
            rerun_changes=confirmations.c.software_changes,
        )
        .select_from(measurements.join(series).outerjoin(software))
        .outerjoin(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
    )


@functools.cache
def _select_trend(must_verify: bool) -> sa.Executable:
    return (
        sa.select(
            sa.cast(sa.extract("epoch", measurements.c.measured_at), sa.BigInteger),
            *measurements.c["run_id", "build", "value"],
            _state(sa.literal(must_verify)),
            *verdicts.c["baseline", "limit_value"],
        )
        .select_from(measurements.outerjoin(verdicts))
        .where(measurements.c.series_id == sa.bindparam("series_id"))
        .where(measurements.c.kind.in_(BASELINE_KINDS))
        .order_by(measurements.c.measured_at, measurements.c.id)
    )
