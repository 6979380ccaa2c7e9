"""`raiden-perf watchdog`."""

import contextlib
import os
from collections.abc import Iterator

import typer

from raiden_perf.airflow.processes import home_variables
from raiden_perf.airflow.services import airflow_home
from raiden_perf.cli.common import ConfigOption, stderr
from raiden_perf.cli.running import showing_progress
from raiden_perf.errors import ExitStatus
from raiden_perf.operations.watchdog import run_watchdog


def watchdog(config: ConfigOption = None) -> None:
    """Release expired leases, rescue their results, close abandoned runs, report stale pools.

    It needs no Airflow, and prints nothing when all is well, so it suits cron.
    """
    with showing_progress(), _connections_of_up():
        troubles = run_watchdog(config)
    for trouble in troubles:
        stderr.print(trouble)
    raise typer.Exit(ExitStatus.FAILED if troubles else ExitStatus.OK)


@contextlib.contextmanager
def _connections_of_up() -> Iterator[None]:
    """Let Airflow find the connections that were entered in the UI of `raiden-perf up`."""
    if "AIRFLOW_HOME" in os.environ or not airflow_home().is_dir():
        yield
        return
    with home_variables(airflow_home()) as variables:
        os.environ.update(variables | os.environ)
        yield
