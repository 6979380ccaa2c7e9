"""VMs from Compute Engine, with TPUs, GPUs or neither. Google deletes them when the lease ends."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from raiden_perf.model.base import Model
from raiden_perf.model.providers import Text, like
from raiden_perf.providers.base import Provider
from raiden_perf.providers.google_cloud import GoogleCloudPool

NicType = Annotated[str, like(r"[A-Z_]+", "GVNIC")]


class Nic(Model):
    """Each of its networks is a name, or a path that begins with `projects/`."""

    network: str = ""
    subnetwork: str = ""
    nic_type: NicType | None = None


class ComputeEnginePool(GoogleCloudPool):
    extra = "compute-engine"

    provider: Literal["compute_engine"] = "compute_engine"
    machine_type: Annotated[str, like(r"[a-z0-9]+(-[a-z0-9]+)+", "tpu7x-standard-4t")]
    image: Annotated[
        str, like(r"(.+/)?global/images/.+", "projects/PROJECT/global/images/family/FAMILY")
    ]
    capacity: Literal["on_demand", "spot", "flex_start", "reserved", "reservation_bound"] = (
        "on_demand"
    )
    #: The GPUs to attach, where the machine type does not bring its own.
    gpu_type: Text | None = None
    #: Without `gpu_type`, only for the record of chip-hours.
    gpu_count: NonNegativeInt = 0
    disk_gb: int = Field(default=100, ge=10)
    #: The machine type's own default, if not set.
    disk_type: Text | None = None
    nic_type: NicType | None = None
    #: After the first, which carries SSH and the control connection.
    extra_nics: tuple[Nic, ...] = ()
    #: `host:port` of the API. One on the loopback interface, such as a proxy, gets no credentials.
    endpoint: Text = "compute.googleapis.com:443"

    @property
    def chips_per_host(self) -> int:
        in_name = re.search(r"-(\d+)[tg](-|$)", self.machine_type)
        return self.gpu_count or (int(in_name[1]) if in_name else 0)

    @property
    def nics(self) -> tuple[Nic, ...]:
        first = Nic(network=self.network, subnetwork=self.subnetwork, nic_type=self.nic_type)
        return (first, *self.extra_nics)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.reservation) != (self.capacity in ("reserved", "reservation_bound")):
            raise ValueError(
                '`reservation` and `capacity = "reserved"` or `"reservation_bound"` go together'
            )
        if self.gpu_type and not self.gpu_count:
            raise ValueError("`gpu_type` needs `gpu_count`")
        if not all(nic.network or nic.subnetwork for nic in self.extra_nics):
            raise ValueError("each of `extra_nics` needs a `network` or a `subnetwork`")
        return self

    def open(self) -> Provider:
        from raiden_perf.providers.compute_engine.api import ComputeEngineApi
        from raiden_perf.providers.google_cloud.provider import VmProvider

        machine = f"{self.capacity} {self.machine_type}"
        return VmProvider(self, ComputeEngineApi(self), machine, self.image, self.chips_per_host)
