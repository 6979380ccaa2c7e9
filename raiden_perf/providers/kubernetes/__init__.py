"""Workers as Jobs in a cluster."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from raiden_perf.model.pools import Seconds
from raiden_perf.model.providers import PoolSettings, Port, Text, like
from raiden_perf.providers.base import Provider

_GKE_CLUSTER = r"projects/[\w.:-]+/locations/[\w-]+/clusters/[\w-]+"
#: The parts of a pod's template that the provider reads. The cluster checks the rest.
_TEMPLATE_SHAPES: dict[str, type] = {
    **dict.fromkeys(("labels", "annotations", "affinity", "nodeSelector", "securityContext"), dict),
    **dict.fromkeys(("containers", "tolerations", "volumes"), list),
}


def _check_capabilities(part: Any) -> None:
    for key, kind in (("securityContext", dict), ("capabilities", dict), ("add", list)):
        if not isinstance(part := part.get(key, kind()), kind):
            raise ValueError('write capabilities as `securityContext.capabilities.add = ["NAME"]`')


class KubernetesPool(PoolSettings):
    """A node of a cluster for each member."""

    is_billed = True
    extra = "kubernetes"

    provider: Literal["kubernetes"] = "kubernetes"
    #: The worker's image when no build is named.
    image: Text
    namespace: Annotated[str, like(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "perf")] = "default"
    #: By default the usual kubeconfig, else the service account of the pipeline's own pod.
    kubeconfig_file: Text | None = None
    context: Text | None = None
    #: In place of a kubeconfig: a cluster to log in to by Application Default Credentials.
    gke_cluster: Annotated[str, like(_GKE_CLUSTER, "projects/P/locations/L/clusters/C")] | None = (
        None
    )
    #: `host:port` of GKE's API. One on the loopback interface gets no credentials.
    gke_endpoint: Text = "container.googleapis.com:443"
    #: GKE's names, such as `tpu-v6e-slice` and `2x2`.
    accelerator: Text | None = None
    topology: Annotated[str, like(r"[1-9]\d*(x[1-9]\d*){1,2}", "2x2")] | None = None
    spot: bool = False
    reservation: Text | None = None
    #: Merged over the workers' pod template; items of lists are matched by `name`.
    pod_template: dict[Literal["metadata", "spec"], dict[str, JsonValue]] = Field(default={})
    #: On each Job itself, such as Kueue's `kueue.x-k8s.io/queue-name`.
    job_labels: dict[Annotated[str, like(r"(?!raiden-perf-).+", "team")], str] = Field(default={})
    #: Whether a lease's nodes take no other workload. It applies where there is an `accelerator`.
    exclusive_nodes: bool = True
    #: How long the kubelet may go on failing to pull an image.
    image_pull_timeout_s: Seconds = 300
    python: Text = "python3"
    control_port: Port = 50051
    #: How long a finished Job that nobody released, and its results, stay in the cluster.
    ttl_s: PositiveInt = 24 * 3600

    @property
    def chips_per_host(self) -> int:
        return math.prod(map(int, self.topology.split("x"))) if self.topology else 0

    @property
    def installed_source(self) -> str:
        return self.image

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.gke_cluster and (self.kubeconfig_file or self.context):
            raise ValueError("give `gke_cluster` or a kubeconfig, not both")
        if bool(self.accelerator) != bool(self.topology):
            raise ValueError("`accelerator` and `topology` go together")
        if self.chips_per_host > (8 if str(self.topology).count("x") == 1 else 4):
            raise ValueError(
                f"{self.topology} spans several hosts; for such a slice use a cloud_tpu pool"
            )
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
        for container in containers:
            _check_capabilities(container)
        return self

    def open(self) -> Provider:
        from raiden_perf.providers.kubernetes.provider import KubernetesProvider

        return KubernetesProvider(self)
