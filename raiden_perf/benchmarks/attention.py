"""The `attention` benchmark: one query token against a KV cache."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from raiden_perf.devices import Device
from raiden_perf.devices.base import NUMPY_DTYPES
from raiden_perf.model.cases import AttentionCase
from raiden_perf.model.members import Role
from raiden_perf.model.results import Result
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.loop import Iteration, TimedCall, measure, to_result

# Rounds take turns with these, so that the previous call's output cannot pass for this one's.
_QUERIES = 3
# The error allowed in each head, as a fraction of its length: several times what rounding gives.
_TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3, "bf16": 3e-2}


def run_attention(case: AttentionCase, device: Device, role: Role) -> tuple[Result, ...]:
    """Time the framework's attention, and check every output against NumPy's."""
    with plan_caches(case, case.payload_bytes, device) as caches:
        step = _attention_step(case, device, caches.sets)
        (measurement,) = measure([step], case.sampling, caches)
    return tuple(
        to_result(case, slot, measurement, platform=device.platform, hardware=device.hardware)
        for slot in case.slots(role)
    )


def _attention_step(case: AttentionCase, device: Device, sets: int) -> TimedCall:
    # A KV head's query heads are laid out as its query tokens. The result is the same, and no
    # framework repeats K and V for each query head: the bytes read are the payload.
    group = case.num_heads // case.num_kv_heads
    random = np.random.default_rng(0)
    queries = [_random_heads(random, case, group) for _ in range(_QUERIES)]
    keys, values = (_random_heads(random, case, case.seq_len) for _ in range(2))
    expected = np.split(reference(np.concatenate(queries, 2), keys, values), _QUERIES, axis=2)
    device_queries = [device.upload(query) for query in queries]
    kv_sets = [(device.upload(keys), device.upload(values)) for _ in range(sets)]
    attend = _KERNELS[case.framework]()
    # TPUs multiply float32 in bfloat16 by default, and GPUs may in TF32.
    coarse = device.platform != "cpu" and (case.dtype == "fp32" or device.platform == "tpu")
    tolerance = _TOLERANCES["bf16" if coarse else case.dtype]
    outputs: list[Any] = []

    def call(current: Iteration) -> None:
        query = device_queries[current.number % _QUERIES]
        outputs.append(attend(query, *kv_sets[current.buffer_set]))

    def check(current: Iteration) -> str | None:
        actual = device.download(outputs.pop())
        return _first_wrong_head(actual, expected[current.number % _QUERIES], tolerance)

    # JAX can wait only for an array. For torch_xla, naming one would add a copy to the time.
    awaited = outputs if case.framework == "jax" else []
    return TimedCall(call=call, check=check, synchronise=lambda: device.synchronise(awaited))


def reference(
    query: npt.NDArray[Any], keys: npt.NDArray[Any], values: npt.NDArray[Any]
) -> npt.NDArray[np.float64]:
    """Attention over arrays of (1, heads, tokens, width), in float64, a head at a time."""
    output = np.empty(query.shape)
    for head in range(query.shape[1]):
        q, k, v = (array[0, head].astype(np.float64) for array in (query, keys, values))
        # Not `@`: the threads of BLAS spin for a while afterwards, on the cores being timed.
        scores = np.einsum("qd,td->qt", q, k) / math.sqrt(q.shape[1])
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        output[0, head] = np.einsum("qt,td->qd", weights, v) / weights.sum(axis=1, keepdims=True)
    return output


def _random_heads(
    random: np.random.Generator, case: AttentionCase, tokens: int
) -> npt.NDArray[Any]:
    heads = np.empty((1, case.num_kv_heads, tokens, case.head_dim), NUMPY_DTYPES[case.dtype])
    for head in heads[0]:
        head[...] = random.standard_normal(head.shape, np.float32)
    return heads


def _first_wrong_head(
    actual: npt.NDArray[Any], expected: npt.NDArray[Any], tolerance: float
) -> str | None:
    lengths = np.linalg.norm(expected, axis=-1).ravel()
    # A narrow head can be near zero by chance, while its rounding errors are not.
    scales = np.maximum(lengths, lengths.mean())
    errors = np.linalg.norm(actual - expected, axis=-1).ravel() / scales
    # Written so that NaN is wrong.
    wrong = np.flatnonzero(~(errors <= tolerance))
    if len(wrong) == 0:
        return None
    return (
        f"head {wrong[0]} of the output is {errors[wrong[0]]:.2%} away from the reference, "
        f"where {tolerance:.2%} is allowed"
    )


def _torch_kernel() -> Callable[..., Any]:
    import torch

    return torch.nn.functional.scaled_dot_product_attention


def _jax_kernel() -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp

    # What `jax.nn.dot_product_attention` does, which itself refuses float16 on the CPU.
    def attend(query: Any, keys: Any, values: Any) -> Any:
        scores = jnp.einsum("bhqd,bhtd->bhqt", query, keys, preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(scores / math.sqrt(query.shape[-1])).astype(values.dtype)
        output = jnp.einsum("bhqt,bhtd->bhqd", weights, values, preferred_element_type=jnp.float32)
        return output.astype(values.dtype)

    return jax.jit(attend)


_KERNELS = {"torch": _torch_kernel, "jax": _jax_kernel}
