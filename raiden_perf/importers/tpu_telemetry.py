"""TPU Sync's telemetry JSONL: latencies, from which the geometry gives bandwidths."""

import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, model_validator

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, figure, keyword
from raiden_perf.importers.times import read_time
from raiden_perf.model.cases import BaseCase, Dtype, case_type
from raiden_perf.model.imports import TELEMETRY_FORMAT, ImportedValue

FORMAT = TELEMETRY_FORMAT


def _bare_dtype(name: object) -> str:
    """Outside its own table, TPU Sync writes `torch.float16` or `<class 'jax.numpy.float16'>`."""
    return re.split(r"[. ]", keyword(name).strip("<>'"))[-1]


def require_possible(case: BaseCase) -> None:
    if case.payload_bytes >= 2**63:
        raise ValueError("the blocks and the layers make an impossible size")


class Geometry(BaseModel):
    """A `dma` case as TPU Sync's files give it. The shape is one layer's, over all devices."""

    dtype: Annotated[Dtype, BeforeValidator(_bare_dtype)]
    num_layers: int
    shape: tuple[int, ...]

    @model_validator(mode="after")
    def _can_exist(self) -> Self:
        require_possible(self.case)
        return self

    @property
    def case(self) -> BaseCase:
        return case_type("dma").model_validate(
            self.model_dump(include={"dtype", "num_layers", "shape"})
        )


class _Line(Geometry):
    test_name: str
    locality: str = "default"
    timestamp: float | str
    d2h_latency_median_ms: float | None
    h2d_latency_median_ms: float | None
    # Only `raiden-perf bench` writes these, and it also measures other things than TPU Sync.
    case_name: str = ""
    engine: str = "tpu_sync"
    framework: str = ""
    cache_mode: str = ""
    platform: str = "tpu"
    hardware: str = ""


def recognises(document: Document) -> bool:
    return document.has("test_name", "shape") or document.has("d2h_latency_median_ms")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    line = document.parse(_Line)
    case = line.case
    import_run = source.import_run(read_time(source, str(line.timestamp)))
    locality = [] if keyword(line.locality) == "default" else [line.locality]
    if source.options.pool:
        source.note("it is a provisional baseline for the pool's tpu_sync series of these cases")
    for hop, median_ms in (
        ("d2h", line.d2h_latency_median_ms),
        ("h2d", line.h2d_latency_median_ms),
    ):
        series = source.series(
            # `store.references` finds a pool's own series by the last part.
            "/".join([line.test_name, *locality, line.case_name or case.name]),
            f"{hop}_bandwidth",
            "B/s",
            "higher",
            engine=line.engine,
            framework=line.framework or ("torch" if line.test_name.startswith("torch") else "jax"),
            cache_mode=line.cache_mode,
            hardware=line.hardware,
            platform=line.platform,
            parameters=case.parameters,
            payload_bytes=case.payload_bytes,
        )
        details = {"parameters": case.parameters, "payload_bytes": case.payload_bytes}
        outcome = _bandwidth(case.payload_bytes, median_ms)
        yield ImportedValue(series, import_run, *outcome, document.line, details=details)


def _bandwidth(payload_bytes: int, median_ms: float | None) -> Figure:
    latency = figure(median_ms)
    if latency.value is None:
        return latency
    if latency.value <= 0:
        return Figure("failed", reason=f"the latency is {median_ms} ms")
    return figure(payload_bytes * 1e3 / latency.value)
