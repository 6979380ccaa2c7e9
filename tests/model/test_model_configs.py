import json

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.serving import load_geometry

PLAIN = {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 4}
GROUPED = PLAIN | {"num_key_value_heads": 8}
GEMMA = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34}


def blocks(*groups):
    attentions = [{"n_heads_in_group": group, "no_op": not group} for group in groups]
    return PLAIN | {"block_configs": [{"attention": each} for each in attentions]}


@pytest.fixture
def load(tmp_path):
    def run(config):
        (tmp_path / "model.json").write_text(json.dumps(config))
        return load_geometry("model.json", tmp_path)

    return run


@pytest.mark.parametrize(
    ("config", "layers", "shape", "note"),
    [
        (GROUPED, 4, (8, 2, 128), ""),
        (PLAIN, 4, (32, 2, 128), "names no KV heads"),
        (PLAIN | {"multi_query_attention": True, "multi_query_group_num": 2}, 4, (2, 2, 128), ""),
        (PLAIN | {"num_attention_groups": 8, "kv_channels": 64}, 4, (8, 2, 64), ""),
        (GROUPED | {"head_dim": 192, "v_head_dim": 128}, 4, (8, 1, 320), ""),
        ({"llm_config": GROUPED}, 4, (8, 2, 128), ""),
        ({"text_config": GEMMA}, 34, (4, 2, 256), "head_dim is taken to be 256"),
        (blocks(8, None, 8, 8), 3, (4, 2, 128), "only the 3 of its 4"),
        (GROUPED | {"layer_types": ["mamba", "attention"] * 2}, 2, (8, 2, 128), "only the 2"),
        (GROUPED | {"num_kv_shared_layers": 1}, 3, (8, 2, 128), "only the 3"),
        (GROUPED | {"sliding_window": 64}, 4, (8, 2, 128), "sliding window"),
        (
            PLAIN | {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128},
            *(4, (1, 1, 576), "indexer"),
        ),
    ],
)
def test_the_layers_that_cache_are_counted_with_their_shape(
    load, caplog, config, layers, shape, note
):
    geometry = load(config)
    assert (geometry.num_layers, geometry.token_shape) == (layers, shape)
    assert (note in caplog.text) if note else not caplog.text


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (GROUPED | {"compress_ratios": [4, 128]}, "compress_ratios"),
        (GROUPED | {"layer_types": ["new_attention"] * 4}, "'new_attention' are not known"),
        (GROUPED | {"mamba_d_state": 16}, "mamba_d_state, but no layer_types"),
        (GROUPED | {"layer_types": ["mamba"] * 4}, "none of its layers"),
        (blocks(8, 4, 8, 8), "different numbers of KV heads"),
        (PLAIN | {"block_configs": [3]}, "block_configs"),
    ],
)
def test_attention_that_is_not_understood_is_refused(load, config, cause):
    with pytest.raises(UsageError, match=cause):
        load(config)
