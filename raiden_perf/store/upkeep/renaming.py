"""Giving series other names. Their rows keep their ids, and so their verdicts and decisions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from raiden_perf.errors import UsageError
from raiden_perf.model.series import SeriesKey
from raiden_perf.store.statements import insert_new, upsert
from raiden_perf.store.tables.judgement import detector_states
from raiden_perf.store.tables.operations import bisections, pool_states
from raiden_perf.store.tables.telemetry import (
    SLOT_FIELDS,
    former_names,
    measurements,
    planned_slots,
    series,
)
from raiden_perf.store.upkeep.relations import all_tables, references_to


@dataclass
class Renamed:
    #: The new name of each old one.
    names: dict[str, str] = field(default_factory=dict)
    #: The ids of those that took in another series, and must be judged afresh.
    merged: set[int] = field(default_factory=set)


def series_keys(connection: sa.Connection) -> dict[int, SeriesKey]:
    fields = tuple(SeriesKey.model_fields)
    rows = connection.execute(sa.select(series.c.id, *series.c[fields]).order_by(series.c.id))
    return {key: SeriesKey(**dict(zip(fields, parts, strict=True))) for key, *parts in rows}


def is_only_imported(connection: sa.Connection, series_id: int) -> bool:
    own = sa.exists().where(measurements.c.series_id == series_id, measurements.c.kind != "import")
    return not connection.scalar(sa.select(own))


def rename_series(
    connection: sa.Connection, changes: Mapping[int, tuple[SeriesKey, SeriesKey]], *, merge: bool
) -> Renamed:
    """`changes` has the old and the new key of each series."""
    renamed = Renamed()
    for series_id, (old, new) in changes.items():
        if old.slot != new.slot:
            _rename_plans(connection, series_id, old, new)
        if other_id := connection.scalar(sa.select(series.c.id).filter_by(name=new.name)):
            if not merge:
                raise UsageError(
                    f"the series '{new.name}' exists already; --merge joins the two histories"
                )
            _merge(connection, series_id, other_id, f"'{old.name}' and '{new.name}'")
            renamed.merged.add(series_id)
        own = series.update().where(series.c.id == series_id)
        connection.execute(own.values(name=new.name, **new.model_dump()))
        connection.execute(former_names.delete().filter_by(name=new.name))
        upsert(connection, former_names, [{"name": old.name, "series_id": series_id}])
        renamed.names[old.name] = new.name
    # A bisection that broke off goes on from its steps, which name the series.
    for key, steps in connection.execute(sa.select(*bisections.c["id", "steps"])).all():
        changed = _with_names(steps, renamed.names)
        connection.execute(bisections.update().filter_by(id=key).values(steps=changed))
    return renamed


def _with_names(data: Any, names: Mapping[str, str]) -> Any:
    if isinstance(data, dict):
        return {names.get(key, key): _with_names(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_names(each, names) for each in data]
    return names.get(data, data)


def pools_in_use(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.union(*(sa.select(t.c.pool) for t in _with_a_pool()))))


def rename_pool(connection: sa.Connection, old: str, new: str) -> None:
    """In every table but `series`."""
    # It is written anew from the rest.
    connection.execute(pool_states.delete().filter_by(pool=new))
    for table in _with_a_pool():
        if table is not series:
            try:
                connection.execute(table.update().filter_by(pool=old).values(pool=new))
            except sa.exc.IntegrityError:
                raise UsageError(
                    f"a run used both '{old}' and '{new}', so they are two pools, not two names"
                ) from None


def rename_pool_of_series(connection: sa.Connection, series_id: int, pool: str) -> None:
    """In the rows that are about one series alone."""
    for key in references_to(series):
        if "pool" in (table := key.parent.table).c:
            connection.execute(table.update().where(key.parent == series_id).values(pool=pool))


def _with_a_pool() -> Iterable[sa.Table]:
    return (table for table in all_tables() if "pool" in table.c)


def _rename_plans(
    connection: sa.Connection, series_id: int, old: SeriesKey, new: SeriesKey
) -> None:
    """A planned slot that no longer matched its result would make a past night incomplete."""

    def has_result(key: sa.ColumnElement[bool]) -> sa.Exists:
        own = sa.exists().where(measurements.c.run_id == planned_slots.c.run_id)
        return own.where(measurements.c.series_id == series.c.id, key)

    slot = {name: getattr(old, name) for name in ("pool", *SLOT_FIELDS)}
    of_slot = sa.and_(*(series.c[name] == value for name, value in slot.items()))
    # The slot's nights on other hardware are another series, which keeps its plans.
    own = [planned_slots.c[name] == value for name, value in slot.items()]
    own.append(has_result(series.c.id == series_id) | ~has_result(of_slot))
    run_ids = connection.scalars(sa.select(planned_slots.c.run_id).where(*own)).all()
    connection.execute(planned_slots.delete().where(*own))
    plan = {"pool": old.pool, **new.slot.model_dump()}
    insert_new(connection, planned_slots, [{"run_id": run_id, **plan} for run_id in run_ids])


def _merge(connection: sa.Connection, kept_id: int, other_id: int, both_names: str) -> None:
    both = (kept_id, other_id)
    has_value = sa.exists().where(measurements.c.series_id == series.c.id)
    units = sa.select(*series.c["unit", "better"]).where(series.c.id.in_(both))
    units = units.where(has_value.where(measurements.c.status == "ok")).distinct()
    if len(found := connection.execute(units).all()) > 1:
        raise UsageError(f"{both_names} differ in their unit or direction, so cannot be merged")
    connection.execute(detector_states.delete().where(detector_states.c.series_id.in_(both)))
    for key in references_to(series):
        moved = key.parent.table.update().where(key.parent == other_id)
        try:
            connection.execute(moved.values({key.parent: kept_id}))
        except sa.exc.IntegrityError:
            raise UsageError(
                f"a run measured both {both_names}, so they cannot be merged"
            ) from None
    connection.execute(series.delete().filter_by(id=other_id))
    for row in found:
        connection.execute(series.update().filter_by(id=kept_id).values(row._asdict()))
