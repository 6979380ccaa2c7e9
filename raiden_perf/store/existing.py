"""Opening a database that must be there already."""

import sqlalchemy as sa

from raiden_perf.store.database import URL_VARIABLE, Store, StoreError
from raiden_perf.store.schema import VERSION_TABLE, open_store


def open_existing_store() -> Store:
    """For readers to whom a new, empty database would say that all is well."""
    with Store() as store:
        require_existing(store)
    return open_store()


def require_existing(store: Store) -> None:
    if not _exists(store):
        raise StoreError(
            f"there is no database at {store.name}; set ${URL_VARIABLE} and $RAIDEN_PERF_HOME "
            "as the nights have them or, in a new deployment, run `raiden-perf db upgrade`"
        )


def _exists(store: Store) -> bool:
    if store.path and not store.path.is_file():
        return False
    with store.read() as connection:
        return sa.inspect(connection).has_table(VERSION_TABLE)
