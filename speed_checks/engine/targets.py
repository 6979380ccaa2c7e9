"""The engine's targets. Each is a ratio within one run, with every side at its best setting."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from . import drivers
from .commands import h2h_rate, iperf3_rate, raiden_perf_rate
from .copies import Copy
from .harness import Driver, Setting, Work, measure

KIB, MIB = 2**10, 2**20
_CORES = len(os.sched_getaffinity(0))
_STREAMS = sorted({1, 2, 4, min(_CORES, 16)})
_MODULES = {"NIXL": "nixl_cu12", "Mooncake": "mooncake", "gloo": "torch", "JAX": "jax"}


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    against: str
    #: None if there was nothing to compare with.
    ratio: float | None
    least: float
    most: float = float("inf")

    @property
    def target(self) -> str:
        if self.most == float("inf"):
            return f"≥ {self.least:g}"
        return f"{self.least:g} to {self.most:g}" if self.least else f"≤ {self.most:g}"

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "not measured"
        return "met" if self.least <= self.ratio <= self.most else "MISSED"


def missing_peers() -> list[str]:
    absent = [name for name, module in _MODULES.items() if not importlib.util.find_spec(module)]
    return absent if shutil.which("iperf3") else [*absent, "iperf3"]


def _settings(work: Work) -> Iterator[tuple[str, Setting]]:
    ways: list[tuple[str, type[Driver], Literal["push", "pull"]]] = [
        ("NIXL", drivers.Nixl, "pull"),
        ("NIXL", drivers.Nixl, "push"),
        ("Mooncake", drivers.Mooncake, "pull"),
        ("Mooncake", drivers.Mooncake, "push"),
    ]
    # With more messages than this, both are several times faster when the blocks are packed.
    if work.num_blocks <= 4096:
        ways += [("gloo", drivers.Gloo, "pull"), ("JAX", drivers.Jax, "pull")]
    if work.num_blocks > 1:
        ways += [("gloo", drivers.GlooPacked, "pull"), ("JAX", drivers.JaxPacked, "pull")]
    for name, driver, direction in ways:
        for streams in _STREAMS if work.num_blocks > 1 else [1]:
            if name not in missing_peers():
                yield name, Setting(driver, direction, streams)


def _figure(work: Work, rate: float) -> str:
    if work.num_blocks == 1:
        return f"{work.nbytes / rate * 1e6:.1f} µs"
    return f"{rate / 1e9:.2f} GB/s"


def _best(work: Work, name: str, trials: dict[str, Callable[[], float]]) -> float:
    rates = {setting: trial() for setting, trial in trials.items()}
    setting = max(rates, key=rates.__getitem__)
    print(f"  {name:12} {_figure(work, rates[setting]):>11}  {setting}", file=sys.stderr)
    return rates[setting]


def _harness_rate(setting: Setting, work: Work) -> float:
    return work.nbytes / measure(setting, work).seconds


def _library_rates(work: Work) -> dict[str, float]:
    trials: dict[str, dict[str, Callable[[], float]]] = {}
    for name, setting in _settings(work):
        trials.setdefault(name, {})[str(setting)] = partial(_harness_rate, setting, work)
    return {name: _best(work, name, settings) for name, settings in trials.items()}


def _compare(label: str, work: Work, ours: float, others: dict[str, float], least: float) -> Row:
    if not others:
        return Row(label, _figure(work, ours), "not installed", None, least)
    name = max(others, key=others.__getitem__)
    against = f"{name}, {_figure(work, others[name])}"
    return Row(label, _figure(work, ours), against, ours / others[name], least)


def _by_streams(rate: Callable[[Work, int], float], work: Work) -> dict[str, Callable[[], float]]:
    return {f"streams: {streams}": partial(rate, work, streams) for streams in _STREAMS}


def throughput(label: str, work: Work, least: float, iperf3_least: float = 0) -> Iterator[Row]:
    ours = _best(work, "raiden-perf", _by_streams(h2h_rate, work))
    if iperf3_least:
        trials = {} if "iperf3" in missing_peers() else _by_streams(iperf3_rate, work)
        iperf3 = {"iperf3": _best(work, "iperf3", trials)} if trials else {}
        yield _compare(label, work, ours, iperf3, iperf3_least)
    yield _compare(label, work, ours, _library_rates(work), least)


def latency() -> Iterator[Row]:
    work = Work(4 * KIB, 1)
    settings = (Setting(drivers.Native, "pull", 1), Setting(drivers.Native, "push", 1))
    trials: dict[str, Callable[[], float]] = {
        str(setting): partial(_harness_rate, setting, work) for setting in settings
    }
    ours = _best(work, "raiden-perf", trials)
    nixl = {name: rate for name, rate in _library_rates(work).items() if name == "NIXL"}
    yield _compare("h2h, one 4 KiB block", work, ours, nixl, 1)


def host_copies() -> Iterator[Row]:
    for label, num_layers, work, scattered, least in (
        ("64 layers × 8 MiB", 64, Work(MIB, 8), False, 1.3),
        ("scattered 64 KiB", 1, Work(64 * KIB, 4096), True, 1.8),
        ("scattered 4 KiB", 1, Work(4 * KIB, 65536), True, 3),
    ):
        rates = Copy(num_layers, work, scattered).rates()
        yield _compare(f"host copy, {label}", work, rates.pop("native"), rates, least)


def shaped_link() -> Iterator[Row]:
    work, queue = Work(MIB, 256), ["tc", "qdisc", "replace", "dev", "lo", "root"]
    subprocess.run([*queue, "tbf", "rate", "8gbit", "burst", "2mb", "latency", "20ms"], check=True)
    try:
        h2h = h2h_rate(work, 1, samples=10)
        read = raiden_perf_rate("d2d-read", num_layers=1, shape="256,512,512", iterations=10)
    finally:
        subprocess.run(["tc", "qdisc", "delete", "dev", "lo", "root"], check=True)
    yield _compare("d2d-read at 8 Gbit/s", work, read, {"h2h": h2h}, 0.96)


def memory() -> Iterator[Row]:
    small, large = Work(MIB, 192), Work(MIB, 1920)
    setting = Setting(drivers.NativeRead, "pull", 2)
    rounds = [(measure(setting, small), measure(setting, large)) for _ in range(3)]
    before, after = sorted(rounds, key=lambda pair: pair[1].seconds / pair[0].seconds)[1]
    yield Row(
        "memory beyond cache and slots, 1920 MiB read",
        f"{after.overhead_bytes / MIB:.1f} MiB",
        f"192 MiB read, {before.overhead_bytes / MIB:.1f} MiB",
        after.overhead_bytes / before.overhead_bytes,
        0,
        1.1,
    )
    rate_before, rate_after = small.nbytes / before.seconds, large.nbytes / after.seconds
    against = f"192 MiB read, {_figure(small, rate_before)}"
    ratio = rate_after / rate_before
    yield Row("rate of a 1920 MiB read", _figure(large, rate_after), against, ratio, 0.85, 1.15)


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "1MiB": partial(throughput, "h2h, 1 MiB × 256", Work(MIB, 256), 1.3, iperf3_least=1.15),
    "64KiB": partial(throughput, "h2h, 64 KiB × 4096", Work(64 * KIB, 4096), 2),
    "4KiB": partial(throughput, "h2h, 4 KiB × 32768", Work(4 * KIB, 32768), 2.5),
    "latency": latency,
    "copy": host_copies,
    "shaped": shaped_link,
    "memory": memory,
}
