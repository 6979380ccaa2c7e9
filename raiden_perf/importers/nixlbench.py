"""What nixlbench prints: its settings, and then a row for each size of block and of batch."""

import re
from collections.abc import Iterator

from raiden_perf.importers import bare_values
from raiden_perf.importers.bare_values import BareValue
from raiden_perf.importers.source import BadInputError, Source, tidy
from raiden_perf.model.imports import ImportedValue

FORMAT = "nixlbench"

_HEADER = re.compile(r"^[ \t]*Block Size \(B\)[ \t]+Batch Size\b", re.MULTILINE | re.IGNORECASE)
_HEADING = re.compile(r"batch size|[^()\s][^()]{0,40}\([^()]{0,20}\)")
_SETTING = re.compile(r"\(--(\w+)=[^:]*:\s*(\S+)")
_ROW = re.compile(r"\d+\s+\d+(\s|$)")
#: They name a case. The other settings may hold secrets, so none is kept.
_NAMING = ("backend", "op_type", "initiator_seg_type", "target_seg_type", "scheme", "mode")
_METRICS = {
    "b/w (gb/sec)": ("bandwidth", "GB/s"),
    "aggregate b/w (gb/sec)": ("aggregate_bandwidth", "GB/s"),
    "avg lat. (us)": ("latency", "us"),
    "p99 tx (us)": ("p99_transfer", "us"),
}


def recognises(text: str) -> bool:
    return bool(_HEADER.search(text))


def read(source: Source, text: str) -> Iterator[ImportedValue]:
    return bare_values.read(source, _values(source, text))


def _values(source: Source, text: str) -> Iterator[BareValue]:
    settings: dict[str, str] = {}
    headings: list[str] = []
    for number, line in enumerate(map(tidy, text.split("\n")), start=1):
        if _HEADER.match(line):
            headings = _HEADING.findall(" ".join(line.lower().split()))
        elif setting := _SETTING.search(line[:200]):
            settings[setting[1]] = setting[2]
        elif headings and _ROW.match(line):
            cells = line.split()
            if len(cells) != len(headings):
                problem = f"the row has {len(cells)} cells where the header has {len(headings)}"
                raise BadInputError(problem, number)
            name = f"{source.options.name or _name(settings)}/{cells[0]}Bx{cells[1]}".lstrip("/")
            for heading, cell in zip(headings, cells, strict=True):
                if heading in _METRICS:
                    metric, unit = _METRICS[heading]
                    value = bare_values.number_in(cell, number)
                    yield BareValue(name, metric, value, unit, None, number)


def _name(settings: dict[str, str]) -> str:
    threads = [f"T{settings['num_threads']}"] if "num_threads" in settings else []
    return "-".join([*(settings[key] for key in _NAMING if key in settings), *threads])
