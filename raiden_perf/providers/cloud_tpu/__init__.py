"""TPU VMs from the Cloud TPU API, as queued resources."""

import re
from typing import Literal, Self

from pydantic import model_validator

from raiden_perf.model.providers import Text
from raiden_perf.providers.base import Provider
from raiden_perf.providers.google_cloud import GoogleCloudPool

_CHIPS_PER_SLICE_HOST = 4
#: With these, libtpu takes a host's own chips, and does not wait for the rest of its slice.
_ONE_HOST = {
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "2,2,1",
    "TPU_VISIBLE_CHIPS": "0,1,2,3",
    "TPU_PROCESS_PORT": "8476",
    "TPU_PROCESS_ADDRESSES": "localhost:8476",
    "CLOUD_TPU_TASK_ID": "0",
}


class CloudTpuPool(GoogleCloudPool):
    extra = "cloud-tpu"

    provider: Literal["cloud_tpu"] = "cloud_tpu"
    accelerator_type: Text
    runtime_version: Text
    capacity: Literal["on_demand", "spot", "reserved"] = "on_demand"
    #: `host:port` of the API. One on the loopback interface, such as a proxy, gets no credentials.
    endpoint: Text = "tpu.googleapis.com:443"

    @property
    def hosts_per_vm(self) -> int:
        is_slice = int(self.accelerator_type.partition("-")[2]) > 8
        return self.chips_per_vm // _CHIPS_PER_SLICE_HOST if is_slice else 1

    @property
    def worker_env(self) -> dict[str, str]:
        return _ONE_HOST | self.env if self.hosts_per_vm > 1 else self.env

    @property
    def chips_per_host(self) -> int:
        return self.chips_per_vm // self.hosts_per_vm

    @property
    def chips_per_vm(self) -> int:
        family, _, size = self.accelerator_type.partition("-")
        # The other families count TensorCores, of which a chip has two.
        return int(size) if family in ("v5litepod", "v6e") else int(size) // 2

    @model_validator(mode="after")
    def _check(self) -> Self:
        kind = self.accelerator_type
        if kind.lower().startswith(("tpu7", "v7")):
            raise ValueError(
                f"the Cloud TPU API does not serve {kind}; "
                "use a kubernetes pool or a compute_engine pool"
            )
        if not re.fullmatch(r"(v2|v3|v4|v5p|v5litepod|v6e)-[1-9][0-9]*", kind):
            raise ValueError(f"'{kind}' is not an accelerator type, such as 'v6e-4'")
        if int(kind.partition("-")[2]) > 8 and self.chips_per_vm % _CHIPS_PER_SLICE_HOST:
            raise ValueError(f"{kind} is no slice of hosts with {_CHIPS_PER_SLICE_HOST} chips")
        if len(self.members) % self.hosts_per_vm:
            raise ValueError(
                f"{kind} spans several hosts, which are all paid for; make `senders` and "
                f"`receivers` add up to a multiple of {self.hosts_per_vm}"
            )
        if self.reservation and self.capacity != "reserved":
            raise ValueError('`reservation` needs `capacity = "reserved"`')
        return self

    def open(self) -> Provider:
        from raiden_perf.providers.cloud_tpu.api import CloudTpuApi
        from raiden_perf.providers.google_cloud.provider import VmProvider

        machine = f"{self.capacity} {self.accelerator_type}"
        return VmProvider(self, CloudTpuApi(self), machine, self.runtime_version, self.chips_per_vm)
