"""A job of several turns, each by the worker of its build, which the pipeline watches as one."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import subprocess
from pathlib import Path
from typing import Any

TURNS_DIR = "turns"
#: These two are as in `model.jobs`, which the agent cannot import.
PROGRESS_FILE = "progress.json"
NEXT_JOB_VARIABLE = "RAIDEN_PERF_NEXT_JOB_FD"
#: More than a worker's heartbeats in the longest time that it may be given.
_HEARTBEATS_A_TURN = 10**8


class Worker:
    """One build's worker. If it can, it stays for that build's later turns, with its imports done.

    Each turn is still measured by processes of its own, which the worker starts.
    """

    def __init__(self, python: str, env: dict[str, str], first_job: Path, token: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [python, "-m", "raiden_perf.bench.worker", str(first_job)],
                stdin=subprocess.PIPE,
                env={**env, NEXT_JOB_VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid
        assert self._process.stdin is not None
        # If it has died, `await_job` says so.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(f"{token}\n".encode())

    def await_job(self) -> int | None:
        """Its return code, or None if the job went well and it waits for another."""
        # Something that it started may keep the socket open after it.
        while not select.select([self._socket], [], [], 1)[0]:
            if self._process.poll() is not None:
                return self._process.returncode
        with contextlib.suppress(ConnectionError):
            if self._socket.recv(1):
                return None
        return self._process.wait()

    def give(self, job: Path) -> None:
        # If it has died, `await_job` says so.
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(f"{json.dumps(str(job))}\n".encode())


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
