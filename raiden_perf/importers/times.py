"""Dates and times as tools and people write them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path

from dateutil import parser

from raiden_perf.errors import UsageError
from raiden_perf.importers.source import BadInputError, DateOrder, Options, Source, excerpt

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
#: From 1990 to 2100. The ranges of the four units do not overlap.
_EPOCH_SECONDS = (631152000, 4102444800)
_SERIAL_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_SERIAL_DAYS = (32874, 73051)

_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?")
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.] ?(\d\d?)[-/.] ?(\d\d?)(?!\d)\.?[-_ T]?(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|(?<!-)\d\d)(?!\d),?(.*)")
_MONTH_NAME = re.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b", re.I)
#: dateutil reads `GMT+1` as POSIX does, with the sign reversed; nobody who writes a date does.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-])")


def is_date(text: str) -> bool:
    """Whether a text is spelled as a date. A number may be one too, but does not say so."""
    if _YEAR_FIRST.match(text) or _YEAR_LAST.match(text):
        return True
    return len(text) < 64 and bool(_MONTH_NAME.search(text) and re.search(r"\d\D+\d", text))


def is_epoch(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) and (_COMPACT.fullmatch(text) or _from_epoch(text)))


def is_serial(text: str) -> bool:
    """Whether a number may be a spreadsheet's count of days."""
    return bool(_NUMBER.fullmatch(text)) and _SERIAL_DAYS[0] <= _number(text) < _SERIAL_DAYS[1]


def evident_order(text: str) -> DateOrder | None:
    """The order of day and month that a date proves. With dots, the day always comes first."""
    if not (match := _YEAR_LAST.match(text)):
        return None
    if int(match[3]) > 12:
        return "month-first"
    return "day-first" if int(match[1]) > 12 or match[2] == "." else None


def read_time(source: Source, text: str, order: DateOrder | None = None) -> datetime:
    """A moment. `order` is what the rest of the file shows; the user's flag beats it."""
    options = source.options
    try:
        moment = _parse(text.strip(), options.date_order or order, options.zone)
        if moment.tzinfo is None:
            if options.zone is None:
                source.note("times without a zone are read as UTC; --timezone names another")
            moment = moment.replace(tzinfo=options.zone or UTC)
        if moment < _EPOCH:
            raise ValueError
        return moment.astimezone(UTC)
    except (ValueError, ArithmeticError):
        raise BadInputError(f"{excerpt(text)} is not a date; write it as 2025-01-31") from None


def time_of_flag(flag: str, text: str, options: Options) -> datetime | None:
    try:
        return read_time(Source(Path(), options), text) if text else None
    except BadInputError:
        raise UsageError(f"{flag} takes a date such as 2025-01-31, not '{text}'") from None


def _parse(text: str, order: DateOrder | None, zone: tzinfo | None) -> datetime:
    if _NUMBER.fullmatch(text) and not _COMPACT.fullmatch(text):
        if is_serial(text):
            return _SERIAL_EPOCH + timedelta(seconds=round(_number(text) * 86400))
        if moment := _from_epoch(text):
            return moment
        raise ValueError
    if match := _YEAR_FIRST.match(text):
        text = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2} {match[4]}".strip()
    elif match := _YEAR_LAST.match(text):
        text = _year_first(match, order or evident_order(text))
    elif not _MONTH_NAME.search(text) and not _COMPACT.match(text):
        raise ValueError
    try:
        return datetime.fromisoformat(text if not text.isdigit() or len(text) == 8 else "")
    except ValueError:
        return _parse_freely(text, zone)


def _year_first(match: re.Match[str], order: DateOrder | None) -> str:
    first, _, second, year, rest = match.groups()
    if order is None and int(first) != int(second):
        raise BadInputError(
            f"the date {excerpt(match[0])} may have its day or its month first; "
            "pass --date-order day-first or --date-order month-first"
        )
    day, month = (first, second) if order == "day-first" else (second, first)
    if len(year) == 2:
        year = ("19" if year >= "70" else "20") + year
    return f"{year}-{month:0>2}-{day:0>2} {rest.strip()}".strip()


def _parse_freely(text: str, zone: tzinfo | None) -> datetime:
    def zone_of(name: str | None, offset_s: int | None) -> tzinfo | None:
        if offset_s is not None:
            return timezone(timedelta(seconds=offset_s))
        if name and not zone:
            raise BadInputError(f"the zone {name} has several meanings; pass --timezone")
        return zone

    if len(text) > 100:
        raise ValueError
    # dateutil would swap a month above 12 with the day.
    if _YEAR_FIRST.match(text):
        datetime.fromisoformat(text[:10])
    text = _ZONE_BEFORE_OFFSET.sub("", text)
    # What the text leaves out comes from the default, so two defaults show a partial date.
    first, second = (
        parser.parse(text, default=datetime(*day), tzinfos=zone_of)  # noqa: DTZ001
        for day in ((2000, 1, 1), (2004, 3, 2))
    )
    if first != second:
        raise ValueError
    return first


def _from_epoch(text: str) -> datetime | None:
    number = _number(text)
    for per_second in (1, 1e3, 1e6, 1e9):
        if _EPOCH_SECONDS[0] <= number / per_second < _EPOCH_SECONDS[1]:
            return _EPOCH + timedelta(seconds=number / per_second)
    return None


def _number(text: str) -> float:
    return float(text.replace(",", "."))
