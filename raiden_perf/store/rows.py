"""A result as the rows that hold it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.hops import HOPS
from raiden_perf.model.results import DETAIL_FIELDS, Result, Subject, identified
from raiden_perf.model.runs import MeasurementKind, Trial
from raiden_perf.store.tables.telemetry import measurements, series

#: The fields of a result that `measurement_details` holds, for one that has no row there.
NO_DETAILS: dict[str, Any] = {
    "payload_bytes": 0,
    "samples_ns": [],
    "summary": None,
    "parameters": {},
    "details": {},
    "warnings": [],
    "counters": {},
    "call_profiles": [],
}


@dataclass(frozen=True)
class Batch:
    """The results that one pool gave in one pass over its cases."""

    run_id: str
    pool: str
    kind: MeasurementKind = "nightly"
    build: str = ""
    #: Counts the passes of this kind in the run, over all experiments and arms.
    round: int = 0
    trial: Trial | None = None


@dataclass(frozen=True)
class SlotRow:
    """The start of a row that has a slot's columns."""

    benchmark: str
    case_name: str
    metric: str
    engine: str
    framework: str
    role: str
    cache_mode: str


def in_batch(batch: Batch) -> list[sa.ColumnElement[bool]]:
    """Conditions on `measurements` and `series`."""
    own = measurements.c
    conditions = [own.run_id == batch.run_id, own.kind == batch.kind, own.round == batch.round]
    # A series has one value a night, even if a retry ran another build.
    same_build = [] if batch.kind == "nightly" else [own.build == batch.build]
    return [*conditions, series.c.pool == batch.pool, *same_build]


def series_row(result: Result, pool: str) -> dict[str, Any]:
    key = result.series_key(pool)
    described = {"platform", "unit", "better", "parameters", "payload_bytes"}
    return {"name": key.name, **key.model_dump(), **result.model_dump(include=described)}


def measurement_row(
    result: Result,
    batch: Batch,
    series_id: int,
    environment_id: str | None,
    software_id: str | None,
) -> dict[str, Any]:
    return {
        "run_id": batch.run_id,
        "series_id": series_id,
        "kind": batch.kind,
        "build": batch.build,
        "round": batch.round,
        "measured_at": result.measured_at,
        "status": result.status,
        "reason": result.reason,
        "value": result.value,
        "verified": result.verified,
        "environment_id": environment_id,
        "software_id": software_id,
        "uses_build": result.uses_build,
        **trial_fields(batch.trial),
        "judged": False,
        **{f"{hop}_busy_ns": result.hop_busy_ns.get(hop) for hop in HOPS},
    }


def details_row(result: Result, measurement_id: int) -> dict[str, Any]:
    fields = result.model_dump(mode="json", include=set(DETAIL_FIELDS))
    return {"measurement_id": measurement_id, **NO_DETAILS, **fields}


def trial_fields(trial: Trial | None) -> dict[str, Any]:
    return trial._asdict() if trial else dict.fromkeys(Trial._fields)


def software_row(
    subject: Subject | None, dependencies: Mapping[str, str] | None
) -> dict[str, Any] | None:
    if not (subject or dependencies):
        return None
    row = {f"subject_{name}": subject and getattr(subject, name) for name in Subject.model_fields}
    content: dict[str, Any] = {**row, "dependencies": dict(dependencies or {})}
    return {"id": identified(content)["id"], **content}


def subject_of(row: Mapping[Any, Any]) -> Subject | None:
    """From a row that has the columns of `software`."""
    if row["subject_name"] is None:
        return None
    return Subject(**{name: row[f"subject_{name}"] for name in Subject.model_fields})
