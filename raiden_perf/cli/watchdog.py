"""`raiden-perf watchdog`."""

import os

import typer

from raiden_perf.airflow.services import airflow_home
from raiden_perf.cli.common import ConfigOption, stderr
from raiden_perf.cli.running import showing_progress
from raiden_perf.errors import ExitStatus
from raiden_perf.operations.watchdog import run_watchdog


def watchdog(config: ConfigOption = None) -> None:
    """Release expired leases, rescue their results, close abandoned runs, report stale pools.

    It needs no Airflow, and prints nothing when all is well, so it suits cron.
    """
    if airflow_home().is_dir():
        # Where the connections are that were entered in the UI of `raiden-perf up`.
        os.environ.setdefault("AIRFLOW_HOME", str(airflow_home()))
    with showing_progress():
        troubles = run_watchdog(config)
    for trouble in troubles:
        stderr.print(trouble)
    raise typer.Exit(ExitStatus.FAILED if troubles else ExitStatus.OK)
