"""Which layers of a Hugging Face `config.json` keep a KV cache, and what a token adds to each."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.cases import Count

#: A multimodal model keeps its language model's settings in one of these.
_NESTED = ("text_config", "llm_config", "language_config")
#: Gemma 3's files leave out whatever has its default in transformers.
_DEFAULTS = {"gemma3_text": {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}}
_HEADS = ("num_attention_heads", "n_head")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "num_attention_groups", "num_query_groups")
_CACHING = ("full_attention", "sliding_attention", "chunked_attention", "attention")
_RECURRENT = ("linear_attention", "mamba", "conv", "recurrent")
#: Settings of attention that no one shape describes.
_NOT_UNDERSTOOD = re.compile(
    r"compress_ratios|global_head_dim|num_global_key_value_heads|attention_k_eq_v"
    r"|swa_(num_key_value_heads|head_dim)|cross_attention_layers|use_cla|is_encoder_decoder"
)
#: Settings that show that some layers keep a state in place of a cache.
_HYBRID = re.compile(
    r"(mamba|ssm)_.*|linear_(attn|num|key)_.*|attn_(layer_\w+|type_list)|full_attention_interval"
    r"|hybrid_override_pattern|layers_block_type|block_types"
)


class CacheLayout(NamedTuple):
    num_layers: int
    token_shape: tuple[int, int, int]
    dtype: object
    #: What was assumed or left out.
    notes: list[str]


def cache_layout(config: dict[str, Any], path: Path) -> CacheLayout:
    return _Config(config, path).layout()


class _Config:
    def __init__(self, config: dict[str, Any], path: Path) -> None:
        nested: dict[str, Any] = next(
            (config[key] for key in _NESTED if isinstance(config.get(key), dict)), {}
        )
        given = {k: v for table in (config, nested) for k, v in table.items() if v is not None}
        defaults = _DEFAULTS.get(str(given.get("model_type")), {})
        self._path, self._values = path, defaults | given
        self._notes = [
            f"{key} is taken to be {defaults[key]}, its default"
            for key in defaults
            if key not in given
        ]

    def layout(self) -> CacheLayout:
        if key := self._key_like(_NOT_UNDERSTOOD):
            raise self._refusal(f"its {key} gives layers a cache of their own kind")
        layers = self._caching_layers()
        shape = self._token_shape()
        if self._values.get("sliding_window") and self._values.get("use_sliding_window", True):
            self._notes.append("layers with a sliding window are taken to hold every token")
        if self._values.get("index_head_dim"):
            self._notes.append("the keys that its indexer caches are not counted")
        dtype = self._values.get("dtype") or self._values.get("torch_dtype") or "bf16"
        return CacheLayout(layers, shape, dtype, self._notes)

    def _caching_layers(self) -> int:
        total = self._count("num_hidden_layers", "n_layer")
        if "block_configs" in self._values:
            caching = len(self._heads_in_groups())
        elif "layer_types" in self._values:
            kinds: list[str] = parse(
                list[str], self._values["layer_types"], f"{self._path}: layer_types"
            )
            if unknown := next((k for k in kinds if k not in (*_CACHING, *_RECURRENT)), None):
                raise self._refusal(f"its layers of the type {unknown!r} are not known")
            caching = sum(kind in _CACHING for kind in kinds[:total])
        elif key := self._key_like(_HYBRID):
            raise self._refusal(f"it has {key}, but no layer_types to say which layers cache")
        else:
            caching = total
        if self._values.get("num_kv_shared_layers"):
            caching -= self._count("num_kv_shared_layers")
        if caching < 1:
            raise self._refusal("none of its layers keeps a KV cache")
        if caching != total:
            self._notes.append(f"only the {caching} of its {total} layers that cache are counted")
        return int(caching)

    def _token_shape(self) -> tuple[int, int, int]:
        if self._values.get("kv_lora_rank"):
            return 1, 1, self._count("kv_lora_rank") + self._count("qk_rope_head_dim")
        heads = self._kv_heads()
        if self._values.get("head_dim") or self._values.get("kv_channels"):
            key_size = self._count("head_dim", "kv_channels")
        else:
            key_size = self._count("hidden_size", "n_embd") // self._count(*_HEADS)
        value_size = self._count("v_head_dim") if "v_head_dim" in self._values else key_size
        return (heads, 2, key_size) if value_size == key_size else (heads, 1, key_size + value_size)

    def _kv_heads(self) -> int:
        values = self._values
        if "block_configs" in values:
            if len(groups := set(self._heads_in_groups())) > 1:
                raise self._refusal("its layers have different numbers of KV heads")
            return self._count(*_HEADS) // groups.pop()
        if values.get("multi_query_attention"):
            return self._count("multi_query_group_num")
        if values.get("multi_query") and not values.get("new_decoder_architecture"):
            return 1
        if not values.keys() & set(_KV_HEADS) and values.keys() & set(_HEADS):
            self._notes.append("it names no KV heads, so each head is taken to have its own")
        return self._count(*_KV_HEADS, *_HEADS)

    def _heads_in_groups(self) -> list[int]:
        """Of each block that has attention."""
        where = f"{self._path}: block_configs"
        blocks: list[dict[str, Any]] = parse(
            list[dict[str, Any]], self._values["block_configs"], where
        )
        attentions: list[dict[str, Any]] = [
            parse(dict[str, Any], block.get("attention"), where) for block in blocks
        ]
        return [
            parse(Count, each.get("n_heads_in_group"), f"{where}: n_heads_in_group")
            for each in attentions
            if not (each.get("no_op") or each.get("replace_with_linear"))
        ]

    def _count(self, *keys: str) -> int:
        key = next((key for key in keys if key in self._values), None)
        if key is None:
            raise UsageError(f"{self._path} has no {keys[0]}, so the cache's shape is unknown")
        return parse(Count, self._values[key], f"{self._path}: {key}")

    def _key_like(self, pattern: re.Pattern[str]) -> str | None:
        return next(
            (k for k, value in self._values.items() if value and pattern.fullmatch(k)), None
        )

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(f"{self._path}: {cause}; give the cache's shape in place of the model")
