"""The checks of `doctor` and of a night's preflight that only the worker's host can make."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import JsonValue

from raiden_perf import _native
from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.memory import available_bytes, require_memory
from raiden_perf.coordination.group import Group
from raiden_perf.coordination.messages import Endpoints, Reply
from raiden_perf.coordination.pair import Pair
from raiden_perf.devices import check_device, open_device
from raiden_perf.devices.tpu_lock import await_leftovers
from raiden_perf.engines.native import listen_on, native_links, over_links, transport_options
from raiden_perf.errors import RaidenPerfError, UsageError
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Finding
from raiden_perf.model.members import ROLES
from raiden_perf.model.pools import Framework

LIBTPU_LOCK = Path("/tmp/libtpu_lockfile")
_TPU_FILES = ("/dev/accel", *(f"/dev/vfio/{digit}" for digit in range(10)))
_LOAD_WINDOW_S = 0.2
_PORT_TIMEOUT_S = 10
_LOW_DISK_BYTES = 100 * 2**20


def check_host(cases: Sequence[Case], group: Group, folder: Path) -> Iterator[Finding]:
    """All members call this at once."""
    pair = group.pair
    if pair:
        yield check_versions(describe_environment(), pair.peer_environment, pair.peer_role)
    yield check_memory(cases, bool(pair and pair.shares_machine))
    yield check_disk(folder)
    group.barrier()
    yield judge_load(psutil.cpu_percent(_LOAD_WINDOW_S) / 100, psutil.cpu_count() or 1)
    if pair:
        for listener in ROLES:
            yield from (_offer_data_ports if listener == pair.role else _reach_data_ports)(pair)


def check_installed(framework: Framework, name: str) -> Iterator[Finding]:
    """The cheap half of `check_opens`, which has a finding only if something is wrong."""
    try:
        check_device(framework, name)
    except RaidenPerfError as error:
        yield _from_error(framework, error)


def check_opens(framework: Framework, name: str) -> Iterator[Finding]:
    """Open the device, which this process then holds."""
    if name == "tpu" or (name == "xla" and os.environ.get("PJRT_DEVICE", "TPU") == "TPU"):
        await_leftovers()
        yield (holders := check_tpu_holders(LIBTPU_LOCK))
        if holders.level == "error":
            return
    try:
        device = open_device(framework, name)
    except RaidenPerfError as error:
        yield _from_error(framework, error)
        return
    version = _versions(describe_environment([device])).get(framework)
    message = f"{framework} {version} has the device {name}: {device.hardware}"
    yield Finding(check=framework, level="ok", message=message)


def check_tpu_holders(lock: Path) -> Finding:
    """libtpu's lock file outlives its holder, so only an open file tells a live one."""
    if holders := [_name_of(pid) for pid in psutil.pids() if _holds(pid, (str(lock), *_TPU_FILES))]:
        return Finding(
            check="tpu",
            level="error",
            message=f"the TPU is held by {', '.join(holders)}",
            advice="wait for it or end it, and leave the lock file alone; "
            "the sender and the receiver need a TPU host each",
        )
    if not lock.exists():
        return Finding(check="tpu", level="ok", message="no process holds the TPU")
    if os.access(lock, os.W_OK):
        return Finding(check="tpu", level="ok", message=f"{lock} is stale, which does no harm")
    return Finding(
        check="tpu",
        level="error",
        message=f"{lock} is another user's, so libtpu cannot take it",
        advice=f"if `sudo fuser {lock}` names no process it is stale: run `sudo rm {lock}`",
    )


def check_versions(
    own: dict[str, JsonValue], peer: dict[str, JsonValue], peer_role: str
) -> Finding:
    ours, theirs = _versions(own), _versions(peer)
    if differing := [name for name in ours if ours[name] != theirs.get(name, ours[name])]:
        return Finding(
            check="versions",
            level="warning",
            message="; ".join(
                f"{name} is {ours[name]} here and {theirs[name]} on the {peer_role}"
                for name in differing
            ),
            advice="install the same versions on both hosts",
        )
    listed = ", ".join(f"{name} {version}" for name, version in ours.items())
    return Finding(check="versions", level="ok", message=listed)


def check_memory(cases: Sequence[Case], both_sides_here: bool) -> Finding:
    try:
        require_memory(cases, both_sides_here)
    except UsageError as error:
        return _from_error("memory", error)
    return Finding(check="memory", level="ok", message=f"{available_bytes() / 2**30:.1f} GiB free")


def check_disk(folder: Path) -> Finding:
    free = shutil.disk_usage(folder).free
    if free >= _LOW_DISK_BYTES:
        return Finding(check="disk", level="ok", message=f"{free / 2**30:.1f} GiB free")
    message = f"only {free / 2**20:.1f} MiB is free in {folder}"
    return Finding(check="disk", level="warning", message=message, advice="free some space there")


def judge_load(busy_fraction: float, cores: int) -> Finding:
    busy_cores = busy_fraction * cores
    message = f"{busy_cores:.1f} of {cores} cores are busy"
    if busy_cores < max(0.9, 0.1 * cores):
        return Finding(check="load", level="ok", message=message)
    advice = "find the other work with `top` and stop it, or expect low and noisy figures"
    return Finding(check="load", level="warning", message=message, advice=advice)


def _offer_data_ports(pair: Pair) -> Iterator[Finding]:
    try:
        listen = listen_on(pair.links, pair.settings.data_port)
        server = _native.BlockServer(_probe_cache(), listen, _probe_options(pair))
    except (_native.TransferError, ValueError) as error:
        pair.peer.send(Endpoints(addresses=()))
        message = f"cannot listen for data: {error}"
        advice = "check data_port, data_interfaces and congestion_control"
        yield Finding(check="link", level="error", message=message, advice=advice)
        return
    with server:
        server.arm(push=True)
        pair.peer.send(Endpoints(addresses=tuple(server.endpoints)))
        pair.peer.receive(Reply)


def _reach_data_ports(pair: Pair) -> Iterator[Finding]:
    endpoints = pair.peer.receive(Endpoints).addresses
    if not endpoints:
        return
    for link in native_links(over_links(pair.links, endpoints)):
        target = f"the {pair.peer_role}'s data port {link.remote}"
        try:
            with _native.BlockClient(_probe_cache(), [link], 1, _probe_options(pair)) as client:
                client.push()
        except (_native.TransferError, ValueError) as error:
            yield Finding(
                check="link",
                level="error",
                message=f"cannot send to {target}: {error}",
                advice="allow TCP between the hosts in both directions, on all ports or on "
                "data_port, and check that their MTUs agree",
            )
        else:
            yield Finding(check="link", level="ok", message=f"{target} is reachable")
    pair.peer.send(Reply())


def _probe_cache() -> _native.BlockCache:
    # Larger than a jumbo frame, since a path with too small an MTU still lets a handshake pass.
    return _native.BlockCache.allocate(1, 1, 2**16)


def _probe_options(pair: Pair) -> _native.TransportOptions:
    timeout_s = min(pair.settings.peer_timeout_s, _PORT_TIMEOUT_S)
    settings = pair.settings.model_copy(update={"peer_timeout_s": timeout_s})
    return transport_options(settings, pair.token)


def _holds(pid: int, prefixes: tuple[str, ...]) -> bool:
    # psutil lists only regular files, and a TPU is a device.
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if pid != os.getpid() and str(descriptor.readlink()).startswith(prefixes):
                    return True
    return False


def _name_of(pid: int) -> str:
    # Not its command line, which may hold someone's secret.
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return f"process {pid} ({process.name()}, of {process.username()})"
    return f"process {pid}"


def _versions(environment: dict[str, JsonValue]) -> dict[str, JsonValue]:
    versions = environment.get("versions")
    return versions if isinstance(versions, dict) else {}


def _from_error(check: str, error: RaidenPerfError) -> Finding:
    """Our errors read "cause; what to do"."""
    message, _, advice = str(error).rpartition("; ")
    if not message:
        message, advice = advice, "fix that, or change the pool's frameworks and devices"
    return Finding(check=check, level="error", message=message, advice=advice)
