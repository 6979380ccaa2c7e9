"""The test pattern of `native.fill_pattern`, as arithmetic that an accelerator can do.

Every value is a signed 64-bit integer that wraps, since torch has no unsigned ones. The arrays
may be NumPy's, JAX's or torch's.
"""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

#: One for each block. A block's pattern depends only on its key.
Keys: TypeAlias = npt.NDArray[np.int64]

_POISON_BYTE = 0xA5
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIER = 0xD6E8FEB86659FD93 - 2**64


def block_keys(seed: int, num_layers: int, blocks: npt.NDArray[np.integer[Any]]) -> Keys:
    """The keys of these blocks, with a row for each layer."""
    keys = np.zeros((1, 1), np.int64)
    parts = (np.array([seed], np.uint64), np.arange(num_layers)[:, None], blocks)
    for part in parts:
        keys = _scramble(_scramble(keys + _GOLDEN_RATIO + part.astype(np.int64)))
    return keys


def elements(keys: Any, byte_offsets: Any) -> Any:
    """The elements at these offsets in the blocks. Casting keeps the low bits that belong."""
    words = _scramble(keys + (byte_offsets >> 3) * _GOLDEN_RATIO)
    # No block begins with poison.
    is_poison = (byte_offsets == 0) & ((words & 0xFF) == _POISON_BYTE)
    return (words ^ (is_poison * 0xFF)) >> ((byte_offsets & 7) * 8)


def poison_element(dtype: npt.DTypeLike) -> Any:
    return np.full(np.dtype(dtype).itemsize, _POISON_BYTE, np.uint8).view(dtype)[0]


def _scramble(values: Any) -> Any:
    return _fold(_fold(values) * _MULTIPLIER)


def _fold(values: Any) -> Any:
    return values ^ ((values >> 32) & 0xFFFFFFFF)
