"""The geometry of a model's KV cache, from the terms that people who serve it use."""

import functools
import logging
import math
import os
import re
from pathlib import Path
from typing import Any

from raiden_perf.errors import UsageError, suggest
from raiden_perf.model.base import Model, parse
from raiden_perf.model.cases import Count, Dtype, canonical_dtype, case_type
from raiden_perf.model.geometry import PAGE_TOKENS, Ranks, ReshardingCase, TransferCase
from raiden_perf.model.hub import fetch_config
from raiden_perf.model.model_configs import cache_layout
from raiden_perf.model.user_files import read_json
from raiden_perf.model.words import printable

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(?<!\.json)", re.ASCII)
_DERIVED_KEYS = {"shape", "token_shape", "num_layers", "num_blocks", "block_size"}


class Geometry(Model):
    """What one token adds to a cache."""

    name: str
    num_layers: Count
    #: (KV heads, 2, head size); with latent attention (1, 1, the latent's size).
    token_shape: tuple[Count, Count, Count]
    dtype: Dtype = "bf16"


BUILT_IN = {
    name: Geometry(name=name, num_layers=num_layers, token_shape=token_shape)
    for name, num_layers, token_shape in (
        ("llama-3-8b", 32, (8, 2, 128)),
        ("llama-3-70b", 80, (8, 2, 128)),
        ("llama-3.1-405b", 126, (8, 2, 128)),
        ("qwen2.5-0.5b", 24, (2, 2, 64)),
        ("qwen3-32b", 64, (8, 2, 128)),
        ("deepseek-v3", 61, (1, 1, 576)),
    )
}


def load_geometry(model: str, folder: Path = Path()) -> Geometry:
    """A built-in geometry, or that of a `config.json`, its folder, or its model on the Hub."""
    if model.lower() in BUILT_IN:
        return BUILT_IN[model.lower()]
    # Unlike pathlib's, these do not raise for an unknown user or too long a name.
    path = folder / os.path.expanduser(model)  # noqa: PTH111
    path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112
    if not os.path.lexists(path) and _HUB_NAME.fullmatch(model):
        path = fetch_config(model)
    if not os.path.lexists(path):
        raise UsageError(
            f"the model '{model}' is neither a config.json nor built in; {suggest(model, BUILT_IN)}"
        )
    config = read_json(path)
    if not isinstance(config, dict):
        raise UsageError(f"{path} is not a model's config.json: it holds no object")
    return _from_config(config, path)


def with_geometry(fields: dict[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """A case's fields, with its `model` and `tokens`, if any, turned into its geometry."""
    model, tokens = fields.get("model"), fields.get("tokens")
    if model is None and tokens is None and "page_tokens" not in fields:
        return fields
    kind = case_type(fields["benchmark"])
    if not issubclass(kind, TransferCase):
        if "model" in kind.model_fields:
            return fields
        raise UsageError("model and tokens apply to the benchmarks that move a cache")
    if model is None and not kind.needs_tokens:
        return fields
    if model is None and tokens is None:
        if fields.get("tp_sender", 1) == fields.get("tp_receiver", 1):
            raise UsageError("page_tokens needs model and tokens")
        return fields
    tokens = tokens if kind.needs_tokens else 1
    if not isinstance(model, str) or type(tokens) is not int or tokens < 1:
        raise UsageError("model and tokens go together: a name or a file, and a count above 0")
    if given := sorted(fields.keys() & _DERIVED_KEYS):
        raise UsageError(f"model derives the geometry, so leave out {', '.join(given)}")
    geometry = load_geometry(model, folder)
    dtype: str = parse(Dtype, fields.get("dtype", geometry.dtype), "dtype")
    page: int = parse(Count, fields.get("page_tokens", PAGE_TOKENS), "page_tokens")
    pages, (heads, *head) = math.ceil(tokens / page), geometry.token_shape
    ranks = _ranks(fields, geometry) if issubclass(kind, ReshardingCase) else {}
    shape = (pages, page, heads // max(ranks.values(), default=1), *head)
    if len(set(ranks.values())) > 1:
        shape, ranks = (pages * page, *shape[2:]), ranks | {"page_tokens": page}
    rest = {key: value for key, value in fields.items() if key != "dtype"}
    derived = {"model": geometry.name, "num_layers": geometry.num_layers}
    return rest | derived | ranks | kind.layer_fields(shape, dtype)


def _ranks(fields: dict[str, Any], geometry: Geometry) -> dict[str, int]:
    """How many ranks of each side hold different heads. Any beyond the heads are copies."""
    heads, ranks = geometry.token_shape[0], {}
    for key in ("tp_sender", "tp_receiver"):
        size: int = parse(Ranks, fields.get(key, 1), key)
        if max(size, heads) % min(size, heads):
            raise UsageError(f"{key} {size} cannot share the {heads} KV heads of {geometry.name}")
        ranks[key] = min(size, heads)
    return ranks


def _from_config(config: dict[str, Any], path: Path) -> Geometry:
    layout = cache_layout(config, path)
    if layout.notes:
        _tell_once(f"note: {printable(str(path))}: {'; '.join(layout.notes)}")
    fields = {
        "name": _model_name(path),
        "num_layers": layout.num_layers,
        "token_shape": layout.token_shape,
        "dtype": canonical_dtype(layout.dtype),
    }
    return parse(Geometry, fields, str(path))


@functools.cache
def _tell_once(note: str) -> None:
    """A suite reads its model again for each case."""
    logging.getLogger(__name__).warning("%s", note)


def _model_name(path: Path) -> str:
    """It is part of a series, so it must tell models apart and outlast a new download."""
    if path.name != "config.json":
        return path.stem
    # Only the folder: in Hugging Face's cache the file is a link into one named `blobs`.
    folder = path.parent.resolve()
    # That cache keeps a model in `models--OWNER--NAME/snapshots/COMMIT`.
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name
