"""What every step of one pool's run works with."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from raiden_perf.errors import FailureKind, RunError
from raiden_perf.model.providers import Pool
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import Lease, Provider
from raiden_perf.resources import home_dir
from raiden_perf.store import Store
from raiden_perf.store.operations import (
    Assignment,
    Attempt,
    Experiment,
    LeaseRecord,
    Purpose,
    Record,
)

R = TypeVar("R", bound=Record)


def run_dir(run_id: str) -> Path:
    """Where a run's result documents and logs are kept."""
    return home_dir() / "runs" / run_id


@dataclass
class PoolRun:
    store: Store
    assignment: Assignment

    @classmethod
    def load(cls, store: Store, run_id: str, pool: str) -> "PoolRun":
        with store.read() as connection:
            found = Assignment.read(connection, run_id=run_id, pool=pool)
        if not found:
            raise RunError(
                f"the database {store.name} has no run {run_id} on the pool {pool}; "
                "every machine of a deployment needs the same $RAIDEN_PERF_DB_URL"
            )
        return cls(store, found[0])

    @property
    def run_id(self) -> str:
        return self.assignment.run_id

    @property
    def pool(self) -> str:
        return self.assignment.pool

    @property
    def settings(self) -> Pool:
        return self.assignment.settings

    @cached_property
    def provider(self) -> Provider:
        return open_provider(self.settings)

    def is_answerable_for(self, build_id: str) -> bool:
        """Whether the run is about this build, and not one that a bisection passes through."""
        choices = self.assignment.builds
        return any(each and each.id == build_id for c in choices for each in (c.build, c.against))

    def find_lease(self) -> LeaseRecord | None:
        with self.store.read() as connection:
            found = LeaseRecord.read(connection, run_id=self.run_id, pool=self.pool)
        return found[0] if found else None

    def lease(self) -> LeaseRecord:
        if record := self.find_lease():
            return record
        raise RunError("no lease was recorded")

    def as_lease(self, record: LeaseRecord, generation: int | None = None) -> Lease:
        """What a provider needs to know of a lease."""
        generation = record.generation if generation is None else generation
        return Lease(record.id, record.owner, record.expires_at, generation, self.settings.members)

    def attempts(self, **equal: object) -> list[Attempt]:
        with self.store.read() as connection:
            return Attempt.read(connection, run_id=self.run_id, pool=self.pool, **equal)

    def experiments(self, purpose: Purpose) -> list[Experiment]:
        with self.store.read() as connection:
            return Experiment.read(connection, run_id=self.run_id, pool=self.pool, purpose=purpose)

    def change(self, record: R, **changes: Any) -> R:
        with self.store.write() as connection:
            return record.update(connection, **changes)

    def note(self, **changes: Any) -> None:
        self.assignment = self.change(self.assignment, **changes)

    def fail(self, cause: str, kind: FailureKind = "stopped") -> None:
        """Record why the work ended early, unless an earlier cause is known."""
        with self.store.write() as connection:
            [current] = Assignment.read(connection, run_id=self.run_id, pool=self.pool)
            self.assignment = current
            if not current.failure:
                self.assignment = current.update(connection, failure=cause, failure_kind=kind)
        if not current.failure:
            self.log_progress(f"failed: {cause}")

    def log_progress(self, message: str) -> None:
        log_progress(self.pool, message)
