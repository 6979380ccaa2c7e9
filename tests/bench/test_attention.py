import numpy as np
import pytest

from raiden_perf.benchmarks import attention
from raiden_perf.benchmarks.attention import AttentionCase, reference
from raiden_perf.model.cases import Sampling
from tests.support.benchmarks import run_here
from tests.support.devices import XLA, device_named

SMALL = {
    "seq_len": 256,
    "num_heads": 4,
    "num_kv_heads": 2,
    "head_dim": 32,
    "rotating_buffer_size": 2,
    "sampling": Sampling(budget_s=1e-9, min_samples=4, warmups=1),
}


def run(device_name, **fields):
    device = device_named(device_name)
    case = AttentionCase(framework=device.framework, **SMALL | fields)
    results = run_here(case, device, "receiver")
    assert tuple(result.slot for result in results) == case.slots()
    return results


@pytest.mark.parametrize(
    ("dtype", "width", "kv_heads"), [("fp32", 4, 4), ("fp16", 2, 2), ("bf16", 2, 1)]
)
@pytest.mark.parametrize("device_name", ["jax", "torch", XLA])
def test_bandwidth_counts_only_the_kv_heads_that_exist(device_name, dtype, width, kv_heads):
    latency, bandwidth = run(device_name, dtype=dtype, num_kv_heads=kv_heads)
    assert (latency.status, latency.verified, latency.unit) == ("ok", True, "s"), latency.reason
    assert latency.value == pytest.approx(np.median(latency.samples_ns) / 1e9)
    assert bandwidth.value == pytest.approx(2 * 256 * kv_heads * 32 * width / latency.value)


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_the_smallest_geometry_is_not_mistaken_for_corruption(dtype):
    assert run("torch", dtype=dtype, seq_len=3, head_dim=1)[0].status == "ok"


def test_heads_laid_out_as_tokens_are_grouped_query_attention():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    query, keys, values = (random.normal(size=(1, *s, 8)) for s in ((6, 1), (2, 5), (2, 5)))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.from_numpy, (query, keys, values)), enable_gqa=True
    )
    folded = reference(query.reshape(1, 2, 3, 8), keys, values)
    assert folded.reshape(1, 6, 1, 8) == pytest.approx(expected.numpy())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_jax_on_the_cpu_makes_no_copy_of_the_whole_cache(dtype):
    jax = pytest.importorskip("jax")
    device_named("jax")
    query = jax.ShapeDtypeStruct((1, 32, 1, 128), dtype)
    bits = jax.ShapeDtypeStruct((1, 32, 1024, 128), "uint16")
    compiled = attention._jax_kernel_by_heads().lower(query, bits, bits).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 2 * bits.size / 8


def test_only_the_figures_that_timed_that_copy_start_a_new_series():
    cases = [("jax", "fp16"), ("jax", "fp32"), ("torch", "fp16")]
    assert [run(name, dtype=dtype)[0].method_version for name, dtype in cases] == [2, 1, 1]


def stale(attend):
    outputs = []
    return lambda *arrays: outputs.append(attend(*arrays)) or outputs[0]


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(
    "break_kernel",
    [
        lambda attend: lambda q, k, v: attend(q, k[:, :, :-4], v[:, :, :-4]),
        lambda attend: lambda q, k, v: attend(q, k.flip(1), v.flip(1)),
        lambda attend: lambda q, k, v: attend(q, k, v) * float("nan"),
        stale,
    ],
    ids=["skips tokens", "swaps heads", "gives NaN", "repeats itself"],
)
def test_a_wrong_output_is_corrupt(break_kernel, dtype, monkeypatch):
    kernel = attention._KERNELS["torch"]
    monkeypatch.setitem(attention._KERNELS, "torch", lambda: break_kernel(kernel()))
    for result in run("torch", dtype=dtype):
        assert (result.status, result.value) == ("corrupt", None)
        assert "away from the reference" in result.reason
