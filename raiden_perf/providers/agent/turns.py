"""A job of several turns, each a worker of its own build, which the pipeline watches as one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

TURNS_DIR = "turns"
#: As in `model.jobs`, which the agent cannot import.
PROGRESS_FILE = "progress.json"
#: More than a worker's heartbeats in the longest time that it may be given.
_HEARTBEATS_A_TURN = 10**8


def turn_folders(folder: Path, count: int) -> list[Path]:
    """A job's only turn has the job's own."""
    return [folder] if count == 1 else [folder / TURNS_DIR / f"{n:04}" for n in range(count)]


def jobs_in(folder: Path, turns: list[dict[str, Any]]) -> list[tuple[Path, dict[str, Any]]]:
    return [(own, turns[n]) for n, own in enumerate(turn_folders(folder, len(turns)))]


def read_progress(folder: Path) -> str | None:
    """That of the newest worker, which is done only if no turn follows."""
    turns = sorted(folder.glob(f"{TURNS_DIR}/*")) or [folder]
    begun = [own for own in turns if (own / PROGRESS_FILE).exists()]
    if not begun:
        return None
    text = (begun[-1] / PROGRESS_FILE).read_text(errors="replace")
    if len(turns) == 1:
        return text
    try:
        progress = json.loads(text)
    except ValueError:
        return None
    progress["heartbeat"] = progress.get("heartbeat", 0) + len(begun) * _HEARTBEATS_A_TURN
    progress["turn"] = len(begun) - 1
    if progress.get("state") == "done" and begun[-1] != turns[-1]:
        progress["state"] = "running"
    return json.dumps(progress)
