"""`raiden-perf check`."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa
import typer

from raiden_perf import analysis
from raiden_perf.cli.alert_output import alert_as_json, print_alerts
from raiden_perf.cli.columns import print_columns, printable
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json
from raiden_perf.errors import ExitStatus
from raiden_perf.model.config import load_config
from raiden_perf.model.runs import Run
from raiden_perf.store import open_store, verdicts
from raiden_perf.store.runs import problems
from raiden_perf.store.verdict_rows import NewestResult

_WORTH_NAMING = ("corrupt", "failed", "missing", "regressed", "suspect")


def check(json: JsonOption = False, config: ConfigOption = None) -> None:
    """Judge what is stored, measured here or imported.

    The status is 1 with an open, unmuted alert, and 3 if the last finished night failed.
    """
    limits = load_config(config).limits
    with open_store() as store:
        analysis.judge_all(store, limits)
        alerts = analysis.open_alerts(store)
        with store.read() as connection:
            newest = verdicts.newest_results(connection)
            finished = (run for run in verdicts.recent_nightlies(connection) if run.finished_at)
            night = next(finished, None)
            failure = _failure(connection, night) if night else ""
    status = ExitStatus.FAILED if failure else ExitStatus.REGRESSION if alerts else ExitStatus.OK
    if json:
        series = [vars(row) for row in newest]
        open_alerts = [alert_as_json(alert) for alert in alerts]
        print_json(
            {"exit_status": status, "failure": failure, "series": series, "alerts": open_alerts}
        )
        raise typer.Exit(status)
    _print_series(newest)
    if alerts:
        print()
        print_alerts(alerts)
    elif any(row.verdict == "regressed" for row in newest):
        print("Every open alert is muted; `raiden-perf alerts` lists them.")
    if failure:
        print(f"\n{printable(failure)}")
    raise typer.Exit(status)


def _failure(connection: sa.Connection, night: Run) -> str:
    """A night can fail with no gap: before it has planned anything, or after it has measured."""
    if gaps := problems(connection, night.id):
        return f"The last night, {night.id}, is incomplete in {len(gaps)} of its results."
    if night.exit_status == ExitStatus.FAILED:
        return f"The last night, {night.id}, failed: {night.cause}"
    return ""


def _print_series(newest: Sequence[NewestResult]) -> None:
    if not newest:
        print("Nothing is stored yet, so nothing was judged. Run a night, or import a history.")
        return
    outcomes = [(row.verdict or row.status, row.series, row.reason) for row in newest]
    if named := [row for kind in _WORTH_NAMING for row in outcomes if row[0] == kind]:
        print_columns(("verdict", "series", "why"), named)
        print()
    counts = Counter(
        outcome.replace("no_baseline", "with no baseline yet") for outcome, *_ in outcomes
    )
    print(f"{len(newest)} series: {', '.join(f'{n} {kind}' for kind, n in counts.most_common())}.")
