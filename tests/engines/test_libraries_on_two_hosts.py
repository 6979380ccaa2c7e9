"""The real NIXL, Mooncake and gloo, between two network namespaces that have no way out."""

import itertools
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from raiden_perf.coordination.nics import DataLink, Nic
from raiden_perf.engines import Move, engine_type, shuffled_blocks
from raiden_perf.errors import RunError
from raiden_perf.model.pools import WorkerSettings
from tests.engines.remote_side import remote_side
from tests.support.jobs import bench_by_hand
from tests.support.namespaces import system_tool, two_hosts
from tests.support.needs import missing

pytestmark = pytest.mark.full

ENGINES = ("nixl", "mooncake", "gloo")
SENDER, RECEIVER = "10.77.0.1", "10.77.0.2"


class Pair:
    def __init__(self, engine, network, sender, receiver):
        self.engine, self.network, self.sender, self.receiver = engine, network, sender, receiver
        self.sides = (sender, receiver)
        self.links = [[_nic("data0", SENDER), _nic("data0", RECEIVER)]]

    def open(self, operation, options=None, *, timeout_s=60, **fields):
        fields = {"num_layers": 3, "num_blocks": 40, "block_bytes": 65536} | fields
        self.num_blocks = fields["num_blocks"]
        self.initiator, self.follower = self.sides if operation == "push" else self.sides[::-1]
        fields["settings"] = WorkerSettings(peer_timeout_s=timeout_s)
        for side, role, step in zip(self.sides, ("sender", "receiver"), (1, -1), strict=True):
            links = tuple(DataLink(*nics[::step], pinned=False) for nics in self.links)
            side.begin("open", self.engine, options, operation, role=role, links=links, **fields)
        handshakes = [side.end() for side in self.sides]
        for side, handshake in zip(self.sides, handshakes[::-1], strict=True):
            side.begin("call", "connect", handshake)
        for side in self.sides:
            side.end()

    def arm(self, seed, scatter=True):
        in_order = np.arange(self.num_blocks, dtype=np.uint32)
        orders = [shuffled_blocks(self.num_blocks, n) if scatter else in_order for n in (1, 2)]
        move = Move(seed, seed, 0, *orders)
        self.sender.ask("blocks", "fill", seed)
        self.receiver.ask("blocks", "poison")
        self.follower.ask("call", "arm", move)
        return move

    def damage(self, move):
        blocks = (move.source_blocks, move.destination_blocks)
        return self.receiver.ask("blocks", "verify", move.uuid, *blocks)

    def move_twice(self, scatter=True):
        for seed in (1, 2):
            move = self.arm(seed, scatter)
            assert self.damage(move), "bytes moved before the clock started"
            self.initiator.ask("call", "run", move)
            assert not self.damage(move)
            self.follower.ask("call", "finish", move)

    def close(self):
        for side in self.sides:
            side.begin("call", "close")
        for side in self.sides:
            side.end()


def _nic(name, address):
    return Nic(name=name, address=address, prefix_length=24)


def require_library(engine):
    if not any(map(find_spec, engine_type(engine).modules)):
        missing(f"the library of the engine {engine}")


@contextmanager
def pair_of(engine):
    require_library(engine)
    with (
        two_hosts(links=2) as network,
        remote_side(network.hosts[0]) as sender,
        remote_side(network.hosts[1]) as receiver,
    ):
        yield Pair(engine, network, sender, receiver)


def sent_bytes(pair, interface):
    counter = f"/sys/class/net/{interface}/statistics/tx_bytes"
    return int(subprocess.check_output(pair.network.hosts[0].command("cat", counter)))


@pytest.mark.parametrize("engine", ENGINES)
def test_every_shape_of_move_arrives_and_nothing_is_left_behind(engine):
    shapes = [
        ({}, True),
        ({"parallelism": 3}, True),
        ({"parallelism": 2, "num_layers": 1, "block_bytes": 2**19 + 8, "num_blocks": 5}, False),
        ({"num_blocks": 700, "block_bytes": 24}, True),
        ({"parallelism": 2, "num_layers": 1, "num_blocks": 1, "block_bytes": 8}, False),
    ]
    operations = itertools.cycle(("push", "read"))
    verbs = [{}] * len(shapes)
    if engine != "gloo":
        verbs += [{"verb": "write"}] * 2
    with pair_of(engine) as pair:
        for options, operation, (fields, scatter) in zip(
            verbs, operations, itertools.cycle(shapes)
        ):
            pair.open(operation, options, **fields)
            pair.move_twice(scatter)
            assert pair.initiator.ask("details").items() >= options.items()
            # Mooncake can only listen everywhere.
            if engine != "mooncake":
                assert pair.sender.ask("listening") <= {SENDER}
                assert pair.receiver.ask("listening") <= {RECEIVER}
            pair.close()
        assert sent_bytes(pair, "data0") > 10 * 2**20 > 10 * sent_bytes(pair, "data1")
        for side in pair.sides:
            assert not side.ask("listening")

        # The addresses by which a pool knows its hosts need not be on the link between them.
        pair.links = [[_nic("manage", host.management_address) for host in pair.network.hosts]]
        pair.open("push")
        pair.move_twice()
        pair.close()

        pair.links = [[_nic(f"data{n}", f"10.77.{n}.{side}") for side in (1, 2)] for n in (0, 1)]
        pair.open("push")
        pair.move_twice()
        is_striped = sent_bytes(pair, "data1") > 2**20
        assert len(pair.sender.ask("details")["links"]) == 1 + is_striped
        assert is_striped == (engine == "gloo")
        error = lose_the_follower(pair, signal.SIGKILL)
        assert error.startswith(f"{engine}, with the receiver at {RECEIVER}: ")


def lose_the_follower(pair, fault):
    """The initiator's error. It must then be able to close and exit."""
    move = pair.arm(3)
    pair.follower.process.send_signal(fault)
    os.waitid(os.P_PID, pair.follower.process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
    with pytest.raises(RunError) as raised:
        pair.initiator.ask("call", "run", move)
    pair.initiator.ask("call", "close")
    pair.initiator.process.stdin.close()
    assert pair.initiator.process.wait(60) == 0
    return str(raised.value)


@pytest.mark.parametrize("engine", ENGINES)
def test_it_reads_over_ipv6_and_names_a_dead_peer_without_waiting(engine):
    with pair_of(engine) as pair:
        pair.links = [[_nic("data0", f"fd77::{side}") for side in (1, 2)]]
        for host, nic in zip(pair.network.hosts, pair.links[0], strict=True):
            words = ("address", "add", f"{nic.address}/64", "dev", nic.name, "nodad")
            subprocess.run([system_tool("ip"), "-n", host.name, *words], check=True)
        pair.open("read", timeout_s=60, num_blocks=4)
        pair.move_twice()
        error = lose_the_follower(pair, signal.SIGKILL)
    assert error.startswith(f"{engine}, with the sender at fd77::1: ")
    assert "within 60 s" not in error


@pytest.mark.parametrize("engine", ENGINES)
def test_a_frozen_peer_is_named_at_the_deadline(engine):
    with pair_of(engine) as pair:
        pair.open("read", timeout_s=5, num_blocks=4)
        pair.move_twice()
        error = lose_the_follower(pair, signal.SIGSTOP)
    assert error.startswith(f"{engine}, with the sender at {SENDER}: ")


@pytest.mark.parametrize(
    ("engine", "options", "complaint"),
    [
        ("nixl", {"transports": "rc", "devices": "absent_0:1"}, "backend UCX does not start"),
        ("mooncake", {"protocol": "rdma", "devices": "absent_0"}, "with the protocol rdma failed"),
    ],
)
def test_rdma_that_is_not_there_does_not_fall_back_to_tcp(engine, options, complaint):
    with pair_of(engine) as pair, pytest.raises(RunError, match=complaint):
        pair.open("push", options)


@pytest.mark.parametrize("engine", ENGINES)
def test_it_keeps_the_contract(engine):
    require_library(engine)
    tests = f"{Path(__file__).with_name('library_contracts.py')}::Test{engine.title()}"
    # Other packages' plug-ins take longer to load than these tests to run.
    words = ("env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest", "-q", tests)
    with two_hosts() as network:
        done = subprocess.run(network.hosts[0].command(*words), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_bench_runs_a_library_between_two_hosts_and_records_its_version():
    require_library("nixl")
    shared = ("d2d-read", "--engine=nixl", "--num_layers=2", "--num_blocks=4", "--iterations=3")
    with two_hosts() as network:
        sides = bench_by_hand(
            network, shared, ["--role=sender"], ["--role=receiver", f"--peer={SENDER}"]
        )
    for status, result in sides:
        assert (status, result["verified"], result["link"]) == (0, True, "network")
        assert result["subject"]["version"] == metadata.version(result["subject"]["name"])
        assert result["details"]["variables"]["UCX_NET_DEVICES"] == "data0"
