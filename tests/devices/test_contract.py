"""What every device must do."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from raiden_perf import _native
from raiden_perf.devices.base import NUMPY_DTYPES
from raiden_perf.model.cases import DTYPE_BYTES
from tests.support.devices import DTYPES, EVERY_DEVICE, device_named, dtypes_of

SHAPE = (4, 2, 8, 16)
LAYERS = 3
# A quiet NaN, a signalling one, a negative one with a payload, and -0. As integers, the same.
AWKWARD_BITS = {
    "bf16": [0x7FC0, 0x7F81, 0xFFE5, 0x8000],
    "fp16": [0x7E00, 0x7C01, 0xFF25, 0x8000],
    "fp32": [0x7FC00000, 0x7F800001, 0xFFE51234, 0x80000000],
    "int32": [0x7FC00000, 0x7F800001, 0xFFE51234, 0x80000000],
    "fp8": [0x7F, 0xFF, 0x7F, 0x80],
}


@pytest.fixture(params=EVERY_DEVICE)
def device(request):
    return device_named(request.param)


@pytest.fixture(params=DTYPES)
def dtype(request, device):
    if request.param not in dtypes_of(device):
        pytest.skip("torch_xla refuses fp16 caches")
    return request.param


@pytest.fixture
def cache(device, dtype):
    return device.allocate(SHAPE, dtype, LAYERS)


def ids(*blocks):
    return np.array(blocks, np.uint32)


def read(cache, layer, blocks=None):
    blocks = ids(*range(cache.num_blocks)) if blocks is None else blocks
    if cache.memory is not None:
        return np.hstack([cache.memory.layer(layer, s)[blocks] for s in range(cache.shards)])
    host = np.empty((len(blocks), cache.block_bytes), np.uint8)
    cache.read(layer, blocks, host)
    return host


def write(cache, layer, host, blocks=None):
    blocks = ids(*range(cache.num_blocks)) if blocks is None else blocks
    if cache.memory is None:
        cache.write(layer, blocks, host)
        return
    for shard, piece in enumerate(np.split(host, cache.shards, axis=1)):
        cache.memory.layer(layer, shard)[blocks] = piece


def place(mismatch):
    return mismatch.layer, mismatch.block, mismatch.byte


def test_a_cache_has_the_shape_and_type_asked_for(device, cache, dtype):
    assert (cache.num_layers, cache.num_blocks) == (LAYERS, 4)
    assert cache.block_bytes == 256 * DTYPE_BYTES[dtype]
    cache.block_set(0).fill(1)
    expected = NUMPY_DTYPES[dtype].name
    if not device.addressable:
        expected = cache.details["stored_as"]
        assert expected.removeprefix("u") == f"int{8 * DTYPE_BYTES[dtype]}"
    for layer in cache.layers:
        assert tuple(layer.shape) == SHAPE
        assert str(layer.dtype).removeprefix("torch.") == expected


def test_every_device_makes_the_engines_own_pattern(device, cache):
    expected = _native.BlockCache.allocate(LAYERS, 4, cache.block_bytes)
    for seed in (0, 2**63 - 1, 2**64 - 1):
        _native.fill_pattern(expected, seed)
        cache.block_set(0).fill(seed)
        for layer in range(LAYERS):
            assert np.array_equal(read(cache, layer), expected.layer(layer))
    cache.block_set(0).poison()
    assert (read(cache, 2) == _native.POISON_BYTE).all()


def test_the_verifier_follows_block_lists_and_ignores_other_blocks(device):
    cache = device.allocate(SHAPE, "bf16", 1, sets=2)
    blocks = cache.block_set(1)
    blocks.fill(1)
    write(cache, 0, read(cache, 0, ids(7, 6)), ids(4, 5))
    assert blocks.verify(1, ids(3, 2)) is None
    assert blocks.verify(1, ids(2, 3), ids(1, 3)) is None
    assert place(blocks.verify(1, ids(2, 3), ids(1, 2)))[:2] == (0, 2)


def test_the_verifier_passes_only_this_rounds_pattern(cache):
    blocks = cache.block_set(0)
    blocks.fill(1)
    assert blocks.verify(1) is None
    assert place(blocks.verify(2))[:2] == (0, 0)
    blocks.poison()
    assert blocks.verify(1).actual == _native.POISON_BYTE


def test_the_verifier_catches_swapped_blocks(cache):
    cache.block_set(0).fill(1)
    write(cache, 1, read(cache, 1, ids(3, 2)), ids(2, 3))
    assert place(cache.block_set(0).verify(1))[:2] == (1, 2)


def test_the_verifier_catches_swapped_layers(cache):
    cache.block_set(0).fill(1)
    first, second = read(cache, 1), read(cache, 2)
    write(cache, 1, second)
    write(cache, 2, first)
    assert place(cache.block_set(0).verify(1))[:2] == (1, 0)


def test_the_verifier_catches_one_block_of_a_stale_round(cache):
    cache.block_set(0).fill(1)
    stale = read(cache, 2, ids(3))
    cache.block_set(0).fill(2)
    write(cache, 2, stale, ids(3))
    assert place(cache.block_set(0).verify(2))[:2] == (2, 3)


def test_the_verifier_catches_one_flipped_bit(cache):
    for bit in range(8):
        cache.block_set(0).fill(bit)
        host = read(cache, 2)
        host[3, -1 - bit] ^= 1 << bit
        write(cache, 2, host)
        assert place(cache.block_set(0).verify(bit)) == (2, 3, cache.block_bytes - 1 - bit)


def test_the_verifier_tells_one_nan_from_another(device, dtype):
    if dtype == "int32":
        pytest.skip("integers have no NaN")
    cache = device.allocate((4, 8, 256), dtype, 1)
    cache.block_set(0).fill(1)
    assert cache.block_set(0).verify(1) is None
    host = read(cache, 0)
    values = host.view(NUMPY_DTYPES[dtype])
    with np.errstate(invalid="ignore"):
        block, element = np.argwhere(np.isnan(values))[0]
        sign_byte = (element + 1) * values.itemsize - 1
        host[block, sign_byte] ^= 0x80
        assert np.isnan(values[block, element])
    write(cache, 0, host)
    assert place(cache.block_set(0).verify(1)) == (0, block, sign_byte)


@pytest.mark.parametrize("blocks", [(0, 1, 2, 3), (1, 2), (3, 0)])
def test_nans_keep_their_bits_in_the_blocks_written_and_in_the_others(cache, dtype, blocks):
    bits = np.array(AWKWARD_BITS[dtype], f"uint{8 * DTYPE_BYTES[dtype]}")
    expected = np.tile(bits, (4, 64)).view(np.uint8)
    write(cache, 0, expected)
    update = np.tile(bits[::-1], (len(blocks), 64)).view(np.uint8)
    write(cache, 0, update, ids(*blocks))
    expected[list(blocks)] = update
    assert np.array_equal(read(cache, 0), expected)
    assert np.array_equal(read(cache, 0, ids(*blocks)), update)


def test_the_framework_sees_what_was_written(device):
    cache = device.allocate(SHAPE, "int32", 1)
    write(cache, 0, np.repeat(np.arange(4, dtype=np.int32), 256).reshape(4, -1).view(np.uint8))
    assert device.download(cache.layers[0] + 1).mean(axis=(1, 2, 3)).tolist() == [1, 2, 3, 4]


def test_a_written_cache_does_not_alias_the_host_bytes(device):
    cache = device.allocate(SHAPE, "int32", 1)
    # Page-aligned, which is what tempts JAX to alias.
    host = _native.BlockCache.allocate(1, 4, cache.block_bytes).layer(0)
    host[:] = 7
    write(cache, 0, host)
    host[:] = 9
    assert (read(cache, 0) == 7).all()


def test_sets_are_independent(device):
    cache = device.allocate(SHAPE, "bf16", LAYERS, sets=3)
    assert cache.block_set(2).ids.tolist() == [8, 9, 10, 11]
    for index in range(3):
        cache.block_set(index).fill(index)
    cache.block_set(1).poison()
    assert [cache.block_set(i).verify(i) is None for i in range(3)] == [True, False, True]
    with pytest.raises(IndexError):
        cache.block_set(3)


def test_threads_may_write_one_layer_at_once(device):
    cache = device.allocate(SHAPE, "int32", 1)

    def rewrite(block):
        for value in range(5):
            write(cache, 0, np.full((1, cache.block_bytes), block + value, np.uint8), ids(block))
            assert (read(cache, 0, ids(block)) == block + value).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(rewrite, range(4)))
    assert read(cache, 0)[:, 0].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("name", ["bf16", "fp16", "fp32"])
def test_an_upload_keeps_its_values_in_memory_of_its_own(device, name):
    values = np.frombuffer(_native.HostBuffer(4096), NUMPY_DTYPES[name]).reshape(2, -1)
    values[:] = 1.5
    tensor = device.upload(values)
    values[:] = 0
    assert (device.download(tensor) == 1.5).all()


def test_a_sweep_rewrites_device_memory(device, monkeypatch):
    sweep = device.sweeper(4096)
    awaited = []
    monkeypatch.setattr(device, "synchronise", awaited.extend)
    sweep()
    sweep()
    assert device.download(awaited[-1]).tolist() == [[2] * 1024]


def test_a_device_on_the_cpu_says_so(device):
    assert device.platform == json.loads(json.dumps(device.describe()))["platform"] == "cpu"
    assert device.hardware.startswith("cpu-")
    assert ("-xla" in device.hardware) == (device.name == "xla")
