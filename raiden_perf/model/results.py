"""The result document: what `--json` prints, workers write and `ingest` reads."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, JsonValue, model_validator

from raiden_perf.model.base import Model
from raiden_perf.model.counters import Counters
from raiden_perf.model.profiles import Profile
from raiden_perf.model.series import SeriesKey, Slot

Status = Literal["ok", "failed", "corrupt", "missing", "unsupported"]
Better = Literal["higher", "lower"]
#: For what workers write: the build under test may be newer than the pipeline that reads it.
FROM_ANY_BUILD = ConfigDict(extra="ignore")
#: The fields of a result that are stored apart from its value.
DETAIL_FIELDS = (
    *("payload_bytes", "samples_ns", "summary", "parameters", "details", "warnings"),
    *("counters", "call_profiles"),
)


class Summary(Model):
    """The statistics of a result's samples; intervals are 95 % confidence intervals."""

    model_config = FROM_ANY_BUILD

    count: int
    median_ns: float
    mean_ns: float
    stddev_ns: float
    p90_ns: float
    p99_ns: float
    median_interval_ns: tuple[float, float] | None
    mean_interval_ns: tuple[float, float] | None


class Subject(Model):
    """The package or program that was measured, as it was really loaded or run."""

    model_config = FROM_ANY_BUILD

    name: str
    version: str = ""
    #: Its folder or executable on the worker. Two nights may load the same code from two places.
    origin: str = ""
    #: Of its files, so that a change shows even if the version stays.
    digest: str = ""


class Result(Slot):
    """One measured figure, or the reason why there is none."""

    model_config = FROM_ANY_BUILD

    status: Status
    reason: str = ""
    #: In base units, from the median sample; None unless the status is `ok`.
    value: float | None = None
    unit: str
    better: Better
    verified: bool = False
    #: `cpu`, `tpu` or `gpu`: where the memory really was.
    platform: str = ""
    #: Classes such as `tpu-v6e-4` and `loopback`, never host names or speeds.
    hardware: str = ""
    link: str = ""
    method_version: int = 1
    payload_bytes: int = 0
    #: In the order taken.
    samples_ns: tuple[int, ...] = ()
    summary: Summary | None = None
    #: Median busy time of each hop (`d2h`, `wire`, `h2d`) in one `d2d_read`.
    hop_busy_ns: dict[str, int] = {}
    #: What the kernel counted on each member during the timed calls.
    counters: Counters = {}
    #: Only in a profiled round, whose value is not judged.
    call_profiles: tuple[Profile, ...] = Field(default=(), exclude_if=lambda found: not found)
    #: The case's own parameters: dtype, shape, num_layers, parallelism, block_size and so on.
    parameters: dict[str, JsonValue] = {}
    #: How it ran: fast paths, rotation count, warm-ups, polling resolution.
    details: dict[str, JsonValue] = {}
    warnings: tuple[str, ...] = ()
    #: None if nothing was loaded, or if another tool or release 0.1.0 measured it.
    subject: Subject | None = None
    #: The versions of the harness and of what else was loaded, by the package's name.
    dependencies: dict[str, str] = {}
    #: Whether the case loaded or ran anything of the wheel or commit that was the job's build.
    uses_build: bool | None = None
    measured_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))

    @model_validator(mode="after")
    def _value_matches_status(self) -> Self:
        if (self.value is not None) != (self.status == "ok"):
            raise ValueError("a result has a value exactly when its status is ok")
        return self

    def series_key(self, pool: str) -> SeriesKey:
        return SeriesKey(
            **self.slot.model_dump(),
            pool=pool,
            hardware=self.hardware,
            link=self.link,
            method_version=self.method_version,
        )


class ResultDocument(Model):
    model_config = FROM_ANY_BUILD

    schema_version: Literal[1] = 1
    #: The machine and the software that measured, as nested tables.
    environment: dict[str, JsonValue] = {}
    results: tuple[Result, ...]


def identified(environment: dict[str, JsonValue]) -> dict[str, Any]:
    """An environment as `content`, with a digest of it as `id`."""
    digest = hashlib.sha256(json.dumps(environment, sort_keys=True).encode()).hexdigest()
    return {"id": digest[:24], "content": environment}
