"""TPU Sync's gating baselines: each recorded rate as a value, and its floor as the series'."""

import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, FiniteFloat, model_validator

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, excerpt, figure
from raiden_perf.importers.tpu_telemetry import Geometry, require_possible
from raiden_perf.model.cases import BaseCase, case_type
from raiden_perf.model.imports import DMA_GATE_HARDWARE, GATING_FORMAT, ImportedValue

FORMAT = GATING_FORMAT
_GBPS, _GB_PER_S = 1e9 / 8, 1e9
_LABEL = re.compile(r"(?P<block_size>\d{1,12})B_x(?P<num_blocks>\d{1,12})_P(?P<parallelism>\d\d?)")

#: A case's name, a metric, its baseline and floor in B/s, and the fields of its series.
_Entry = tuple[str, str, float, float, dict[str, Any]]


class _Dma(Geometry):
    baseline_d2h: float
    baseline_h2d: float
    floor_d2h: FiniteFloat = 0
    floor_h2d: FiniteFloat = 0


class _H2h(BaseModel):
    block_size: int
    num_blocks: int
    num_layers: int = 32
    parallelism: int
    baseline_gbs: float
    floor_gbs: FiniteFloat = 0

    @model_validator(mode="after")
    def _can_exist(self) -> Self:
        require_possible(self.case)
        return self

    @property
    def case(self) -> BaseCase:
        return case_type("h2h").model_validate(
            self.model_dump(exclude={"baseline_gbs", "floor_gbs"})
        )


class _File(BaseModel):
    enforce: bool = True


class _DmaFile(_File):
    configs: list[_Dma]


class _H2hFile(_File):
    configs: list[_H2h]


def recognises(document: Document) -> bool:
    return document.has("configs")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    configs = document.data["configs"]
    if isinstance(configs, dict):
        configs = [_with_label(document, label, config) for label, config in configs.items()]
    first = configs[0] if isinstance(configs, list) and configs else None
    is_h2h = isinstance(first, dict) and "block_size" in first
    data = document.data | {"configs": configs}
    entries = _h2h(document.parse(_H2hFile, data)) if is_h2h else _dma(source, document)
    is_enforced = document.parse(_File).enforce
    if not is_enforced:
        source.note("its floors are not enforced, so they are left out")
    elif not source.options.pool:
        source.note("with --pool, its floors would hold for that pool's series of these cases")
    elif not source.options.hardware:
        source.note(
            "its floors hold for no series until --hardware names the hosts' class"
            if is_h2h
            else f"its floors hold only on {DMA_GATE_HARDWARE}, where TPU Sync's gate runs; "
            "if it was recorded elsewhere, give --hardware"
        )
    import_run = source.undated(document.data)
    for name, metric, baseline, floor, fields in entries:
        # The files hold zeros until someone records a baseline.
        fields |= {"floor": floor if floor > 0 and is_enforced else None}
        outcome = figure(baseline) if baseline else Figure("missing", reason="none is recorded")
        series = source.series(name, metric, "B/s", "higher", **fields)
        yield ImportedValue(series, import_run, *outcome, document.line)


def _with_label(document: Document, label: str, config: object) -> dict[str, Any]:
    match = _LABEL.fullmatch(label)
    if not match or not isinstance(config, dict):
        problem = f"{excerpt(label)} is not a case such as 1048576B_x64_P1"
        raise document.error(problem, "configs", label)
    return {key: int(number) for key, number in match.groupdict().items()} | config


def _dma(source: Source, document: Document) -> Iterator[_Entry]:
    # Nothing inside the file says which. The one that names no framework gates JAX.
    framework = "torch" if "torch" in source.path.name.lower() else "jax"
    source.note(f"it is taken as {framework}'s; torch's file has 'torch' in its name")
    for config in document.parse(_DmaFile).configs:
        for hop in ("d2h", "h2d"):
            baseline, floor = (getattr(config, f"{kind}_{hop}") for kind in ("baseline", "floor"))
            fields = {"engine": "tpu_sync", "framework": framework, "platform": "tpu"}
            yield config.case.name, f"{hop}_bandwidth", baseline * _GBPS, floor * _GBPS, fields


def _h2h(file: _H2hFile) -> Iterator[_Entry]:
    for config in file.configs:
        baseline, floor = config.baseline_gbs * _GB_PER_S, config.floor_gbs * _GB_PER_S
        yield config.case.name, "bandwidth", baseline, floor, {}
