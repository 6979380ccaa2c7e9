"""The variables with which torch_tpu's processes, one for each of a host's chips, form a slice."""

import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path

from raiden_perf.devices.host import read_setting
from raiden_perf.errors import UsageError

PCI_FOLDER, VFIO_FOLDER = Path("/sys/bus/pci/devices"), Path("/dev/vfio")
COUNT_VARIABLE, TOPOLOGY_VARIABLE = "LOCAL_WORLD_SIZE", "TORCH_TPU_TOPOLOGY"
_GOOGLE = "0x1ae0"
_V4_AND_V5P = {2: "1,2,1", 4: "2,2,1", 8: "2,2,2"}
#: By PCI device id and number of devices, as TPU Sync's benchmarks give them to torch_tpu.
_TOPOLOGIES = {
    "0x005e": _V4_AND_V5P,
    "0x0062": _V4_AND_V5P,
    "0x0063": {4: "2,2,1", 8: "2,2,2"},  # v5e
    "0x006f": {4: "2,2,1", 8: "2,4,1"},  # v6e
    "0x0076": {2: "1,1,1,2", 4: "1,2,1,2", 8: "2,2,1,2"},  # TPU7x, whose chip is two devices
}


def slice_variables() -> list[dict[str, str]]:
    """Those of each process. A lone process needs none."""
    found = _usable_devices()
    count = _given_count() or len(found)
    if count <= 1:
        return [{}]
    known = _TOPOLOGIES[found[0]] if found else {}
    topology = os.environ.get(TOPOLOGY_VARIABLE) or known.get(count)
    if not topology:
        raise UsageError(
            f"no topology is known for {count} of this host's TPU devices; set "
            f"${TOPOLOGY_VARIABLE}, or {COUNT_VARIABLE}=1 to measure one"
        )
    master_port, *ports = _free_ports(count + 1)
    shared = {
        "WORLD_SIZE": str(count),
        COUNT_VARIABLE: str(count),
        "GROUP_RANK": "0",
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": str(master_port),
        TOPOLOGY_VARIABLE: topology,
        "TORCH_TPU_SLICEBUILDER_ADDRESSES": ",".join(f"localhost:{port}" for port in ports),
        "TORCH_TPU_XPROF_SESSION_ID": str(time.time_ns()),
    }
    own = ("RANK", "LOCAL_RANK", "PJRT_LOCAL_PROCESS_RANK")
    return [shared | dict.fromkeys(own, str(rank)) for rank in range(count)]


def _given_count() -> int:
    text = os.environ.get(COUNT_VARIABLE, "")
    if text and text not in map(str, range(1, 17)):
        raise UsageError(f"${COUNT_VARIABLE} must be a number from 1 to 16, not '{text}'")
    return int(text or 0)


def _usable_devices() -> list[str]:
    """Their PCI ids. A container sees the whole host's, and can open only those it was given."""
    return [
        kind
        for path in sorted(PCI_FOLDER.glob("*"))
        if read_setting(path / "vendor") == _GOOGLE
        and (kind := read_setting(path / "device")) in _TOPOLOGIES
        and (VFIO_FOLDER / (path / "iommu_group").resolve().name).exists()
    ]


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]
