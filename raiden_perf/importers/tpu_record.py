"""TPU Sync's `record.json`: every sample of each case's rates, in Gbps."""

import statistics
from collections.abc import Iterator

from pydantic import BaseModel, FiniteFloat

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, figure
from raiden_perf.importers.tpu_telemetry import Geometry
from raiden_perf.model.imports import ImportedValue

FORMAT = "tpu_sync_record"
_GBPS = 1e9 / 8


class _Config(Geometry):
    d2h_gbps_all: list[FiniteFloat]
    h2d_gbps_all: list[FiniteFloat]


class _File(BaseModel):
    configs: list[_Config]


def recognises(document: Document) -> bool:
    configs = document.data["configs"] if document.has("configs") else None
    first = configs[0] if isinstance(configs, list) and configs else None
    return isinstance(first, dict) and "d2h_gbps_all" in first


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    import_run = source.undated(document.data)
    # Nothing inside the file says which.
    framework = "torch" if "torch" in source.path.name.lower() else "jax"
    source.note(f"it is taken as {framework}'s; torch's file has 'torch' in its name")
    for config in document.parse(_File).configs:
        case = config.case
        for hop, rates in (("d2h", config.d2h_gbps_all), ("h2d", config.h2d_gbps_all)):
            series = source.series(
                case.name,
                f"{hop}_bandwidth",
                "B/s",
                "higher",
                engine="tpu_sync",
                framework=framework,
                platform="tpu",
                parameters=case.parameters,
                payload_bytes=case.payload_bytes,
            )
            outcome = figure(statistics.median(rates) * _GBPS if rates else None)
            if min(rates, default=1) <= 0:
                outcome = Figure("failed", reason=f"a sample is {min(rates):g} Gbps")
            yield ImportedValue(series, import_run, *outcome, document.line)
