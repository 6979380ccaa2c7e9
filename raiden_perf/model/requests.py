"""What someone asks of a run: a DAG's Params, or the flags of `nightly` and `compare`."""

from typing import ClassVar

from pydantic import Field, PositiveFloat, field_validator

from raiden_perf.model.base import Model

DEFAULT_COMPARE_BUDGET_S = 1800
DEFAULT_TOLERANCE_PCT = 10


class NightlyRequest(Model):
    """What is left out is each pool's own setting."""

    kind: ClassVar[str] = "nightly"
    dag_id: ClassVar[str] = "raiden_nightly"

    suite: str | None = None
    pool: str | None = None
    build: str | None = None
    filter: tuple[str, ...] | None = None

    @field_validator("filter")
    @classmethod
    def _without_blank_lines(cls, texts: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """Every label holds the empty text, so one blank line would turn the others off."""
        return tuple(text.strip() for text in texts or () if text.strip()) or None


class BuildCheckRequest(NightlyRequest):
    kind: ClassVar[str] = "build_check"
    dag_id: ClassVar[str] = "raiden_build_check"

    build: str = Field(min_length=1)
    #: By default the build of each pool's last good night.
    against: str | None = None
    budget_s: PositiveFloat = DEFAULT_COMPARE_BUDGET_S


Request = NightlyRequest | BuildCheckRequest
REQUEST_TYPES: dict[str, type[Request]] = {
    request.kind: request for request in (NightlyRequest, BuildCheckRequest)
}
