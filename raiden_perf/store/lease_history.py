"""How long a pool's earlier nights held their hosts."""

from dataclasses import dataclass

import sqlalchemy as sa

from raiden_perf.store.tables.operations import assignments, attempts, leases
from raiden_perf.store.tables.telemetry import runs


@dataclass(frozen=True)
class PastLease:
    run_id: str
    #: Less its reruns. Where there are chips, it is the time for which all of them were paid.
    seconds: float


def past_leases(connection: sa.Connection, pool: str, provider: str, limit: int) -> list[PastLease]:
    """Of the newest nights that did all their work at the first try, newest first."""
    own, work, tries = leases.c, assignments.c, attempts.c
    failed_once = sa.exists().where(
        tries.run_id == own.run_id, tries.pool == pool, tries.failure_kind.is_not(None)
    )
    query = (
        sa.select(*own["run_id", "chips", "chip_hours", "held_at", "released_at"])
        .join_from(leases, runs)
        .join(assignments, (work.run_id == own.run_id) & (work.pool == own.pool))
        .where(own.pool == pool, own.provider == provider, own.state == "released")
        .where(own.generation == 0, own.held_at.is_not(None), ~failed_once)
        .where(runs.c.kind == "nightly", work.completed, work.failure == "")
        .order_by(own.created_at.desc())
        .limit(limit)
    )
    found = []
    for row in connection.execute(query).all():
        held_s = (row.released_at - row.held_at).total_seconds()
        paid_s = 3600 * row.chip_hours / row.chips if row.chips else held_s
        found.append(PastLease(row.run_id, paid_s - _reruns_s(connection, row.run_id, pool)))
    return found


def _reruns_s(connection: sa.Connection, run_id: str, pool: str) -> float:
    tries = attempts.c
    span = sa.select(sa.func.min(tries.created_at), sa.func.max(tries.ended_at))
    own = span.where(tries.run_id == run_id, tries.pool == pool, tries.purpose == "confirm")
    first, last = connection.execute(own).one()
    return (last - first).total_seconds() if first and last else 0.0
