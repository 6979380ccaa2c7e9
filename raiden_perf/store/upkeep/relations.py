"""What the tables' definitions say about each other."""

import importlib
import pkgutil

import sqlalchemy as sa

from raiden_perf.store import tables
from raiden_perf.store.tables.base import metadata


def all_tables() -> list[sa.Table]:
    """Each comes after those that it refers to."""
    for module in pkgutil.iter_modules(tables.__path__, f"{tables.__name__}."):
        importlib.import_module(module.name)
    return metadata.sorted_tables


def references_to(table: sa.Table) -> list[sa.ForeignKey]:
    return [key for each in all_tables() for key in each.foreign_keys if key.references(table)]


def delete_with_dependants(
    connection: sa.Connection, table: sa.Table, condition: sa.ColumnElement[bool]
) -> int:
    """Delete rows, and those that cannot stand without them. Other references become NULL."""
    for key in references_to(table):
        refers = key.parent.in_(sa.select(key.column).where(condition))
        if key.parent.nullable:
            connection.execute(key.parent.table.update().where(refers).values({key.parent: None}))
        else:
            delete_with_dependants(connection, key.parent.table, refers)
    return connection.execute(table.delete().where(condition)).rowcount
