"""What is known of the builds that alerts lie between."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from raiden_perf.store.operations import KnownBuild
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.judgement import incidents
from raiden_perf.store.tables.operations import bisection_findings, bisections


@dataclass(frozen=True)
class FindingRow:
    """What a bisection found in one series."""

    bisection_id: str
    alert_id: int | None
    good_build: str
    bad_build: str
    series_id: int
    culprit: str | None
    after_build: str
    up_to_build: str
    ratio: float | None


def read_findings(connection: sa.Connection) -> list[FindingRow]:
    """The oldest bisection's first, each in the order of its range."""
    query = select_fields(FindingRow, bisection_findings, bisections)
    query = query.select_from(bisection_findings.join(bisections))
    order = (bisections.c.created_at, bisections.c.id, bisection_findings.c.number)
    return fetch(connection, FindingRow, query.order_by(*order))


def is_bisected(ids: Collection[int]) -> sa.ColumnElement[bool]:
    """The condition for those of these incidents whose pool has had a bisection."""
    return incidents.c.id.in_(ids) & incidents.c.pool.in_(sa.select(bisections.c.pool))


def builds_named(connection: sa.Connection, ids: Collection[str]) -> dict[str, KnownBuild]:
    return {each.id: each for each in KnownBuild.read(connection, KnownBuild.table.c.id.in_(ids))}
