"""A model's `config.json` from the Hugging Face Hub."""

import functools
from pathlib import Path

from raiden_perf.errors import UsageError

_TIMEOUT_S = 20


@functools.cache
def fetch_config(name: str) -> Path:
    """The file in the Hub's own cache, which also serves when the Hub cannot be reached."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise UsageError(
            f"the model '{name}' is no file; to take it from the Hugging Face Hub, run "
            "`pip install huggingface_hub`"
        ) from None
    try:
        return Path(hf_hub_download(name, "config.json", etag_timeout=_TIMEOUT_S))
    # Its errors, and those of its HTTP client, have no base class in common.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"the model '{name}' is no file, and the Hugging Face Hub gives no config.json for it "
            f"({cause}); check the name, and set $HF_TOKEN for a gated model"
        ) from None
