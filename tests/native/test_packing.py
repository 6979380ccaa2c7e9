"""Small pieces go through a packet, and runs of them that are long enough go in place."""

import numpy as np
import pytest

from raiden_perf import _native


def in_runs(random, count):
    """Half of the blocks, in runs of many lengths and in no order."""
    cuts = np.cumsum(random.choice([1, 1, 1, 2, 9, 80], count))
    runs = np.split(np.arange(2 * count), cuts[cuts < 2 * count])
    return np.concatenate([runs[index] for index in random.permutation(len(runs))])[:count]


@pytest.mark.parametrize("block_bytes", [1, 33, 512, 2047, 2048])
def test_every_piece_arrives_and_no_gap_is_written(block_bytes):
    random, count = np.random.default_rng(block_bytes), 4000
    source, destination = (_native.BlockCache.allocate(2, 2 * count, block_bytes) for _ in range(2))
    _native.fill_pattern(source, 7)
    _native.poison(destination)
    blocks = in_runs(random, count), in_runs(random, count)
    with _native.BlockServer(destination) as server:
        server.arm(push=True)
        with _native.BlockClient(source, [_native.Link(server.endpoints[0])], 2) as client:
            client.push(*blocks)
    assert _native.verify_pattern(destination, 7, *blocks, others_poisoned=True) is None
