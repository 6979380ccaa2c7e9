"""`raiden-perf report`."""

from pathlib import Path
from typing import Annotated

import typer

from raiden_perf.cli.common import ConfigOption
from raiden_perf.cli.output_files import require_safe_output, write_output
from raiden_perf.model.config import config_path, load_config
from raiden_perf.pipeline.publishing import publish
from raiden_perf.report.dashboard import default_path, render_dashboard
from raiden_perf.store import open_store


def report(
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The file to write; else $RAIDEN_PERF_HOME/report.html."),
    ] = None,
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Include this run's raw samples, however old it is."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write the dashboard as one HTML file that works offline, and print its path."""
    settings = load_config(config)
    path = (out or default_path()).expanduser().absolute()
    require_safe_output(path, config_path(config))
    with open_store() as store:
        publish(store, settings, dashboard=None if out else False)
        page = render_dashboard(store, settings, runs=run or ())
    write_output(path, page)
    if path.is_file():
        print(path)
