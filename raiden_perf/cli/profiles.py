"""`raiden-perf profiles`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from raiden_perf.cli.common import JsonOption, print_json
from raiden_perf.cli.output_files import require_safe_output, write_output
from raiden_perf.errors import UsageError
from raiden_perf.pipeline.context import run_dir
from raiden_perf.report.flame_graph import render_flame_graphs
from raiden_perf.report.profiles import BuildProfiles, as_json, as_text, read_profiles
from raiden_perf.store import open_store


def profiles(
    run: Annotated[str, typer.Argument(help="A build check with --profile, or a bisection.")],
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="For the flame graphs; else in the run's folder."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Print the frames that took a build's added time, and write the flame graphs."""
    if out := out and out.expanduser().absolute():
        require_safe_output(out)
    with open_store(create=False) as store, store.read() as connection:
        found = read_profiles(connection, run)
    if not found:
        raise UsageError(f"no run '{run}' has profiles; `raiden-perf compare --profile` makes them")
    graphs = save_flame_graphs(run, found, out)
    if json:
        print_json({"profiles": as_json(found), "flame_graphs": graphs})
    else:
        print(*as_text(found), f"Flame graphs: {graphs}", sep="\n")


def save_flame_graphs(run_id: str, found: Sequence[BuildProfiles], out: Path | None = None) -> Path:
    path = out or run_dir(run_id) / "profiles.html"
    write_output(path, render_flame_graphs(run_id, found))
    return path
