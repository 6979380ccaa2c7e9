"""What someone asks of a run: a DAG's Params, or the flags of the command that runs it."""

from typing import ClassVar, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from raiden_perf.model.base import Model

DEFAULT_COMPARE_BUDGET_S = 1800
DEFAULT_BISECT_BUDGET_S = 3600
DEFAULT_TOLERANCE_PCT = 10


class Selection(Model):
    """What runs, and where. What is left out is each pool's own setting."""

    kind: ClassVar[str]
    dag_id: ClassVar[str]

    suite: str | None = None
    pool: str | None = None
    filter: tuple[str, ...] | None = None

    @field_validator("filter")
    @classmethod
    def _without_blank_lines(cls, texts: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """Every label holds the empty text, so one blank line would turn the others off."""
        return tuple(text.strip() for text in texts or () if text.strip()) or None


class NightlyRequest(Selection):
    kind: ClassVar[str] = "nightly"
    dag_id: ClassVar[str] = "raiden_nightly"

    build: str | None = None


class BuildCheckRequest(NightlyRequest):
    kind: ClassVar[str] = "build_check"
    dag_id: ClassVar[str] = "raiden_build_check"

    build: str = Field(min_length=1)
    #: By default the build of each pool's last good night.
    against: str | None = None
    budget_s: PositiveFloat = DEFAULT_COMPARE_BUDGET_S
    #: Pass only if every series excludes a loss of `tolerance_pct` of its speed.
    require_conclusive: bool = False
    tolerance_pct: float = Field(default=DEFAULT_TOLERANCE_PCT, gt=0, lt=100)
    #: End with a round of each build under profilers.
    profile: bool = False


class BisectRequest(Selection):
    kind: ClassVar[str] = "bisect"
    dag_id: ClassVar[str] = "raiden_bisect"

    good: str | None = None
    bad: str | None = None
    #: In place of those two: its last good build, its first bad one, and its series' case.
    alert: int | None = None
    budget_s: PositiveFloat = DEFAULT_BISECT_BUDGET_S

    @model_validator(mode="after")
    def _names_one_range(self) -> Self:
        if [bool(self.good), bool(self.bad)] != [self.alert is None] * 2:
            raise ValueError("give a good build and a bad one, or else an alert")
        return self


Request = NightlyRequest | BuildCheckRequest
REQUEST_TYPES: dict[str, type[Selection]] = {
    request.kind: request for request in (NightlyRequest, BuildCheckRequest, BisectRequest)
}
