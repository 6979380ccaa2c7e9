"""Plain aligned columns, for output that may be long or piped: no cell is ever cut or wrapped."""

import itertools
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from raiden_perf.model.words import printable

__all__ = ["print_columns", "printable"]

#: The widths are those of the rows that fit in this, so that any number of rows can follow.
_MEASURED_CHARS = 1_000_000


def print_columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = ([printable(cell) for cell in row] for row in itertools.chain([headings], rows))
    first, size = [], 0
    for line in lines:
        first.append(line)
        size += sum(len(cell) + 10 for cell in line) + 1
        if size > _MEASURED_CHARS:
            break
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    first.insert(1, ["-" * width for width in widths])
    for line in itertools.chain(first, lines):
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
