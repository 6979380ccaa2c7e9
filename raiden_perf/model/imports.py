"""What the importers make of a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from raiden_perf.model.results import Better, Status, Subject
from raiden_perf.model.runs import MeasurementKind, Run, Trial
from raiden_perf.model.series import SeriesKey

#: The `benchmark` of the series that TPU Sync's files make.
TELEMETRY_FORMAT = "tpu_sync_telemetry"
GATING_FORMAT = "tpu_sync_gating"
#: Where TPU Sync's own gate runs. Its files do not say.
DMA_GATE_HARDWARE = "tpu-v5e-8"
#: The parameter of a series that tells it from others that a tool gives the same short name.
FULL_NAME = "full_name"
#: On every line of an export.
EXPORT_VERSION_KEY = "export_version"


@dataclass(frozen=True)
class ImportedSeries:
    key: SeriesKey
    unit: str
    better: Better
    platform: str = ""
    parameters: dict[str, JsonValue] = field(default_factory=dict)
    payload_bytes: int = 0
    floor: float | None = None

    @cached_property
    def name(self) -> str:
        return self.key.name


@dataclass(frozen=True, slots=True)
class ImportRun:
    """What the measurements of one moment share."""

    run: Run
    measured_at: datetime
    build: str = ""
    #: As `identified` gives it.
    environment: Mapping[str, Any] | None = None
    kind: MeasurementKind = "import"


@dataclass(slots=True)
class ImportedValue:
    """One measurement. Not a `Result`, whose validation would cost more than the whole import."""

    series: ImportedSeries
    import_run: ImportRun
    status: Status
    value: float | None
    reason: str
    #: Where the file has it.
    line: int
    #: Tells apart a series' measurements of one moment.
    round: int = 0
    verified: bool = False
    hop_busy_ns: Mapping[str, int] | None = None
    #: Columns of `measurement_details`.
    details: Mapping[str, Any] | None = None
    subject: Subject | None = None
    dependencies: Mapping[str, str] | None = None
    uses_build: bool | None = None
    trial: Trial | None = None
