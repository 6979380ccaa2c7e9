"""What a run's page shows: its results with their raw samples, environments and attempts."""

import sqlalchemy as sa

from raiden_perf.report.packing import pack_json
from raiden_perf.store.activity import attempt_summaries
from raiden_perf.store.figures import RunResult, run_environments, run_results
from raiden_perf.store.operations import StoredComparison
from raiden_perf.store.rows import NO_DETAILS

# The page has the parameters already, with the series.
_NO_DETAILS = {name: empty for name, empty in NO_DETAILS.items() if name != "parameters"}


def pack_run(connection: sa.Connection, run_id: str) -> str:
    return pack_json(
        {
            "results": [_result(row) for row in run_results(connection, run_id)],
            "environments": run_environments(connection, run_id),
            "attempts": attempt_summaries(connection, run_id),
            "comparisons": [dict(row) for row in StoredComparison.read(connection, run_id=run_id)],
        }
    )


def _result(row: RunResult) -> dict[str, object]:
    result = vars(row) | (_NO_DETAILS if row.samples_ns is None else {})
    if row.state == "unjudged" and row.kind in ("confirm", "build_check"):
        result["state"] = "measured"
    return result
