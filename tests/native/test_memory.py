import ast
import gc
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from raiden_perf import _native
from raiden_perf._native import BlockCache, Copier, HostBuffer, Region
from tests.native.support import SEED, filled, poisoned
from tests.support.needs import CHECKOUT


def test_a_host_buffer_is_zeroed_aligned_and_writable():
    buffer = HostBuffer(3 * 2**20 + 5)
    view = np.frombuffer(buffer, np.uint8)
    assert (view.ctypes.data, view.size) == (buffer.address, buffer.nbytes)
    assert buffer.address % 2**21 == 0
    assert view.flags.writeable
    assert not view.any()


def test_memory_that_cannot_be_had_is_an_error_and_not_a_kill():
    with pytest.raises(MemoryError, match="are available"):
        HostBuffer(2**46)


def test_a_buffer_says_whether_it_is_on_its_numa_node():
    assert not HostBuffer(4096, [-1]).numa_bound
    assert not HostBuffer(4096, [1000]).numa_bound
    buffer = HostBuffer(2**21, [0])
    maps = Path("/proc/self/numa_maps")
    lines = maps.read_text().splitlines() if maps.exists() else []
    policies = {int(line.split()[0], 16): line.split()[1] for line in lines}
    assert buffer.numa_bound == (policies.get(buffer.address) == "bind:0")


def test_a_block_is_its_pieces_from_all_shards():
    shards = [np.zeros((3, 2), ml_dtypes.bfloat16), bytearray(3 * 5)]
    source = filled(1, 3, 9)
    Copier().copy(source, BlockCache([shards], 3))
    joined = np.hstack([shards[0].view(np.uint8), np.frombuffer(shards[1], np.uint8).reshape(3, 5)])
    assert np.array_equal(joined, source.layer(0))


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: Region(a.ctypes.data, a.nbytes, a)])
def test_memory_lives_exactly_as_long_as_something_uses_it(wrap):
    array = np.zeros(64, np.uint8)
    alive = weakref.ref(array)
    view = BlockCache([wrap(array)], 4).layer(0)
    del array
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


def test_a_bytearray_in_use_cannot_be_resized():
    memory = bytearray(8)
    cache = BlockCache([memory], 2)
    with pytest.raises(BufferError):
        memory.extend(bytes(4096))
    assert cache.nbytes == 8


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: HostBuffer(0), "at least one byte"),
        (lambda: HostBuffer(-1), "nbytes cannot be negative"),
        (lambda: HostBuffer(1, [-2]), "NUMA node"),
        (lambda: Region(0, 8, None), "address is null"),
        (lambda: Region(b"read only"), "writable"),
        (lambda: Region(np.zeros((4, 4))[:, 0]), "contiguous"),
        (lambda: BlockCache([], 1), "num_layers must be from 1"),
        (lambda: BlockCache([bytearray(8)], 0), "num_blocks must be from 1"),
        (lambda: BlockCache([bytearray(8)], 3), "cannot be cut into 3"),
        (lambda: BlockCache([bytearray(8), bytearray(4)], 2), "layer 1 has blocks of 2 bytes"),
        (lambda: BlockCache([bytearray(8)] * 2, 2), "must not share memory"),
        (lambda: BlockCache.allocate(2**16, 2**24, 2**40), "exceed the limit"),
        (lambda: filled(1, 1, 1).layer(1), "no layer 1"),
        (lambda: Copier(1000), "at most 256 threads"),
        (lambda: Copier().copy(filled(1, 2, 8), filled(2, 2, 8)), "geometries differ"),
    ],
)
def test_impossible_memory_is_refused(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


@pytest.mark.parametrize(
    ("source", "destination", "complaint"),
    [
        ([4], [0], "source block 4 is outside"),
        ([0], [4096], "destination block 4096 is outside"),
        ([-1], [0], "-1 is not a block id"),
        ([2**32], [0], "4294967296 is not a block id"),
        (np.array([2**64 - 1], np.uint64), [0], "18446744073709551615 is not"),
        ([0, 1], [0], "2 source blocks but 1"),
        ([0, 1], [3, 3], "block 3 is listed twice"),
        ([0] * 9, [*range(8), 3], "block 3 is listed twice"),
        ([0.5], [0], "sequence of integers"),
        ([True], [0], "sequence of integers"),
        ([[0]], [0], "flat array"),
        ("01", [0], "flat array"),
    ],
)
def test_a_bad_block_list_is_refused_before_a_byte_moves(source, destination, complaint):
    cache = poisoned(1, 4096, 8)
    with pytest.raises((ValueError, TypeError), match=complaint):
        Copier().copy(filled(1, 4, 8), cache, source, destination)
    assert _native.verify_pattern(cache, SEED, [], [], others_poisoned=True) is None


@pytest.mark.parametrize("blocks", [range(3, 0, -1), np.arange(8, dtype=">i2")[3:0:-1], (3, 2, 1)])
def test_any_sequence_of_integers_lists_blocks(blocks):
    source, destination = filled(1, 4, 8), poisoned(1, 3, 8)
    Copier().copy(source, destination, blocks)
    assert np.array_equal(destination.layer(0), source.layer(0)[[3, 2, 1]])


def test_a_copy_within_one_cache_may_not_overwrite_its_source():
    cache = filled(2, 4, 8)
    Copier().copy(cache, cache, [0, 1], [2, 3])
    assert _native.verify_pattern(cache, SEED, [0, 1, 0, 1]) is None
    with pytest.raises(ValueError, match="block 1 is both"):
        Copier().copy(cache, cache, [0, 1], [1, 2])


def test_the_verifier_names_the_first_bad_byte():
    cache = filled(3, 4, 100)
    cache.layer(2)[0, 0] ^= 1
    cache.layer(1)[3, 98:] ^= 1
    mismatch = _native.verify_pattern(cache, SEED)
    assert (mismatch.layer, mismatch.block, mismatch.byte) == (1, 3, 98)
    assert mismatch.actual == mismatch.expected ^ 1
    assert str(mismatch).startswith("layer 1, block 3, byte 98 is 0x")


def test_the_verifier_notices_a_write_beside_the_listed_blocks():
    cache = poisoned(1, 4, 8)
    Copier().copy(filled(1, 4, 8), cache, [0, 1])
    assert _native.verify_pattern(cache, SEED, [0]) is None
    mismatch = _native.verify_pattern(cache, SEED, [0], others_poisoned=True)
    assert (mismatch.block, mismatch.source_block) == (1, None)


def test_one_layer_can_stand_for_any_layer_of_a_larger_cache():
    layer = BlockCache([filled(3, 4, 8).layer(2)], 4)
    assert _native.verify_pattern(layer, SEED, first_layer=2) is None
    assert _native.verify_pattern(layer, SEED, first_layer=1).layer == 1


def test_the_stub_declares_what_the_module_has():
    stub = ast.parse((CHECKOUT / "raiden_perf" / "_native.pyi").read_text())

    def declared(body):
        names = [node.name for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
        names += [node.target.id for node in body if isinstance(node, ast.AnnAssign)]
        return {name for name in names if not name.startswith("_")}

    def present(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    assert declared(stub.body) == present(_native)
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == present(getattr(_native, node.name))
