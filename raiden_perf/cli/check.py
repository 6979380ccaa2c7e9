"""`raiden-perf check`."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

from raiden_perf import analysis
from raiden_perf.cli.alert_output import alert_as_json, print_alerts
from raiden_perf.cli.columns import print_columns, printable
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json
from raiden_perf.errors import ExitStatus
from raiden_perf.model.config import load_config
from raiden_perf.pipeline.publishing import publish
from raiden_perf.status import Concern, Status, deployment_status
from raiden_perf.store import open_store, verdicts
from raiden_perf.store.verdict_rows import NewestResult

_WORTH_NAMING = ("corrupt", "failed", "missing", "regressed", "absent", "not cleared", "suspect")


def check(
    json: JsonOption = False,
    any_age: Annotated[
        bool, typer.Option("--any-age", help="Do not fail because the newest data is old.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Judge what is stored, measured here or imported, and say how every pool stands.

    The status is 1 with an open, unmuted alert, and 3 if a pool's newest night failed, has not
    finished or is too old.
    """
    settings = load_config(config)
    with open_store() as store:
        analysis.judge_all(store, settings.limits)
        status = publish(store, settings)
        alerts = analysis.open_alerts(store)
        with store.read() as connection:
            newest = verdicts.newest_results(connection)
            if any_age:
                status = deployment_status(connection, settings, any_age=True)
    if json:
        print_json(
            {
                "exit_status": status.exit_status,
                "state": status.state,
                "summary": status.headline,
                "failure": status.cause if status.exit_status == ExitStatus.FAILED else "",
                "concerns": [_as_json(concern) for concern in status.concerns],
                "series": [vars(row) for row in newest],
                "alerts": [alert_as_json(alert) for alert in alerts],
            }
        )
        raise typer.Exit(status.exit_status)
    _print_series(newest, status)
    if alerts:
        print()
        print_alerts(alerts)
    elif status.of("muted"):
        print("Every open alert is muted; `raiden-perf alerts` lists them.")
    if newest or status.exit_status:
        _print_status(status)
    raise typer.Exit(status.exit_status)


def _as_json(concern: Concern) -> dict[str, object]:
    return {name: getattr(concern, name) for name in ("state", "pool", "message", "run_id")}


def _print_status(status: Status) -> None:
    print(f"\n{printable(status.headline)}.")
    for concern in status.concerns:
        if concern.state not in ("regressed", "known", "suspect", "muted", "no_baseline"):
            is_named = concern.run_id in concern.message
            print(f"  {printable(str(concern) if is_named else f'{concern} ({concern.run_id})')}")


def _print_series(newest: Sequence[NewestResult], status: Status) -> None:
    if not newest:
        print("Nothing is stored yet, so nothing was judged. Run a night, or import a history.")
        return
    doubted = {
        name: concern.state.replace("_", " ")
        for concern in status.of("noisy", "absent", "not_cleared")[::-1]
        for name in concern.series
    }
    outcomes = [
        (doubted.get(row.series) or row.verdict or row.status, row.series, row.reason)
        for row in newest
    ]
    if named := [row for kind in _WORTH_NAMING for row in outcomes if row[0] == kind]:
        print_columns(("verdict", "series", "why"), named)
        print()
    counts = Counter(
        outcome.replace("no_baseline", "with no baseline yet") for outcome, *_ in outcomes
    )
    print(f"{len(newest)} series: {', '.join(f'{n} {kind}' for kind, n in counts.most_common())}.")
