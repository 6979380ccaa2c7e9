"""`raiden-perf logs`."""

from dataclasses import asdict
from typing import Annotated

import typer

from raiden_perf.cli.common import JsonOption, print_json
from raiden_perf.errors import UsageError, suggest
from raiden_perf.model.words import printable
from raiden_perf.store import open_store
from raiden_perf.store.runs import get_run
from raiden_perf.store.shared_files import WorkerLog, read_logs, runs_with_logs


def logs(
    run: Annotated[
        str | None, typer.Argument(help="A run's id; else the newest run that has logs.")
    ] = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool's.")] = None,
    member: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the sender's, or the receiver's.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Print the logs of a run's workers that went wrong or are under way, from the database."""
    with open_store(create=False) as store, store.read() as connection:
        if run is not None and get_run(connection, printable(run)) is None:
            raise UsageError(f"there is no run '{run}'; the view v_runs lists them")
        run = run or next(reversed(runs_with_logs(connection)), "")
        found = read_logs(connection, run)
    found = _only(_only(found, "pool", pool), "member", member)
    if json:
        print_json([asdict(log) | {"fetched_at": log.fetched_at.isoformat()} for log in found])
        return
    if not found:
        print("No logs are stored. An attempt that went well keeps none.")
    for log in found:
        print(printable(f"==> {log.run_id} {log.pool} {log.attempt} {log.member} {log.file} <=="))
        if log.omitted_bytes:
            print(f"({log.omitted_bytes:,} bytes before this are left out)")
        for line in log.text.splitlines():
            print(printable(line.expandtabs()))


def _only(found: list[WorkerLog], field: str, wanted: str | None) -> list[WorkerLog]:
    known = {getattr(log, field) for log in found}
    if found and wanted is not None and wanted not in known:
        raise UsageError(
            f"{found[0].run_id} has no logs of the {field} '{wanted}'; {suggest(wanted, known)}"
        )
    return [log for log in found if wanted in (None, getattr(log, field))]
