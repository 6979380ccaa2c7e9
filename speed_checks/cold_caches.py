"""Shows that a small working set is slower cold than warm, in each cold cache mode.

Exits with status 1 if a cold mode is not clearly slower.
"""

import statistics
import sys
from collections.abc import Callable
from typing import get_args

from rich.console import Console
from rich.table import Table

from raiden_perf.benchmarks.attention import AttentionCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.devices import open_device
from raiden_perf.devices.host import host_cache_bytes, host_hardware
from raiden_perf.model.cases import CacheMode, Sampling
from raiden_perf.model.members import RECEIVER
from raiden_perf.model.results import Result
from raiden_perf.timing.context import Context

CLEARLY_SLOWER = 1.2
REPEATS = 5
SAMPLING = Sampling(budget_s=0.3)
MODES: tuple[CacheMode, ...] = get_args(CacheMode)


def dma(mode: CacheMode) -> Result:
    case = DmaCase(
        shape=(8, 32, 8, 128), num_layers=2, baselines=False, cache_mode=mode, sampling=SAMPLING
    )
    return case.run(Context(RECEIVER, open_device("numpy")))[0]


def attention(mode: CacheMode) -> Result:
    case = AttentionCase(dtype="fp32", seq_len=64, cache_mode=mode, sampling=SAMPLING)
    return case.run(Context(RECEIVER, open_device("torch")))[0]


def median_microseconds(benchmark: Callable[[CacheMode], Result]) -> dict[CacheMode, float]:
    """The modes take turns, so that the machine's noise falls on all of them."""
    times: dict[CacheMode, list[float]] = {mode: [] for mode in MODES}
    for _ in range(REPEATS):
        for mode in MODES:
            result = benchmark(mode)
            if result.summary is None:
                sys.exit(f"{result.case_name} is {result.status}: {result.reason}")
            times[mode].append(result.summary.median_ns / 1000)
    return {mode: statistics.median(values) for mode, values in times.items()}


def main() -> int:
    table = Table("µs a call", *MODES, box=None)
    ratios = []
    for name, benchmark in (("dma, D2H of 1 MiB", dma), ("attention over 2 MiB", attention)):
        times = median_microseconds(benchmark)
        table.add_row(name, *(f"{t:.0f} ({t / times['warm']:.2f}×)" for t in times.values()))
        ratios += [times[mode] / times["warm"] for mode in MODES if mode != "warm"]
    print(f"{host_hardware()}, {host_cache_bytes() / 2**20:.0f} MiB of cache")
    Console().print(table)
    return 0 if min(ratios) >= CLEARLY_SLOWER else 1


if __name__ == "__main__":
    sys.exit(main())
