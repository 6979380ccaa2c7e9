"""`raiden-perf compare`."""

from typing import Annotated

import typer

from raiden_perf.airflow.once import run_once
from raiden_perf.builds.sources import BUILD_FORMS
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json, stdout
from raiden_perf.cli.running import (
    FilterOption,
    PoolOption,
    SuiteOption,
    checked,
    from_here,
    showing_progress,
)
from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.config import config_path, load_config
from raiden_perf.model.requests import DEFAULT_COMPARE_BUDGET_S, BuildCheckRequest
from raiden_perf.report.comparison import as_json, as_markdown, print_comparison, read_comparison
from raiden_perf.store import open_store


def compare(
    build: Annotated[str, typer.Option(metavar="NEW", help=f"{BUILD_FORMS}.")],
    against: Annotated[
        str | None, typer.Option(metavar="OLD", help="By default the last good night's build.")
    ] = None,
    suite: SuiteOption = None,
    pool: PoolOption = None,
    filters: FilterOption = None,
    budget_s: Annotated[
        float, typer.Option(help="After the sixth round, none starts later than this.")
    ] = DEFAULT_COMPARE_BUDGET_S,
    json: JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    config: ConfigOption = None,
) -> None:
    """Run the raiden_build_check DAG once: two builds in turns, on the same hosts."""
    if json and markdown:
        raise UsageError("give --json or --markdown, not both")
    settings = load_config(config)
    flags = {"suite": suite, "pool": pool, "filter": filters, "budget_s": budget_s}
    request: BuildCheckRequest = parse(
        BuildCheckRequest, {"build": build, "against": against, **flags}, "compare"
    )
    request = from_here(request)
    with open_store() as store, showing_progress():
        run_id = run_once(store, settings, config_path(config), checked(store, settings, request))
        comparison = read_comparison(store, run_id)
    if json:
        print_json(as_json(comparison))
    elif markdown:
        print(as_markdown(comparison))
    else:
        print_comparison(comparison, stdout)
    raise typer.Exit(comparison.exit_status)
