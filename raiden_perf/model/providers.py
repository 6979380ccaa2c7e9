"""The settings of each kind of pool. They are stored with each lease, so none is a secret."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from raiden_perf.errors import suggest
from raiden_perf.model.base import Model
from raiden_perf.model.pools import PoolBase

Port = Annotated[int, Field(ge=1, le=65535)]
Text = Annotated[str, Field(min_length=1)]


def _like(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected something like '{example}', not '{text}'")
        return text

    return AfterValidator(check)


class LocalPool(PoolBase):
    """Two processes on this machine."""

    provider: Literal["local"] = "local"


class OverSsh(PoolBase):
    """What pools that are reached by SSH share."""

    user: Text | None = None
    port: Port = 22
    #: Without this or a connection, the SSH agent and the usual keys in ~/.ssh are tried.
    key_file: Text | None = None
    #: The id of an Airflow connection that holds the user and the key or password.
    connection: Text | None = None
    #: The Python on the hosts that has the pool's frameworks.
    python: Text = "python3"
    #: False where `python` has this package already.
    install_worker: bool = True
    #: A shell script that each host runs once, before anything is installed.
    setup: str = ""
    work_dir: Text = "~/.raiden-perf"
    control_port: Port = 50051


class SshHost(Model):
    host: Annotated[str, _like(r"[\w.-]+|[0-9a-fA-F:.]*:[0-9a-fA-F.]*:[0-9a-fA-F.]*", "10.0.0.2")]
    #: The pool's, by default.
    port: Port | None = None
    #: The host's own address that its peer connects to, if that is not `host`.
    address: Text | None = None


def _host_table(value: Any) -> Any:
    if isinstance(value, str) and ("@" in value or value.count(":") == 1):
        raise ValueError(f"give the host alone, not '{value}'; `user` and `port` are settings")
    return {"host": value} if isinstance(value, str) else value


class SshPool(OverSsh):
    """Two standing hosts."""

    provider: Literal["ssh"] = "ssh"
    sender: Annotated[SshHost, BeforeValidator(_host_table)]
    receiver: Annotated[SshHost, BeforeValidator(_host_table)]
    known_hosts_file: Text = "~/.ssh/known_hosts"
    #: For the record of chip-hours.
    chips_per_host: NonNegativeInt = 0


class CloudTpuPool(OverSsh):
    """Two TPU VMs, created for each lease."""

    provider: Literal["cloud_tpu"] = "cloud_tpu"
    project: Annotated[str, _like(r"[a-z0-9][a-z0-9.:-]*", "my-project")]
    #: Tried in turn, each for an equal share of `capacity_timeout_s`.
    zones: tuple[Annotated[str, _like(r"[a-z]+-[a-z0-9]+-[a-z0-9]+", "us-east5-b")], ...] = Field(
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
        Annotated[str, _like(r"(?!raiden-perf-)[a-z][a-z0-9_-]{0,62}", "team")],
        Annotated[str, _like(r"[a-z0-9_-]{0,63}", "inference")],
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


#: The parts of a pod's template that the provider reads. The cluster checks the rest.
_TEMPLATE_SHAPES: dict[str, type] = {
    **dict.fromkeys(("labels", "annotations", "affinity", "nodeSelector"), dict),
    **dict.fromkeys(("containers", "tolerations", "volumes"), list),
}


class KubernetesPool(PoolBase):
    """Two nodes of a cluster."""

    provider: Literal["kubernetes"] = "kubernetes"
    #: The worker's image when no build is named.
    image: Text
    namespace: Annotated[str, _like(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "perf")] = "default"
    #: By default the usual kubeconfig, else the service account of the pipeline's own pod.
    kubeconfig_file: Text | None = None
    context: Text | None = None
    #: GKE's names, such as `tpu-v6e-slice` and `2x2`.
    accelerator: Text | None = None
    topology: Annotated[str, _like(r"[1-9]\d*(x[1-9]\d*){1,2}", "2x2")] | None = None
    spot: bool = False
    reservation: Text | None = None
    #: Merged over the workers' pod template; items of lists are matched by `name`.
    pod_template: dict[Literal["metadata", "spec"], dict[str, JsonValue]] = Field(default={})
    python: Text = "python3"
    control_port: Port = 50051
    #: How long a finished Job that nobody released, and its results, stay in the cluster.
    ttl_s: PositiveInt = 24 * 3600

    @property
    def chips_per_host(self) -> int:
        return math.prod(map(int, self.topology.split("x"))) if self.topology else 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.accelerator) != bool(self.topology):
            raise ValueError("`accelerator` and `topology` go together")
        if self.chips_per_host > (8 if str(self.topology).count("x") == 1 else 4):
            raise ValueError(f"{self.topology} spans several hosts, but each side is one host")
        for part, table in self.pod_template.items():
            for key, kind in _TEMPLATE_SHAPES.items():
                if not isinstance(table.get(key, kind()), kind):
                    shape = "table" if kind is dict else "list"
                    raise ValueError(f"pod_template.{part}.{key} must be a {shape}")
        containers = self.pod_template.get("spec", {}).get("containers", [])
        assert isinstance(containers, list)
        if any(not isinstance(item, dict) or item.get("name") != "worker" for item in containers):
            raise ValueError(
                "pod_template may change only the container named 'worker'; "
                "a sidecar belongs under `initContainers`"
            )
        return self


def _name_provider(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    known = ("local", "ssh", "cloud_tpu", "kubernetes")
    name = value.get("provider", "local")
    if name not in known:
        raise ValueError(f"there is no provider '{name}'; {suggest(str(name), known)}")
    return {**value, "provider": name}


Pool = Annotated[
    LocalPool | SshPool | CloudTpuPool | KubernetesPool,
    Field(discriminator="provider"),
    BeforeValidator(_name_provider),
]
