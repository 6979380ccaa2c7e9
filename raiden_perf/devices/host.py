"""The host's processor and its caches, as Linux describes them."""

import functools
import os
import platform
import re
import resource
from dataclasses import dataclass
from pathlib import Path

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.naming import cpu_class

CPU_FOLDER = Path("/sys/devices/system/cpu")
# Where the kernel hides the caches, as sandboxes do. Too much only costs memory.
_ASSUMED_CACHE_BYTES = 128 * 2**20
_CAP_IPC_LOCK = 14
_SIZE_UNITS = {"K": 2**10, "M": 2**20}


@dataclass(frozen=True)
class CpuCache:
    """One data or unified cache."""

    level: int
    size_bytes: int
    #: The CPUs that share it, as the kernel lists them.
    shared_by: str


def read_setting(path: Path) -> str:
    """The text of a file under /sys or /proc; empty where this kernel has none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def usable_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def bind_to_numa_node(node: int) -> None:
    """Keep this thread and all that it starts on a node's cores, and so their memory on it."""
    folder = Path(f"/sys/devices/system/node/node{node}")
    cores = {int(path.name[3:]) for path in folder.glob("cpu[0-9]*")}
    if not (usable := cores.intersection(usable_cpus())):
        raise UsageError(f"this host has no NUMA node {node} with a core that may be used")
    os.sched_setaffinity(0, usable)


def require_lockable(nbytes: int, what: str) -> None:
    """Memory that a TPU copies to or from is locked, and Linux limits how much may be."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if limit != resource.RLIM_INFINITY and nbytes > limit and not _may_lock_any_amount():
        raise RunError(
            f"{what} pins {nbytes / 2**20:,.0f} MiB, and this process may lock only "
            f"{limit / 2**20:,.0f} MiB; set `ulimit -l unlimited`, or in a container run as root "
            "with the capability IPC_LOCK"
        )


def _may_lock_any_amount() -> bool:
    found = re.search(r"^CapEff:\s*(\w+)", read_setting(Path("/proc/self/status")), re.MULTILINE)
    return bool(found and int(found[1], 16) >> _CAP_IPC_LOCK & 1)


def cpu_caches(cpus: list[int], folder: Path = CPU_FOLDER) -> set[CpuCache]:
    """The caches of these CPUs, with each shared one once."""
    caches = set()
    for cpu in cpus:
        for index in folder.glob(f"cpu{cpu}/cache/index*"):
            size = re.fullmatch(r"(\d+)([KM])", read_setting(index / "size"))
            level = read_setting(index / "level")
            if size and level and read_setting(index / "type") != "Instruction":
                size_bytes = int(size[1]) * _SIZE_UNITS[size[2]]
                shared_by = read_setting(index / "shared_cpu_list")
                caches.add(CpuCache(int(level), size_bytes, shared_by))
    return caches


@functools.cache
def host_cache_bytes() -> int:
    """All the cache that this process can fill: many last levels do not include the others."""
    return sum(cache.size_bytes for cache in cpu_caches(usable_cpus())) or _ASSUMED_CACHE_BYTES


def cpu_model() -> str:
    found = re.search(r"^model name\s*: (.+)$", read_setting(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else platform.machine()


@functools.cache
def host_hardware() -> str:
    """The processor's class and number of CPUs, such as `cpu-amd-epyc-7b13-112`."""
    return cpu_class(cpu_model(), os.cpu_count() or 1)
