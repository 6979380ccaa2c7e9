"""Reading the kernel's counters beside the timed calls. One that cannot be read is left out.

Only `getrusage`, which takes under a microsecond, is read around each call. The rest would disturb
a short call, so it is read before the first and after the last.
"""

import contextlib
import os
import resource
import socket
import struct
from array import array
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_USAGE_FIELDS = {
    "user_cpu_s_per_byte": "ru_utime",
    "system_cpu_s_per_byte": "ru_stime",
    "voluntary_switches": "ru_nvcsw",
    "involuntary_switches": "ru_nivcsw",
    "minor_faults": "ru_minflt",
    "major_faults": "ru_majflt",
}
#: Of `struct tcp_info`: tcpi_rtt in microseconds, tcpi_bytes_acked and tcpi_bytes_received.
_TCP_INFO = struct.Struct("=68xI48xQQ")
#: With fewer of /proc/stat's ticks, a single stolen one would be a large share.
_FEWEST_TICKS = 20


class CallUsage:
    """What all threads of this process used in each of some calls."""

    def __init__(self) -> None:
        self._used = {name: array("d") for name in _USAGE_FIELDS}
        self.start()

    def start(self) -> None:
        self._before = resource.getrusage(resource.RUSAGE_SELF)

    def stop(self) -> None:
        after = resource.getrusage(resource.RUSAGE_SELF)
        for name, field in _USAGE_FIELDS.items():
            self._used[name].append(max(getattr(after, field) - getattr(self._before, field), 0))

    def counters(self, warmups: int, payload_bytes: int) -> dict[str, float]:
        """The means of the calls after the warm-ups."""
        samples = {name: used[warmups:] for name, used in self._used.items()}
        means = {name: sum(own) / len(own) for name, own in samples.items() if own}
        cpu = {name: means.pop(name) for name in list(means) if name.endswith("_per_byte")}
        if cpu and payload_bytes:
            cpu = {"cpu_s_per_byte": sum(cpu.values()), **cpu}
            means = {name: seconds / payload_bytes for name, seconds in cpu.items()} | means
        return _rounded(means)


class HostCounters:
    """What happens on the host from now on, whichever process it happens to."""

    def __init__(self, *, uses_network: bool) -> None:
        self._uses_network = uses_network
        self._ticks, self._segments = _stolen_ticks(), _resent_segments()

    def counters(self) -> dict[str, float]:
        shares = {"steal_share": _share(self._ticks, _stolen_ticks(), _FEWEST_TICKS)}
        if self._uses_network:
            shares["tcp_retransmit_share"] = _share(self._segments, _resent_segments(), 1)
        return _rounded(shares)

    def with_own_process(self) -> dict[str, float]:
        """And the state of this process, whose buffers and connections must still be open."""
        rtt_s = _round_trip_s() if self._uses_network else None
        own = {"tcp_rtt_s": rtt_s, "huge_page_share": _huge_page_share()}
        return self.counters() | _rounded(own)


def _rounded(values: dict[str, float] | dict[str, float | None]) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in values.items() if value is not None}


def _share(before: tuple[int, int], after: tuple[int, int], fewest: int) -> float | None:
    part, whole = after[0] - before[0], after[1] - before[1]
    return part / whole if whole >= fewest and 0 <= part <= whole else None


def _lines(name: str) -> list[list[str]]:
    """Sandboxes such as gVisor lack some of these files."""
    try:
        return [line.split() for line in (_PROC / name).read_text().splitlines() if line.strip()]
    except OSError:
        return []


def _stolen_ticks() -> tuple[int, int]:
    """The stolen ticks, and all of them."""
    ticks = next((words[1:9] for words in _lines("stat") if words[0] == "cpu"), [])
    return (int(ticks[7]), sum(map(int, ticks))) if len(ticks) == 8 else (0, 0)


def _resent_segments() -> tuple[int, int]:
    """Those of the network namespace, since an engine may close a connection after each call."""
    rows = [words for words in _lines("net/snmp") if words[0] == "Tcp:"]
    table = dict(zip(*rows, strict=False)) if len(rows) == 2 else {}
    resent = int(table.get("RetransSegs", 0))
    return resent, resent + int(table.get("OutSegs", 0))


def _huge_page_share() -> float | None:
    kib = {words[0][:-1]: int(words[1]) for words in _lines("self/smaps_rollup")[1:]}
    reserved = kib.get("Shared_Hugetlb", 0) + kib.get("Private_Hugetlb", 0)
    whole = kib.get("Anonymous", 0) + reserved
    return (kib.get("AnonHugePages", 0) + reserved) / whole if whole else None


def _round_trip_s() -> float | None:
    """Weighted by the bytes sent. Only the side that sends the data has a current estimate."""
    sockets = list(_tcp_sockets())
    sent = sum(acked for _, acked, _ in sockets)
    if sent <= 2 * sum(received for _, _, received in sockets):
        return None
    return sum(rtt_us * acked for rtt_us, acked, _ in sockets) / sent / 1e6


def _tcp_sockets() -> Iterator[tuple[int, int, int]]:
    for link in (_PROC / "self/fd").glob("*"):
        with contextlib.suppress(OSError, struct.error):
            # Closing a copy of any other file would release this process's locks on it.
            if link.is_socket():
                yield _TCP_INFO.unpack(_tcp_info(int(link.name)))


def _tcp_info(descriptor: int) -> bytes:
    copy = os.dup(descriptor)
    try:
        # With this type, Python leaves the socket's blocking mode alone whatever its default is.
        borrowed = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=copy)
    except OSError:
        os.close(copy)
        raise
    with borrowed:
        return borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
