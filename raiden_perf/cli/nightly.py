"""`raiden-perf nightly`."""

from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Annotated

import typer

from raiden_perf.airflow.once import run_once
from raiden_perf.builds.resolving import package_at
from raiden_perf.builds.sources import BUILD_FORMS
from raiden_perf.cli.bench_output import plan_table
from raiden_perf.cli.common import ConfigOption, stderr, stdout
from raiden_perf.cli.running import (
    FilterOption,
    PoolOption,
    SuiteOption,
    checked,
    from_here,
    showing_progress,
)
from raiden_perf.clock import now
from raiden_perf.errors import RunError
from raiden_perf.model.config import LoadedConfig, config_path, load_config
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline.allowing import allowed_source
from raiden_perf.pipeline.closing import conclude
from raiden_perf.pipeline.context import run_dir
from raiden_perf.pipeline.estimating import Estimate, estimate_night, require_within_cap
from raiden_perf.pipeline.hosts import name_lease
from raiden_perf.pipeline.planning import cases_of, keys_replaced, sources_of
from raiden_perf.pipeline.publishing import noting_loss
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import Lease
from raiden_perf.report.dashboard import default_path
from raiden_perf.report.terminal import print_run
from raiden_perf.store import Store, StoreError, open_store
from raiden_perf.store.database import StoreMissingError
from raiden_perf.store.schema import open_if_current


def nightly(
    suite: SuiteOption = None,
    pool: PoolOption = None,
    build: Annotated[
        str | None,
        typer.Option(metavar="ID", help=f"{BUILD_FORMS}. Any other word labels what is installed."),
    ] = None,
    filters: FilterOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be created and run, and its cost.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Run the raiden_nightly DAG once: lease, measure, store, judge, release."""
    settings = load_config(config)
    request = NightlyRequest(suite=suite, pool=pool, build=build, filter=filters and tuple(filters))
    request = from_here(request)
    if dry_run:
        with _history() as history:
            _show_plan(settings, request, history)
        return
    started_at = now()
    with noting_loss(pool), open_store() as store, showing_progress():
        request = checked(store, settings, request)
        with noting_loss(pool, RunError):
            run_id = run_once(store, settings, config_path(config), request)
        outcome = conclude(store, run_id)
        print_run(store, run_id, stdout)
    dashboard = default_path()
    if dashboard.exists() and dashboard.stat().st_mtime >= started_at.timestamp():
        print(f"Dashboard: {dashboard}")
    else:
        print(f"The dashboard was not written; see the logs in {run_dir(run_id)}")
    raise typer.Exit(outcome.status)


def _history() -> AbstractContextManager[Store | None]:
    """The database, if it can be read as it is: a dry run neither makes nor upgrades one."""
    try:
        return open_if_current()
    except StoreMissingError:
        return nullcontext()
    except StoreError as error:
        stderr.print(f"warning: no estimate can come from the history: {error}")
        return nullcontext()


def _show_plan(config: LoadedConfig, request: NightlyRequest, history: Store | None) -> None:
    estimates = {}
    for name, pool in config.select_pools(request.pool).items():
        cases = cases_of(config, name, request)
        sources = sources_of(pool, cases)
        if request.build:
            named = allowed_source(config, request.build)
            package = package_at(named, config.builds) if pool.builds else ""
            sources |= dict.fromkeys(keys_replaced(config, name, cases, package), request.build)
        build = ", ".join(
            f"{allowed_source(config, text) if text else 'installed'}{key and f' for {key}'}"
            for key, text in sources.items()
        )
        expires_at = now() + timedelta(seconds=pool.lease_s)
        lease = Lease(name_lease("dry-run", name), "OWNER", expires_at, members=pool.members)
        print(f"Pool {name} ({pool.provider}), build {build}, for up to {pool.lease_s:g} s:")
        for line in open_provider(pool).plan(lease):
            print(f"  {line}")
        stdout.print(plan_table(cases))
        estimates[name] = estimate_night(history, name, pool, cases)
        print(f"Estimate: {estimates[name]}")
        if pool.confirm_budget_s:
            reruns = Estimate(pool.confirm_budget_s, pool.chips, "if a figure is suspect")
            print(f"Reruns add up to {reruns}")
    for name, estimate in estimates.items():
        require_within_cap(name, config.pools[name], estimate)
