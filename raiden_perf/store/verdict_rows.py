"""What the queries of `verdicts` return."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from raiden_perf.model.results import Better, Status
from raiden_perf.model.runs import Cause
from raiden_perf.store.rows import SlotRow


@dataclass(frozen=True)
class SeriesRow:
    id: int
    name: str
    pool: str
    better: Better
    benchmark: str


@dataclass(frozen=True)
class DetectorState:
    series_id: int
    settings: str
    judged_through: datetime | None
    memory: dict[str, Any]


@dataclass(slots=True)
class Value:
    """Not frozen, which would slow the reading of a long history."""

    id: int
    measured_at: datetime
    value: float
    build: str
    peer_shift: float | None


@dataclass(slots=True)
class NewValue(Value):
    series_id: int
    #: False for a rerun, an excluded night or a gap, whose `value` is not to be read.
    counts: bool
    #: Set if it replaced a measurement that had one.
    verdict: str | None


@dataclass(slots=True)
class PastValue(Value):
    """From `cause` on it is None for a night that was not rerun."""

    run_id: str
    #: None for a night that release 0.1.0 judged.
    rules_version: int | None
    cause: Cause | None
    proved_slower: bool | None
    against_id: int | None
    against_build: str | None
    ratio: float | None
    ratio_low: float | None


@dataclass(frozen=True)
class Measurement:
    id: int
    run_id: str
    measured_at: datetime
    build: str
    environment_id: str | None


@dataclass(frozen=True)
class JudgedNight(Measurement, SlotRow):
    series_id: int
    #: The series'.
    name: str
    pool: str
    hardware: str
    unit: str
    better: Better
    payload_bytes: int
    value: float
    d2h_busy_ns: int | None
    wire_busy_ns: int | None
    h2d_busy_ns: int | None
    verdict: str
    verdict_reason: str
    baseline: float | None
    noise_pct: float | None
    missed: float | None
    provisional: bool
    # What its reruns showed, if it had any.
    cause: Cause | None
    cause_reason: str | None
    software_changes: str | None
    proved_slower: bool | None
    against_id: int | None


@dataclass(frozen=True)
class NewestResult:
    series: str
    status: Status
    verdict: str | None
    change_pct: float | None
    reason: str


@dataclass(frozen=True)
class NightlyOutcome:
    engine: str
    framework: str
    build: str
    uses_build: bool | None
    status: Status
    verdict: str | None
    cause: Cause | None
    against_build: str | None
