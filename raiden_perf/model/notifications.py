"""Where notifications go: the `[notifications]` table of the configuration."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from raiden_perf.model.base import Model

EventKind = Literal[
    "incident",
    "culprit",
    "recovery",
    "failed_night",
    "warning",
    "stale_pool",
    "leaked_host",
    "pipeline_failure",
]


class SecretUrl(Model):
    """A URL that is often a secret."""

    url: SecretStr | None = None
    #: The environment variable that holds the URL, which keeps it out of the file.
    url_env: str | None = None

    @field_validator("url_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        # A URL given here by mistake must not be repeated in the message.
        if name is not None and not name.isidentifier():
            raise ValueError("must be the name of an environment variable; a URL goes in 'url'")
        return name

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url or url_env")
        return self


class Destination(SecretUrl):
    """A chat channel, mailbox or webhook, as an Apprise URL."""

    events: tuple[EventKind, ...] = Field(default=get_args(EventKind), min_length=1)


def _table(header: str) -> BeforeValidator:
    """The usual message would repeat the value, which here is likely to be a secret URL."""

    def check(data: object) -> object:
        if isinstance(data, str):
            raise ValueError(f'must be a table: [notifications.{header}], with url = "..."')
        return data

    return BeforeValidator(check)


_TABLE = _table("destinations.NAME")


class Notifications(Model):
    """The `[notifications]` table."""

    #: Where readers find the dashboard. Without it, links name the file on the pipeline's machine.
    dashboard_url: Annotated[str, Field(pattern=r"^https?://[^\s#]+$")] | None = None
    #: The name identifies a destination in the outbox, so that its URL is never stored.
    destinations: Annotated[dict[str, Annotated[Destination, _TABLE]], _TABLE] = Field(
        default_factory=dict
    )
    #: Fetched after each pass of the watchdog that finds all well, for an outside monitor.
    heartbeat: Annotated[SecretUrl | None, _table("heartbeat")] = None
