"""What the TPU's own compiler makes of all that JAX runs there. Run by `make test-tpu-compile`.

pytest does not find this file by itself, since it needs libtpu and a network namespace.
"""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

from raiden_perf.benchmarks.attention import AttentionCase, _jax_kernel
from raiden_perf.devices import jax_programs
from raiden_perf.devices.base import NUMPY_DTYPES
from raiden_perf.devices.jax_device import stored_dtype
from raiden_perf.model.geometry import TensorCase
from raiden_perf.model.serving import BUILT_IN
from raiden_perf.model.suites import expand, load_suite

GIB = 2**30
#: A host's topology, and the memory of one of its devices. A TPU7x chip is two.
HOSTS = {
    "v5e": ("v5e:2x4", 16 * GIB),
    "v6e": ("v6e:2x2", 32 * GIB),
    "tpu7x": ("tpu7x:2x2x1", 96 * GIB),
}
# The runtime keeps some for itself.
USABLE = 0.9
FLOAT_TYPE = re.compile(r"\b(?:bf16|f\d+\w*)\[")
COLLECTIVE = re.compile(r"\b(?:all-gather|all-reduce|all-to-all|collective-permute)")

SUITE = load_suite("tpu").cases(["jax"])
# From this length on, the default layouts of two of the models have the blocks innermost.
MODELS = expand(
    {"benchmark": "dma", "framework": "jax", "model": list(BUILT_IN), "tokens": 16384},
    "the built-in models",
)
# Types of one width are stored alike, and so share their programs.
LAYERS, ATTENTION = defaultdict(list), defaultdict(list)
for each in (*SUITE, *MODELS):
    if isinstance(each, TensorCase):
        LAYERS[each.shape, stored_dtype(each.dtype)].append(each)
    elif isinstance(each, AttentionCase):
        ATTENTION[each.seq_len].append(each)

every_host = pytest.mark.parametrize("host", HOSTS)
every_layer = pytest.mark.parametrize(
    ("shape", "dtype"), LAYERS, ids=[f"{'x'.join(map(str, s))}-{dtype}" for s, dtype in LAYERS]
)


@functools.cache
def devices_of(host):
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "libtpu must not reach the cloud's metadata server: run `make`"
    jax.config.update("jax_platforms", "cpu")
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_LOG_DIR="disabled",
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
        TPU_ACCELERATOR_TYPE="v5litepod-8",
    )
    return topologies.get_topology_desc(HOSTS[host][0], platform="tpu").devices


def allocation(host, shape, dtype, row_major=True):
    wanted = jax_programs.layer_format(shape, devices_of(host), row_major=row_major)
    return jax_programs.zeros(shape, dtype, wanted).compiled


def programs_of(host, shape, dtype, row_major=True):
    actual = allocation(host, shape, dtype, row_major).output_formats
    whole = jax_programs.layer_programs(shape, dtype, actual, shape[0])
    programs = {name: getattr(whole, name) for name in ("fill", "poison", "differs")}
    if row_major:
        # The native engine moves what fits a slot.
        one = jax_programs.layer_programs(shape, dtype, actual, 1)
        programs |= {"gather": one.gather, "scatter": one.scatter}
    return actual, programs


def check_programs(host, shape, dtype, row_major):
    layer_bytes = allocation(host, shape, dtype, row_major).memory_analysis().output_size_in_bytes
    actual, programs = programs_of(host, shape, dtype, row_major)
    scratch_bytes = 0
    for name, program in programs.items():
        text, memory = program.compiled.as_text(), program.compiled.memory_analysis()
        assert not FLOAT_TYPE.search(text), name
        assert not COLLECTIVE.search(text), name
        assert program.compiled.input_formats[0][0] == actual, name
        if name in ("fill", "poison", "scatter"):
            assert program.compiled.output_formats == actual, name
            assert memory.alias_size_in_bytes == layer_bytes, name
        # The hash's 64-bit values are never stored, and no layer is copied.
        assert memory.temp_size_in_bytes < layer_bytes, name
        scratch_bytes = max(scratch_bytes, memory.temp_size_in_bytes)
    for case in LAYERS[shape, dtype]:
        caches = getattr(case, "device_caches", 1)
        needed = caches * case.num_layers * layer_bytes + scratch_bytes
        assert needed < USABLE * HOSTS[host][1], case.label


@every_host
@every_layer
def test_layers_are_row_major_are_changed_in_place_as_integers_and_fit(host, shape, dtype):
    layout = allocation(host, shape, dtype).output_formats.layout
    assert layout.major_to_minor == tuple(range(len(shape)))
    # Integers stand for floats only if the two lie alike.
    for name in {case.dtype for case in LAYERS[shape, dtype]}:
        assert allocation(host, shape, NUMPY_DTYPES[name]).output_formats.layout == layout
    check_programs(host, shape, dtype, row_major=True)
    # JAX's own copies keep the default layout.
    check_programs(host, shape, dtype, row_major=False)


@every_host
@pytest.mark.parametrize(
    "seq_len",
    # The longer ones take up to 14 s each to compile.
    [pytest.param(n, marks=[pytest.mark.slow] * (n > 1024)) for n in sorted(ATTENTION)],
)
def test_attention_compiles_without_repeating_keys_and_values(host, seq_len):
    place = SingleDeviceSharding(devices_of(host)[0])
    for case in ATTENTION[seq_len]:
        query, keys = (
            jax.ShapeDtypeStruct(
                (1, case.num_kv_heads, tokens, case.head_dim),
                NUMPY_DTYPES[case.dtype],
                sharding=place,
            )
            for tokens in (case.num_heads // case.num_kv_heads, case.seq_len)
        )
        memory = _jax_kernel().lower(query, keys, keys).compile().memory_analysis()
        assert memory.temp_size_in_bytes < case.payload_bytes, case.label


def test_the_default_layout_would_put_a_models_blocks_innermost():
    shape = next(case.shape for case in MODELS if case.model == "deepseek-v3")
    layout = allocation("v5e", shape, np.dtype(np.uint16), row_major=False).output_formats.layout
    assert layout.major_to_minor[0] != 0


def test_the_bits_of_a_layer_of_floats_would_pass_through_a_conversion():
    place = SingleDeviceSharding(devices_of("v5e")[0])
    layer = jax.ShapeDtypeStruct((8, 128, 128), jnp.float8_e4m3fn, sharding=place)
    as_bits = jax.jit(lambda floats: jax.lax.bitcast_convert_type(floats, np.uint8))
    assert FLOAT_TYPE.search(as_bits.lower(layer).compile().as_text())
