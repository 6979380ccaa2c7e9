import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf import _native
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.devices import Device
from raiden_perf.engines.native import NativeDma
from raiden_perf.engines.numpy_copies import NumpyCopies
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.cases import Sampling
from raiden_perf.timing import caches
from tests.support.benchmarks import run_here
from tests.support.devices import DTYPES, XLA, device_named

BRIEF = Sampling(budget_s=1e-9, min_samples=3, warmups=1)


def dma(device_name, **fields):
    device = device_named(device_name)
    fields = {"shape": (4, 2, 8, 16), "num_layers": 3, "sampling": BRIEF} | fields
    case = DmaCase(framework=device.framework, **fields)
    results = run_here(case, device, "sender")
    assert tuple(result.slot for result in results) == case.slots("sender")
    return {(result.engine, result.metric[:3]): result for result in results}


@pytest.fixture(params=["fits the caches", "outgrows them"])
def any_size(request, monkeypatch):
    """A large payload is spared some of the untimed passes."""
    if request.param == "outgrows them":
        monkeypatch.setattr(Device, "cache_bytes", 1)


def not_ok(results):
    return {key: result.status for key, result in results.items() if result.status != "ok"}


@pytest.mark.parametrize("cache_mode", ["warm", "rotate", "flush", "both"])
@pytest.mark.parametrize("device_name", ["numpy", "jax", "torch", "torch-staged", XLA])
def test_every_engine_is_measured_or_says_why_not(device_name, cache_mode, monkeypatch):
    monkeypatch.setattr(caches, "host_cache_bytes", lambda: 2**16)
    sets = 3 if cache_mode in ("rotate", "both") else 0
    results = dma(device_name, cache_mode=cache_mode, rotating_buffer_size=sets)
    for (engine, _), result in results.items():
        assert (result.platform, result.payload_bytes) == ("cpu", 3 * 4 * 256 * 2)
        assert (result.cache_mode, result.hardware[:4]) == (cache_mode, "cpu-")
        if engine == "pinned" and device_name != "jax":
            assert (result.status, result.value) == ("unsupported", None)
            assert "pin" in result.reason
        else:
            assert (result.status, result.verified, len(result.samples_ns)) == ("ok", True, 3)
            seconds = np.median(result.samples_ns) / 1e9
            assert result.value == pytest.approx(result.payload_bytes / seconds)


@pytest.mark.parametrize("device_name", ["numpy", "jax", "jax-staged", "torch", XLA])
def test_scattered_blocks_are_measured_without_the_baselines(device_name, any_size):
    results = dma(device_name, scatter=True)
    assert (list(results), not_ok(results)) == ([("native", "d2h"), ("native", "h2d")], {})


@pytest.mark.parametrize("device_name", ["numpy", "torch", "torch-staged"])
@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    shape=st.lists(st.integers(1, 7), min_size=2, max_size=4),
    dtype=st.sampled_from(DTYPES),
    num_layers=st.integers(1, 3),
    scatter=st.booleans(),
)
def test_odd_geometries_verify(device_name, shape, dtype, num_layers, scatter):
    fields = {"shape": shape, "dtype": dtype, "num_layers": num_layers, "scatter": scatter}
    results = dma(device_name, cache_mode="rotate", rotating_buffer_size=2, **fields)
    assert set(not_ok(results).values()) <= {"unsupported"}


def test_jaxs_baselines_say_that_they_allocate(any_size):
    results = dma("jax")
    assert not_ok(results) == {}
    assert results["pinned", "d2h"].details["allocates_while_timed"] == ["d2h", "h2d"]
    assert "allocates_while_timed" not in results["native", "d2h"].details


@pytest.mark.parametrize("direction", ["d2h", "h2d"])
def test_an_engine_that_stops_copying_after_its_warm_up_is_corrupt(
    direction, monkeypatch, any_size
):
    copy, calls = getattr(NativeDma, direction), []

    def lazy(self, buffer_set):
        calls.append(buffer_set)
        if len(calls) < 4:
            copy(self, buffer_set)

    monkeypatch.setattr(NativeDma, direction, lazy)
    result = dma("numpy")
    assert not_ok(result).items() >= {(("native", direction), "corrupt")}
    assert "iteration 3" in result["native", direction].reason
    assert [r.status for (engine, _), r in result.items() if engine == "standard"] == ["ok"] * 2


def test_one_flipped_bit_is_named(monkeypatch, any_size):
    copy = NativeDma.d2h

    def flipping(self, buffer_set):
        copy(self, buffer_set)
        self._manager.host.layer(2)[1, 77] ^= 4

    monkeypatch.setattr(NativeDma, "d2h", flipping)
    results = dma("numpy", baselines=False)
    assert not_ok(results) == {("native", "d2h"): "corrupt"}
    assert all(part in results["native", "d2h"].reason for part in ("layer 2", "block 1", "77"))


def test_an_alias_of_the_source_is_not_a_copy(monkeypatch, any_size):
    def alias(self, buffer_set):
        self._on_host[buffer_set] = self._on_device[buffer_set]

    monkeypatch.setattr(NumpyCopies, "d2h", alias)
    assert dma("numpy")["standard", "d2h"].status == "corrupt"


def test_a_copy_that_reads_its_last_page_after_the_timer_is_corrupt(monkeypatch, any_size):
    copy, verify, late = NumpyCopies.d2h, _native.verify_pattern, []

    def unfinished(self, buffer_set):
        copy(self, buffer_set)
        caches = (self._on_host[0], self._on_device[0])
        late.append([cache.memory.layer(2)[-1, -4096:] for cache in caches])

    def finish_and_verify(*arguments):
        while late:
            np.copyto(*late.pop())
        return verify(*arguments)

    monkeypatch.setattr(NumpyCopies, "d2h", unfinished)
    monkeypatch.setattr(_native, "verify_pattern", finish_and_verify)
    assert dma("numpy", shape=(4, 5000))["standard", "d2h"].status == "corrupt"


def test_jaxs_aliasing_device_put_is_not_a_copy(monkeypatch, any_size):
    if device_named("jax").count > 1:
        pytest.skip("shards are strided, so they are copied")
    from raiden_perf.engines import jax_copies

    monkeypatch.setattr(jax_copies, "_MALLOC_OFFSET", 0)
    assert dma("jax")["standard", "h2d"].status == "corrupt"


def test_jaxs_aliasing_device_get_is_not_a_copy(monkeypatch, any_size):
    if device_named("jax").count > 1:
        pytest.skip("shards are assembled, which copies them")
    import jax

    from raiden_perf.engines.jax_copies import JaxStandardCopies

    def device_get(self, buffer_set):
        self._on_host[buffer_set] = jax.device_get(self._on_device[buffer_set])

    monkeypatch.setattr(JaxStandardCopies, "d2h", device_get)
    assert dma("jax")["standard", "d2h"].status == "corrupt"


def test_jax_takes_the_accelerators_path_for_all_three_engines():
    if device_named("jax").count == 1:
        pytest.skip("on one CPU device, `device_get` aliases; the four-device run covers this")
    assert not_ok(dma("jax-staged")) == {}


@pytest.mark.parametrize("baselines", [True, False])
def test_an_engine_that_refuses_the_device_is_unsupported_and_fails_no_other(
    baselines, monkeypatch
):
    device = device_named("numpy")
    monkeypatch.setattr(device, "name", "xla")
    case = DmaCase(shape=(2, 8), num_layers=1, sampling=BRIEF, baselines=baselines)
    results = run_here(case.model_copy(update={"engine": "tpu_sync"}), device, "sender")
    statuses = {result.engine: result.status for result in results}
    assert statuses["tpu_sync"] == "unsupported"
    assert statuses.get("standard") == ("ok" if baselines else None)


@pytest.mark.parametrize("error", [RunError("no such library"), ImportError("a missing\nsymbol")])
def test_an_engine_that_fails_to_open_costs_no_other_its_result(error, monkeypatch):
    def refuse(*_):
        raise error

    monkeypatch.setattr(NativeDma, "__init__", refuse)
    results = dma("numpy")
    assert [results[engine, "h2d"].status for engine in ("native", "standard")] == ["failed", "ok"]
    assert results["native", "d2h"].reason in ("no such library", "ImportError: a missing symbol")


@pytest.mark.parametrize("device_name", ["torch-staged", "numpy"])
@pytest.mark.parametrize("sets", [0, 3])
@pytest.mark.parametrize("direction", ["d2h", "h2d"])
def test_with_fewer_passes_any_one_copy_that_is_skipped_is_caught(
    direction, sets, device_name, monkeypatch
):
    monkeypatch.setattr(Device, "cache_bytes", 1)
    copy, calls, skipped = getattr(NativeDma, direction), [], None

    def lazy(self, buffer_set):
        if len(calls) != skipped:
            copy(self, buffer_set)
        calls.append(buffer_set)

    monkeypatch.setattr(NativeDma, direction, lazy)
    fields = {"baselines": False, "num_layers": 1, "rotating_buffer_size": sets}
    fields["cache_mode"] = "rotate" if sets else "warm"
    assert not_ok(dma(device_name, **fields)) == {}
    outcomes = []
    for skipped in range(len(calls)):  # noqa: B007
        calls.clear()
        outcomes.append(not_ok(dma(device_name, **fields)))
    # The four iterations' copies are timed. Some of the others are for sets that never run.
    assert sum(("native", direction) in outcome for outcome in outcomes) >= 4
    assert sets or all(outcomes)
    assert {status for outcome in outcomes for status in outcome.values()} == {"corrupt"}


def test_on_an_accelerator_the_pattern_never_passes_through_the_host(monkeypatch):
    for name in ("fill_pattern", "verify_pattern", "poison"):
        monkeypatch.setattr(_native, name, None)
    for device_name in ("jax-staged", "torch-moving"):
        assert not_ok(dma(device_name, baselines=False)) == {}


def test_a_case_too_large_for_the_device_is_refused_before_anything_is_allocated(monkeypatch):
    device = device_named("torch-staged")
    monkeypatch.setattr(device, "free_bytes", lambda: 16 * 2**30)
    with pytest.raises(UsageError, match=r"L256/torch.* needs 20\.0 GiB of the memory of .* 16\.0"):
        run_here(DmaCase(framework="torch", dtype="fp32", num_layers=256), device, "sender")
