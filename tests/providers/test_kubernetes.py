import json
from dataclasses import replace

import pytest
import yaml

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.members import ROLES, SENDER
from raiden_perf.providers.base import HostLostError, NoCapacityError
from raiden_perf.providers.kubernetes.api import Namespace
from raiden_perf.providers.kubernetes.manifests import MemberManifests
from tests.support.kube import NAMESPACE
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
        ({"image": "registry.example/absent"}, RunError, "absent: ImagePullBackOff"),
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
    for role, node in zip(ROLES, nodes, strict=True):
        holder = MemberManifests(driver.pool, driver.lease, role).holder(node["metadata"]["name"])
        Namespace(driver.pool).create("jobs", holder)

    def have_ended():
        jobs = driver.site.cluster.items("jobs")
        return all(job["status"].get("failed") for job in jobs)

    wait_for(have_ended, "the holders' end")
    with pytest.raises(RunError, match="cannot run /no/python"):
        driver.acquire()


def test_an_image_is_a_build_and_runs_on_the_same_node(driver, tmp_path):
    build = Build(id="v2", kind="image", source="registry.example/worker:2")
    driver.pool = driver.site.pool(env={})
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
