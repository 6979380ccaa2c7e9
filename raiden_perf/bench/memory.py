"""Whether a case fits in this host's memory, found out before the kernel's OOM killer does."""

from collections.abc import Iterable
from pathlib import Path

import psutil

from raiden_perf.errors import UsageError
from raiden_perf.model.cases import Case

_CGROUPS = Path("/sys/fs/cgroup")


def needed_bytes(case: Case, both_sides_here: bool) -> int:
    return case.shared_memory_bytes if both_sides_here else case.memory_bytes


def require_memory(cases: Iterable[Case], both_sides_here: bool) -> None:
    available = available_bytes()
    for case in cases:
        if (needed := needed_bytes(case, both_sides_here)) > available:
            sides = " for both sides" if needed > case.memory_bytes else ""
            raise UsageError(
                f"{case.label} needs about {needed / 2**30:,.1f} GiB of memory{sides}, and "
                f"{available / 2**30:,.1f} GiB is free; use fewer layers or blocks"
            )


def available_bytes() -> int:
    """What the host has free, or what the container's limit leaves if that is less."""
    own = Path("/proc/self/cgroup")
    lines = own.read_text().splitlines() if own.exists() else []
    groups = [Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")]
    folders = [_CGROUPS / folder for group in groups for folder in (group, *group.parents)]
    rooms = [room for folder in folders if (room := room_in_cgroup(folder)) is not None]
    return min([psutil.virtual_memory().available, *rooms])


def room_in_cgroup(folder: Path) -> int | None:
    """None if a version 2 control group has no limit. Cached files make way, so count as room."""
    try:
        limit = int((folder / "memory.max").read_text())
        used = int((folder / "memory.current").read_text())
        counters = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):
        return None
    return limit - used + sum(int(counters.get(key, 0)) for key in ("active_file", "inactive_file"))
