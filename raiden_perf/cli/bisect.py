"""`raiden-perf bisect`."""

from typing import Annotated

import typer

from raiden_perf.airflow.once import run_once
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json, stdout
from raiden_perf.cli.profiles import save_flame_graphs
from raiden_perf.cli.running import (
    FilterOption,
    PoolOption,
    SuiteOption,
    checked,
    from_here,
    showing_progress,
)
from raiden_perf.model.base import parse
from raiden_perf.model.config import config_path, load_config
from raiden_perf.model.requests import DEFAULT_BISECT_BUDGET_S, BisectRequest
from raiden_perf.pipeline.bisect_ranges import find_range
from raiden_perf.pipeline.planning import cases_of
from raiden_perf.report.bisection import as_json, print_bisection, read_bisection
from raiden_perf.store import open_store


def bisect(
    good: Annotated[
        str | None, typer.Option(metavar="BUILD", help="git+URL@REVISION, a wheel, or its id.")
    ] = None,
    bad: Annotated[
        str | None,
        typer.Option(metavar="BUILD", help="A later commit, or a later wheel of the same folder."),
    ] = None,
    alert: Annotated[
        int | None, typer.Option(metavar="ID", help="Take the builds and the case from an alert.")
    ] = None,
    suite: SuiteOption = None,
    pool: PoolOption = None,
    filters: FilterOption = None,
    budget_s: Annotated[
        float, typer.Option(help="No experiment starts later than this.")
    ] = DEFAULT_BISECT_BUDGET_S,
    json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Run the raiden_bisect DAG once: find the builds that brought a loss."""
    settings = load_config(config)
    flags = {"suite": suite, "pool": pool, "filter": filters, "budget_s": budget_s}
    request: BisectRequest = parse(
        BisectRequest, {"good": good, "bad": bad, "alert": alert, **flags}, "bisect"
    )
    request = from_here(request)
    with open_store() as store, showing_progress():
        found, ends = find_range(store, settings, request)
        found.cases_among(cases_of(settings, ends.pool or "", ends))
        checked(store, settings, ends)
        report = read_bisection(store, run_once(store, settings, config_path(config), request))
    graphs = save_flame_graphs(report.run_id, report.profiles) if report.profiles else None
    if json:
        print_json(as_json(report) | {"flame_graphs": graphs})
    else:
        if graphs:
            print(f"Flame graphs: {graphs}")
        print_bisection(report, stdout)
    raise typer.Exit(report.exit_status)
