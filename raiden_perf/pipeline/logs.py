"""Keeping workers' logs in the database, where any machine can read them."""

from collections.abc import Iterator
from pathlib import Path

from raiden_perf.clock import now
from raiden_perf.model.jobs import LOG_FILE
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.providers.agent.tpu_logs import TPU_LOG_DIR
from raiden_perf.store import shared_files
from raiden_perf.store.shared_files import WorkerLog

MAX_FILE_BYTES = 256 * 2**10
MAX_MEMBER_BYTES = 2**20
MAX_FILES = 32
#: The newest runs that have any logs keep them.
KEPT_RUNS = 100
_MAX_LINE_CHARACTERS = 300


def store_logs(work: PoolRun, folder: Path) -> None:
    """Store what was just fetched into a member's folder, in place of what was before.

    That is done while the worker runs too, since nothing can be fetched from a pre-empted host.
    """
    key, fetched_at = (work.run_id, work.pool, folder.parent.name, folder.name), now()
    logs = [
        WorkerLog(*key, name, fetched_at, omitted_bytes, tail.decode(errors="replace"))
        for name, omitted_bytes, tail in _tails(folder)
    ]
    with work.store.write() as connection:
        shared_files.save_logs(connection, logs)


def settle_logs(work: PoolRun, attempt: str, *, went_wrong: bool) -> None:
    """At an attempt's end. Only one that went wrong keeps its logs."""
    with work.store.write() as connection:
        if went_wrong:
            for run_id in shared_files.runs_with_logs(connection)[:-KEPT_RUNS]:
                shared_files.delete_logs_of_run(connection, run_id)
        else:
            shared_files.delete_logs(connection, work.run_id, work.pool, attempt)


def last_line(work: PoolRun, attempt: str, member: str) -> str:
    own = {"pool": work.pool, "attempt": attempt, "member": member, "file": LOG_FILE}
    with work.store.read() as connection:
        logs = shared_files.read_logs(connection, work.run_id, **own)
    lines = [line for log in logs for line in log.text.strip().splitlines()]
    return lines[-1].strip()[:_MAX_LINE_CHARACTERS] if lines else ""


def _tails(folder: Path) -> Iterator[tuple[str, int, bytes]]:
    """Each log's name, omitted bytes and end. The worker's own has the first claim on the room."""
    paths = [folder / LOG_FILE, *sorted(folder.glob("*.log")), *folder.glob(f"{TPU_LOG_DIR}/*")]
    room = MAX_MEMBER_BYTES
    for path in [path for path in dict.fromkeys(paths) if path.is_file()][:MAX_FILES]:
        size = path.stat().st_size
        if kept := min(size, MAX_FILE_BYTES, room):
            with path.open("rb") as file:
                file.seek(size - kept)
                yield path.relative_to(folder).as_posix(), size - kept, file.read(kept)
            room -= kept
