"""The `raiden-perf` command: finds the subcommand, and turns errors into one line and a status."""

import gc
import importlib
import io
import itertools
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NamedTuple

import typer

import raiden_perf
from raiden_perf.cli.common import stderr
from raiden_perf.errors import ExitStatus, RaidenPerfError, UsageError, suggest
from raiden_perf.model.user_files import MAX_DIGITS, TOO_MANY_DIGITS

PROGRAM = "raiden-perf"
#: A message may quote input of any length. Its start names the input, and its end the remedy.
_MAX_MESSAGE_CHARS = 4000
_LONG_NUMBER = re.compile(rf"(?:\d_?){{{MAX_DIGITS + 1}}}")


class Command(NamedTuple):
    #: `module:name` within this package. Only the command that runs is imported, which keeps
    #: the start quick and lets `bench` work on a worker that has neither Airflow nor SQL.
    target: str
    summary: str


COMMANDS = {
    "nightly": Command("nightly:nightly", "Run the nightly DAG once, with no daemon."),
    "up": Command("up:up", "Run Airflow's scheduler and UI, with the DAGs on schedule."),
    "compare": Command("compare:compare", "Measure a new build against a known one."),
    "bisect": Command("bisect:bisect", "Find the commits or wheels that brought a loss."),
    "profiles": Command("profiles:profiles", "Show where a build's added time went."),
    "bench": Command("bench:app", "Run one benchmark, with no Airflow and no database."),
    "check": Command("check:check", "Judge what is stored."),
    "alerts": Command("alerts:app", "List, show, accept and mute alerts."),
    "backtest": Command("backtest:backtest", "Replay the detector over a history."),
    "report": Command("report:report", "Write the dashboard as one HTML file."),
    "logs": Command("logs:logs", "Print the logs of workers that went wrong."),
    "sql": Command("sql:sql", "Run a read-only query."),
    "import": Command("importing:import_files", "Store other tools' results."),
    "export": Command("export:export", "Write what is stored as CSV or JSONL."),
    "doctor": Command("doctor:doctor", "Check the database, the hosts and their link."),
    "watchdog": Command("watchdog:watchdog", "Clean up after runs that were abandoned."),
    "db": Command("db:app", "Upgrade, back up, move, prune, rename and retire."),
}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that has no `µ` is no reason to crash.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit) as error:
        # Typer and Rich turn a broken pipe into status 1, which would read as a regression.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        # The reader, such as `head`, has gone; Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = ExitStatus.FAILED
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Exception:
        # Python's own status for a crash is 1, which scripts would read as a regression.
        stderr.print(traceback.format_exc(), end="")
        status = ExitStatus.FAILED
    # Python would walk every object several times as it exits.
    gc.freeze()
    sys.exit(status)


def run(words: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        return _dispatch(words)
    except RaidenPerfError as error:
        return _complain(str(error), error.exit_status)
    except typer.TyperException as error:
        return _complain(error.format_message(), ExitStatus.USAGE)


def _dispatch(words: Sequence[str]) -> int:
    if not words or words[0] in ("--help", "-h"):
        print(_overview())
        return ExitStatus.OK if words else ExitStatus.USAGE
    if words[0] == "--version":
        print(f"{PROGRAM} {raiden_perf.__version__}")
        return ExitStatus.OK
    for before, word in itertools.pairwise(words):
        if _LONG_NUMBER.search(word):
            flag = word.partition("=")[0] if word.startswith("--") else before
            raise UsageError(f"{flag[:40]}: {TOO_MANY_DIGITS}")
    name = words[0]
    if name.startswith("-"):
        raise UsageError(f"a command comes before {name}; `{PROGRAM} --help` lists them")
    if name not in COMMANDS:
        raise UsageError(f"there is no command '{name}'; {suggest(name, COMMANDS)}")
    status = typer.main.get_command(_load(name)).main(
        _with_dashes(words),
        prog_name=PROGRAM,
        standalone_mode=False,
        help_option_names=["--help", "-h"],
    )
    return status if isinstance(status, int) else ExitStatus.OK


def _load(name: str) -> typer.Typer:
    module, attribute = COMMANDS[name].target.split(":")
    # Imports make many objects and no garbage.
    gc.disable()
    try:
        target = getattr(importlib.import_module(f"raiden_perf.cli.{module}"), attribute)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("raiden_perf"):
            raise
        raise UsageError(
            f"`{name}` needs the package {error.name}, which a worker's lean install leaves out; "
            "install raiden-perf with its dependencies"
        ) from None
    finally:
        gc.enable()
    app = typer.Typer(add_completion=False, rich_markup_mode=None, callback=lambda: None)
    if isinstance(target, typer.Typer):
        app.add_typer(target, name=name)
    else:
        app.command(name)(target)
    return app


def _with_dashes(words: Sequence[str]) -> list[str]:
    """Flags take `_` for `-`, as upstream's do. Values are left as they are."""
    end = words.index("--") if "--" in words else len(words)
    changed = []
    for word in words[:end]:
        flag, equals, value = word.partition("=")
        is_flag = flag.startswith("--") and flag[2:].replace("-", "_").isidentifier()
        changed.append(flag.replace("_", "-") + equals + value if is_flag else word)
    return [*changed, *words[end:]]


def _overview() -> str:
    commands = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    return "\n".join(
        [
            f"Usage: {PROGRAM} COMMAND [--help] ...",
            "",
            "Nightly performance testing of KV-cache transfer.",
            "",
            *commands,
            "",
            "Exit status: 0 fine, 1 regression, 2 bad usage or input, 3 failed or incomplete.",
        ]
    )


def _complain(message: str, status: ExitStatus) -> int:
    # A group given no subcommand "fails" with its help, which keeps its lines.
    is_help = message.startswith("Usage:")
    if len(message) > _MAX_MESSAGE_CHARS:
        message = f"{message[: _MAX_MESSAGE_CHARS // 2]} ... {message[-_MAX_MESSAGE_CHARS // 2 :]}"
    stderr.print(message if is_help else f"error: {' '.join(message.splitlines())}")
    return status
