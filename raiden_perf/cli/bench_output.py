"""What `raiden-perf bench` prints for people."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from raiden_perf import stats
from raiden_perf.cli.common import stdout
from raiden_perf.model.cases import Case
from raiden_perf.model.geometry import TensorCase, TransferCase
from raiden_perf.model.members import ROLES
from raiden_perf.model.results import Result
from raiden_perf.model.units import format_bytes, format_time, format_value
from raiden_perf.model.words import counted
from raiden_perf.report.text import one_line


def plan_table(cases: Sequence[Case]) -> Table:
    """What would run. The memory is an estimate for one side, with its device's."""
    table = Table(box=None, pad_edge=False, caption_justify="left")
    table.add_column("case", overflow="fold")
    table.add_column("moves", justify="right", no_wrap=True)
    table.add_column("needs", justify="right", no_wrap=True)
    for case in cases:
        table.add_row(case.label, format_bytes(case.payload_bytes), format_bytes(case.memory_bytes))
    largest = format_bytes(max((case.memory_bytes for case in cases), default=0))
    table.caption = f"{counted(len(cases), 'case')}; a side needs up to {largest}"
    return table


def describe_size(case: Case) -> str:
    """The same flags mean other sizes in other benchmarks, so this is said before the work."""
    if not case.payload_bytes:
        return ""
    text = f"each iteration moves {format_bytes(case.payload_bytes)}"
    if not isinstance(case, TransferCase):
        return text
    blocks = counted(case.payload_bytes // case.num_layers // case.block_bytes, "block")
    text += f": {counted(case.num_layers, 'layer')} of {blocks} of {format_bytes(case.block_bytes)}"
    for role, stride in zip(ROLES, case.strides, strict=True):
        if stride > 1:
            text += f", {format_bytes(stride * case.block_bytes)} apart on the {role}"
    return text


def print_case(case: Case, results: Sequence[Result]) -> None:
    measured = [result for result in results if result.status == "ok"]
    stdout.print(case.label, style="bold", soft_wrap=True)
    if measured:
        first = measured[0]
        link = f" over {first.link}" if first.link else ""
        place = f"on {first.hardware}{link}"
        size = f"{format_bytes(case.payload_bytes)} " if case.payload_bytes else ""
        checked = "verified" if all(result.verified for result in measured) else "not verified"
        stdout.print(f"{size}{place}, {checked}", soft_wrap=True)
        # Only then does each rate's row, with the times of its samples, say all.
        samples = {result.samples_ns for result in measured if result.unit == "B/s"} - {()}
        has_rates = all(result.samples_ns in samples for result in measured)
        stdout.print(_rates_table(measured) if has_rates else _values_table(measured))
        if isinstance(sizes := first.details.get("by_tokens"), dict) and len(sizes) > 1:
            stdout.print(_sizes_table(sizes))
        if (subject := first.subject) and subject.name != "raiden-perf":
            name = f"{subject.name} {subject.version}".strip()
            stdout.print(one_line(f"{name}, from {subject.origin}"), soft_wrap=True)
        if isinstance(case, TensorCase) and first.platform == "cpu":
            stdout.print("a CPU figure: the device is host memory; --device chooses an accelerator")
    notes = [note for result in results for note in _notes(result)]
    for note in dict.fromkeys([*notes, *_warnings(measured)]):
        stdout.print(note, soft_wrap=True)
    stdout.print()


def _values_table(results: Sequence[Result]) -> Table:
    table = Table("metric", Column("value", justify="right"), box=None, pad_edge=False)
    for result in results:
        cells = (result.metric, format_value(result.value, result.unit))
        table.add_row(*(Text(one_line(cell)) for cell in cells))
    return table


def _sizes_table(sizes: dict[str, Any]) -> Table:
    headings = ("tokens", "reads", "p50", "p99")
    table = Table(*(Column(name, justify="right") for name in headings), box=None, pad_edge=False)
    for tokens, row in sizes.items():
        tail = _percentile(99, row["p99_ns"], row["reads"])
        table.add_row(tokens, str(row["reads"]), _duration(row["p50_ns"]), tail)
    return table


def _rates_table(results: Sequence[Result]) -> Table:
    table = Table("engine", box=None, pad_edge=False)
    for heading in ("GB/s", "Gbps", "median", "±95%", "p90", "p99", "samples"):
        table.add_column(heading, justify="right", no_wrap=True)
    for result in results:
        # A latency's samples are those of the bandwidth beside it.
        if result.unit != "B/s" or result.value is None or (summary := result.summary) is None:
            continue
        interval = summary.median_interval_ns
        table.add_row(
            _subject(result),
            _figure(result.value / 1e9),
            _figure(result.value * 8 / 1e9),
            _duration(summary.median_ns),
            f"{(interval[1] - interval[0]) / 2 / summary.median_ns:.1%}" if interval else "-",
            _percentile(90, summary.p90_ns, summary.count),
            _percentile(99, summary.p99_ns, summary.count),
            str(summary.count),
        )
    return table


def _notes(result: Result) -> Iterator[str]:
    if result.status != "ok":
        yield one_line(f"{result.engine or result.case_name} is {result.status}: {result.reason}")
    if result.hop_busy_ns:
        hops = (f"{hop} {_duration(busy_ns)}" for hop, busy_ns in result.hop_busy_ns.items())
        yield f"busy: {', '.join(hops)}"
    if isinstance(slowdown := result.details.get("slowdown"), float):
        yield f"during a read, attention takes {slowdown:.2f} times as long"
    if slowest := result.details.get("slowest_member"):
        yield f"the slowest member is the {slowest}"
    if isinstance(cache_ms := result.details.get("cache_ms"), float):
        cache = f"{result.parameters['tokens']} tokens of {result.parameters['model']}"
        yield f"{_subject(result)} moves {cache} in {cache_ms:.2f} ms"


def _warnings(results: Sequence[Result]) -> Iterator[str]:
    """One that holds for the whole case names no engine, so that it is printed once."""
    for result in results:
        for warning in result.warnings:
            is_shared = all(warning in other.warnings for other in results)
            yield f"warning: {warning}" if is_shared else f"warning: {_subject(result)}: {warning}"


def _subject(result: Result) -> str:
    direction, _, _ = result.metric.rpartition("_")
    return f"{result.engine} {direction}".strip()


def _percentile(percentile: int, ns: float, count: int) -> str:
    return _duration(ns) if count >= stats.samples_for(percentile) else "-"


def _duration(ns: float) -> str:
    return format_time(ns / 1e9)


def _figure(rate: float) -> str:
    """Four significant digits and no exponent, so that a small block's rate is not 0.000."""
    return f"{rate:.{max(3 - math.floor(math.log10(rate)), 0)}f}"
