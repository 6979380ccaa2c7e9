"""The engine's targets. Each is a ratio within one run, with every side at its best setting."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from raiden_perf.engines import engine_type
from raiden_perf.model.results import Result

from .commands import PeakMemory, Work, bench, iperf3_rate, rate
from .copies import Copy

KIB, MIB = 2**10, 2**20
_CORES = min(len(os.sched_getaffinity(0)), 16)
_STREAMS = sorted({1, _CORES})
#: Each engine, with the streams to try. Mooncake's lanes wait for each answer, so more do better.
_ENGINES = {"native": _STREAMS, "nixl": _STREAMS, "gloo": _STREAMS, "mooncake": [max(4, _CORES)]}
#: What the engines' shortest transfers need.
_LOW_LATENCY: dict[str, dict[str, object]] = {
    "native": {"busy_poll": True},
    "nixl": {"options": {"verb": "write"}},
}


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
    modules = {name: engine_type(name).modules for name in _ENGINES}
    absent = [name for name, each in modules.items() if each and not any(map(find_spec, each))]
    return absent if shutil.which("iperf3") else [*absent, "iperf3"]


def _figure(work: Work, bytes_per_s: float) -> str:
    if work.num_blocks == 1:
        return f"{work.nbytes / bytes_per_s * 1e6:.1f} µs"
    return f"{bytes_per_s / 1e9:.2f} GB/s"


def _compare(label: str, work: Work, ours: float, others: dict[str, float], least: float) -> Row:
    if not others:
        return Row(label, _figure(work, ours), "not installed", None, least)
    name = max(others, key=others.__getitem__)
    against = f"{name}, {_figure(work, others[name])}"
    return Row(label, _figure(work, ours), against, ours / others[name], least)


def _h2h_case(work: Work, **fields: object) -> dict[str, object]:
    return {"block_size": work.block_bytes, "num_blocks": work.num_blocks, **fields}


def _read_case(work: Work, **fields: object) -> dict[str, object]:
    return {"dtype": "fp32", "shape": [work.num_blocks, work.block_bytes // 4], **fields}


def _best_rates(
    works: Sequence[Work], settings: Mapping[str, Sequence[Mapping[str, object]]]
) -> dict[Work, dict[str, float]]:
    """For each work, each installed engine's rate at the best of its settings."""
    best: dict[Work, dict[str, float]] = {work: {} for work in works}
    absent = missing_peers()
    for engine in (name for name in settings if name not in absent):
        trials = [(work, setting) for work in works for setting in settings[engine]]
        results = bench("h2h", [_h2h_case(work, engine=engine, **each) for work, each in trials])
        for (work, _), result in zip(trials, results, strict=True):
            best[work][engine] = max(best[work].get(engine, 0), rate(result))
            print(
                f"  {engine:9}{_figure(work, rate(result)):>11}  {result.case_name}",
                file=sys.stderr,
            )
    return best


def throughput(shrink: int) -> Iterator[Row]:
    targets = {Work(MIB, 256): 1.6, Work(64 * KIB, 4096): 2.8, Work(4 * KIB, 32768): 3}
    works = [work.shrunk(shrink) for work in targets]
    settings = {name: [{"parallelism": count} for count in each] for name, each in _ENGINES.items()}
    rates = _best_rates(works, settings)
    iperf3 = {}
    if shutil.which("iperf3"):
        iperf3["iperf3"] = max(iperf3_rate(works[0], streams) for streams in _STREAMS)
    yield _compare(f"h2h, {works[0]}", works[0], rates[works[0]]["native"], iperf3, 1.15)
    for work, least in zip(works, targets.values(), strict=True):
        yield _compare(f"h2h, {work}", work, rates[work].pop("native"), rates[work], least)


def latency(shrink: int) -> Iterator[Row]:
    work = Work(4 * KIB, 1)
    rates = _best_rates([work], {name: [fields] for name, fields in _LOW_LATENCY.items()})[work]
    yield _compare("h2h, one 4 KiB block", work, rates.pop("native"), rates, 1.4)


def host_copies(shrink: int) -> Iterator[Row]:
    for label, num_layers, full_size, scattered, least in (
        ("64 layers of", 64, Work(MIB, 8), False, 1.3),
        ("scattered", 1, Work(64 * KIB, 4096), True, 1.8),
        ("scattered", 1, Work(4 * KIB, 65536), True, 3),
    ):
        work = full_size.shrunk(shrink)
        rates = Copy(num_layers, work, scattered).rates()
        yield _compare(f"host copy, {label} {work}", work, rates.pop("native"), rates, least)


@contextmanager
def _shaped_to_8_gbit() -> Iterator[None]:
    queue = ["tc", "qdisc", "replace", "dev", "lo", "root"]
    subprocess.run([*queue, "tbf", "rate", "8gbit", "burst", "2mb", "latency", "20ms"], check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "delete", "dev", "lo", "root"], check=True)


def shaped_link(shrink: int) -> Iterator[Row]:
    work = Work(MIB, 256).shrunk(shrink)
    with _shaped_to_8_gbit():
        (h2h,) = bench("h2h", [_h2h_case(work)])
        (read,) = bench("d2d_read", [_read_case(work)])
    yield _compare("d2d-read at 8 Gbit/s", work, rate(read), {"h2h": rate(h2h)}, 0.96)


def _read_with_overhead(work: Work) -> tuple[float, float]:
    """A read's rate, and the MiB that a side has beside its cache."""
    peak = PeakMemory()
    (result,) = bench("d2d_read", [_read_case(work, parallelism=2)], peak)
    return rate(result), (peak.nbytes - work.nbytes) / MIB


def memory(shrink: int) -> Iterator[Row]:
    small, large = Work(MIB, 192).shrunk(shrink), Work(MIB, 1920).shrunk(shrink)
    (small_rate, small_mib), (large_rate, large_mib) = map(_read_with_overhead, (small, large))
    work, against = f"{large.num_blocks} MiB read", f"{small.num_blocks} MiB read"
    sizes = (f"{large_mib:.1f} MiB", f"{against}, {small_mib:.1f} MiB")
    yield Row(f"memory beyond the cache, {work}", *sizes, large_mib / small_mib, 0, 1.1)
    rates = (_figure(large, large_rate), f"{against}, {_figure(small, small_rate)}")
    yield Row(f"rate of a {work}", *rates, large_rate / small_rate, 0.85, 1.15)


def strided(shrink: int) -> Iterator[Row]:
    work = Work(512, 8192).shrunk(shrink)
    fields = {"num_layers": 15, "tp_receiver": 2, "scatter": False}
    settings = {
        name: [fields | {"parallelism": n} for n in each] for name, each in _ENGINES.items()
    }
    rates = _best_rates([work], settings)[work]
    yield _compare("512-byte pieces, 1,024 apart", work, rates.pop("native"), rates, 3)


def _load_case(shrink: int, **fields: object) -> dict[str, object]:
    """Unless it is shrunk, 128 tokens are 1 MiB, in 8 blocks."""
    return {"num_layers": 8, "token_shape": [2, 2, 128 // shrink], **fields}


def mixed_load(shrink: int) -> Iterator[Row]:
    """Seven small reads to a large one. Seven batches hold enough of them for a p99."""
    mix = _load_case(shrink, token_mix="128:7,8192:1", concurrency=16, sampling={"min_samples": 7})
    rates: dict[str, float] = {}
    tails_ms: dict[str, float] = {}
    for engine in (name for name in _ENGINES if name not in missing_peers()):
        # The libraries do not stage either.
        own = {"engine": engine, "options": {"staged": False} if engine == "native" else {}}
        found = []
        for result in bench("d2d_load", [mix | own | {"parallelism": n} for n in _ENGINES[engine]]):
            if result.metric == "bandwidth":
                sizes: Any = result.details["by_tokens"]
                found.append((rate(result), sizes["128"]["p99_ns"] / 1e6))
                figures = f"{found[-1][0] / 1e9:.2f} GB/s, {found[-1][1]:.1f} ms"
                print(f"  {engine:9}{figures}  {result.case_name}", file=sys.stderr)
        rates[engine], tails_ms[engine] = max(e[0] for e in found), min(e[1] for e in found)
    label, ours_ms = "16 reads in flight, 1 and 64 MiB", tails_ms.pop("native")
    yield _compare(label, Work(MIB, 64), rates.pop("native"), rates, 1.5)
    best = min(tails_ms, key=tails_ms.__getitem__, default=None)
    against = f"{best}, {tails_ms[best]:.1f} ms" if best else "not installed"
    ratio = ours_ms / tails_ms[best] if best else None
    yield Row("the same: p99 of the 1 MiB reads", f"{ours_ms:.1f} ms", against, ratio, 0, 0.5)


def four_senders(shrink: int) -> Iterator[Row]:
    case = _load_case(shrink, token_mix="1024", concurrency=4, requests=32, senders=4)
    # TCP shares the link out anew after each pause, so one batch says little.
    cases = [case | {"parallelism": n, "sampling": {"min_samples": 9}} for n in _STREAMS]
    with _shaped_to_8_gbit():
        totals = [each for each in bench("d2d_load", cases) if each.metric == "bandwidth"]
    for each in totals:
        print(f"  {_fairness(each):.2f} of the fastest  {each.case_name}", file=sys.stderr)
    total = max(totals, key=_fairness)
    work = Work(MIB, 64)
    yield _compare("4 senders at 8 Gbit/s", work, rate(total), {"the link": 1e9}, 0.95)
    slowest, *_, fastest = _sender_rates(total)
    yield _compare("the same: the slowest sender", work, slowest, {"the fastest": fastest}, 0.9)


def _sender_rates(total: Result) -> list[float]:
    members: Any = total.details["member_bytes_per_s"]
    return sorted(each for name, each in members.items() if name != "receiver")


def _fairness(total: Result) -> float:
    slowest, *_, fastest = _sender_rates(total)
    return slowest / fastest


def memory_in_flight(shrink: int) -> Iterator[Row]:
    beyond_mib = []
    for concurrency in (1, 256):
        peak, case = PeakMemory(), _load_case(shrink, token_mix="128", requests=256)
        result, *_ = bench("d2d_load", [case | {"concurrency": concurrency}], peak)
        beyond_mib.append((peak.nbytes - result.payload_bytes) / MIB)
    one, many = beyond_mib
    sizes = (f"{many:.1f} MiB", f"1 in flight, {one:.1f} MiB")
    yield Row("memory beyond the cache, 256 reads in flight", *sizes, many / one, 0, 1.1)


#: Each takes the factor by which to shrink its work.
PARTS: dict[str, Callable[[int], Iterator[Row]]] = {
    "throughput": throughput,
    "latency": latency,
    "copy": host_copies,
    "shaped": shaped_link,
    "memory": memory,
    "load": mixed_load,
    "senders": four_senders,
    "strided": strided,
    "in-flight": memory_in_flight,
}
