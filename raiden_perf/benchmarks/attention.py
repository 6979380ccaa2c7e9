"""The `attention` benchmark: one query token against a KV cache."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import numpy.typing as npt
from pydantic import BeforeValidator, Field, model_validator

from raiden_perf.devices import Device
from raiden_perf.devices.base import NUMPY_DTYPES
from raiden_perf.model.cases import (
    BANDWIDTH,
    DTYPE_BYTES,
    LATENCY,
    BaseCase,
    CacheMode,
    Count,
    canonical_dtype,
)
from raiden_perf.model.results import Result
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.context import Context
from raiden_perf.timing.loop import Iteration, TimedCall, to_result

# Iterations take turns with these, so that the previous call's output cannot pass for this one's.
_QUERIES = 3
# The error allowed in each head, as a fraction of its length: several times what rounding gives.
_TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3, "bf16": 3e-2}

AttentionDtype = Annotated[Literal["bf16", "fp16", "fp32"], BeforeValidator(canonical_dtype)]


class AttentionCase(BaseCase):
    """Decode attention: one query token against K and V of (1, num_kv_heads, seq_len, head_dim)."""

    metrics = {"latency": LATENCY, "bandwidth": BANDWIDTH}

    benchmark: Literal["attention"] = "attention"
    framework: Literal["jax", "torch"] = Field(default="torch", description="jax or torch.")
    engine: Literal["sdpa"] = "sdpa"
    cache_mode: CacheMode = "rotate"
    dtype: AttentionDtype = "fp16"
    seq_len: Count = Field(default=1024, description="Tokens in the cache.")
    num_heads: Count = Field(default=32, description="Of the query.")
    num_kv_heads: Count = Field(default=32, description="As many as the query's, unless given.")
    head_dim: Count = 128

    @model_validator(mode="before")
    @classmethod
    def _as_many_kv_heads_by_default(cls, data: Any) -> Any:
        has_heads = isinstance(data, dict) and "num_heads" in data
        return {"num_kv_heads": data["num_heads"], **data} if has_heads else data

    @model_validator(mode="after")
    def _heads_form_groups(self) -> Self:
        if self.num_heads % self.num_kv_heads:
            raise ValueError(
                f"num_heads ({self.num_heads}) must be a multiple of "
                f"num_kv_heads ({self.num_kv_heads})"
            )
        return self

    @property
    def payload_bytes(self) -> int:
        return 2 * self.seq_len * self.num_kv_heads * self.head_dim * DTYPE_BYTES[self.dtype]

    def run(self, context: Context) -> Sequence[Result]:
        """Time the framework's attention, and check every output against NumPy's."""
        with plan_caches(self, self.payload_bytes, context.device) as caches:
            call = attention_call(self, context.device, caches.sets)
            found = context.measure(self, dict.fromkeys(self.slots(context.role), call), caches)
        results = [to_result(self, slot, each, **context.place) for slot, each in found.items()]
        # Version 1 timed the conversion that `_jax_kernel_by_heads` avoids.
        version = 2 if _goes_by_heads(self, context.device) else 1
        return [result.model_copy(update={"method_version": version}) for result in results]

    def subject_modules(self, engine: str) -> Sequence[str]:
        return [self.framework]

    def name_parts(self) -> list[str]:
        heads = f"H{self.num_heads}x{self.head_dim}"
        return [self.dtype, f"T{self.seq_len}", heads, f"KV{self.num_kv_heads}"]

    def scratch_bytes(self) -> int:
        # The reference holds K and V in float32, and so may the framework.
        return 2 * self.payload_bytes * 4 // DTYPE_BYTES[self.dtype]


def attention_call(case: AttentionCase, device: Device, sets: int) -> TimedCall:
    # A KV head's query heads are laid out as its query tokens. The result is the same, and no
    # framework repeats K and V for each query head: the bytes read are the payload.
    group = case.num_heads // case.num_kv_heads
    random = np.random.default_rng(0)
    queries = list(_normal(random, case, (_QUERIES, 1, case.num_kv_heads, group, case.head_dim)))
    keys, values = (_random_cache(random, case) for _ in range(2))
    expected = np.split(reference(np.concatenate(queries, 2), keys, values), _QUERIES, axis=2)
    device_queries = [device.upload(query) for query in queries]
    attend = _KERNELS[case.framework]()
    if _goes_by_heads(case, device):
        attend, keys, values = _jax_kernel_by_heads(), keys.view(np.uint16), values.view(np.uint16)
    kv_sets = [(device.upload(keys), device.upload(values)) for _ in range(sets)]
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


def _normal(
    random: np.random.Generator, case: AttentionCase, shape: tuple[int, ...]
) -> npt.NDArray[Any]:
    return random.standard_normal(shape, np.float32).astype(NUMPY_DTYPES[case.dtype])


def _random_cache(random: np.random.Generator, case: AttentionCase) -> npt.NDArray[Any]:
    """Each head is another stretch of one draw, since drawing all takes longer than the case."""
    size = case.seq_len * case.head_dim
    room = max(size, case.num_kv_heads)
    drawn = _normal(random, case, (room + size,))
    starts = random.choice(room, case.num_kv_heads, replace=False)
    heads = np.stack([drawn[start : start + size] for start in starts])
    return heads.reshape(1, case.num_kv_heads, case.seq_len, case.head_dim)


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


def _goes_by_heads(case: AttentionCase, device: Device) -> bool:
    return (case.framework, device.platform) == ("jax", "cpu") and DTYPE_BYTES[case.dtype] == 2


def _jax_kernel_by_heads() -> Callable[..., Any]:
    """For 16-bit floats on the CPU, where XLA would first copy all of K and V to float32.

    That copy takes ten times as long as attention. Here it is of one head at a time, and stays in
    the processor's cache. K and V come as integers, or XLA would move it out of the loop again.
    """
    import jax
    import jax.numpy as jnp

    def attend_one(head: tuple[Any, Any, Any]) -> Any:
        query, *bits = head
        keys, values = (each.view(query.dtype).astype(jnp.float32) for each in bits)
        scores = query.astype(jnp.float32) @ keys.T / math.sqrt(query.shape[-1])
        return (jax.nn.softmax(scores) @ values).astype(query.dtype)

    return jax.jit(lambda *arrays: jax.lax.map(attend_one, tuple(each[0] for each in arrays))[None])


_KERNELS = {"torch": _torch_kernel, "jax": _jax_kernel}
