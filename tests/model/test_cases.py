import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf.benchmarks.attention import AttentionCase
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.cases import Case, case_type

GIB = 2**30


def test_the_defaults_are_those_of_tpu_syncs_scripts():
    assert D2dReadCase().shape == (512, 32, 2, 8, 128)
    assert D2dReadCase().payload_bytes == GIB
    assert H2hCase().payload_bytes == 2 * GIB
    assert DmaCase().payload_bytes == GIB // 2


def test_attention_counts_the_bytes_of_the_kv_heads_that_exist():
    assert AttentionCase(seq_len=1024, num_kv_heads=8).payload_bytes == 1024 * 8 * 128 * 2 * 2


@pytest.mark.parametrize("heads", [8, 64])
def test_attention_has_as_many_kv_heads_as_query_heads_unless_told(heads):
    assert AttentionCase(num_heads=heads).num_kv_heads == heads
    assert AttentionCase(num_heads=heads, num_kv_heads=2).num_kv_heads == 2


def test_names_are_stable_since_series_are_made_of_them():
    assert DmaCase(dtype="bfloat16", scatter=True).name == "bf16-16x128x8x2x128-L64-scatter"
    assert H2hCase(block_size=65536, parallelism=2).name == "64KiBx64-L32-P2"
    assert H2hCase(block_size=1000, busy_poll=True).name == "1000Bx64-L32-P1-busypoll"
    assert D2dReadCase(num_blocks=4).name == "fp32-4x32x2x8x128-L8-P1-S2"
    assert AttentionCase(rotating_buffer_size=10).name == "fp16-T1024-H32x128-KV32-R10"


def test_each_side_reports_its_own_dma_and_the_receiver_the_rest():
    assert len(DmaCase().slots()) == 2 * 3 * 2
    assert {slot.role for slot in DmaCase().slots("sender")} == {"sender"}
    assert {slot.engine for slot in DmaCase(scatter=True).slots()} == {"native"}
    assert H2hCase().slots("sender") == ()
    assert [(slot.metric, slot.role) for slot in H2hCase().slots()] == [("bandwidth", "pair")]


def test_a_case_without_a_figure_fills_its_slots_in_the_right_units():
    case = AttentionCase()
    results = case.without_values("failed", "why")
    assert tuple(result.slot for result in results) == case.slots()
    assert [(r.unit, r.better, r.value) for r in results] == [
        ("s", "lower", None),
        ("B/s", "higher", None),
    ]


def test_rotation_needs_more_memory():
    warm, cold = H2hCase(), H2hCase(cache_mode="rotate", rotating_buffer_size=5)
    assert cold.memory_bytes == 5 * warm.memory_bytes


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"benchmark": "h2h", "num_blocks": 0}, "num_blocks: .* not 0"),
        ({"benchmark": "h2h", "num_blocks": 2**30}, "num_blocks"),
        ({"benchmark": "h2h", "num_layers": True}, "num_layers"),
        ({"benchmark": "h2h", "parallelism": 1000}, "parallelism"),
        ({"benchmark": "h2h", "paralelism": 2}, "did you mean 'parallelism'"),
        ({"benchmark": "h2h", "rotating_buffer_size": 2}, "needs the cache mode rotate"),
        ({"benchmark": "dma", "shape": [16, 0]}, "shape.1"),
        ({"benchmark": "dma", "shape": [2**30, 1]}, "blocks"),
        ({"benchmark": "dma", "dtype": "fp64"}, "not 'fp64'"),
        ({"benchmark": "dma", "engine": "tpu_sync"}, "needs the framework jax or torch"),
        ({"benchmark": "d2d_read", "shape": [2, 2], "num_blocks": 2}, "either shape"),
        ({"benchmark": "d2d_read", "block_size": -1}, "block_size must be"),
        ({"benchmark": "attention", "num_kv_heads": 5}, "multiple of"),
        ({"benchmark": "dma", "sampling": {"min_samples": 9, "max_samples": 3}}, "above"),
    ],
)
def test_an_impossible_case_is_refused_with_its_cause(fields, cause):
    with pytest.raises(UsageError, match=cause):
        parse(case_type(fields["benchmark"]), fields, "here")


sizes = st.integers(1, 3)
h2h_cases = st.builds(
    H2hCase,
    num_layers=sizes,
    num_blocks=sizes,
    block_size=st.sampled_from([1, 1024, 1025, 2**20]),
    parallelism=sizes,
    scatter=st.booleans(),
    busy_poll=st.booleans(),
    cache_mode=st.sampled_from(["warm", "flush"]),
)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(h2h_cases, min_size=2, unique_by=repr))
def test_different_cases_never_share_a_slot_and_survive_json(cases):
    assert len({case.slots() for case in cases}) == len(cases)
    assert [parse(Case, case.model_dump(mode="json"), "") for case in cases] == cases
