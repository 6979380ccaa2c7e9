"""`raiden-perf compare`."""

from pathlib import Path
from typing import Annotated

import typer

from raiden_perf.airflow.once import run_once
from raiden_perf.builds.sources import BUILD_FORMS
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json, stdout
from raiden_perf.cli.output_files import require_safe_output
from raiden_perf.cli.profiles import save_flame_graphs
from raiden_perf.cli.running import (
    FilterOption,
    PoolOption,
    SuiteOption,
    checked,
    from_here,
    showing_progress,
)
from raiden_perf.errors import ExitStatus, UsageError
from raiden_perf.files import write_atomically
from raiden_perf.model.base import parse
from raiden_perf.model.config import config_path, load_config
from raiden_perf.model.requests import (
    DEFAULT_COMPARE_BUDGET_S,
    DEFAULT_TOLERANCE_PCT,
    BuildCheckRequest,
)
from raiden_perf.report.comparison import (
    BuildComparison,
    as_json,
    as_markdown,
    print_comparison,
    read_comparison,
)
from raiden_perf.report.junit import as_junit
from raiden_perf.store import open_store

_UNFINISHED = "the build check did not finish"


def compare(
    build: Annotated[str, typer.Option(metavar="NEW", help=f"{BUILD_FORMS}.")],
    against: Annotated[
        str | None, typer.Option(metavar="OLD", help="By default the last good night's build.")
    ] = None,
    suite: SuiteOption = None,
    pool: PoolOption = None,
    filters: FilterOption = None,
    budget_s: Annotated[
        float, typer.Option(help="When the rounds end. A case that is not settled gets six.")
    ] = DEFAULT_COMPARE_BUDGET_S,
    require_conclusive: Annotated[
        bool,
        typer.Option(
            "--require-conclusive",
            help="Status 3 unless every series excludes a loss of --tolerance-pct.",
        ),
    ] = False,
    tolerance_pct: Annotated[
        float, typer.Option(help="The loss of speed to exclude.")
    ] = DEFAULT_TOLERANCE_PCT,
    profile: Annotated[
        bool, typer.Option("--profile", help="Then show where the added time went.")
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JUnit XML there too.")
    ] = None,
    json: JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    config: ConfigOption = None,
) -> None:
    """Run the raiden_build_check DAG once: two builds in turns, on the same hosts."""
    if json and markdown:
        raise UsageError("give --json or --markdown, not both")
    if junit:
        require_safe_output(junit, config, flag="--junit")
        # An earlier check's file must not pass for that of one that ends early.
        _write_junit(
            junit, BuildComparison("", ExitStatus.FAILED, _UNFINISHED, [], has_failed=True)
        )
    settings = load_config(config)
    flags = {
        "suite": suite,
        "pool": pool,
        "filter": filters,
        "budget_s": budget_s,
        "profile": profile,
    }
    gate = {"require_conclusive": require_conclusive, "tolerance_pct": tolerance_pct}
    request: BuildCheckRequest = parse(
        BuildCheckRequest, {"build": build, "against": against, **flags, **gate}, "compare"
    )
    request = from_here(request)
    with open_store() as store, showing_progress():
        run_id = run_once(store, settings, config_path(config), checked(store, settings, request))
        comparison = read_comparison(store, run_id)
    graphs = save_flame_graphs(run_id, comparison.profiles) if comparison.profiles else None
    if json:
        print_json(as_json(comparison) | {"flame_graphs": graphs})
    elif markdown:
        print(as_markdown(comparison))
    else:
        if graphs:
            print(f"Flame graphs: {graphs}")
        print_comparison(comparison, stdout)
    if junit:
        _write_junit(junit, comparison)
    raise typer.Exit(comparison.exit_status)


def _write_junit(path: Path, comparison: BuildComparison) -> None:
    try:
        write_atomically(path, as_junit(comparison))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
