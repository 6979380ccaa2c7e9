"""Squeezing data into the page. `assets/data.js` is the other half."""

import base64
import dataclasses
import json
import zlib
from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np

#: A trend's columns. For those that hold floats, how many of float32's 23 bits of precision are
#: dropped: they would not compress, and the rest is still finer than what is shown.
COLUMNS = {
    "minute": None,
    "run": None,
    "build": None,
    "state": None,
    "value": 8,
    "baseline": 10,
    "limit": 12,
}
#: The bytes of one step between two nights.
PLANES = 5


Column = Sequence[float | None] | np.ndarray


def pack(raw: bytes) -> str:
    """Base64 holds no character that HTML gives a meaning to, whatever the data is."""
    return base64.b64encode(zlib.compress(raw)).decode()


def pack_json(data: object) -> str:
    return pack(json.dumps(data, separators=(",", ":"), default=_plain, allow_nan=False).encode())


def pack_trend(columns: Mapping[str, Column]) -> str:
    """Nights differ little, so store their differences, with bytes of like weight together."""
    rows = [_whole_numbers(columns[name], dropped) for name, dropped in COLUMNS.items()]
    steps = np.diff(np.stack(rows), prepend=0)
    unsigned = ((steps << 1) ^ (steps >> 63)).astype("<i8")
    planes = unsigned.view(np.uint8).reshape(*steps.shape, 8)[..., :PLANES]
    return pack(planes.transpose(0, 2, 1).tobytes())


def _whole_numbers(values: Column, dropped_bits: int | None) -> np.ndarray:
    if dropped_bits is None:
        return np.array(values, dtype=np.int64)
    # None becomes NaN, and what float32 cannot hold an infinity: the page shows both as gaps.
    with np.errstate(over="ignore"):
        bits = np.array(values, dtype=np.float32).view(np.int32).astype(np.int64)
    return (bits + (1 << dropped_bits - 1)) >> dropped_bits


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return int(value.timestamp())
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise TypeError(f"cannot put a {type(value).__name__} into the page")
