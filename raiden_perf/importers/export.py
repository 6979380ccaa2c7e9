"""The JSONL that `raiden-perf export` writes."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import AwareDatetime, Field, JsonValue

from raiden_perf.importers.documents import Document
from raiden_perf.importers.result_document import record_of, require_version
from raiden_perf.importers.source import Source, without_non_finite
from raiden_perf.model.base import Model
from raiden_perf.model.imports import EXPORT_VERSION_KEY, ImportedValue, ImportRun
from raiden_perf.model.results import Result
from raiden_perf.model.runs import Arm, MeasurementKind, Run, RunKind, Trial

FORMAT = "raiden_perf_export"

_NO_NUL = r"^[^\x00]*$"


class _Run(Model):
    kind: RunKind
    suite: str
    source: str
    started_at: AwareDatetime
    finished_at: AwareDatetime | None
    exit_status: int | None = Field(ge=0, le=255)
    cause: str


class _Line(Result):
    export_version: Literal[1]
    series: str
    pool: str
    run_id: str = Field(min_length=1, max_length=500, pattern=_NO_NUL)
    run_kind: MeasurementKind
    build: str = Field(max_length=500, pattern=_NO_NUL)
    round: int = Field(ge=0, lt=2**31)
    experiment_id: str | None = Field(default=None, max_length=500, pattern=_NO_NUL)
    arm: Arm | None = None
    experiment_round: int | None = Field(default=None, ge=0, lt=2**31)
    floor: float | None
    run: _Run
    environment_id: str | None = Field(max_length=64)
    #: Only on the first line that has its id: it is larger than all the rest.
    environment: dict[str, JsonValue] | None = None


def read(source: Source, documents: Iterable[Document]) -> Iterator[ImportedValue]:
    """An export's measurements as they were: their runs, kinds and verification too."""
    environments: dict[str | None, dict[str, Any]] = {}
    for document in documents:
        if document.has(EXPORT_VERSION_KEY):
            require_version(document, EXPORT_VERSION_KEY)
        line = document.parse(_Line)
        if line.environment is not None and line.environment_id:
            content = without_non_finite(line.environment)
            environments[line.environment_id] = {"id": line.environment_id, "content": content}
        run = Run(id=line.run_id, **line.run.model_dump())
        environment = environments.get(line.environment_id)
        import_run = ImportRun(run, line.measured_at, line.build, environment, line.run_kind)
        record = record_of(
            source, line, import_run, document.line, pool=line.pool, floor=line.floor
        )
        record.round, record.verified = line.round, line.verified
        if line.experiment_id and line.arm and line.experiment_round is not None:
            record.trial = Trial(line.experiment_id, line.arm, line.experiment_round)
        yield record
