"""What a run's page shows: its results with their raw samples, attempts and logs."""

from dataclasses import replace

import sqlalchemy as sa

from raiden_perf.model.jobs import LOG_FILE
from raiden_perf.report.packing import pack_json
from raiden_perf.store.activity import attempt_summaries
from raiden_perf.store.figures import RunResult, run_environments, run_results
from raiden_perf.store.operations import StoredComparison
from raiden_perf.store.rows import NO_DETAILS
from raiden_perf.store.shared_files import WorkerLog, read_logs

#: Of each log. `raiden-perf logs` has the rest.
_LOG_CHARACTERS = 32_000
# The page has the parameters already, with the series.
_NO_DETAILS = {name: empty for name, empty in NO_DETAILS.items() if name != "parameters"}


def pack_run(connection: sa.Connection, run_id: str) -> str:
    return pack_json(
        {
            "results": [_result(row) for row in run_results(connection, run_id)],
            "environments": run_environments(connection, run_id),
            "attempts": attempt_summaries(connection, run_id),
            "comparisons": [dict(row) for row in StoredComparison.read(connection, run_id=run_id)],
            "logs": [_end_of(log) for log in sorted(read_logs(connection, run_id), key=_own_first)],
        }
    )


def _own_first(log: WorkerLog) -> bool:
    return log.file != LOG_FILE


def _end_of(log: WorkerLog) -> WorkerLog:
    cut_bytes = len(log.text[:-_LOG_CHARACTERS].encode())
    return replace(
        log, text=log.text[-_LOG_CHARACTERS:], omitted_bytes=log.omitted_bytes + cut_bytes
    )


def _result(row: RunResult) -> dict[str, object]:
    result = vars(row) | (_NO_DETAILS if row.samples_ns is None else {})
    if row.state == "unjudged" and row.kind not in ("nightly", "import"):
        result["state"] = "measured"
    # More digits would not be shown, and do not compress.
    result["counters"] = {
        member: {name: float(f"{value:.4g}") for name, value in own.items()}
        for member, own in (row.counters or {}).items()
    }
    return result
