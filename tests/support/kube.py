"""A real Kubernetes control plane, whose two nodes are the test's hosts."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

import urllib3

from tests.support.kubelet import Kubelet
from tests.support.needs import missing
from tests.support.waiting import wait_for

IMAGE = "registry.example/raiden-perf-worker:test"
NAMESPACE = "/api/v1/namespaces/default"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
CONTROLLERS = "job,daemonset,garbagecollector,ttl-after-finished,serviceaccount"


def cached_tool(name):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = f"{os.environ['PATH']}:{cache / 'raiden-perf/tools/bin'}"
    return shutil.which(name, path=path) or missing(f"{name} from conda-forge")


class Cluster:
    def __init__(self, folder, port):
        self.url = f"https://127.0.0.1:{port}"
        self.kubeconfig = folder / "kubeconfig"
        self.token = secrets.token_hex(16)
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        #: The images that can be pulled, and the variables that each sets.
        self.images = {IMAGE: {}}
        self.kubelet = None
        self._http = urllib3.PoolManager(ca_certs=str(self.certificate), retries=False, maxsize=8)

    def request(self, method, path, body=None, **options):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        body = None if body is None else json.dumps(body)
        return self._http.request(method, self.url + path, body=body, headers=headers, **options)

    def call(self, method, path, body=None):
        """The reply, or None if the object is gone."""
        reply = self.request(method, path, body, timeout=60)
        assert reply.status < 300 or reply.status == 404, reply.data
        return reply.json() if reply.status < 300 else None

    def items(self, kind):
        return self.call("GET", JOBS if kind == "jobs" else f"{NAMESPACE}/{kind}")["items"]

    def leftovers(self):
        kinds = ("jobs", "pods", "secrets")
        return [f"{kind}/{item['metadata']['name']}" for kind in kinds for item in self.items(kind)]

    def preempt(self, role="sender"):
        """End a side's pods as a node that is shutting down does."""
        self.kubelet.disrupt(role)

    def write_kubeconfig(self, path, token):
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(settings))

    def is_ready(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return self.request("GET", "/readyz", timeout=5).status == 200
        return False


@contextlib.contextmanager
def cluster(network, folder):
    folder.mkdir(parents=True, exist_ok=True)
    api_port, etcd_port, peer_port = _free_ports(3)
    here = Cluster(folder, api_port)
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *(
                "-addext",
                "subjectAltName=IP:127.0.0.1",
                "-keyout",
                here.key,
                "-out",
                here.certificate,
            ),
        ],
        check=True,
        capture_output=True,
    )
    (folder / "tokens.csv").write_text(f"{here.token},admin,1,system:masters\n")
    here.write_kubeconfig(here.kubeconfig, here.token)
    etcd_url = f"http://127.0.0.1:{etcd_port}"
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": etcd_url,
        "advertise-client-urls": etcd_url,
        "listen-peer-urls": f"http://127.0.0.1:{peer_port}",
        "unsafe-no-fsync": "true",
    }
    apiserver = {
        "etcd-servers": etcd_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": api_port,
        "tls-cert-file": here.certificate,
        "tls-private-key-file": here.key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://cluster.example",
        "service-account-key-file": here.key,
        "service-account-signing-key-file": here.key,
        "service-cluster-ip-range": "10.96.0.0/24",
        "disable-admission-plugins": "TaintNodesByCondition",
    }
    client = {"kubeconfig": here.kubeconfig, "leader-elect": "false", "secure-port": 0}
    manager = {**client, "controllers": CONTROLLERS, "kube-api-qps": 200, "kube-api-burst": 200}
    with contextlib.ExitStack() as stack:
        stack.enter_context(_running("etcd", etcd, folder))
        server = stack.enter_context(_running("kube-apiserver", apiserver, folder))
        wait_for(lambda: server.poll() is not None or here.is_ready(), "kube-apiserver")
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        stack.enter_context(_running("kube-controller-manager", manager, folder))
        stack.enter_context(_running("kube-scheduler", client, folder))
        wait_for(lambda: here.items("serviceaccounts"), "kube-controller-manager")
        here.kubelet = stack.enter_context(Kubelet(here, network.hosts, folder / "pods").running())
        yield here


@contextlib.contextmanager
def _running(name, flags, folder):
    words = [cached_tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
    with (folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen(words, stdout=log, stderr=log, env={})
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]
