"""One night as it is reported: its figures, its problems, and how its series differ."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from raiden_perf.errors import ExitStatus, UsageError
from raiden_perf.model.hops import HOPS
from raiden_perf.model.runs import Run
from raiden_perf.store.runs import get_run, problems
from raiden_perf.store.tables.judgement import confirmations, verdicts
from raiden_perf.store.tables.operations import leases
from raiden_perf.store.tables.telemetry import measurement_details, measurements, runs, series

#: A row of `series`, with a measurement and its verdict: see `select_figures`.
Figure = sa.Row[Any]

#: What a measurement can be, the most urgent first.
STATES = (
    *("corrupt", "failed", "missing", "unverified", "regressed", "suspect", "unjudged"),
    *("no_baseline", "improved", "ok", "excluded", "unsupported"),
)
BROKEN_STATES = STATES[:4]
#: A value is only as good as its verdict, and one that we measured only if it was verified.
STATE = sa.case(
    (measurements.c.status != "ok", measurements.c.status),
    (~measurements.c.verified & (measurements.c.kind != "import"), "unverified"),
    else_=sa.func.coalesce(verdicts.c.verdict, "unjudged"),
).label("state")


@dataclass(frozen=True)
class ProblemGroup:
    """The results of a pool that are wanting for the same reason."""

    pool: str
    status: str
    reason: str
    count: int
    cases: list[str]

    @property
    def label(self) -> str:
        return "no longer supported" if self.status == "unsupported" else self.status


@dataclass(frozen=True)
class Night:
    run: Run
    figures: list[Figure]
    problems: list[ProblemGroup]
    #: The pools whose hosts are still held.
    open_leases: list[str]
    #: Series' names, against the night before on the same pool.
    vanished: list[str]
    started: list[str]
    #: The warnings of each result that has any.
    warnings: list[list[str]]

    @property
    def failed(self) -> bool:
        recorded = self.run.exit_status == ExitStatus.FAILED
        return recorded or bool(self.problems or self.open_leases)


def select_figures() -> sa.Select[Any]:
    return (
        sa.select(
            series,
            STATE,
            *measurements.c["run_id", "kind", "build", "value", "verified"],
            *(measurements.c[f"{hop}_busy_ns"] for hop in HOPS),
            *verdicts.c["baseline", "change_pct", "noise_pct", "detectable_pct"],
            sa.func.coalesce(verdicts.c.reason, measurements.c.reason).label("reason"),
            confirmations.c.cause.label("rerun_cause"),
            confirmations.c.reason.label("rerun_reason"),
        )
        .join_from(measurements, series)
        .outerjoin(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
    )


def marks(figure: Figure) -> list[str]:
    """What keeps a figure from being taken for a TPU's, or for one that we checked."""
    found = {
        "CPU": figure.platform == "cpu",
        "GPU": figure.platform == "gpu",
        "loopback": figure.link == "loopback",
        "imported, not verified": figure.kind == "import" and not figure.verified,
    }
    return [mark for mark, holds in found.items() if holds]


def is_uncleared(figure: Figure) -> bool:
    """Within a limit too wide to vouch for its new build, which the reruns did not either."""
    return bool(figure.state == "ok" and figure.rerun_cause == "unknown")


def worst_state(figures: Iterable[Figure]) -> str:
    return str(min((figure.state for figure in figures), key=STATES.index))


def read_night(connection: sa.Connection, run_id: str, pools: set[str] | None = None) -> Night:
    """A nightly run, or the part of it that ran on these pools."""
    run = get_run(connection, run_id)
    if run is None:
        raise UsageError(f"there is no run '{run_id}'")

    def is_wanted(pool: str) -> bool:
        return pools is None or pool in pools

    tonight = select_figures().where(_measured_in(run_id)).order_by(measurements.c.id)
    figures = [figure for figure in connection.execute(tonight) if is_wanted(figure.pool)]
    vanished, started = [], []
    for pool in sorted({figure.pool for figure in figures}):
        now = {figure.name for figure in figures if figure.pool == pool}
        before = _series_of_night_before(connection, run, pool) or now
        vanished += sorted(before - now)
        started += sorted(now - before)
    held = sa.select(leases.c.pool).where(leases.c.run_id == run_id, leases.c.state != "released")
    open_leases = sorted(filter(is_wanted, set(connection.scalars(held))))
    groups = [group for group in problem_groups(connection, run_id) if is_wanted(group.pool)]
    warned = sa.select(measurement_details.c.warnings).join(measurements)
    warnings = list(filter(None, connection.scalars(warned.where(_measured_in(run_id)))))
    return Night(run, figures, groups, open_leases, vanished, started, warnings)


def problem_groups(connection: sa.Connection, run_id: str) -> list[ProblemGroup]:
    """Corruption first, since it is never a matter of luck."""
    cases = defaultdict(list)
    for problem in problems(connection, run_id):
        slot = problem.slot
        name = " ".join(filter(None, (slot.benchmark, slot.case_name, slot.framework)))
        cases[problem.pool, problem.status, problem.reason].append(name)
    groups = [
        ProblemGroup(*key, count=len(names), cases=list(dict.fromkeys(names)))
        for key, names in cases.items()
    ]
    return sorted(groups, key=lambda group: STATES.index(group.status))


def _measured_in(run_id: object) -> sa.ColumnElement[bool]:
    return (measurements.c.run_id == run_id) & (measurements.c.kind == "nightly")


def _series_of_night_before(connection: sa.Connection, run: Run, pool: str) -> set[str]:
    names = sa.select(series.c.name).join_from(measurements, series).where(series.c.pool == pool)
    earlier = (
        sa.select(runs.c.id)
        .where(runs.c.kind == "nightly", runs.c.started_at < run.started_at)
        .where(names.where(_measured_in(runs.c.id)).exists())
        .order_by(runs.c.started_at.desc())
    )
    before = connection.scalar(earlier.limit(1))
    return set(connection.scalars(names.where(_measured_in(before))))
