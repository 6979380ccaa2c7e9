"""A result as the rows that hold it."""

from dataclasses import dataclass
from typing import Any

from raiden_perf.model.hops import HOPS
from raiden_perf.model.results import DETAIL_FIELDS, Result
from raiden_perf.model.runs import MeasurementKind

#: The fields of a result that `measurement_details` holds, for one that has no row there.
NO_DETAILS: dict[str, Any] = {
    "payload_bytes": 0,
    "samples_ns": [],
    "summary": None,
    "parameters": {},
    "details": {},
    "warnings": [],
}


@dataclass(frozen=True)
class Batch:
    """The results that one pool gave in one pass over its cases."""

    run_id: str
    pool: str
    kind: MeasurementKind = "nightly"
    build: str = ""
    round: int = 0


def series_row(result: Result, pool: str) -> dict[str, Any]:
    key = result.series_key(pool)
    described = {"platform", "unit", "better", "parameters", "payload_bytes"}
    return {"name": key.name, **key.model_dump(), **result.model_dump(include=described)}


def measurement_row(
    result: Result, batch: Batch, series_id: int, environment_id: str | None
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
        "judged": False,
        **{f"{hop}_busy_ns": result.hop_busy_ns.get(hop) for hop in HOPS},
    }


def details_row(result: Result, measurement_id: int) -> dict[str, Any]:
    fields = result.model_dump(mode="json", include=set(DETAIL_FIELDS))
    return {"measurement_id": measurement_id, **fields}
