"""A run: a night, a build check, a bisection, or one moment of an imported file."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

RunKind = Literal["nightly", "build_check", "bisect", "import"]
MeasurementKind = Literal["nightly", "confirm", "build_check", "bisect", "profile", "import"]
Cause = Literal["build", "dependency", "environment", "noise", "unknown"]
Arm = Literal["baseline", "candidate"]

#: Where imported rows without times start. It is fixed, so that a longer file only adds rows.
UNDATED_START = datetime(2000, 1, 1, tzinfo=UTC)
#: After this long without a night, a pool's own suite is not what its nights are held against.
SUITE_IN_USE = timedelta(days=7)


class Trial(NamedTuple):
    """One arm of one round of an experiment. Rounds count from 0."""

    experiment_id: str
    arm: Arm
    experiment_round: int


@dataclass(frozen=True)
class Run:
    id: str
    kind: RunKind
    suite: str
    source: str
    started_at: datetime
    finished_at: datetime | None
    exit_status: int | None
    cause: str
