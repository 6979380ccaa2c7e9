"""A pool's settings, whose class its provider declares."""

import re
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, ValidationError

from raiden_perf import plugins
from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.members import Member, MemberCount, members_of
from raiden_perf.model.pools import PoolBase

Port = Annotated[int, Field(ge=1, le=65535)]
Text = Annotated[str, Field(min_length=1)]
DEFAULT_PROVIDER = "local"


def like(pattern: str, example: str) -> AfterValidator:
    """Refuses text that does not fit the pattern, by showing an example."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected something like '{example}', not '{text}'")
        return text

    return AfterValidator(check)


class PoolSettings(PoolBase):
    """What an entry point of `raiden_perf.providers` names a subclass of.

    The fields are stored with each run, so none is a secret. The scheduler loads the class
    whenever it reads the configuration, so a client library is imported only in `open`.
    """

    #: Whether hosts are created for each lease, and cost money until it is released.
    is_billed: ClassVar[bool]
    #: Whether all the workers share the pipeline's own machine, and so its memory.
    is_this_machine: ClassVar[bool] = False
    #: The extra of this package that installs the provider's client library.
    extra: ClassVar[str] = ""

    #: The entry point's name.
    provider: str
    #: A host each. A case for two hosts uses the first of both.
    senders: MemberCount = 1
    receivers: MemberCount = 1

    @property
    def members(self) -> tuple[Member, ...]:
        """Who gets a host in each lease."""
        return members_of(self.senders, self.receivers)

    @property
    def chips(self) -> int:
        """On all the hosts. A subclass with any has `chips_per_host`, as a field or a property."""
        return len(self.members) * int(getattr(self, "chips_per_host", 0))

    def require_chips_if_capped(self) -> Self:
        if self.max_chip_hours is not None and not self.chips:
            raise ValueError(
                "max_chip_hours could never be reached, since the pool counts no chips; "
                "an ssh pool needs chips_per_host, and lease_s limits any pool's time"
            )
        return self

    @property
    def installed_source(self) -> str:
        """What an `installed` build is named after; empty where the hosts run this very package."""
        return ""

    @abstractmethod
    def open(self) -> Any:
        """The pool's `raiden_perf.providers.base.Provider`. It contacts nothing yet."""


def _as_its_providers_class(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    name = str(value.get("provider", DEFAULT_PROVIDER))
    try:
        kind = plugins.load("provider", name, PoolSettings)  # type: ignore[type-abstract]
    except UsageError as error:
        raise ValueError(str(error)) from None
    value = {**value, "provider": name}
    try:
        return kind.model_validate(value).require_chips_if_capped()
    except ValidationError as error:
        if all(detail["type"] != "extra_forbidden" for detail in error.errors()):
            raise
    # Only this class knows which key may have been meant.
    try:
        return parse(kind, value, f"provider {name}")
    except UsageError as error:
        raise ValueError(str(error)) from None


Pool = Annotated[SerializeAsAny[PoolSettings], BeforeValidator(_as_its_providers_class)]
