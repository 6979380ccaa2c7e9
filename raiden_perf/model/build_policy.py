"""The `[builds]` table of the configuration: where builds may come from, and how they are made."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from raiden_perf.model.base import Model
from raiden_perf.model.pools import Seconds
from raiden_perf.model.providers import Text, like

Name = Annotated[str, like(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", "tpu-sync-jax")]


def _without_credentials(url: str) -> str:
    # The message must not repeat the URL.
    parts = urlsplit(url)
    if parts.password or parts.query or (parts.username and "ssh" not in parts.scheme):
        raise ValueError("the URL cannot hold credentials or a query, since it is stored and shown")
    return url


def _inside_checkout(pattern: str) -> str:
    if pattern.startswith("/") or ".." in pattern.split("/") or not pattern.endswith(".whl"):
        raise ValueError(f"expected a path in the checkout, like 'dist/*.whl', not '{pattern}'")
    return pattern


Url = Annotated[Text, AfterValidator(_without_credentials)]


class Recipe(Model):
    """How to make a wheel from a repository that pip cannot build."""

    repository: Url
    #: A program and its arguments, run in a clean checkout on the pipeline's machine.
    command: tuple[Text, ...] = Field(min_length=1)
    #: Matches the one wheel that the command leaves.
    wheel: Annotated[str, AfterValidator(_inside_checkout)] = "dist/*.whl"
    timeout_s: Seconds = 3 * 3600


class Index(Model):
    """A package index that speaks the simple API, as pip's `--index-url` does."""

    url: Url
    #: `google` logs in to Artifact Registry with Application Default Credentials.
    login: Literal["google"] | None = None
    username: Text = "__token__"
    #: The environment variable that holds the password, which keeps it out of the file.
    password_env: Text | None = None
    #: Chooses among the wheels of one version, such as `*cp312*x86_64.whl`.
    wheel: Text = "*.whl"

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if self.login and self.password_env:
            raise ValueError("give `login` or `password_env`, not both")
        if self.password_env and not (
            self.password_env.isidentifier() and self.password_env.isupper()
        ):
            raise ValueError("password_env must name an environment variable, in capitals")
        if urlsplit(self.url).scheme not in ("https", "http"):
            raise ValueError("url must start with https://")
        return self


class BuildPolicy(Model):
    #: Patterns of the sources that a run may name. A pool's own `build` is always allowed.
    allow: tuple[str, ...] = ()
    #: How many recent wheels are kept, beside each pool's last good one.
    keep: PositiveInt = 10
    recipes: dict[Name, Recipe] = {}
    indexes: dict[Name, Index] = {}
    #: `host:port` of Cloud Storage. One on the loopback interface gets no credentials.
    storage_endpoint: Text = "storage.googleapis.com:443"
