"""What the programs of nccl-tests print: a row for each size, out of place and then in place."""

import re
from collections.abc import Iterator

from raiden_perf.importers import bare_values
from raiden_perf.importers.bare_values import BareValue, number_in
from raiden_perf.importers.source import BadInputError, Figure, Source, tidy
from raiden_perf.model.imports import ImportedValue

FORMAT = "nccl_tests"

_HEADER = re.compile(r"^[ \t]*#[ \t]+size[ \t]+count[ \t]+type\b", re.MULTILINE | re.IGNORECASE)
_PROGRAM = re.compile(r"# Collective test starting: (\S+)")
_RANK = re.compile(r"#\s+Rank\s+(\d+)\s")
_ROW = re.compile(r"\d+\s+\d+\s+[a-z]")
_OUT_OF_BOUNDS = re.compile(r"#\s*Out of bounds values\s*:\s*[1-9]")
#: A rate has two decimals, so that of a small message is 0.00 or a step of a half.
_FEWEST_BYTES_FOR_A_RATE = 2**20


def recognises(text: str) -> bool:
    return bool(_HEADER.search(text))


def read(source: Source, text: str) -> Iterator[ImportedValue]:
    values: list[BareValue] = []
    program, ranks, first_of_table = "", 0, 0
    headings: list[str] = []
    for number, line in enumerate(map(tidy, text.split("\n")), start=1):
        if found := _PROGRAM.match(line):
            program = found[1].rpartition("/")[2].removesuffix("_perf")
        elif found := _RANK.match(line):
            ranks = int(found[1][:9]) + 1
        elif _HEADER.match(line):
            headings, first_of_table = line.lower().split()[1:], len(values)
        elif headings and _ROW.match(line):
            name = [source.options.name or program, f"{ranks}ranks" if ranks else ""]
            values += _row(name, headings, line.split(), number)
        elif _OUT_OF_BOUNDS.match(line):
            # Old versions do not say which rows those were.
            wrong = Figure("corrupt", reason="the test found values out of bounds")
            values[first_of_table:] = [v._replace(outcome=wrong) for v in values[first_of_table:]]
    return bare_values.read(source, values)


def _row(name: list[str], headings: list[str], cells: list[str], line: int) -> Iterator[BareValue]:
    starts = [index for index, heading in enumerate(headings) if heading in ("time", "cputime")]
    if len(cells) < len(headings) or len(starts) != 2:
        raise BadInputError("the row is cut short, or does not fit its header", line)
    case = dict(zip(headings[: starts[0]], cells, strict=False))
    # The smallest sizes are rounded down to nothing.
    if not (size := number_in(case["size"], line)):
        return
    root = "" if case.get("root", "-1") == "-1" else f"root{case['root']}"
    operation = case.get("redop", "").removeprefix("none")
    case_name = "-".join(filter(None, (*name, case["type"], operation, root, f"{cells[0]}B")))
    for place, start, end in zip(
        ("out_of_place", "in_place"), starts, (starts[1], None), strict=True
    ):
        own = dict(zip(headings[start:end], cells[start:end], strict=False))
        is_wrong = own.get("#wrong", "0").upper() not in ("0", "N/A")
        outcome = Figure("corrupt", reason=f"{own['#wrong']} wrong values") if is_wrong else None
        rates = {"busbw": "GB/s"} if size >= _FEWEST_BYTES_FOR_A_RATE and "busbw" in own else {}
        for heading, unit in ({headings[start]: "us"} | rates).items():
            value = number_in(own[heading], line)
            yield BareValue(case_name, f"{place}_{heading}", value, unit, None, line, outcome)
