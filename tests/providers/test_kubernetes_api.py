"""What needs no cluster, or an answer that a healthy one never gives."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.members import SENDER
from raiden_perf.providers.base import UnreachableError
from raiden_perf.providers.kubernetes import KubernetesPool
from raiden_perf.providers.kubernetes.api import Namespace
from raiden_perf.providers.kubernetes.gke import GkeLogin
from raiden_perf.providers.kubernetes.manifests import MemberManifests
from tests.support.cloud_http import serving
from tests.support.probe import new_lease


def pool(**settings):
    return KubernetesPool(frameworks=("jax",), image="worker", **settings)


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        code, reason = self.server.answer
        self.send_response(code)
        self.end_headers()
        status = {"kind": "Status", "status": "Failure", "code": code, "reason": reason}
        self.wfile.write(json.dumps({**status, "message": f"it is {reason}"}).encode())


def test_only_an_object_that_exists_counts_as_created_and_outages_get_minutes(tmp_path):
    with serving(Refusing) as server:
        cluster = {"server": f"http://127.0.0.1:{server.server_address[1]}"}
        settings = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(settings))
        namespace = Namespace(pool(kubeconfig_file=str(tmp_path / "kubeconfig")))
        server.answer = (409, "AlreadyExists")
        namespace.create("jobs", {"kind": "Job"})
        for server.answer in ((409, "Conflict"), (503, "ServiceUnavailable")):
            with pytest.raises(UnreachableError, match=server.answer[1]) as busy:
                namespace.create("jobs", {"kind": "Job"})
    with pytest.raises(UnreachableError, match="did not answer") as away:
        namespace.find("jobs")
    assert min(busy.value.patience_s, away.value.patience_s) >= 600


def test_credentials_that_are_not_there_are_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    cluster = "projects/p/locations/l/clusters/c"
    with pytest.raises(UsageError, match=r"GKE: no usable credentials .*absent\.json"):
        GkeLogin(cluster, "127.0.0.1:1").headers()


@pytest.mark.parametrize(
    ("of_pod", "of_container", "user"),
    [
        ({}, {"capabilities": {"add": ["IPC_LOCK"]}}, 0),
        ({}, {"capabilities": {"add": ["IPC_LOCK"]}, "runAsUser": 7}, 7),
        ({"runAsNonRoot": True}, {"capabilities": {"add": ["IPC_LOCK"]}}, None),
        ({}, {"capabilities": {"drop": ["ALL"]}}, None),
    ],
)
def test_only_a_worker_that_asks_to_lock_memory_is_made_root(of_pod, of_container, user):
    containers = [{"name": "worker", "securityContext": of_container}]
    template = {"spec": {"securityContext": of_pod, "containers": containers}}
    slot = MemberManifests(pool(pod_template=template), new_lease(), SENDER)
    worker, holder = (
        job["spec"]["template"]["spec"]["containers"][0]["securityContext"].get("runAsUser")
        for job in (slot.worker("a", "worker", "b", "node"), slot.holder("node"))
    )
    assert (worker, holder) == (user, user or None)
