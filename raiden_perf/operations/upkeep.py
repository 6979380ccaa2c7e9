"""Looking after the history. Each action is recorded, and can be tried first."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from raiden_perf import clock
from raiden_perf.analysis.nights import judge_afresh
from raiden_perf.analysis.triage import current_user
from raiden_perf.errors import RunError, UsageError, suggest
from raiden_perf.importers.source import MAX_NAME_BYTES
from raiden_perf.model.config import Config
from raiden_perf.model.series import SeriesKey
from raiden_perf.model.words import counted, minute
from raiden_perf.pipeline.context import run_dir
from raiden_perf.store import Store
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.operations import LeaseRecord
from raiden_perf.store.retirement import retired_series, set_retired
from raiden_perf.store.runs import unfinished_runs
from raiden_perf.store.series import matching_series
from raiden_perf.store.upkeep import copying, deleting, renaming
from raiden_perf.store.upkeep.log import Entry, add_entry

_NAMES_SHOWN = 10
#: Gives a series its new key, or None to leave it.
_NewKey = Callable[[SeriesKey], SeriesKey | None]


@dataclass(frozen=True)
class Upkeep:
    """One request. A dry run does the same work in a transaction that it rolls back."""

    store: Store
    config: Config
    reason: str = ""
    dry_run: bool = False

    def rename_pool(self, old: str, new: str, *, merge: bool = False) -> Entry:
        with self._renaming(f"pool '{old}' to '{new}'", merge) as (connection, entry, rename):
            known = renaming.pools_in_use(connection) - {"*"}
            if old not in known:
                raise UsageError(f"there is no pool '{old}'; {suggest(old, known - {''})}")
            if new in ("", "*", old):
                raise UsageError(f"the pool cannot be renamed to '{new}'")
            if new in known and not merge:
                raise UsageError(f"the pool '{new}' exists already; --merge joins their histories")
            rename(lambda key: key.model_copy(update={"pool": new}) if key.pool == old else None)
            renaming.rename_pool(connection, old, new)
            if old in self.config.pools:
                entry.notes.append(
                    f"the configuration still has the pool '{old}'; rename it before the next night"
                )
        return entry

    def rename_case(
        self, old: str, new: str, benchmark: str | None, pool: str | None, *, merge: bool = False
    ) -> Entry:
        def is_chosen(key: SeriesKey) -> bool:
            return benchmark in (None, key.benchmark) and pool in (None, key.pool)

        with self._renaming(f"case '{old}' to '{new}'", merge) as (connection, entry, rename):
            keys = list(filter(is_chosen, renaming.series_keys(connection).values()))
            benchmarks = sorted({key.benchmark for key in keys if key.case_name == old})
            if not benchmarks:
                known = {key.case_name for key in keys}
                raise UsageError(f"there is no case '{old}'; {suggest(old, known)}")
            if len(benchmarks) > 1:
                raise UsageError(f"{' and '.join(benchmarks)} have that case; pass --benchmark")
            own = {key for key in keys if key.case_name == old}
            rename(lambda key: key.model_copy(update={"case_name": new}) if key in own else None)
        return entry

    def rename_series(self, old: str, new: str, *, merge: bool = False) -> Entry:
        new_key = SeriesKey.from_name(new)
        with self._renaming(f"series '{old}' to '{new}'", merge) as (connection, entry, rename):
            keys = renaming.series_keys(connection)
            series_id = next((number for number, key in keys.items() if key.name == old), None)
            if series_id is None:
                raise UsageError(f"there is no series '{old}'; the view v_measurements names them")
            if keys[series_id].pool != new_key.pool:
                if not renaming.is_only_imported(connection, series_id):
                    raise UsageError("a night's series stays in its pool; use `db rename pool`")
                renaming.rename_pool_of_series(connection, series_id, new_key.pool)
            rename(lambda key: new_key if key.name == old else None)
        return entry

    def retire(self, patterns: Sequence[str], pool: str | None, *, undo: bool = False) -> Entry:
        """Stop expecting series, and close their alerts; or expect them again."""
        subject = " ".join([*patterns, *([] if pool is None else [f"in the pool '{pool}'"])])
        with self._changing("unretire" if undo else "retire", subject) as (connection, entry):
            retired = retired_series(connection)
            found = matching_series(connection, patterns, pool)
            chosen = {name: key for name, key in found.items() if (key in retired) == undo}
            if not chosen:
                raise UsageError(f"no {'retired' if undo else 'live'} series matches {subject}")
            ids = set(chosen.values())
            set_retired(connection, ids, not undo)
            changed = read_alerts(connection, series_ids=ids, state="retired" if undo else "open")
            entry.counts = {"series": len(ids), "alerts": len(changed)}
            entry.notes = _first_names(list(chosen))
            judge_afresh(connection, self.config.limits, ids)
        return entry

    def delete_import(self, number: int | None, patterns: Sequence[str], pool: str | None) -> Entry:
        """Delete what a file brought, or what any file brought to some series."""
        with self._changing("delete-import", "") as (connection, entry):
            files = {each.id: each.file for each in deleting.stored_imports(connection)}
            if number is not None and number not in files:
                raise UsageError(
                    f"there is no import {number}; `raiden-perf db imports` lists them"
                )
            is_narrowed = patterns or pool is not None
            among = matching_series(connection, patterns, pool).values() if is_narrowed else None
            chosen = deleting.imported(number, None if among is None else list(among))
            if not (ids := deleting.series_with(connection, chosen)):
                raise UsageError("those series have no such imported value")
            names = [name for name, key in matching_series(connection, ()).items() if key in ids]
            words = [] if number is None else [f"import {number} ({files[number]})"]
            in_pool = [] if pool is None else [f"in the pool '{pool}'"]
            entry.subject, entry.notes = (
                " ".join([*words, *patterns, *in_pool]),
                _first_names(names),
            )
            # The judge moves or withdraws the alerts, so one that the rest bears out keeps its id.
            deleting.blank_values(connection, chosen)
            judge_afresh(connection, self.config.limits, ids)
            entry.counts = deleting.delete_measurements(
                connection, chosen, entry.author, entry.created_at
            )
            if entry.counts["decisions"]:
                # An acceptance that is now undone may have closed older alerts too.
                judge_afresh(connection, self.config.limits, ids)
        return entry

    def prune(self, age: timedelta) -> Entry:
        before = clock.now() - age
        with self._changing("prune", f"runs before {minute(before)}") as (connection, entry):
            in_database = deleting.prune(connection, before)
            old = set(deleting.runs_ended_before(connection, before))
            # From the folders' names, since an imported run's id could be any path.
            folders = [p for p in run_dir("").glob("*/") if p.name in old and not p.is_symlink()]
            files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
            on_disk = {
                "folders": len(folders),
                "bytes in folders": sum(f.lstat().st_size for f in files),
            }
            entry.counts = in_database | on_disk
        if not self.dry_run:
            for folder in folders:
                try:
                    shutil.rmtree(folder)
                except OSError as error:
                    raise RunError(
                        f"cannot delete {error.filename} of {folder}: {error.strerror}"
                    ) from None
            if in_database["bytes"]:
                self.store.compact()
        return entry

    def back_up(self, path: Path) -> Entry:
        counts = copying.back_up(self.store, path)
        with self._changing("backup", str(path)) as (_, entry):
            entry.counts = _summary(counts)
        return entry

    def move(self, target: Store) -> Entry:
        """Copy everything to an empty database. Writers wait meanwhile, so nothing is missed."""
        if target.name == self.store.name:
            raise UsageError(f"{target.name} is the database in use; name another")
        copying.require_no_history(target)
        entry = self._entry("move", f"{self.store.name} to {target.name}")
        with self.store.write() as connection:
            _require_quiet(connection)
            entry.counts = _summary(copying.count_rows(connection))
            if not self.dry_run:
                # First, so that both logs have it.
                add_entry(connection, entry)
                copying.copy_database(connection, target)
        return entry

    def _entry(self, action: str, subject: str) -> Entry:
        return Entry(action, subject, self.reason.strip(), current_user(), clock.now())

    @contextmanager
    def _changing(self, action: str, subject: str) -> Iterator[tuple[sa.Connection, Entry]]:
        entry = self._entry(action, subject)
        with self.store.write() as connection:
            yield connection, entry
            if self.dry_run:
                connection.rollback()
            else:
                add_entry(connection, entry)

    @contextmanager
    def _renaming(
        self, subject: str, merge: bool
    ) -> Iterator[tuple[sa.Connection, Entry, Callable[[_NewKey], None]]]:
        merged: set[int] = set()

        def rename(new_key_of: _NewKey) -> None:
            keys = renaming.series_keys(connection).items()
            changes = {number: (old, new) for number, old in keys if (new := new_key_of(old))}
            for old, new in changes.values():
                _require_valid(old, new)
            done = renaming.rename_series(connection, changes, merge=merge)
            merged.update(done.merged)
            entry.counts = {"series": len(done.names), "merged": len(done.merged)}
            own = self.config.limits.for_series
            if differing := sum(own(old) != own(new) for old, new in done.names.items()):
                entry.notes.append(
                    f"[[limits.series]] gives {counted(differing, 'series')} other limits under "
                    "the new name; check its patterns before the next night"
                )

        with self._changing("rename", subject) as (connection, entry):
            _require_quiet(connection)
            yield connection, entry, rename
            if merged:
                judge_afresh(connection, self.config.limits, merged)


def _require_quiet(connection: sa.Connection) -> None:
    """A run under way would go on with the old names, or in the old database."""
    remedy = "wait for it, or have `raiden-perf watchdog` end it"
    for run in unfinished_runs(connection):
        raise UsageError(f"the run {run.id} has not finished; {remedy}")
    for lease in LeaseRecord.read(connection, LeaseRecord.table.c.state != "released"):
        raise UsageError(f"the lease {lease.id} is not released; {remedy}")


def _require_valid(old: SeriesKey, new: SeriesKey) -> None:
    if new == old:
        raise UsageError("the new name is the same as the old one")
    is_plain = all(
        part.isprintable() and part == part.strip() for part in _parts(new) - _parts(old)
    )
    if not (is_plain and new.case_name and len(new.name.encode()) <= MAX_NAME_BYTES):
        raise UsageError(
            "the new name must be printable text with no space at its ends, and leave the "
            f"series' name under {MAX_NAME_BYTES} bytes"
        )


def _parts(key: SeriesKey) -> set[str]:
    return {str(part) for part in key.model_dump().values()}


def _first_names(names: Sequence[str]) -> list[str]:
    more = len(names) - _NAMES_SHOWN
    return [*names[:_NAMES_SHOWN], *([f"and {more} more"] if more > 0 else [])]


def _summary(rows: dict[str, int]) -> dict[str, int]:
    named = {name: rows.get(name, 0) for name in ("runs", "series", "measurements", "alerts")}
    return {**named, "decisions": rows.get("triage", 0), "rows in all": sum(rows.values())}
