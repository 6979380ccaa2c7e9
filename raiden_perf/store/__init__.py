"""The telemetry database: the same code on SQLite and PostgreSQL.

`open_store` gives transactions. Each other module is a set of functions that take a connection.
"""

from raiden_perf.store.database import Store, StoreError, StoreMissingError, StoreUnreachableError
from raiden_perf.store.schema import open_store

__all__ = ["Store", "StoreError", "StoreMissingError", "StoreUnreachableError", "open_store"]
