import json

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.cases import Case
from raiden_perf.model.serving import load_geometry, with_geometry

GROUPED = {
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "torch_dtype": "float16",
}


def case_of(**fields):
    return parse(Case, with_geometry(fields), "here")


@pytest.mark.parametrize("benchmark", ["dma", "h2h", "d2d_read"])
def test_a_token_of_llama_3_8b_is_128_kibibytes_in_every_benchmark(benchmark):
    case = case_of(benchmark=benchmark, model="Llama-3-8B", tokens=1024)
    assert case.payload_bytes == 1024 * 128 * 2**10
    assert case.name.endswith("llama-3-8b@1024")
    halved = case_of(benchmark=benchmark, model="llama-3-8b", tokens=1024, dtype="fp8")
    assert halved.payload_bytes == case.payload_bytes // 2


@pytest.mark.parametrize(
    ("config", "token_shape", "dtype"),
    [
        (GROUPED, (8, 2, 128), "fp16"),
        (GROUPED | {"head_dim": 256}, (8, 2, 256), "fp16"),
        (GROUPED | {"num_key_value_heads": None, "torch_dtype": None}, (32, 2, 128), "bf16"),
        (GROUPED | {"multi_query": True}, (1, 2, 128), "fp16"),
        (GROUPED | {"kv_lora_rank": 512, "qk_rope_head_dim": 64}, (1, 1, 576), "fp16"),
        ({"dtype": "float32", "text_config": GROUPED}, (8, 2, 128), "fp32"),
        ({"dtype": "float32", "text_config": GROUPED | {"dtype": None}}, (8, 2, 128), "fp32"),
    ],
)
def test_a_hugging_face_config_gives_the_geometry(tmp_path, config, token_shape, dtype):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    geometry = load_geometry(str(tmp_path / "mine"))
    assert (geometry.name, geometry.num_layers) == ("mine", 32)
    assert (geometry.token_shape, geometry.dtype) == (token_shape, dtype)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "holds no object"),
        ('{"num_hidden_layers": 2}', "has no num_key_value_heads"),
        (json.dumps(GROUPED | {"num_hidden_layers": 0}), "num_hidden_layers: .* not 0"),
        (json.dumps(GROUPED | {"torch_dtype": "float64"}), "not 'float64'"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=f"bad.json.*{cause}"):
        load_geometry("bad.json", tmp_path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "llama3-8b", "tokens": 1}, "did you mean 'llama-3-8b'"),
        ({"model": "llama-3-8b"}, "go together"),
        ({"model": "llama-3-8b", "tokens": 1, "num_layers": 2}, "leave out num_layers"),
    ],
)
def test_bad_serving_terms_are_refused(fields, cause):
    with pytest.raises(UsageError, match=cause):
        case_of(benchmark="dma", **fields)


def test_a_model_in_hugging_faces_cache_keeps_its_own_name(tmp_path):
    model = tmp_path / "models--Qwen--Qwen3-8B"
    snapshot = model / "snapshots" / "b968826d"
    snapshot.mkdir(parents=True)
    (model / "blobs").mkdir()
    (model / "blobs" / "d46195ac").write_text(json.dumps(GROUPED))
    (snapshot / "config.json").symlink_to("../../blobs/d46195ac")
    for path in (snapshot, snapshot / "config.json"):
        assert load_geometry(str(path)).name == "Qwen3-8B"
