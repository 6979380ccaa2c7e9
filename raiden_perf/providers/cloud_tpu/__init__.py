"""TPU VMs from the Cloud TPU API."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from raiden_perf.model.providers import Text, like
from raiden_perf.providers.base import Provider
from raiden_perf.providers.ssh import OverSsh


class CloudTpuPool(OverSsh):
    """Two TPU VMs, created for each lease."""

    is_billed = True
    extra = "cloud-tpu"

    provider: Literal["cloud_tpu"] = "cloud_tpu"
    project: Annotated[str, like(r"[a-z0-9][a-z0-9.:-]*", "my-project")]
    #: Tried in turn, each for an equal share of `capacity_timeout_s`.
    zones: tuple[Annotated[str, like(r"[a-z]+-[a-z0-9]+-[a-z0-9]+", "us-east5-b")], ...] = Field(
        min_length=1
    )
    accelerator_type: Text
    runtime_version: Text
    capacity: Literal["on_demand", "spot", "reserved"] = "on_demand"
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
    #: `host:port` of the API. One on the loopback interface, such as a proxy, gets no credentials.
    endpoint: Text = "tpu.googleapis.com:443"

    @property
    def chips_per_host(self) -> int:
        family, _, size = self.accelerator_type.partition("-")
        # The other families count TensorCores, of which a chip has two.
        return int(size) if family in ("v5litepod", "v6e") else int(size) // 2

    @model_validator(mode="after")
    def _check(self) -> Self:
        kind = self.accelerator_type
        if kind.lower().startswith(("tpu7", "v7")):
            raise ValueError(f"the Cloud TPU API does not serve {kind}; use a kubernetes pool")
        if not re.fullmatch(r"(v2|v3|v4|v5p|v5litepod|v6e)-[1-9][0-9]*", kind):
            raise ValueError(f"'{kind}' is not an accelerator type, such as 'v6e-4'")
        if int(kind.partition("-")[2]) > 8:
            raise ValueError(f"{kind} spans several hosts, but each side is one host")
        if len(set(self.zones)) < len(self.zones):
            raise ValueError("a zone is listed twice")
        if self.reservation and self.capacity != "reserved":
            raise ValueError('`reservation` needs `capacity = "reserved"`')
        return self

    def open(self) -> Provider:
        from raiden_perf.providers.cloud_tpu.provider import CloudTpuProvider

        return CloudTpuProvider(self)
