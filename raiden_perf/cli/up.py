"""`raiden-perf up`."""

from typing import Annotated

import typer

from raiden_perf.airflow.services import HOST, USER, password_file, serve
from raiden_perf.cli.common import ConfigOption
from raiden_perf.cli.running import showing_progress
from raiden_perf.model.config import config_path, load_config
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline.planning import cases_of
from raiden_perf.store import open_store


def up(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The UI's port.")] = 8080,
    config: ConfigOption = None,
) -> None:
    """Run Airflow's scheduler and UI on loopback, with the DAGs on schedule, until Ctrl-C."""
    settings = load_config(config)
    # A bad suite should show now, and not in the night.
    for pool in settings.pools:
        cases_of(settings, pool, NightlyRequest())

    def announce() -> None:
        schedule = settings.schedule
        print(
            f"Airflow is ready: http://{HOST}:{port}/",
            f"Dashboard:        http://{HOST}:{port}/raiden-perf/",
            f"Log in as {USER}, with the password in {password_file()}",
            f"Nightly schedule: {schedule.nightly} ({schedule.timezone}). Ctrl-C stops everything.",
            sep="\n",
            flush=True,
        )

    with open_store() as store, showing_progress():
        serve(store, config_path(config), port, announce)
