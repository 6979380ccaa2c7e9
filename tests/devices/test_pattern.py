"""The pattern as accelerators work it out, held against the engine's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf import _native
from raiden_perf.devices import pattern


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**64 - 1), st.sampled_from([1, 2, 4]), st.integers(1, 37))
def test_it_is_the_same_for_any_seed_and_width_and_no_block_begins_with_poison(seed, width, count):
    # Of 1,024 blocks, about four would begin with it.
    expected = _native.BlockCache.allocate(2, 512, count * width)
    _native.fill_pattern(expected, seed)
    keys = pattern.block_keys(seed, 2, np.arange(512))
    for layer in range(2):
        made = pattern.elements(keys[layer, :, None], np.arange(count) * width).astype(f"u{width}")
        assert np.array_equal(made.view(np.uint8), expected.layer(layer))
        assert _native.POISON_BYTE not in expected.layer(layer)[:, 0]
