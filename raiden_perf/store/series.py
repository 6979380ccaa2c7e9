"""Finding series by their names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import sqlalchemy as sa

from raiden_perf.errors import UsageError
from raiden_perf.store.tables.telemetry import series


def matching_series(
    connection: sa.Connection, patterns: Sequence[str], pool: str | None = None
) -> dict[str, int]:
    """The names and ids of those that match a glob. Each glob must match; with none, all do."""
    query = sa.select(series.c.name, series.c.id).order_by(series.c.name)
    known = dict(connection.execute(query if pool is None else query.filter_by(pool=pool)).all())
    found = {} if patterns else known
    for pattern in patterns:
        # A name may hold brackets or a star, and then means itself alone.
        own = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not own:
            where = "" if pool is None else f" of the pool '{pool}'"
            raise UsageError(
                f"no series{where} matches '{pattern}'; give a whole name from the view "
                "v_measurements, or a glob such as 'h2h/*'"
            )
        found |= {name: known[name] for name in own}
    return found
