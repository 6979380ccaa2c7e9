"""Plays the kubelet of both nodes: it really runs each pod's command, and serves its log.

A container is a process tree in its host's network, with process ids and a /run of its own.
"""

import base64
import contextlib
import os
import shlex
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import psutil

from tests.support.sshd import PASSED_ON

PODS = "/api/v1/namespaces/default/pods"
SYNC_PERIOD_S = 0.15
NODE_LABELS = {
    "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice",
    "cloud.google.com/gke-tpu-topology": "2x2",
    "topology.kubernetes.io/zone": "us-east5-b",
}


class Container:
    def __init__(self, words, env, log):
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                words, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        self.started_s = time.monotonic()
        self.terminated_s = None
        self.pod_status = {}

    def signal(self, number):
        """Signal its first process, which is the child of `unshare`."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for first in psutil.Process(self.process.pid).children():
                first.send_signal(number)

    def terminate(self, grace_s):
        self.terminated_s = self.terminated_s or time.monotonic()
        is_late = time.monotonic() - self.terminated_s > grace_s
        self.signal(signal.SIGKILL if is_late else signal.SIGTERM)


class Kubelet:
    def __init__(self, cluster, hosts, folder):
        self._cluster = cluster
        self._hosts = {host.name: host for host in hosts}
        self._folder = folder
        self._containers = {}
        self._reported = {}
        self._start_times = {}
        self._stopping = threading.Event()

    @contextlib.contextmanager
    def running(self):
        with self._log_server() as server, ThreadPoolExecutor(2) as threads:
            threads.submit(server.serve_forever, 0.1)
            syncing = threads.submit(self._sync_until_stopped)
            try:
                for name in self._hosts:
                    self._register(name, server.server_address[1])
                yield self
            finally:
                self._stopping.set()
                server.shutdown()
                syncing.exception()
                for container in self._containers.values():
                    container.process.kill()
                    container.process.wait()
            syncing.result()

    def disrupt(self, role):
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "TerminationByKubelet",
            "message": "Pod was terminated in response to imminent node shutdown.",
        }
        for name, container in list(self._containers.items()):
            if f"-{role}-" in name and container.process.poll() is None:
                changes = {"status": {"conditions": [condition]}}
                self._cluster.call("PATCH", f"{PODS}/{name}/status", changes)
                container.signal(signal.SIGKILL)

    def exhaust_memory(self, pod_name):
        """Kill the whole container at once, as the kernel does under cgroup v2."""
        self._containers[pod_name].pod_status["oom"] = True
        self._containers[pod_name].signal(signal.SIGKILL)

    def _register(self, name, port):
        resources = {"cpu": "8", "memory": "32Gi", "pods": "32", "google.com/tpu": "4"}
        node = {
            "metadata": {"name": name, "labels": {**NODE_LABELS, "kubernetes.io/hostname": name}},
            "spec": {
                "taints": [{"key": "google.com/tpu", "value": "present", "effect": "NoSchedule"}]
            },
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self._cluster.call("POST", "/api/v1/nodes", node)

    def _sync_until_stopped(self):
        while not self._stopping.wait(SYNC_PERIOD_S):
            for pod in self._cluster.items("pods"):
                if pod["spec"].get("nodeName"):
                    self._sync(pod)

    def _sync(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        is_deleted = "deletionTimestamp" in pod["metadata"]
        is_pullable = spec["containers"][0]["image"] in self._cluster.images
        if name not in self._containers and is_pullable and not is_deleted:
            self._start(pod)
        container = self._containers.get(name)
        if container and container.process.poll() is None:
            age_s = time.monotonic() - container.started_s
            if age_s > spec.get("activeDeadlineSeconds", age_s):
                container.pod_status["reason"] = "DeadlineExceeded"
            if is_deleted or "reason" in container.pod_status:
                container.terminate(spec["terminationGracePeriodSeconds"])
        status = self._status(pod, container, is_pullable, is_deleted)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status["startTime"] = self._start_times.setdefault(name, now)
        if self._reported.get(name) != status:
            self._cluster.call("PATCH", f"{PODS}/{name}/status", {"status": status})
            self._reported[name] = status
        if is_deleted and status["phase"] in ("Succeeded", "Failed"):
            self._cluster.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    def _status(self, pod, container, is_pullable, is_deleted):
        spec, extra = pod["spec"]["containers"][0], {}
        if not container:
            phase = "Failed" if is_deleted else "Pending"
            state = {
                "waiting": {"reason": "ContainerCreating" if is_pullable else "ImagePullBackOff"}
            }
        elif (code := container.process.returncode) is None:
            phase, state = (
                "Running",
                {"running": {"startedAt": pod["metadata"]["creationTimestamp"]}},
            )
        else:
            extra = {"reason": container.pod_status.get("reason")}
            phase = "Failed" if code or extra["reason"] else "Succeeded"
            reason = (
                "OOMKilled" if "oom" in container.pod_status else "Error" if code else "Completed"
            )
            state = {
                "terminated": {"exitCode": code if code >= 0 else 128 - code, "reason": reason}
            }
        address = self._hosts[pod["spec"]["nodeName"]].addresses[0]
        status = {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": f"{spec['image']}@sha256:{'0' * 64}",
            "ready": phase == "Running",
            "restartCount": 0,
            "state": state,
        }
        return {"phase": phase, "podIP": address, "containerStatuses": [status], **extra}

    def _start(self, pod):
        name, (spec,) = pod["metadata"]["name"], pod["spec"]["containers"]
        host, folder = self._hosts[pod["spec"]["nodeName"]], self._folder / name
        folder.mkdir(parents=True, exist_ok=True)
        if not all(self._fill(folder / v["name"], v) for v in pod["spec"].get("volumes", [])):
            return
        script = ["mount -t tmpfs run /run"]
        for mount in spec.get("volumeMounts", []):
            source, target = shlex.quote(str(folder / mount["name"])), mount["mountPath"]
            assert target.startswith("/run/"), "only /run is the container's own"
            script.append(f"mkdir -p {target} && mount --bind {source} {target}")
        script.append(f"exec {shlex.join(spec['command'] + spec.get('args', []))}")
        env = {name: os.environ[name] for name in ("PATH", *PASSED_ON)}
        env |= self._cluster.images[spec["image"]]
        for variable in spec.get("env", []):
            is_address = "status.podIP" in str(variable.get("valueFrom"))
            env[variable["name"]] = host.addresses[0] if is_address else variable["value"]
        isolated = ("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-ec")
        words = host.command(*isolated, "\n".join(script))
        self._containers[name] = Container(words, env, folder / "log")

    def _fill(self, folder, volume):
        folder.mkdir(exist_ok=True)
        if "secret" not in volume:
            return True
        path = f"/api/v1/namespaces/default/secrets/{volume['secret']['secretName']}"
        secret = self._cluster.call("GET", path)
        for key, data in secret["data"].items() if secret else ():
            (folder / key).write_bytes(base64.b64decode(data))
        return bool(secret)

    def _log_server(self):
        folder = self._folder

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                url = urlsplit(self.path)
                _, _, _, pod, _ = url.path.split("/")
                lines = (folder / pod / "log").read_bytes().splitlines(keepends=True)
                (tail,) = parse_qs(url.query).get("tailLines", [0])
                data = b"".join(lines[-int(tail) :])
                self.send_response(200)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._cluster.certificate, self._cluster.key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        return server
