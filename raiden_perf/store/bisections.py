"""Bisections, and what they found."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import JsonValue

from raiden_perf.model.cases import Case
from raiden_perf.model.series import Slot
from raiden_perf.store.operations import Record
from raiden_perf.store.runs import slot_of
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables import operations as tables
from raiden_perf.store.tables.telemetry import SLOT_FIELDS, series

#: `culprit` has at least one; `range` has only ranges.
BisectionOutcome = Literal["unfinished", "culprit", "range", "not_reproduced"]


class Bisection(Record):
    table = tables.bisections
    order = ("created_at", "id")

    id: str
    run_id: str
    pool: str
    #: The ids of the range's ends.
    good_build: str
    bad_build: str
    outcome: BisectionOutcome = "unfinished"
    alert_id: int | None = None
    #: The whole range, oldest first.
    sources: tuple[str, ...]
    cases: tuple[Case, ...]
    #: Each finished experiment, from which the search resumes.
    steps: tuple[JsonValue, ...] = ()
    created_at: datetime
    finished_at: datetime | None = None


class BisectionFinding(Record):
    """One series that is slower in one build than in an earlier one."""

    table = tables.bisection_findings
    order = ("bisection_id", "number", "ratio")

    bisection_id: str
    #: From 0, in the order of the range.
    number: int
    series_id: int
    #: `up_to_build`, if `after_build` is the one just before it.
    culprit: str | None
    after_build: str
    up_to_build: str
    #: Why the range is no narrower.
    reason: str
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    rounds: int

    def in_words(self) -> str:
        if self.culprit:
            return f"the culprit is {self.culprit}"
        return f"a loss came after {self.after_build}, and no later than {self.up_to_build}"


@dataclass(frozen=True)
class BisectionSummary:
    """Without its cases, so it can be read without any plug-in."""

    id: str
    run_id: str
    pool: str
    good_build: str
    bad_build: str
    outcome: BisectionOutcome
    alert_id: int | None
    sources: list[str]
    steps: list[JsonValue]
    created_at: datetime


def bisection_summaries(connection: sa.Connection) -> list[BisectionSummary]:
    query = select_fields(BisectionSummary, tables.bisections)
    return fetch(connection, BisectionSummary, query.order_by(tables.bisections.c.created_at))


def series_named(connection: sa.Connection, names: Collection[str]) -> dict[str, tuple[int, Slot]]:
    """The id and the slot of each."""
    query = sa.select(*series.c[("id", "name", *SLOT_FIELDS)]).where(series.c.name.in_(names))
    return {row.name: (row.id, slot_of(row)) for row in connection.execute(query)}


def names_of_series(connection: sa.Connection, ids: Collection[int]) -> dict[int, str]:
    query = sa.select(*series.c["id", "name"]).where(series.c.id.in_(ids))
    return {row.id: row.name for row in connection.execute(query)}
