"""libtpu's logs. By default it writes them to /tmp, where they go with the host."""

from __future__ import annotations

from pathlib import Path

#: The worker's $TPU_LOG_DIR, which libtpu creates in the current folder: the job's.
TPU_LOG_DIR = "tpu_logs"
TAIL_BYTES = 256 << 10
TOTAL_BYTES = 4 << 20


def read_tails(folder: Path) -> dict[str, bytes]:
    """The end of each of a job's logs, from the newest for as long as there is room."""
    logs = [p for p in (folder / TPU_LOG_DIR).glob("*") if p.is_file() and not p.is_symlink()]
    tails, room = {}, TOTAL_BYTES
    for path in sorted(logs, key=lambda log: log.stat().st_mtime, reverse=True):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            tail = file.read(TAIL_BYTES)
        if (room := room - len(tail)) < 0:
            break
        tails[f"{TPU_LOG_DIR}/{path.name}"] = tail
    return tails
