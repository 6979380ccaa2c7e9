import base64
import json
import sys
from dataclasses import replace
from datetime import datetime
from http.server import BaseHTTPRequestHandler

import google.auth
import google.auth.credentials
import pytest
import yaml

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.members import PAIR, SENDER
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import HostLostError, NoCapacityError
from raiden_perf.providers.kubernetes.api import Namespace
from raiden_perf.providers.kubernetes.manifests import WAIT, MemberManifests
from tests.support.cloud_http import serving
from tests.support.kube import IMAGE, JOBS, NAMESPACE
from tests.support.needs import CHECKOUT
from tests.support.pools import site
from tests.support.probe import TOKEN, Driver, new_lease, probe_folder
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with site("kubernetes", tmp_path_factory.mktemp("kubernetes")) as shared:
        yield shared


@pytest.fixture
def driver(hosts, tmp_path):
    driver = Driver(hosts, tmp_path)
    yield driver
    driver.release()
    assert hosts.leftovers() == []


def worker_pods(driver):
    pods = driver.site.cluster.items("pods")
    return [pod for pod in pods if pod["metadata"]["labels"].get("raiden-perf-purpose") == "worker"]


def test_a_worker_has_the_chips_the_limits_and_the_users_template(driver):
    container = {
        "name": "worker",
        "env": [{"name": "PROBE_TEMPLATE", "value": "yes"}],
        "resources": {"limits": {"memory": "1Gi"}},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
    }
    template = {"metadata": {"labels": {"team": "kv"}}, "spec": {"containers": [container]}}
    driver.pool = driver.site.pool(pod_template=template, env=driver.pool.env, ttl_s=77)
    driver.lease = replace(driver.lease, id="l" * 24, owner="o" * 24, generation=10)
    assert driver.acquire().chips == 8
    assert driver.run("ok")["variables"]["PROBE_TEMPLATE"] == "yes"
    (pod,) = worker_pods(driver)
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {"google.com/tpu": "4", "memory": "1Gi"}
    assert pod["metadata"]["labels"]["team"] == "kv"
    assert pod["spec"]["containers"][0]["securityContext"]["runAsUser"] == 0
    assert 0 < pod["spec"]["activeDeadlineSeconds"] <= 3600
    jobs = driver.site.cluster.items("jobs")
    assert {(j["spec"]["backoffLimit"], j["spec"]["ttlSecondsAfterFinished"]) for j in jobs} == {
        (0, 77)
    }
    assert TOKEN not in json.dumps([pod, jobs])


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        (
            {"pod_template": {"spec": {"hostNetwrok": True}}},
            UsageError,
            "unknown field.*hostNetwrok",
        ),
        (
            {"image": "registry.example/absent", "image_pull_timeout_s": 0.1},
            RunError,
            "absent: ImagePullBackOff",
        ),
        ({"python": "/no/python"}, RunError, "cannot run /no/python .*exit status 127"),
        ({"spot": True, "capacity_timeout_s": 0.1}, NoCapacityError, "no capacity for rp-"),
    ],
    ids=["misspelt", "image", "python", "capacity"],
)
def test_a_pool_that_cannot_work_says_why(driver, settings, error, message):
    driver.pool = driver.site.pool(**settings)
    with pytest.raises(error, match=message):
        # A container may be seen running, and the nodes ready, before its command has failed.
        wait_for(lambda: not driver.acquire(), "the refusal")


def test_a_missing_python_is_no_lost_host_when_the_holder_is_first_to_meet_it(driver):
    driver.pool = driver.site.pool(python="/no/python")
    nodes = driver.site.cluster.call("GET", "/api/v1/nodes")["items"]
    for member, node in zip(PAIR, nodes, strict=True):
        holder = MemberManifests(driver.pool, driver.lease, member).holder(node["metadata"]["name"])
        Namespace(driver.pool).create("jobs", holder)

    def have_ended():
        jobs = driver.site.cluster.items("jobs")
        return all(job["status"].get("failed") for job in jobs)

    wait_for(have_ended, "the holders' end")
    with pytest.raises(RunError, match="cannot run /no/python"):
        driver.acquire()


def test_an_image_is_a_build_and_runs_on_the_same_node(driver, tmp_path):
    build = Build(id="v2", kind="image", source="registry.example/worker:2")
    driver.pool = driver.site.pool(env={}, image_pull_timeout_s=0.1)
    driver.acquire()
    with pytest.raises(RunError, match=r"cannot run registry\.example/absent: ImagePullBackOff"):
        driver.prepare(build.model_copy(update={"source": "registry.example/absent"}))
    files = probe_folder(tmp_path / "image", "2.0")
    driver.site.cluster.images[build.source] = {"PYTHONPATH": str(files)}
    driver.prepare(build)
    assert [driver.run(name, build)["version"] for name in ("ok-1", "ok-2")] == ["2.0", "2.0"]
    assert len({pod["spec"]["nodeName"] for pod in worker_pods(driver)}) == 1
    assert "@sha256:" in json.loads((driver.fetch("ok-1") / "build.json").read_text())["image_id"]


def test_results_outlive_a_container_that_is_killed_whole_or_preempted(driver):
    cluster = driver.site.cluster
    driver.acquire()
    driver.measuring("stay-1")
    cluster.kubelet.exhaust_memory(worker_pods(driver)[0]["metadata"]["name"])
    assert driver.exited("stay-1").detail.startswith("OOMKilled")
    driver.measuring("stay-2")
    cluster.preempt("sender")
    with pytest.raises(HostLostError, match="imminent node shutdown"):
        driver.status("stay-2")
    assert [driver.report(name)["version"] for name in ("stay-1", "stay-2")] == ["0.0", "0.0"]


def test_two_runs_that_want_the_last_two_nodes_both_get_their_turn(driver):
    leases = [new_lease(hours=2), driver.lease]
    for _ in range(2):
        ready = wait_for(lambda: [each for each in leases if driver.provider.acquire(each).ready])
        assert len(ready) == 1
        driver.release(ready[0])
        leases.remove(ready[0])


def test_the_documented_role_is_enough(driver, tmp_path):
    cluster = driver.site.cluster
    cluster.call("POST", f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": "pipeline"}})
    token = cluster.call("POST", f"{NAMESPACE}/serviceaccounts/pipeline/token", {})["status"][
        "token"
    ]
    cluster.write_kubeconfig(tmp_path / "kubeconfig", token)
    driver.pool = driver.site.pool(
        kubeconfig_file=str(tmp_path / "kubeconfig"), env=driver.pool.env
    )
    with pytest.raises(UsageError, match="forbidden"):
        driver.acquire()

    rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default"
    role = yaml.safe_load((CHECKOUT / "docker/kubernetes-role.yaml").read_text())
    binding = {
        "metadata": {"name": "pipeline"},
        "subjects": [{"kind": "ServiceAccount", "name": "pipeline"}],
        "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
    }
    cluster.call("POST", f"{rbac}/roles", role)
    cluster.call("POST", f"{rbac}/rolebindings", binding)
    account = {"user": "system:serviceaccount:default:pipeline"}
    wish = {"namespace": "default", "verb": "list", "resource": "pods"}
    review = {"spec": {**account, "resourceAttributes": wish}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: cluster.call("POST", reviews, review)["status"]["allowed"])
    driver.acquire()
    driver.measuring("stay")
    driver.provider.stop(driver.lease, "stay", SENDER)
    assert driver.report("stay")["version"] == "0.0"


def pod_spec(**container):
    command = [sys.executable, "-Sc", WAIT]
    containers = [{"name": "main", "image": IMAGE, "command": command, **container}]
    anywhere = {"tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": False}
    return {"containers": containers, **anywhere}


def test_a_pending_pod_does_not_get_the_chips_between_attempts(driver):
    cluster = driver.site.cluster
    daemons, marks = "/apis/apps/v1/namespaces/default/daemonsets", {"app": "device-plugin"}
    daemon = {"metadata": {"labels": marks}, "spec": pod_spec()}
    daemon = {"selector": {"matchLabels": marks}, "template": daemon}
    rival = pod_spec(resources={"limits": {"google.com/tpu": "4"}})

    def nodes(prefix):
        pods = [pod for pod in cluster.items("pods") if pod["metadata"]["name"].startswith(prefix)]
        return [pod["spec"].get("nodeName") for pod in pods]

    driver.acquire()
    try:
        cluster.call("POST", f"{NAMESPACE}/pods", {"metadata": {"name": "rival"}, "spec": rival})
        cluster.call("POST", daemons, {"metadata": {"name": "plugin"}, "spec": daemon})
        wait_for(lambda: len(list(filter(None, nodes("plugin")))) == 2, "the daemons")
        for attempt_id in ("ok-1", "ok-2"):
            assert nodes("rival") == [None]
            driver.run(attempt_id)
        driver.release()
        # The scheduler may take five minutes to look again at a pod that another had repelled.
        cluster.call("DELETE", f"{NAMESPACE}/pods/rival")
        wait_for(lambda: not nodes("rival"))
        cluster.call("POST", f"{NAMESPACE}/pods", {"metadata": {"name": "rival"}, "spec": rival})
        wait_for(lambda: nodes("rival")[0], "the rival's turn")
    finally:
        cluster.call("DELETE", f"{NAMESPACE}/pods/rival")
        cluster.call("DELETE", f"{daemons}/plugin")
        wait_for(lambda: not nodes("rival") + nodes("plugin"), "the strangers' end")


def test_spot_nodes_are_selected_and_their_taint_is_tolerated(driver):
    cluster, key = driver.site.cluster, "cloud.google.com/gke-spot"
    nodes = cluster.call("GET", "/api/v1/nodes")["items"]

    def mark(node, value, taints):
        changes = {"metadata": {"labels": {key: value}}, "spec": {"taints": taints}}
        cluster.call("PATCH", f"/api/v1/nodes/{node['metadata']['name']}", changes)

    driver.pool = driver.site.pool(spot=True, env=driver.pool.env, capacity_timeout_s=100)
    taint = {"key": key, "value": "true", "effect": "NoSchedule"}
    try:
        mark(nodes[0], "true", [*nodes[0]["spec"]["taints"], taint])
        assert wait_for(lambda: driver.provider.acquire(driver.lease).chips) == 4
        mark(nodes[1], "true", [*nodes[1]["spec"]["taints"], taint])
        assert driver.acquire().chips == 8
    finally:
        for node in nodes:
            mark(node, None, node["spec"]["taints"])


def test_an_image_that_cannot_be_pulled_at_first_is_waited_for(driver):
    driver.pool = driver.site.pool(image="registry.example/slow")
    wait_for(lambda: "ImagePullBackOff" in driver.provider.acquire(driver.lease).detail)
    driver.site.cluster.images[driver.pool.image] = {}
    assert driver.acquire().ready


def test_jobs_carry_their_queues_label_and_an_eviction_is_a_lost_host(driver):
    cluster, queue = driver.site.cluster, {"kueue.x-k8s.io/queue-name": "tpus"}
    driver.pool = driver.site.pool(job_labels=queue, env=driver.pool.env)
    driver.acquire()
    driver.measuring("stay")
    for job in cluster.items("jobs"):
        assert job["metadata"]["labels"].items() >= queue.items()
        cluster.call("PATCH", f"{JOBS}/{job['metadata']['name']}", {"spec": {"suspend": True}})
    wait_for(lambda: not cluster.items("pods"), "the eviction")
    for call in (driver.status, driver.start):
        with pytest.raises(HostLostError, match="suspended"):
            call("stay")
    driver.stop("stay")


def test_application_default_credentials_log_in_with_no_kubeconfig(driver, monkeypatch):
    cluster, name = driver.site.cluster, "projects/p/locations/us-east5/clusters/perf"

    class Gke(BaseHTTPRequestHandler):
        def do_GET(self):
            authority = base64.b64encode(cluster.certificate.read_bytes()).decode()
            found = {"endpoint": cluster.url.removeprefix("https://")}
            found["masterAuth"] = {"clusterCaCertificate": authority}
            is_known = self.path == f"/v1/{name}"
            self.send_response(200 if is_known else 404)
            self.end_headers()
            absent = {"error": {"code": 404, "message": "Not found", "status": "NOT_FOUND"}}
            self.wfile.write(json.dumps(found if is_known else absent).encode())

    class Credentials(google.auth.credentials.Credentials):
        def refresh(self, _):
            self.token, self.expiry = cluster.token, None

    credentials = Credentials()
    monkeypatch.setattr(google.auth, "default", lambda scopes: (credentials, "p"))
    with serving(Gke) as server:
        gke = {"kubeconfig_file": None, "gke_endpoint": f"127.0.0.1:{server.server_address[1]}"}
        provider = open_provider(driver.site.pool(**gke, gke_cluster=name))
        provider.acquire(driver.lease)
        credentials.token, credentials.expiry = "stale", datetime.fromisoformat("2020-01-01")
        assert provider.held("ours") == [driver.lease]
        with pytest.raises(UsageError, match=f"cannot read the cluster {name}x: .*Not found"):
            open_provider(driver.site.pool(**gke, gke_cluster=f"{name}x")).held("ours")
