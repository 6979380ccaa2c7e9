"""`raiden-perf doctor`."""

from typing import Annotated

import typer

from raiden_perf.airflow.processes import interruptible
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json, stdout
from raiden_perf.cli.running import showing_progress
from raiden_perf.errors import ExitStatus
from raiden_perf.model.config import load_config
from raiden_perf.model.jobs import Finding
from raiden_perf.operations.doctor import (
    check_database,
    check_notifications,
    check_pool,
)

_STYLES = {"ok": "", "warning": "yellow", "error": "bold red"}


def doctor(
    pool: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this pool, even if its hosts must be created."),
    ] = None,
    json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check the database, and run a night's preflight on each pool's hosts."""
    settings = load_config(config)
    pools = settings.select_pools(pool)
    database, deployment = check_database()
    findings = [("", "", finding) for finding in (database, *check_notifications(settings))]
    with interruptible(), showing_progress():
        for name, chosen in pools.items():
            if pool or not chosen.is_billed:
                findings += [(name, *found) for found in check_pool(settings, name, deployment)]
            else:
                findings.append((name, "", _not_checked(name)))
    if json:
        print_json([{"pool": name, "role": role, **dict(found)} for name, role, found in findings])
    else:
        for name, role, found in findings:
            subject = " ".join(filter(None, (name, role, found.check)))
            text = f"{found.level:<8}{subject}: {found.message}"
            advice = f"\n{'':8}{found.advice}" if found.advice else ""
            stdout.print(text + advice, style=_STYLES[found.level], soft_wrap=True)
    has_error = any(found.level == "error" for _, _, found in findings)
    raise typer.Exit(ExitStatus.FAILED if has_error else ExitStatus.OK)


def _not_checked(pool: str) -> Finding:
    return Finding(
        check="hosts",
        level="warning",
        message="not checked, since they would have to be created",
        advice=f"`raiden-perf doctor --pool {pool}` creates them, checks them and deletes them",
    )
