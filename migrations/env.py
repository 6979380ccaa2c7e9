"""Alembic's entry point. `raiden_perf.store.schema` supplies the connection and its transaction."""

from alembic import context

from raiden_perf.store.schema import VERSION_TABLE
from raiden_perf.store.tables.base import metadata

context.configure(
    connection=context.config.attributes["connection"],
    # Constraints take their names from the metadata's convention.
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
