"""Finding and ending a job's processes: its supervisor's session, and their descendants."""

from __future__ import annotations

import os
import signal
import time
from pathlib import Path
from typing import Any, NamedTuple

from .files import AgentError

#: A killed process can take long to give back pinned memory or a device.
KILL_TIMEOUT_S = 30


class Stat(NamedTuple):
    state: str
    parent: int
    session: int
    threads: int
    started_ticks: int

    @property
    def is_live(self) -> bool:
        # A first thread turns zombie while the others still hold the process's ports and devices.
        return self.state not in "ZX" or self.threads > 1


def identify(pid: int) -> dict[str, Any]:
    """What tells a process from a later one with its id."""
    stat = _stat(pid)
    return {"pid": pid, "started_ticks": stat and stat.started_ticks, "boot": _boot_id()}


def family(leader: dict[str, Any]) -> set[int]:
    """The live processes of a session's leader, whether or not the leader is among them."""
    now = _stat(leader["pid"])
    if leader["boot"] != _boot_id() or (now and now.started_ticks != leader["started_ticks"]):
        return set()
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]
    table = {pid: stat for pid in pids if (stat := _stat(pid)) and stat.is_live}
    found = {pid for pid, stat in table.items() if leader["pid"] in (pid, stat.session)}
    while more := {pid for pid, stat in table.items() if stat.parent in found} - found:
        found |= more
    return found


def is_live(process: dict[str, Any]) -> bool:
    stat = _stat(process["pid"])
    return stat is not None and stat.is_live and identify(process["pid"]) == process


def kill_family(leader: dict[str, Any]) -> None:
    """End them all but the caller, and wait until they are gone."""
    deadline = time.monotonic() + KILL_TIMEOUT_S
    spared = {os.getpid()}
    while pids := family(leader) - spared:
        if time.monotonic() > deadline:
            raise AgentError(f"processes {sorted(pids)} outlive SIGKILL; the host needs a restart")
        # The leader adopts orphans, which keeps them in the family, so it goes last.
        for pid in pids - {leader["pid"]} or pids:
            try:
                os.kill(pid, signal.SIGKILL)
            except (ProcessLookupError, PermissionError):
                # What a setup script ran with sudo is beyond us, and must not block the host.
                spared.add(pid)
        time.sleep(0.01)


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exit status {returncode}"
    names = {member.value: member.name for member in signal.Signals}
    return f"killed by {names.get(-returncode, f'signal {-returncode}')}"


def _stat(pid: int) -> Stat | None:
    try:
        # The name, in brackets, may hold anything. See proc_pid_stat(5).
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return Stat(fields[0].decode(), *(int(fields[index]) for index in (1, 3, 17, 19)))


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
