"""`raiden-perf alerts`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from raiden_perf.analysis import triage
from raiden_perf.analysis.details import alert_details
from raiden_perf.cli import alert_output
from raiden_perf.cli.columns import print_columns, printable
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json
from raiden_perf.errors import UsageError
from raiden_perf.model.config import load_config
from raiden_perf.model.limits import Limits
from raiden_perf.model.spans import parse_span
from raiden_perf.pipeline.publishing import config_or_defaults, publish
from raiden_perf.store import Store, open_store
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.triage import read_decisions

app = typer.Typer(rich_markup_mode=None)

AlertArgument = Annotated[int, typer.Argument(metavar="ALERT")]
AllOption = Annotated[bool, typer.Option("--all", help="Closed alerts too.")]
ReasonOption = Annotated[str, typer.Option(help="Why, for whoever reads the log later.")]
IncidentOption = Annotated[
    bool, typer.Option("--incident", help="The number is an incident's: act on its open alerts.")
]


@app.callback(invoke_without_command=True)
def alerts(context: typer.Context, every: AllOption = False, json: JsonOption = False) -> None:
    """List and triage alerts. With no command, list them."""
    if context.invoked_subcommand is None:
        list_alerts(every, json)
    elif every or json:
        raise UsageError(f"flags come after the command `{context.invoked_subcommand}`")


@app.command("list")
def list_alerts(every: AllOption = False, json: JsonOption = False) -> None:
    """The open alerts, by incident."""
    with open_store() as store, store.read() as connection:
        known = read_alerts(connection)
    found = [alert for alert in known if every or alert.state == "open"]
    if json:
        print_json([alert_output.alert_as_json(alert) for alert in found])
    elif found:
        alert_output.print_alerts(found)
    elif known:
        print(f"No alert is open. `raiden-perf alerts --all` lists the {len(known)} that closed.")
    else:
        print("There are no alerts. After an import, `raiden-perf check` judges it.")


@app.command()
def show(number: AlertArgument, json: JsonOption = False) -> None:
    """An alert's builds, cause and hop, what else changed, and how to reproduce it."""
    with open_store() as store, store.read() as connection:
        details = alert_details(
            connection, triage.find_alerts(connection, number, incident=False)[0]
        )
    if json:
        print_json(alert_output.details_as_json(details))
    else:
        alert_output.print_details(details)


@app.command()
def accept(
    number: AlertArgument,
    reason: ReasonOption,
    incident: IncidentOption = False,
    config: ConfigOption = None,
) -> None:
    """Close an alert, and take its series' present level as the new baseline."""
    with _deciding(config) as (store, limits):
        _confirm("Accepted", triage.accept(store, limits, number, reason, incident=incident))


@app.command()
def mute(
    number: AlertArgument,
    span: Annotated[str, typer.Option("--for", metavar="12h|7d|2w", help="How long.")],
    reason: ReasonOption,
    incident: IncidentOption = False,
    config: ConfigOption = None,
) -> None:
    """Keep an alert from failing nights for a while. It stays open."""
    until = datetime.now(UTC) + parse_span("--for", span)
    # An alert can be muted while the configuration has a mistake.
    settings = load_config(config) if config else config_or_defaults()
    with open_store() as store:
        decisions = triage.mute(store, number, until, reason, incident=incident)
        publish(store, settings, dashboard=True)
    _confirm(f"Muted until {alert_output.when(until)}", decisions)


@app.command()
def exclude(
    run_id: Annotated[str, typer.Argument(metavar="RUN")],
    reason: ReasonOption,
    config: ConfigOption = None,
) -> None:
    """Judge every series as if a bad run had never been. Its measurements stay stored."""
    with _deciding(config) as (store, limits):
        _confirm(f"Excluded {printable(run_id)}", [triage.exclude(store, limits, run_id, reason)])


@app.command("accept-series")
def accept_series(
    run_id: Annotated[str, typer.Argument(metavar="RUN")],
    reason: ReasonOption,
    keep_old: Annotated[
        bool, typer.Option("--keep-old", help="The former link or hardware stays accepted too.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Accept that a night's results moved to another link or hardware, or that imports ended."""
    with _deciding(config) as (store, _):
        decision = triage.accept_series(store, run_id, reason, keep_old=keep_old)
        _confirm(f"Accepted the series of {printable(run_id)}", [decision])


@app.command()
def undo(
    numbers: Annotated[list[int], typer.Argument(metavar="DECISION...")],
    reason: ReasonOption,
    config: ConfigOption = None,
) -> None:
    """Take back decisions."""
    with _deciding(config) as (store, limits):
        triage.undo(store, limits, numbers, reason)
    print(f"Undid decision{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}.")


@app.command()
def log(json: JsonOption = False) -> None:
    """Every decision, with who made it, when and why."""
    with open_store() as store, store.read() as connection:
        decisions = read_decisions(connection)
    if json:
        print_json([dataclasses.asdict(decision) for decision in decisions])
    else:
        headings = ("decision", "when", "who", "what", "why", "")
        print_columns(headings, [alert_output.decision_cells(each) for each in decisions])


@contextlib.contextmanager
def _deciding(config_file: Path | None) -> Iterator[tuple[Store, Limits]]:
    config = load_config(config_file)
    with open_store() as store:
        yield store, config.limits
        publish(store, config, dashboard=True)


def _confirm(done: str, decisions: list[int]) -> None:
    numbers = ", ".join(map(str, decisions))
    plural = "s" if len(decisions) > 1 else ""
    print(f"{done}: decision{plural} {numbers}. `raiden-perf alerts undo` takes a decision back.")
