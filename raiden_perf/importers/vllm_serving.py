"""What `vllm bench serve --save-result` writes: throughputs, and latencies of tokens."""

import math
import re
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, NonNegativeInt, RootModel

from raiden_perf.importers.bare_values import BareValue, Number, resolve
from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source
from raiden_perf.importers.times import read_time
from raiden_perf.model.imports import ImportedValue

FORMAT = "vllm_serving"

_RATES = {
    "request_throughput": "req/s",
    "request_goodput": "req/s",
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
}
_LATENCY = re.compile(r"(?:median|p[\d.]+)_(ttft|tpot|itl|e2el)_ms")


class _File(BaseModel):
    model_config = ConfigDict(extra="ignore")

    date: str | int = ""
    label: str | None = None
    model_id: str = ""
    num_prompts: NonNegativeInt = 0
    completed: NonNegativeInt
    failed: NonNegativeInt = 0
    request_rate: float = math.inf
    max_concurrency: int | None = None
    total_input_tokens: NonNegativeInt = 0
    total_output_tokens: NonNegativeInt = 0


class _Figures(RootModel[dict[str, Number]]):
    pass


def recognises(document: Document) -> bool:
    return document.has("completed", "request_throughput")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    file = document.parse(_File)
    if file.date:
        import_run = source.import_run(read_time(source, str(file.date)))
    else:
        import_run = source.undated(document.data)
    # The requests that are left finish sooner, which must not pass for a gain.
    lost = max(file.failed, file.num_prompts - file.completed)
    failure = Figure("failed", reason=f"{lost} requests failed") if lost else None
    wanted = {k: v for k, v in document.data.items() if k in _RATES or _LATENCY.fullmatch(k)}
    name = source.options.name or _case_name(file)
    for key, value in document.parse(_Figures, wanted).root.items():
        # Goodput is null unless it was asked for, and an answer of one token has no gaps.
        if value is None or (value == 0 and not failure and re.search("tpot|itl", key)):
            continue
        metric, unit = key.removesuffix("_ms"), _RATES.get(key, "ms")
        found = BareValue(name, metric, value, unit, None, document.line, failure)
        series, outcome = resolve(source, found)
        yield ImportedValue(series, import_run, *outcome, document.line)


def _case_name(file: _File) -> str:
    """The file has no lengths but totals, which vary a little from run to run."""
    totals = {"in": file.total_input_tokens, "out": file.total_output_tokens}
    parts = [
        file.label,
        file.model_id,
        f"{file.request_rate:g}qps" if math.isfinite(file.request_rate) else "",
        f"C{file.max_concurrency}" if file.max_concurrency else "",
        f"N{file.num_prompts}" if file.num_prompts else "",
        *(
            f"{side}{2 ** max(0, round(math.log2(total) - math.log2(file.completed)))}"
            for side, total in totals.items()
            if total and file.completed
        ),
    ]
    return "-".join(filter(None, parts)) or "serving"
