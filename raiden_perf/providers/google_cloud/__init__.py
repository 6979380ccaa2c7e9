"""What the providers of Google Cloud's VMs share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from raiden_perf.model.providers import Text, like
from raiden_perf.providers.ssh import OverSsh

Zone = Annotated[str, like(r"[a-z]+-[a-z0-9]+-[a-z0-9]+", "us-east5-b")]


class GoogleCloudPool(OverSsh):
    """A VM for each member, all in one zone, created for each lease."""

    is_billed = True
    placeholders = (*OverSsh.placeholders, "instance", "zone", "project")

    project: Annotated[str, like(r"[a-z0-9][a-z0-9.:-]*", "my-project")]
    #: Tried in turn, each for an equal share of `capacity_timeout_s`.
    zones: tuple[Zone, ...] = Field(min_length=1)
    reservation: Text | None = None
    network: str = ""
    subnetwork: str = ""
    external_ips: bool = True
    service_account: str = ""
    tags: tuple[str, ...] = ()
    labels: dict[
        Annotated[str, like(r"(?!raiden-perf-)[a-z][a-z0-9_-]{0,62}", "team")],
        Annotated[str, like(r"[a-z0-9_-]{0,63}", "inference")],
    ] = Field(default={}, max_length=60)
    metadata: dict[str, str] = Field(default={})

    @property
    def hosts_per_vm(self) -> int:
        """More than one where a request gives a TPU slice of several hosts."""
        return 1

    @property
    def worker_env(self) -> dict[str, str]:
        return self.env

    @property
    def zone_wait_s(self) -> int:
        return max(1, int(self.capacity_timeout_s / len(self.zones)))

    @property
    def vm_metadata(self) -> dict[str, str]:
        """A VM publishes its SSH host keys as guest attributes."""
        return {"enable-guest-attributes": "TRUE", **self.metadata}

    @model_validator(mode="after")
    def _check_zones(self) -> Self:
        if len(set(self.zones)) < len(self.zones):
            raise ValueError("a zone is listed twice")
        return self
