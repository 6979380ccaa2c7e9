"""The record of the machine and the software that measured."""

import os
import platform
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import psutil
from pydantic import JsonValue

from raiden_perf.devices import Device
from raiden_perf.devices.host import CPU_FOLDER, cpu_caches, cpu_model, read_setting, usable_cpus
from raiden_perf.engines import tpu_sync
from raiden_perf.model.jobs import AWAKE_VARIABLE
from raiden_perf.timing.software import HARNESS, PACKAGES, installed_version

# Named one by one, since the rest of the environment may hold secrets.
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ENABLE_MULTI_NUMA",
    "GLIBC_TUNABLES",
    "JAX_PLATFORMS",
    "LD_PRELOAD",
    "LIBTPU_INIT_ARGS",
    "OMP_NUM_THREADS",
    "PJRT_DEVICE",
    "TPU_PREMAPPED_BUFFER_SIZE",
    "TPU_VISIBLE_CHIPS",
    "XLA_FLAGS",
)
_TCP_FOLDER = Path("/proc/sys/net/ipv4")


def describe_environment(devices: Iterable[Device] = ()) -> dict[str, JsonValue]:
    """All that may explain a change in the figures. Only `load` differs from run to run."""
    memory = psutil.virtual_memory()
    huge_pages = read_setting(Path("/sys/kernel/mm/transparent_hugepage/enabled"))
    return {
        "host": platform.node(),
        "kernel": platform.release(),
        "cpu": _cpu(),
        "memory": {
            "total_bytes": memory.total,
            "huge_pages": huge_pages.partition("[")[2].partition("]")[0] or None,
        },
        "network": _network(),
        "versions": _versions(),
        "devices": {device.framework: device.describe() for device in devices},
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        "load": {"average_1m": round(os.getloadavg()[0], 2), "available_bytes": memory.available},
    }


def _cpu() -> dict[str, JsonValue]:
    cpus = usable_cpus()
    caches = Counter((cache.level, cache.size_bytes) for cache in cpu_caches(cpus))
    nodes = sorted(Path("/sys/devices/system/node").glob("node[0-9]*"))
    return {
        "model": cpu_model(),
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "usable_cores": len(cpus),
        "governor": read_setting(CPU_FOLDER / f"cpu{cpus[0]}/cpufreq/scaling_governor") or None,
        "kept_awake": AWAKE_VARIABLE in os.environ,
        "caches": [
            {"level": level, "size_bytes": size_bytes, "count": count}
            for (level, size_bytes), count in sorted(caches.items())
        ],
        "numa_nodes": {node.name: read_setting(node / "cpulist") for node in nodes},
    }


def _network() -> dict[str, JsonValue]:
    interfaces: dict[str, JsonValue] = {}
    for name, state in sorted(psutil.net_if_stats().items()):
        # Containers come and go with their interfaces, whose names are new each time.
        if state.isup and not name.startswith(("veth", "lxc", "cali", "gke")):
            device = Path("/sys/class/net") / name / "device"
            driver = device / "driver"
            interfaces[name] = {
                "mtu": state.mtu,
                "speed_bps": state.speed * 10**6 or None,
                "driver": driver.resolve().name if driver.exists() else None,
                "numa_node": int(read_setting(device / "numa_node") or -1),
            }
    return {
        "congestion_control": read_setting(_TCP_FOLDER / "tcp_congestion_control") or None,
        "tcp_rmem": " ".join(read_setting(_TCP_FOLDER / "tcp_rmem").split()) or None,
        "tcp_wmem": " ".join(read_setting(_TCP_FOLDER / "tcp_wmem").split()) or None,
        "interfaces": interfaces,
    }


def _versions() -> dict[str, JsonValue]:
    versions: dict[str, JsonValue] = {"python": platform.python_version()}
    for name in (HARNESS, *PACKAGES):
        if version := installed_version(name):
            versions[name] = version
    for framework in ("jax", "torch"):
        if version := tpu_sync.version(framework):
            versions[f"tpu_sync_{framework}"] = version
    return versions
