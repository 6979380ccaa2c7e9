"""What a run's page shows: its results with their raw samples, environments and attempts."""

import sqlalchemy as sa

from raiden_perf.report.night import STATE
from raiden_perf.report.packing import pack_json
from raiden_perf.store.rows import NO_DETAILS
from raiden_perf.store.tables.judgement import verdicts
from raiden_perf.store.tables.operations import attempts, comparisons
from raiden_perf.store.tables.telemetry import (
    BASELINE_KINDS,
    environments,
    measurement_details,
    measurements,
)

# The page has the parameters already, with the series.
_NO_DETAILS = {name: empty for name, empty in NO_DETAILS.items() if name != "parameters"}


def pack_run(connection: sa.Connection, run_id: str) -> str:
    in_run = measurements.c.run_id == run_id
    results = (
        sa.select(
            STATE,
            *measurements.c["series_id", "kind", "build", "round", "value", "reason"],
            *measurements.c["verified", "environment_id"],
            verdicts.c.change_pct,
            *measurement_details.c[tuple(_NO_DETAILS)],
        )
        .select_from(measurements.outerjoin(verdicts).outerjoin(measurement_details))
        .where(in_run)
        .order_by(measurements.c.id)
    )
    used = environments.c.id.in_(sa.select(measurements.c.environment_id).where(in_run))
    tried = sa.select(*attempts.c["pool", "purpose", "state", "cause", "created_at", "ended_at"])
    tried = tried.where(attempts.c.run_id == run_id).order_by(attempts.c.created_at)
    compared = comparisons.select().where(comparisons.c.run_id == run_id)
    return pack_json(
        {
            "results": [_result(row) for row in connection.execute(results).mappings()],
            "environments": dict(connection.execute(environments.select().where(used)).all()),
            "attempts": connection.execute(tried).all(),
            "comparisons": connection.execute(compared).all(),
        }
    )


def _result(row: sa.RowMapping) -> dict[str, object]:
    result = dict(row) if row["samples_ns"] is not None else {**row, **_NO_DETAILS}
    if row["state"] == "unjudged" and row["kind"] not in BASELINE_KINDS:
        result["state"] = "measured"
    return result
