"""The objects that a lease creates.

Each side has a slot: a node that it keeps for the whole lease, so that builds are compared on the
same machines. All of a slot's pods repel those of every other slot. Where there are chips they
repel other workloads too, whose pending pods would take the chips between two of the slot's.

    scout    asks for the chips, so that the scheduler or the autoscaler finds a node
    holder   keeps the scout's node once the scout has given the chips back
    pull     fetches a build's image onto that node
    worker   one attempt's side, on that node, with the chips
"""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from raiden_perf.model.jobs import Job
from raiden_perf.model.members import Member
from raiden_perf.providers import labels
from raiden_perf.providers.base import Lease
from raiden_perf.providers.kubernetes import KubernetesPool
from raiden_perf.providers.kubernetes.api import Object

SLOT = "raiden-perf-slot"
PURPOSE = "raiden-perf-purpose"
#: Equal for pools that compete for the same nodes.
NODES = "raiden-perf-nodes"
BUILD = "raiden-perf/build"
STOPPED = "raiden-perf/stopped"

CONTAINER = "worker"
TPU = "google.com/tpu"
GKE = "cloud.google.com/"
SECRET_DIR = "/run/raiden-perf/secret"
JOBS_DIR = "/run/raiden-perf/jobs"
#: A Job's deadline deletes its pod and the log with it, so the pod's own comes first.
JOB_DEADLINE_MARGIN_S = 600
#: The first process of a container gets only the signals that it handles.
WAIT = "import signal, sys; signal.signal(15, lambda *_: sys.exit()); signal.pause()"
#: What a pod that only occupies a node takes from the user's template.
PLACEMENT_KEYS = (
    "affinity",
    "automountServiceAccountToken",
    "enableServiceLinks",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "restartPolicy",
    "securityContext",
    "serviceAccountName",
    "tolerations",
)


def merge(base: Any, overlay: Any) -> Any:
    """Tables merge by key and lists by their items' `name`; other items are added."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        return base | {key: merge(base.get(key), value) for key, value in overlay.items()}
    if not (isinstance(base, list) and isinstance(overlay, list)):
        return overlay
    merged = list(base)
    names = [item.get("name") if isinstance(item, dict) else None for item in base]
    for item in overlay:
        if isinstance(item, dict) and item.get("name") and item["name"] in names:
            merged[names.index(item["name"])] = merge(base[names.index(item["name"])], item)
        else:
            merged.append(item)
    return merged


def nodes_label(pool: KubernetesPool) -> str:
    selector = merge(
        _node_selector(pool), pool.pod_template.get("spec", {}).get("nodeSelector", {})
    )
    return labels.short_hash(json.dumps(selector, sort_keys=True))


class MemberManifests:
    """Makes the objects of one side of a lease."""

    def __init__(self, pool: KubernetesPool, lease: Lease, member: Member) -> None:
        self._pool = pool
        self._lease = lease
        self.name = labels.host_name(lease, member)
        self.scout_name = f"{self.name}-s"

    def pull_name(self, image: str) -> str:
        return f"{self.name}-p{labels.short_hash(image)}"

    def worker_name(self, attempt_id: str) -> str:
        return f"{self.name}-w{labels.short_hash(attempt_id)}"

    def scout(self) -> Object:
        template = self._template(self._pool.image, "-c", WAIT)
        if self._pool.accelerator:
            # A pair that spans zones would measure another link.
            same_lease = {labels.OWNER: self._lease.owner, labels.LEASE: self._lease.id}
            term = {
                "labelSelector": {"matchLabels": same_lease},
                "topologyKey": "topology.kubernetes.io/zone",
            }
            template = merge(template, {"spec": {"affinity": _required("podAffinity", [term])}})
        return self._job(self.scout_name, "scout", template)

    def holder(self, node: str) -> Object:
        return self._job(self.name, "holder", self._idle(self._pool.image, node, WAIT))

    def pull(self, image: str, node: str) -> Object:
        return self._job(self.pull_name(image), "pull", self._idle(image, node, "pass"))

    def worker(self, attempt_id: str, image: str, build_id: str, node: str) -> Object:
        name = self.worker_name(attempt_id)
        address = {"fieldRef": {"fieldPath": "status.podIP"}}
        container = {
            "name": CONTAINER,
            "env": [{"name": "POD_IP", "valueFrom": address}],
            "volumeMounts": [
                {"name": "raiden-perf-secret", "mountPath": SECRET_DIR, "readOnly": True},
                {"name": "raiden-perf-jobs", "mountPath": JOBS_DIR},
            ],
        }
        volumes = [
            {"name": "raiden-perf-secret", "secret": {"secretName": name}},
            {"name": "raiden-perf-jobs", "emptyDir": {}},
        ]
        template = merge(
            _pinned(self._template(image, f"{SECRET_DIR}/relay.py", JOBS_DIR), node),
            {
                "metadata": {"annotations": {BUILD: build_id}},
                "spec": {"containers": [container], "volumes": volumes},
            },
        )
        if _needs_root(template["spec"]):
            as_root = {"name": CONTAINER, "securityContext": {"runAsUser": 0}}
            template = merge(template, {"spec": {"containers": [as_root]}})
        return self._job(name, "worker", template)

    def secret(self, job: Job, folder_name: str, token: str, holder: Object) -> Object:
        """It belongs to the holder, so that the cluster removes it even if nobody releases."""
        placed = job.model_dump(mode="json") | {"control_port": self._pool.control_port}
        owner = {key: holder["metadata"][key] for key in ("name", "uid")}
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.worker_name(job.attempt_id),
                "labels": self._labels("worker"),
                "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", **owner}],
            },
            "immutable": True,
            "stringData": {
                "token": token,
                "task.json": json.dumps(
                    {"name": folder_name, "job": placed, "env": self._pool.env}
                ),
                # Sent along, so that it matches this provider whatever the image's age.
                "relay.py": Path(__file__).with_name("relay.py").read_text("utf-8"),
            },
        }

    def _template(self, image: str, *arguments: str) -> Object:
        pool = self._pool
        tolerations = [{"key": TPU, "operator": "Exists", "effect": "NoSchedule"}]
        if pool.spot:
            tolerations.append({"key": f"{GKE}gke-spot", "value": "true", "effect": "NoSchedule"})
        chips = {TPU: str(pool.chips_per_host)} if pool.accelerator else {}
        spec = {
            "containers": [{"name": CONTAINER, "resources": {"requests": chips, "limits": chips}}],
            "nodeSelector": _node_selector(pool),
            "tolerations": tolerations,
            "affinity": _required("podAntiAffinity", [self._repelled()]),
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        }
        keep_node = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        defaults = {"metadata": {"annotations": keep_node}, "spec": spec}
        template: Object = merge(defaults, pool.pod_template)
        template["spec"]["restartPolicy"] = "Never"
        (container,) = template["spec"]["containers"]
        command = {"image": image, "command": [pool.python, *arguments], "args": []}
        template["spec"]["containers"] = [container | command]
        return template

    def _repelled(self) -> Object:
        """The pods that may not share the node, whichever comes first.

        It is one term, since the scheduler wakes a pending pod at once only when a pod that
        matches all of its terms goes.
        """
        pods: list[Object] = [{"key": SLOT, "operator": "NotIn", "values": [self.name]}]
        namespaces = []
        if self._pool.accelerator and self._pool.exclusive_nodes:
            # The mark of a DaemonSet's pods, such as the device plug-in's.
            pods.append({"key": "pod-template-generation", "operator": "DoesNotExist"})
            name = "kubernetes.io/metadata.name"
            namespaces.append({"key": name, "operator": "NotIn", "values": ["kube-system"]})
        else:
            pods.append({"key": SLOT, "operator": "Exists"})
        return {
            "labelSelector": {"matchExpressions": pods},
            "namespaceSelector": {"matchExpressions": namespaces},
            "topologyKey": "kubernetes.io/hostname",
        }

    def _idle(self, image: str, node: str, code: str) -> Object:
        """A pod that leaves the node's chips, claims and memory to the workers."""
        template = _pinned(self._template(image, "-S", "-c", code), node)
        spec = {key: value for key, value in template["spec"].items() if key in PLACEMENT_KEYS}
        kept = ("name", "image", "imagePullPolicy", "command", "securityContext")
        container = {k: v for k, v in template["spec"]["containers"][0].items() if k in kept}
        # Autopilot allows anti-affinity only from half a core.
        little = {"cpu": "500m" if self._pool.accelerator else "50m", "memory": "64Mi"}
        container["resources"] = {"requests": little, "limits": little | {"cpu": "1"}}
        return {"metadata": template["metadata"], "spec": {**spec, "containers": [container]}}

    def _job(self, name: str, purpose: str, template: Object) -> Object:
        left_s = max(1, int((self._lease.expires_at - datetime.now(UTC)).total_seconds()))
        own = {
            "metadata": {"labels": self._labels(purpose)},
            "spec": {"activeDeadlineSeconds": left_s},
        }
        margin_s = JOB_DEADLINE_MARGIN_S if purpose == "worker" else 0
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": self._pool.job_labels | self._labels(purpose)},
            "spec": {
                # The pipeline retries a pair, never one side.
                "backoffLimit": 0,
                "activeDeadlineSeconds": left_s + margin_s,
                "ttlSecondsAfterFinished": self._pool.ttl_s,
                "template": merge(template, own),
            },
        }

    def _labels(self, purpose: str) -> dict[str, str]:
        own = {SLOT: self.name, PURPOSE: purpose, NODES: nodes_label(self._pool)}
        return labels.lease_labels(self._lease) | own


def _node_selector(pool: KubernetesPool) -> dict[str, str]:
    wanted = {
        "gke-tpu-accelerator": pool.accelerator,
        "gke-tpu-topology": pool.topology,
        "gke-spot": "true" if pool.spot else None,
        "reservation-name": pool.reservation,
    }
    return {GKE + key: value for key, value in wanted.items() if value}


def _needs_root(spec: Object) -> bool:
    """An added capability reaches only root, and images are not root unless the pod says so."""
    own = spec["containers"][0].get("securityContext", {})
    chosen = {**spec.get("securityContext", {}), **own}
    names_user = "runAsUser" in chosen or chosen.get("runAsNonRoot")
    return "IPC_LOCK" in own.get("capabilities", {}).get("add", []) and not names_user


def _required(kind: str, rule: object) -> Object:
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}


def _pinned(template: Object, node: str) -> Object:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pin = _required("nodeAffinity", {"nodeSelectorTerms": [term]})
    return template | {"spec": template["spec"] | {"affinity": template["spec"]["affinity"] | pin}}
