"""The pipeline's own state, a model for each row, so that any process can take the next step."""

import secrets
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, Self

import sqlalchemy as sa

from raiden_perf.errors import FailureKind
from raiden_perf.model.base import Model
from raiden_perf.model.builds import Build, BuildChoice, build_key
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Finding
from raiden_perf.model.providers import Pool
from raiden_perf.model.requests import DEFAULT_TOLERANCE_PCT
from raiden_perf.model.turns import RoundSet, Turn
from raiden_perf.store.statements import insert_new
from raiden_perf.store.tables import operations as tables

Purpose = Literal["preflight", "measure", "confirm", "compare", "bisect", "profile"]
#: In order. An `ending` attempt has its outcome; its workers are yet to be stopped and read.
AttemptState = Literal["created", "sender_started", "running", "ending", "ended"]
#: A `lost` lease is released and then `recorded` again, in its next generation.
LeaseState = Literal["recorded", "held", "lost", "releasing", "released"]


class Record(Model):
    """A row whose fields are its table's columns."""

    table: ClassVar[sa.Table]
    order: ClassVar[tuple[str, ...]]

    @classmethod
    def read(
        cls, connection: sa.Connection, *conditions: sa.ColumnElement[bool], **equal: object
    ) -> list[Self]:
        query = cls.table.select().filter_by(**equal).where(*conditions)
        rows = connection.execute(query.order_by(*cls.table.c[cls.order]))
        return [cls(**row) for row in rows.mappings()]

    def add(self, connection: sa.Connection) -> None:
        """Store the row, unless its key is there already."""
        insert_new(connection, self.table, [self._columns(*type(self).model_fields)])

    def update(self, connection: sa.Connection, **changes: Any) -> Self:
        """Change some fields, and return the row as it now is.

        Nothing changes if another process has moved the row to another state since it was read.
        """
        key = {column.name: getattr(self, column.name) for column in self.table.primary_key}
        guard = {name: value for name, value in self if name == "state"}
        values = self.model_copy(update=changes)._columns(*changes)
        connection.execute(self.table.update().filter_by(**key, **guard).values(values))
        return self.read(connection, **key)[0]

    def _columns(self, *names: str) -> dict[str, Any]:
        as_json = self.model_dump(mode="json", include=set(names))
        return {
            name: value if isinstance(value := getattr(self, name), datetime) else as_json[name]
            for name in names
        }


class Deployment(Record):
    table = tables.deployment
    order = ("id",)

    id: str
    created_at: datetime

    @classmethod
    def ensure(cls, connection: sa.Connection) -> "Deployment":
        if not cls.read(connection):
            cls(id=f"d{secrets.token_hex(5)}", created_at=datetime.now(UTC)).add(connection)
        return cls.read(connection)[0]


class KnownBuild(Record, Build):
    table = tables.builds
    order = ("last_used_at",)

    first_used_at: datetime
    last_used_at: datetime

    @property
    def build(self) -> Build:
        return Build(**self.model_dump(include=set(Build.model_fields)))


class Assignment(Record):
    """One pool's part of a run."""

    table = tables.assignments
    order = ("run_id", "pool")

    run_id: str
    pool: str
    settings: Pool
    cases: tuple[Case, ...] = ()
    #: Empty where a build could not be resolved, which `failure` then says.
    builds: tuple[BuildChoice, ...] = ()
    #: The time for rounds: a night's reruns, or a build check.
    budget_s: float = 0
    #: Why the pool's work ended early. The first cause stays.
    failure: str = ""
    failure_kind: FailureKind | None = None
    #: Since when a host has not answered, while none does.
    unreachable_since: datetime | None = None
    #: Whether the last step of the work was reached. Without it a run cannot pass.
    completed: bool = False
    #: The suite that the request put in place of the pool's own.
    named_suite: str = ""
    #: Whether the request left out some of the suite's cases.
    filtered: bool = False
    #: The loss that a build check is to exclude, and whether it fails if it cannot.
    tolerance_pct: float = DEFAULT_TOLERANCE_PCT
    require_conclusive: bool = False
    #: Whether a build check ends with a profiled round of each build.
    profile: bool = False

    @property
    def build(self) -> Build | None:
        """The first."""
        return self.builds[0].build if self.builds else None

    @property
    def against(self) -> Build | None:
        """The first."""
        return self.builds[0].against if self.builds else None

    def cases_of(self, choice: BuildChoice) -> tuple[Case, ...]:
        keys = {key for each in self.builds for key in each.keys}
        return tuple(c for c in self.cases if build_key(c.engine, c.framework, keys) in choice.keys)


class LeaseRecord(Record):
    table = tables.leases
    order = ("created_at",)

    id: str
    run_id: str
    pool: str
    provider: str
    owner: str
    generation: int = 0
    state: LeaseState = "recorded"
    state_since: datetime
    chips: int = 0
    #: Of the generations that have been released.
    chip_hours: float = 0
    detail: str = ""
    created_at: datetime
    #: Since when the current generation has been held.
    held_at: datetime | None = None
    expires_at: datetime
    released_at: datetime | None = None


class Experiment(Record):
    """Cases to measure in rounds: on two builds in turns, or on the candidate alone."""

    table = tables.experiments
    order = ("number",)

    id: str
    run_id: str
    pool: str
    purpose: Purpose
    #: From 0, among the pool's experiments with this purpose.
    number: int
    baseline: Build | None
    candidate: Build
    cases: tuple[Case, ...]
    #: Those that have been begun.
    round_sets: tuple[RoundSet, ...] = ()


class Heartbeat(Model):
    """The last sign of life of a worker, and when it was first seen."""

    process: str
    count: int | None
    #: Its process is gone, and gave no outcome.
    died: bool = False
    seen_at: datetime


class Attempt(Record):
    """One launch of a worker for each member."""

    table = tables.attempts
    order = ("created_at", "number")

    id: str
    run_id: str
    pool: str
    purpose: Purpose
    #: From 0, among the pool's requests with this purpose.
    round: int
    #: From 1, among the attempts at the same request.
    number: int
    generation: int
    build: Build
    cases: tuple[Case, ...]
    #: What each member runs, in order. `build` and `round` are those of its request's first.
    turns: tuple[Turn, ...] = ()
    secret_fingerprint: str
    state: AttemptState = "created"
    #: Why it failed; empty if it has not.
    cause: str = ""
    failure_kind: FailureKind | None = None
    #: These two go by `str(member)`.
    heartbeats: dict[str, Heartbeat] = {}
    findings: dict[str, tuple[Finding, ...]] = {}
    created_at: datetime
    collected_at: datetime | None = None
    ended_at: datetime | None = None


class StoredComparison(Record):
    """One series in a build check. Ratios are of speeds, new over known."""

    table = tables.comparisons
    order = ("pool", "series_id")

    run_id: str
    series_id: int
    pool: str
    build: str
    against_build: str
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    rounds: int
    outcome: Literal["faster", "slower", "same", "inconclusive"]
    #: Each build's median over the rounds.
    value: float | None = None
    against_value: float | None = None
    #: Where the time goes that the series measures, or most of what it has lost.
    hop: str | None = None
