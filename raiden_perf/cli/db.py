"""`raiden-perf db`."""

import typer

from raiden_perf.cli.common import stdout
from raiden_perf.store import Store, schema

app = typer.Typer(help="Look after the database.", no_args_is_help=True)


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
