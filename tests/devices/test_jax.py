"""What only JAX has: shards, and arrays that are immutable."""

import copy
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from raiden_perf.errors import RunError, UsageError
from tests.support.devices import device_named
from tests.support.needs import CHECKOUT

jax_device = pytest.importorskip("raiden_perf.devices.jax_device")


@pytest.mark.parametrize(
    ("shape", "devices", "axis"),
    [((16, 128, 8, 2, 128), 8, 2), ((512, 32, 2, 8, 128), 4, 1), ((4, 6), 2, 1), ((4, 3, 5), 1, 2)],
)
def test_axis_2_is_sharded_unless_it_does_not_divide(shape, devices, axis):
    assert jax_device.shard_axis(shape, devices) == axis


def test_blocks_are_never_shared_out_among_devices():
    with pytest.raises(UsageError, match=r"cannot shard the shape \(8, 3, 5\) over 4 devices"):
        jax_device.shard_axis((8, 3, 5), 4)


def test_every_local_device_holds_a_piece_of_every_block():
    import jax

    device = device_named("jax")
    cache = device.allocate((4, 2, 8, 16), "bf16", 2)
    count = jax.local_device_count()
    assert cache.shards == len(cache.layers[0].devices()) == count
    assert cache.layers[0].addressable_shards[0].data.shape == (4, 2, 8 // count, 16)
    assert device.hardware.endswith(f"-x{count}") == (count > 1)


def test_a_refill_that_moves_a_held_buffer_is_an_error():
    import numpy as np

    cache = device_named("jax-staged").allocate((4, 2, 8, 16), "int32", 1)
    cache.hold_in_place()
    cache.block_set(0).fill(1)
    # A buffer that someone else can see is not donated.
    view = np.asarray(cache.layers[0].addressable_shards[0].data)
    with pytest.raises(RunError, match="moved layer 0"):
        cache.block_set(0).fill(2)
    del view


@pytest.mark.full
def test_the_contracts_hold_on_four_devices():
    files = ["devices/test_contract.py", "devices/test_jax.py", "engines", "bench/test_dma.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not full"]
    finished = subprocess.run(
        [*command, "-k", "jax", *(f"tests/{name}" for name in files)],
        cwd=CHECKOUT,
        env=os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout


def test_an_accelerators_layout_is_recorded():
    details = device_named("jax-staged").allocate((4, 2, 8, 16), "fp8", 3).details
    assert (details["major_to_minor"], details["tiling"]) == ([0, 1, 2, 3], [])
    assert (details["stored_as"], details["device_bytes"]) == ("uint8", 3 * 1024)


def test_a_cache_must_fit_the_fullest_device(monkeypatch):
    device = device_named("jax-staged")
    assert device.free_bytes() is None
    layer_bytes = 1024 // device.count
    reports = [{"bytes_limit": 9 * layer_bytes, "bytes_in_use": n * layer_bytes} for n in (2, 6)]
    chips = copy.copy(device)
    chips._devices = [SimpleNamespace(memory_stats=report.copy) for report in reports]
    monkeypatch.setattr(device, "free_bytes", chips.free_bytes)
    device.allocate((4, 2, 8, 16), "fp8", 3)
    with pytest.raises(UsageError, match=r"a cache of 4 × \(4, 2, 8, 16\) needs"):
        device.allocate((4, 2, 8, 16), "fp8", 4)
