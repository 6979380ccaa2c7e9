"""The Compute Engine API as a local HTTP server, whose VMs are the test's SSH hosts.

Bodies are checked against the API's schema, as its client holds it, and against the rules in its
manual. Time passes by calls: each unfinished operation of a zone takes a step when the zone's
operations are listed.
"""

import contextlib
import json
import re
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from google.cloud.compute_v1 import Instance

from tests.support.cloud_http import serving
from tests.support.sshd import Machines

PROJECT = "test-project"
ZONES = ("us-central1-b", "us-central1-c")
IMAGE = "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accel-tpu"
SETTINGS = {
    "provider": "compute_engine",
    "project": PROJECT,
    "zones": list(ZONES),
    "machine_type": "tpu7x-standard-4t",
    "image": IMAGE,
    "ssh_config_file": "",
}
STOCKOUT = (503, "ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources")


class Refusal(Exception):
    """An HTTP status, a reason and a message."""


@dataclass
class Entry:
    body: dict
    zone: str
    sshd: object = None
    waited: int = 0


def _now():
    """The API gives its times in California's zone."""
    return datetime.now(timezone(timedelta(hours=-8))).isoformat(timespec="milliseconds")


class ComputeEngine:
    def __init__(self, sshds):
        self.endpoint = ""
        #: The instances that can be seen, by zone and name.
        self.entries = {}
        #: The zone and body of every insert that was ever accepted.
        self.created = []
        self.capacity = dict.fromkeys(ZONES, 2)
        self.quota = dict.fromkeys(ZONES, 8)
        #: How many steps a flex-start VM outlasts without capacity.
        self.patience = 3
        self.unreachable_zones = set()
        self.zones_without_the_type = set()
        self.lock = threading.RLock()
        self._orphaned_disks = []
        self._operations = []
        self._failures = {}
        self._lost_replies = 0
        self._machines = Machines(sshds)

    def fail_next(self, method, status, reason):
        self._failures[method] = Refusal(status, reason, f"{method} failed")

    def lose_next_create_reply(self):
        self._lost_replies += 1

    def preempt(self, role="sender"):
        with self.lock:
            (entry,) = (e for (_, name), e in self.entries.items() if name.endswith(role))
            self._begin("compute.instances.preempted", entry)["status"] = "DONE"
            self._terminate(entry)

    def pass_time(self, now):
        """End the VMs whose time is up."""
        with self.lock:
            for entry in list(self.entries.values()):
                ends_at = entry.body["scheduling"].get("terminationTime")
                if ends_at and datetime.fromisoformat(ends_at) <= now:
                    self._terminate(entry)

    def leftovers(self):
        unfinished = [entry for entry, each in self._operations if each["status"] != "DONE"]
        entries = [*self.entries.values(), *unfinished]
        return [entry.body["name"] for entry in entries] + self._orphaned_disks

    def serve(self, method, path, query, body):
        if failure := self._failures.pop(method, None):
            raise failure
        project, zone, rest = re.fullmatch(
            r"/compute/v1/projects/([^/]+)/zones/([^/]+)/(.+)", path
        ).groups()
        if project != PROJECT or zone not in ZONES:
            raise Refusal(403, "forbidden", f"Permission denied on 'locations/{zone}'")
        if zone in self.unreachable_zones:
            raise Refusal(503, "backendError", "The service is currently unavailable.")
        match method, *rest.split("/"):
            case "GET", "operations":
                return self._list_operations(zone, query)
            case "GET", "instances":
                return _page([e.body for e in self.entries.values() if e.zone == zone], query)
            case "POST", "instances":
                return self._insert(zone, json.loads(body), query.get("requestId"))
        _, name, *verb = rest.split("/")
        return self._serve_instance(method, zone, name, verb, query)

    def _serve_instance(self, method, zone, name, verb, query):
        if not (entry := self.entries.get((zone, name))):
            raise Refusal(404, "notFound", f"The resource '{name}' was not found")
        if method == "DELETE":
            if entry.body["status"] in ("PROVISIONING", "STAGING"):
                raise Refusal(400, "resourceNotReady", f"The resource '{name}' is not ready")
            entry.body["status"] = "STOPPING"
            return self._begin("delete", entry)
        if verb != ["getGuestAttributes"]:
            return entry.body
        is_enabled = {"key": "enable-guest-attributes", "value": "TRUE"}
        kind, _, key = entry.sshd.host_key.partition(" ")
        if is_enabled not in entry.body["metadata"]["items"]:
            raise Refusal(400, "badRequest", "Guest attributes endpoint access is disabled.")
        if not key or query["queryPath"] != "hostkeys/":
            raise Refusal(404, "notFound", "The resource 'hostkeys/' was not found")
        return {"queryValue": {"items": [{"namespace": "hostkeys", "key": kind, "value": key}]}}

    def _insert(self, zone, body, request_id):
        for _, operation in self._operations:
            if request_id and operation.get("clientOperationId") == request_id:
                return operation
        _validate(zone, body)
        if zone in self.zones_without_the_type:
            raise Refusal(400, "invalid", f"Machine type does not exist in zone '{zone}'.")
        if (zone, body["name"]) in self.entries:
            raise Refusal(409, "alreadyExists", f"The resource '{body['name']}' already exists")
        self.created.append((zone, json.loads(json.dumps(body))))
        operation = self._begin("insert", Entry(body, zone))
        operation["clientOperationId"] = request_id
        if self._lost_replies:
            self._lost_replies -= 1
            raise ConnectionResetError
        return operation

    def _begin(self, kind, entry):
        link = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{entry.zone}"
        operation = {
            "name": f"operation-{len(self._operations):05}",
            "operationType": kind,
            "targetLink": f"{link}/instances/{entry.body['name']}",
            "status": "RUNNING",
            "insertTime": _now(),
        }
        self._operations.append((entry, operation))
        return operation

    def _list_operations(self, zone, query):
        here = [(entry, each) for entry, each in self._operations if entry.zone == zone]
        for entry, operation in here:
            if operation["status"] != "DONE" and "pageToken" not in query:
                self._advance(entry, operation)
        return _page([operation for _, operation in here], query)

    def _advance(self, entry, operation):
        try:
            if operation["operationType"] == "delete":
                self._remove(entry)
            elif not self._provision(entry):
                return
        except Refusal as refusal:
            self._remove(entry)
            operation["httpErrorStatusCode"], code, message = refusal.args
            operation["error"] = {"errors": [{"code": code, "message": message}]}
        operation["status"] = "DONE"

    def _provision(self, entry):
        """Take a step, and say whether the VM runs."""
        body, status = entry.body, entry.body.get("status")
        here = [each for each in self.entries.values() if each.zone == entry.zone]
        is_flex = body["scheduling"]["provisioningModel"] == "FLEX_START"
        if status is None:
            if body["disks"][0]["initializeParams"]["sourceImage"] != IMAGE:
                raise Refusal(404, "RESOURCE_NOT_FOUND", "The image was not found")
            if len(here) >= self.quota[entry.zone]:
                raise Refusal(403, "QUOTA_EXCEEDED", "Quota 'TPUS_PER_TPU_FAMILY' exceeded.")
            body.update(status="PENDING" if is_flex else "PROVISIONING", creationTimestamp=_now())
            self.entries[entry.zone, body["name"]] = entry
        elif status == "STOPPING":
            raise Refusal(*STOCKOUT)
        elif status == "STAGING":
            entry.sshd.restore()
            body["networkInterfaces"][0]["networkIP"] = entry.sshd.address
            body.update(status="RUNNING", lastStartTimestamp=_now())
        elif self._machines.free and sum(bool(e.sshd) for e in here) < self.capacity[entry.zone]:
            entry.sshd, body["status"] = self._machines.take(body["name"]), "STAGING"
        else:
            entry.waited += 1
            body["status"] = "PENDING" if is_flex and entry.waited <= self.patience else "STOPPING"
        return body["status"] == "RUNNING"

    def _terminate(self, entry):
        entry.body["status"] = "TERMINATED"
        if entry.body["scheduling"].get("instanceTerminationAction") == "DELETE":
            self._remove(entry)

    def _remove(self, entry):
        if entry.sshd:
            self._machines.give_back(entry.sshd)
            if not entry.body["disks"][0].get("autoDelete"):
                self._orphaned_disks.append(f"the disk of {entry.body['name']}")
        entry.sshd = None
        self.entries.pop((entry.zone, entry.body["name"]), None)


def _page(items, query):
    """Two to a page, which the API is free to do. An empty list is left out."""
    field, pattern = re.fullmatch(r'(\w+) eq "(.*)"', query["filter"]).groups()
    wanted = [item for item in items if re.fullmatch(pattern, item[field])]
    later = [item for item in wanted if item["name"] > query.get("pageToken", "")]
    later.sort(key=lambda item: item["name"])
    token = {"nextPageToken": later[1]["name"]} if len(later) > 2 else {}
    return {"items": later[:2], **token} if later else {}


def _validate(zone, body):
    instance = Instance.from_json(json.dumps(body))
    scheduling, affinity = instance.scheduling, instance.reservation_affinity
    model, run_s = scheduling.provisioning_model, scheduling.max_run_duration.seconds
    wait_s = instance.params.request_valid_for_duration.seconds
    ends_at = scheduling.termination_time and datetime.fromisoformat(scheduling.termination_time)
    nics = instance.network_interfaces
    rules = {
        "name": re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", instance.name),
        "machineType": re.fullmatch(rf"zones/{zone}/machineTypes/[\w-]+", instance.machine_type),
        "labels": all(
            re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}")
            for key, value in instance.labels.items()
        ),
        "networkInterfaces": nics
        and all("/" in path for nic in nics for path in (nic.network, nic.subnetwork) if path),
        "onHostMaintenance": scheduling.on_host_maintenance == "TERMINATE",
        "instanceTerminationAction": bool(scheduling.instance_termination_action)
        == bool(ends_at or run_s or model != "STANDARD"),
        "terminationTime": not ends_at
        or (not run_s and ends_at > datetime.now(UTC) + timedelta(seconds=30)),
        "maxRunDuration": model != "FLEX_START" or 600 <= run_s <= 604800,
        "requestValidForDuration": not wait_s or 90 <= wait_s <= 7200,
        "reservationAffinity": bool(affinity.key and affinity.values)
        == (affinity.consume_reservation_type == "SPECIFIC_RESERVATION")
        and (model != "RESERVATION_BOUND" or affinity.values),
        "threadsPerCore": not instance.machine_type.endswith("ct6e-standard-8t")
        or instance.advanced_machine_features.threads_per_core == 1,
    }
    for field, is_valid in rules.items():
        if not is_valid:
            raise Refusal(400, "invalid", f"Invalid value for field '{field}'")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, cloud = urlsplit(self.path), self.server.cloud
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with cloud.lock:
                reply = cloud.serve(self.command, url.path, dict(parse_qsl(url.query)), body)
                status, text = 200, json.dumps(reply)
        except ConnectionResetError:
            return
        except Refusal as refusal:
            status, reason, message = refusal.args
            errors = [{"domain": "global", "reason": reason, "message": message}]
            text = json.dumps({"error": {"code": status, "message": message, "errors": errors}})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def compute_engine_service(sshds=()):
    with serving(Handler) as server:
        server.cloud = ComputeEngine(sshds)
        server.cloud.endpoint = f"127.0.0.1:{server.server_address[1]}"
        yield server.cloud
