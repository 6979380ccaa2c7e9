"""`raiden-perf db`."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from raiden_perf.analysis.triage import checked_reason
from raiden_perf.cli.columns import print_columns, printable
from raiden_perf.cli.common import ConfigOption, JsonOption, print_json, stdout
from raiden_perf.cli.output_files import require_safe_output
from raiden_perf.errors import UsageError
from raiden_perf.model.config import Config, load_config
from raiden_perf.model.spans import parse_span
from raiden_perf.model.words import minute
from raiden_perf.operations.upkeep import Upkeep
from raiden_perf.pipeline.publishing import publish
from raiden_perf.store import Store, open_store, schema
from raiden_perf.store.database import URL_VARIABLE
from raiden_perf.store.existing import require_existing
from raiden_perf.store.upkeep.deleting import stored_imports
from raiden_perf.store.upkeep.log import Entry, read_entries

app = typer.Typer(help="Look after the database.", no_args_is_help=True, rich_markup_mode=None)
rename = typer.Typer(help="Rename, and keep the history.", no_args_is_help=True)
app.add_typer(rename, name="rename")

Old = Annotated[str, typer.Argument(metavar="OLD")]
New = Annotated[str, typer.Argument(metavar="NEW")]
Reason = Annotated[str, typer.Option(help="Why, for whoever reads the log later.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would do; change nothing.")]
Merge = Annotated[bool, typer.Option("--merge", help="Join a history that NEW has already.")]
PoolOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only in this pool.")]


@app.command()
def upgrade() -> None:
    """Create the database or bring it up to this release. An SQLite file is backed up first."""
    with Store() as store:
        done = schema.upgrade(store)
    if done.old_revision is None:
        message = f"Created {store.name} with schema {done.new_revision}."
    elif done.old_revision == done.new_revision:
        message = f"{store.name} is up to date, with schema {done.new_revision}."
    else:
        message = f"Upgraded {store.name} from schema {done.old_revision} to {done.new_revision}."
    stdout.print(message, soft_wrap=True)
    if done.backup:
        stdout.print(f"The old file is kept as {done.backup}.", soft_wrap=True)


@rename.command("pool")
def rename_pool(
    old: Old,
    new: New,
    merge: Merge = False,
    reason: Reason = "",
    dry_run: DryRun = False,
    config: ConfigOption = None,
) -> None:
    """A pool, in all its runs and series. '' is the pool of imports that named none."""
    with _upkeep(config, reason, dry_run) as upkeep:
        _report(upkeep.rename_pool(old, new, merge=merge), dry_run)


@rename.command("case")
def rename_case(
    old: Old,
    new: New,
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one's.")] = None,
    pool: PoolOption = None,
    merge: Merge = False,
    reason: Reason = "",
    dry_run: DryRun = False,
    config: ConfigOption = None,
) -> None:
    """A case, in all its series."""
    with _upkeep(config, reason, dry_run) as upkeep:
        _report(upkeep.rename_case(old, new, benchmark, pool, merge=merge), dry_run)


@rename.command("series")
def rename_series(
    old: Old,
    new: New,
    merge: Merge = False,
    reason: Reason = "",
    dry_run: DryRun = False,
    config: ConfigOption = None,
) -> None:
    """One series, by its whole name: its metric, hardware or any other part."""
    with _upkeep(config, reason, dry_run) as upkeep:
        _report(upkeep.rename_series(old, new, merge=merge), dry_run)


@app.command()
def retire(
    series: Annotated[list[str] | None, typer.Argument(help="Names or globs.")] = None,
    pool: PoolOption = None,
    undo: Annotated[bool, typer.Option("--undo", help="Expect them again.")] = False,
    reason: Reason = "",
    dry_run: DryRun = False,
    config: ConfigOption = None,
) -> None:
    """Stop expecting series, and close their alerts. Their history stays."""
    if not series and pool is None:
        raise UsageError("name the series to retire, or their --pool")
    with _upkeep(config, _required(reason, dry_run), dry_run) as upkeep:
        _report(upkeep.retire(series or (), pool, undo=undo), dry_run)


@app.command()
def imports(json: JsonOption = False) -> None:
    """The imported files, each with the number that delete-import takes."""
    with open_store(create=False) as store, store.read() as connection:
        found = stored_imports(connection)
    if json:
        print_json([asdict(each) for each in found])
        return
    rows = (
        [
            *(str(each.id), minute(each.imported_at), str(each.series), str(each.measurements)),
            *(f"{each.first_at:%Y-%m-%d}", f"{each.last_at:%Y-%m-%d}", each.file),
        ]
        for each in found
    )
    print_columns(("import", "when", "series", "values", "from", "to", "file"), rows)


@app.command("delete-import")
def delete_import(
    number: Annotated[int | None, typer.Argument(metavar="[IMPORT]")] = None,
    series: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only in these series.")
    ] = None,
    pool: PoolOption = None,
    reason: Reason = "",
    dry_run: DryRun = False,
    config: ConfigOption = None,
) -> None:
    """Delete the values that a file brought; without a number, those of any file."""
    if number is None and not series and pool is None:
        raise UsageError(
            "give an import's number from `raiden-perf db imports`, --series or --pool"
        )
    with _upkeep(config, _required(reason, dry_run), dry_run) as upkeep:
        _report(upkeep.delete_import(number, series or (), pool), dry_run)


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="90d|12w", help="The age of a run's end.")],
    reason: Reason = "",
    dry_run: DryRun = False,
    config: ConfigOption = None,
) -> None:
    """Delete old runs' raw samples and logs. Values, summaries and verdicts stay."""
    age = parse_span("--older-than", older_than)
    with _upkeep(config, reason, dry_run) as upkeep:
        _report(upkeep.prune(age), dry_run)


@app.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE")], reason: Reason = "") -> None:
    """Copy everything to a new SQLite file, from either kind of database. Nights may run."""
    path = file.expanduser().absolute()
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} exists already; a backup goes to a new file")
    require_safe_output(path, flag="FILE")
    # Not `open_store`: a database of an older release is backed up as it is.
    with Store() as store:
        require_existing(store)
        _report(Upkeep(store, Config(), reason).back_up(path), dry_run=False)


@app.command()
def move(
    url: Annotated[str, typer.Argument(metavar="URL", help="Of an empty database.")],
    reason: Reason = "",
    dry_run: DryRun = False,
) -> None:
    """Copy everything to another database, as from SQLite to PostgreSQL. The old one stays."""
    if not url.strip():
        raise UsageError("the URL is empty")
    try:
        target = Store(url)
    except UsageError as error:
        raise UsageError(str(error).replace(f"${URL_VARIABLE}", "the URL")) from None
    with target, open_store(create=False) as store:
        _report(Upkeep(store, Config(), reason, dry_run).move(target), dry_run)
    if not dry_run:
        print(f"Set ${URL_VARIABLE} to the new database everywhere, before the next night.")


@app.command()
def log(json: JsonOption = False) -> None:
    """What was renamed, retired, deleted, pruned, backed up or moved: by whom, when and why."""
    with open_store(create=False) as store, store.read() as connection:
        entries = read_entries(connection)
    if json:
        print_json([asdict(entry) for entry in entries])
        return
    rows = (
        [minute(e.created_at), e.author, f"{e.action} {e.subject}", _counts(e), e.reason]
        for e in entries
    )
    print_columns(("when", "who", "what", "how much", "why"), rows)


@contextlib.contextmanager
def _upkeep(config_file: Path | None, reason: str, dry_run: bool) -> Iterator[Upkeep]:
    config = load_config(config_file)
    with open_store(create=False) as store:
        yield Upkeep(store, config, reason, dry_run)
        if not dry_run:
            publish(store, config, dashboard=True)


def _required(reason: str, dry_run: bool) -> str:
    return reason if dry_run else checked_reason(reason)


def _counts(entry: Entry) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in entry.counts.items())


def _report(entry: Entry, dry_run: bool) -> None:
    print(printable(f"{entry.action} {entry.subject}"))
    for line in (_counts(entry), *entry.notes):
        print(printable(f"  {line}"))
    print("Nothing was changed." if dry_run else "Done. `raiden-perf db log` has the record.")
