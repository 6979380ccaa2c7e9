import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf.benchmarks import dma
from raiden_perf.benchmarks.attention import AttentionCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.devices.host import host_cache_bytes, usable_cpus
from raiden_perf.devices.numpy_device import NumpyDevice
from raiden_perf.engines.numpy_copies import NumpyCopies
from raiden_perf.model.cases import Sampling
from raiden_perf.timing import caches
from raiden_perf.timing.caches import plan_caches, rotation_count
from tests.support.benchmarks import run_here
from tests.support.devices import device_named

MIB = 2**20


def rounds(count):
    return Sampling(budget_s=1e-9, min_samples=count, max_samples=count, warmups=0)


def least_bytes_between_uses(calls):
    """The fewest distinct bytes touched between two uses of a buffer; calls are {address: size}."""
    distances = []
    for now, call in enumerate(calls):
        earlier = [index for index in range(now) if calls[index].keys() & call.keys()]
        if earlier:
            between = {at: n for other in calls[earlier[-1] + 1 : now] for at, n in other.items()}
            distances.append(sum(between.values()))
    return min(distances)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(1, 2**36), st.integers(1, 2**31))
def test_the_other_sets_are_just_enough_to_fill_the_cache_twice(touched, cache):
    sets = rotation_count(touched, cache)
    assert (sets - 1) * touched >= 2 * cache > (sets - 2) * touched


def test_rotating_copies_really_touch_more_than_this_machines_cache(monkeypatch):
    calls = []

    class Recording(NumpyCopies):
        def d2h(self, buffer_set):
            arrays = self._on_device[buffer_set].layers + self._on_host[buffer_set].layers
            calls.append({array.ctypes.data: array.nbytes for array in arrays})
            super().d2h(buffer_set)

    monkeypatch.setattr(dma, "open_dma", lambda _, c, d, sets, timeout_s: Recording(c, d, sets))
    block = host_cache_bytes() // 16
    case = DmaCase(
        shape=(2, block),
        dtype="fp8",
        num_layers=1,
        baselines=False,
        cache_mode="rotate",
        sampling=rounds(12),
    )
    d2h, h2d = run_here(case, NumpyDevice(), "sender")
    assert (d2h.status, h2d.status, d2h.cache_mode) == ("ok", "ok", "rotate")
    assert least_bytes_between_uses(calls) >= 2 * host_cache_bytes()


def test_rotating_attention_really_reads_more_than_this_machines_cache(monkeypatch):
    torch = pytest.importorskip("torch")
    attend, calls = torch.nn.functional.scaled_dot_product_attention, []

    def recording(query, *kv):
        calls.append({tensor.data_ptr(): tensor.nbytes for tensor in kv})
        return attend(query, *kv)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", recording)
    case = AttentionCase(dtype="fp32", seq_len=host_cache_bytes() // 2**17, sampling=rounds(12))
    assert run_here(case, device_named("torch"), "receiver")[0].status == "ok"
    assert least_bytes_between_uses(calls) >= 2 * host_cache_bytes()


def test_a_warm_case_has_one_set_and_no_flush(monkeypatch):
    monkeypatch.setattr(caches, "_sweep_from", pytest.fail)
    with plan_caches(DmaCase(), MIB, sets=5) as plan:
        plan.flush()
        assert (plan.sets, plan.warning) == (1, "")


def test_a_given_count_is_used_with_a_warning_if_it_fits_the_cache():
    plan = plan_caches(DmaCase(cache_mode="rotate", rotating_buffer_size=3), 1024)
    assert plan.sets == plan.details["rotating_sets"] == 3
    assert "are not cold" in plan.warning
    assert plan_caches(DmaCase(cache_mode="rotate"), MIB).warning == ""


def test_calls_too_small_to_rotate_out_of_the_cache_are_not_called_cold():
    plan = plan_caches(DmaCase(cache_mode="rotate"), 16)
    assert plan.sets == caches.MAX_SETS
    assert plan.warning.endswith("not cold; use the cache mode flush")


@pytest.mark.parametrize(("mode", "rotates"), [("flush", False), ("both", True)])
def test_a_flush_rewrites_twice_the_caches_from_every_core(monkeypatch, mode, rotates):
    sweep, swept = caches._sweep_from, {}

    def recording(cpu, words):
        sweep(cpu, words)
        swept[tuple(os.sched_getaffinity(0))] = words

    monkeypatch.setattr(caches, "_sweep_from", recording)
    cpus = usable_cpus()
    with plan_caches(DmaCase(cache_mode=mode), MIB) as plan:
        plan.flush()
        assert (plan.sets > 1) == rotates
    assert sorted(swept) == [(cpu,) for cpu in cpus]
    assert sum(words.nbytes for words in swept.values()) == 2 * host_cache_bytes()
    assert all(words.all() for words in swept.values())
    assert usable_cpus() == cpus
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("flush")]


def test_an_accelerators_own_cache_sets_the_rotation_and_is_flushed(monkeypatch):
    monkeypatch.setattr(caches, "host_cache_bytes", lambda: MIB)
    device, swept = NumpyDevice(), []
    device.platform = "tpu"
    device.sweeper = lambda nbytes: lambda: swept.append(nbytes)
    with plan_caches(DmaCase(cache_mode="both"), 64 * MIB, device) as plan:
        plan.flush()
    assert (plan.sets, swept) == (5, [256 * MIB])
