"""Numbers as spreadsheets and people write them, and the words that stand in for them."""

import re
import unicodedata

from raiden_perf.importers.source import BadInputError, DecimalMark, Figure, excerpt
from raiden_perf.importers.units import known_unit
from raiden_perf.model.results import Status

_WORDS: dict[Status, str] = {
    "ok": "ok pass passed success succeeded done true yes",
    "failed": "failed fail failure error crash crashed timeout aborted cancelled canceled false "
    "no nan -nan inf -inf +inf infinity -infinity ∞ #div/0! #value! #ref! #num! #name? #null!",
    "corrupt": "corrupt",
    "missing": "missing n/a na #n/a null none nil - -- – — ?",
    "unsupported": "unsupported skip skipped waived",
}
STATUS_WORDS = {word: status for status, words in _WORDS.items() for word in words.split()}

_GROUPING = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_QUANTITY = re.compile(r"([+-]?[.,]?\d[\d.,]*+(?:[eE][+-]?\d++)?) ?(\D.*)?")
#: The character of each decimal mark, and the one that groups thousands beside it.
_CHARACTERS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{point}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, (point, group) in _CHARACTERS.items()
}


def split_quantity(cell: str) -> tuple[str, str] | None:
    """The number in a cell and the unit beside it, if that is all that the cell holds."""
    if not cell.isascii() or " " in cell or "'" in cell:
        cell = _GROUPING.sub("", unicodedata.normalize("NFKC", cell).replace("−", "-"))
    match = _QUANTITY.fullmatch(cell)
    if not match or (match[2] and not known_unit(match[2])):
        return None
    return match[1], match[2] or ""


def possible_marks(number: str) -> tuple[DecimalMark, ...]:
    """The decimal marks with which a number makes sense: both, for `12` and for `1.234`."""
    return tuple(mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(number))


def to_float(number: str, mark: DecimalMark) -> float:
    if not _SPELLINGS[mark].fullmatch(number):
        raise BadInputError(f"{excerpt(number)} is not a number with a decimal {mark}")
    point, group = _CHARACTERS[mark]
    return float(number.replace(group, "").replace(point, "."))


def stand_in(cell: str) -> Figure | None:
    """The status of a cell that is empty, or has a word such as NaN in place of its number."""
    if not cell:
        return Figure("missing", reason="the cell is empty")
    status = STATUS_WORDS.get(cell.lower())
    return Figure(status, reason=f"the value is {cell}") if status and status != "ok" else None
