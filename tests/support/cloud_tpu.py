"""The Cloud TPU API as a local gRPC server, whose VMs are the test's SSH hosts.

Time passes by calls: a request takes one step along its documented states each time that its zone
is listed, and one that finds no capacity expires after a few. An operation is unfinished until it
is asked about.
"""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime

import grpc
from google.cloud import tpu_v2
from google.cloud.tpu_v2 import Node, QueuedResource, QueuedResourceState
from google.longrunning.operations_pb2 import GetOperationRequest, Operation
from google.protobuf.empty_pb2 import Empty

from tests.support.sshd import Machines

PROJECT = "test-project"
ZONES = ("us-east5-a", "us-east5-b")
SETTINGS = {
    "provider": "cloud_tpu",
    "project": PROJECT,
    "zones": list(ZONES),
    "accelerator_type": "v6e-4",
    "runtime_version": "v2-alpha-tpuv6e",
    "ssh_config_file": "",
}
SLICE_HOSTS = {"v4-16": 2, "v6e-16": 4}
State = QueuedResourceState.State
Code = grpc.StatusCode


class Refusal(Exception):
    """A status code and its message."""


@dataclass
class Entry:
    request: QueuedResource
    zone: str
    waited: int = 0
    #: One for each host of its slice.
    sshds: tuple = ()
    node: Node | None = None

    @property
    def state(self):
        return self.request.state.state

    @state.setter
    def state(self, value):
        self.request.state.state = value


class CloudTpu:
    def __init__(self, sshds):
        self.endpoint = ""
        self.entries = {}
        #: Every request that was ever accepted.
        self.created = []
        #: The VMs that a zone can have at once, and the requests that the project may have there.
        self.capacity = dict.fromkeys(ZONES, 2)
        self.quota = dict.fromkeys(ZONES, 8)
        #: How many lists a request outlasts without capacity.
        self.patience = 8
        self.unreachable_zones = set()
        self.publishes_host_keys = True
        #: Reports differ on whether a request comes back with its node's labels.
        self.echoes_labels = True
        #: By zone, a status and its message: given at once, or as the operation's result.
        self.refusals, self.late_refusals = {}, {}
        self.lock = threading.RLock()
        self._failures = {}
        self._lost_replies = 0
        self._machines = Machines(sshds)
        self._operations = {}

    def fail_next(self, method, code, times=1):
        self._failures[method] = [code] * times

    def lose_next_create_reply(self):
        self._lost_replies += 1

    def preempt(self, role="sender"):
        """Take a running VM away at once."""
        with self.lock:
            (entry,) = (
                entry
                for name, entry in self.entries.items()
                if name.endswith(role) and entry.state == State.ACTIVE
            )
            entry.state = State.SUSPENDING
            entry.request.state.state_initiator = QueuedResourceState.StateInitiator.SERVICE
            self._destroy_vm(entry)

    def add_strangers(self, labels):
        """Someone else's queued resource, which is in no state that changes."""
        name = f"projects/{PROJECT}/locations/{ZONES[0]}/queuedResources/x{len(self.entries)}"
        request = QueuedResource(name=name, tpu={"node_spec": [{"node": {"labels": labels}}]})
        request.create_time = datetime.now(UTC)
        self.entries[name] = Entry(request, ZONES[0])
        self.entries[name].state = State.SUSPENDED
        return name

    def leftovers(self):
        return list(self.entries)

    def create_queued_resource(self, call):
        zone = self._zone(call.parent)
        name = f"{call.parent}/queuedResources/{call.queued_resource_id}"
        _validate(call)
        if name in self.entries:
            raise Refusal(Code.ALREADY_EXISTS, f"Resource '{name}' already exists")
        if zone in self.refusals:
            raise Refusal(*self.refusals[zone])
        if zone in self.late_refusals:
            code, message = self.late_refusals[zone]
            return self._begin(Operation(error={"code": code.value[0], "message": message}))
        if sum(entry.zone == zone for entry in self.entries.values()) >= self.quota[zone]:
            raise Refusal(Code.RESOURCE_EXHAUSTED, "Quota limit has been exceeded")
        request = QueuedResource(call.queued_resource, name=name, state={"state": State.CREATING})
        request.create_time = datetime.now(UTC)
        if not self.echoes_labels:
            request.tpu.node_spec[0].node.labels.clear()
        self.entries[name] = Entry(request, zone)
        self.created.append(request)
        if self._lost_replies:
            self._lost_replies -= 1
            raise Refusal(Code.UNAVAILABLE, "Connection reset")
        return self._begin(_answering(QueuedResource.pb(request)))

    def list_queued_resources(self, call):
        zone = self._zone(call.parent)
        if zone in self.unreachable_zones:
            return tpu_v2.ListQueuedResourcesResponse(unreachable=[zone])
        if not call.page_token:
            for entry in [entry for entry in self.entries.values() if entry.zone == zone]:
                self._advance(entry)
        # One to a page, which the API is free to do.
        names = sorted(n for n, e in self.entries.items() if e.zone == zone and n > call.page_token)
        return tpu_v2.ListQueuedResourcesResponse(
            queued_resources=[self.entries[name].request for name in names[:1]],
            next_page_token=names[0] if len(names) > 1 else "",
        )

    def delete_queued_resource(self, call):
        if not (entry := self.entries.get(call.name)):
            raise Refusal(Code.NOT_FOUND, f"Resource '{call.name}' was not found")
        if entry.state == State.PROVISIONING or (entry.node and not call.force):
            raise Refusal(Code.FAILED_PRECONDITION, f"cannot delete in state {entry.state.name}")
        entry.state = State.DELETING
        return self._begin(_answering(Empty()))

    def get_operation(self, call):
        return self._operations[call.name]

    def get_node(self, call):
        return self._with_node(call.name).node

    def get_guest_attributes(self, call):
        sshds, replies = self._with_node(call.name).sshds, []
        for worker in map(int, call.worker_ids or range(len(sshds))):
            kind, _, key = sshds[worker].host_key.partition(" ")
            items = [{"namespace": "deviceInfo", "key": "hostname", "value": f"t1v-n-0-w-{worker}"}]
            if self.publishes_host_keys and key:
                items.append({"namespace": "hostkeys", "key": kind, "value": key})
            replies.append({"query_value": {"items": items}})
        return tpu_v2.GetGuestAttributesResponse(guest_attributes=replies)

    def handler(self, name, method):
        def handle(call, context):
            try:
                with self.lock:
                    if self._failures.get(name):
                        raise Refusal(self._failures[name].pop(), f"{name} failed")
                    return method(call)
            except Refusal as refusal:
                return context.abort(*refusal.args)

        def serialize(reply):
            return (
                reply if isinstance(reply, Operation) else type(reply).pb(reply)
            ).SerializeToString()

        if name == "GetOperation":
            deserialize = GetOperationRequest.FromString
        else:
            deserialize = getattr(tpu_v2, f"{name}Request").deserialize
        return grpc.unary_unary_rpc_method_handler(handle, deserialize, serialize)

    def _begin(self, outcome):
        outcome.name, outcome.done = f"projects/{PROJECT}/operations/{len(self._operations)}", True
        self._operations[outcome.name] = outcome
        return Operation(name=outcome.name)

    def _advance(self, entry):
        following = {
            State.CREATING: State.ACCEPTED,
            State.ACCEPTED: State.WAITING_FOR_RESOURCES,
            State.SUSPENDING: State.SUSPENDED,
        }
        if entry.state in following:
            entry.state = following[entry.state]
        elif entry.state == State.WAITING_FOR_RESOURCES:
            self._allocate(entry)
        elif entry.state == State.PROVISIONING:
            for sshd in entry.sshds:
                sshd.restore()
            entry.state, entry.node.state = State.ACTIVE, Node.State.READY
        elif entry.state == State.DELETING:
            self._destroy_vm(entry)
            del self.entries[entry.request.name]

    def _allocate(self, entry):
        running = sum(bool(e.node) and e.zone == entry.zone for e in self.entries.values())
        spec = entry.request.tpu.node_spec[0]
        entry.waited += 1
        hosts = SLICE_HOSTS.get(spec.node.accelerator_type, 1)
        if len(self._machines.free) >= hosts and running < self.capacity[entry.zone]:
            entry.sshds = tuple(self._machines.take(spec.node_id) for _ in range(hosts))
            entry.node = Node(
                spec.node,
                name=f"{spec.parent}/nodes/{spec.node_id}",
                state=Node.State.CREATING,
                create_time=datetime.now(UTC),
                network_endpoints=[
                    {"ip_address": each.address, "port": 8470} for each in entry.sshds
                ],
            )
            entry.state = State.PROVISIONING
        elif entry.waited > self.patience and entry.request.queueing_policy.valid_until_duration:
            error = {"code": Code.RESOURCE_EXHAUSTED.value[0], "message": "valid_until has passed"}
            entry.request.state = {"state": State.FAILED, "failed_data": {"error": error}}

    def _destroy_vm(self, entry):
        for sshd in entry.sshds:
            self._machines.give_back(sshd)
        entry.sshds, entry.node = (), None

    def _with_node(self, name):
        for entry in self.entries.values():
            if entry.node and entry.node.name == name:
                return entry
        raise Refusal(Code.NOT_FOUND, f"Resource '{name}' was not found")

    def _zone(self, parent):
        zone = parent.removeprefix(f"projects/{PROJECT}/locations/")
        if zone not in ZONES:
            raise Refusal(Code.PERMISSION_DENIED, f"Permission denied on '{parent}'")
        return zone


def _validate(call):
    (spec,) = call.queued_resource.tpu.node_spec
    labels = spec.node.labels.items()
    rules = {
        "id": re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", call.queued_resource_id),
        "node_spec.parent": spec.parent == call.parent,
        "runtime_version": spec.node.runtime_version.startswith(("v2-alpha", "tpu-")),
        "labels": len(labels) <= 64
        and all(
            re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{k}={v}") for k, v in labels
        ),
    }
    for field, is_valid in rules.items():
        if not is_valid:
            raise Refusal(Code.INVALID_ARGUMENT, f"invalid {field}")


def _answering(response):
    operation = Operation()
    operation.response.Pack(response)
    return operation


@contextlib.contextmanager
def cloud_tpu_service(sshds=()):
    cloud = CloudTpu(sshds)
    methods = {
        "CreateQueuedResource": cloud.create_queued_resource,
        "ListQueuedResources": cloud.list_queued_resources,
        "DeleteQueuedResource": cloud.delete_queued_resource,
        "GetNode": cloud.get_node,
        "GetGuestAttributes": cloud.get_guest_attributes,
    }
    handlers = {name: cloud.handler(name, method) for name, method in methods.items()}
    with ThreadPoolExecutor(4) as threads:
        service = grpc.method_handlers_generic_handler("google.cloud.tpu.v2.Tpu", handlers)
        polling = {"GetOperation": cloud.handler("GetOperation", cloud.get_operation)}
        operations = grpc.method_handlers_generic_handler("google.longrunning.Operations", polling)
        server = grpc.server(threads, [service, operations])
        cloud.endpoint = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield cloud
        finally:
            server.stop(None).wait()
