"""Lengths of time as people write them."""

import re
from datetime import timedelta

from raiden_perf.errors import UsageError

_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


def parse_span(flag: str, text: str) -> timedelta:
    match = re.fullmatch(r"([1-9][0-9]{0,3}) ?([hdw])", text.strip().lower())
    if not match:
        raise UsageError(f"{flag} is hours, days or weeks, as 12h, 7d or 2w, not {text!r}")
    return int(match[1]) * _UNITS[match[2]]
