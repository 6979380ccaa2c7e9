"""A sender and a receiver in two network namespaces that two links join."""

import subprocess
from dataclasses import replace

import pytest

from raiden_perf.benchmarks.h2h import H2hCase
from tests.support.jobs import QUICK, Worker, bench_by_hand, make_job
from tests.support.namespaces import system_tool, two_hosts

pytestmark = pytest.mark.full

H2H = ("h2h", "--num_layers=4", "--num_blocks=8", "--iterations=3")
READ = ("d2d-read", "--num_layers=4", "--num_blocks=32", "--benchmark_runs=3")
PAYLOAD_BYTES = 32 * 2**20


@pytest.fixture
def network():
    with two_hosts(links=2) as network:
        yield network


def sent_bytes(host, interface):
    counter = f"/sys/class/net/{interface}/statistics/tx_bytes"
    return int(subprocess.check_output(host.command("cat", counter)))


@pytest.mark.parametrize(
    ("shared", "sender_flags", "receiver_flags"),
    [
        (H2H, ["--peer_control_ip=10.77.0.2"], []),
        (READ, ["--data_interface=data0,data1"], ["--peer=10.77.0.1", "--data_interface=all"]),
    ],
    ids=["h2h", "d2d-read"],
)
def test_the_bytes_are_striped_over_both_links(network, shared, sender_flags, receiver_flags):
    sides = bench_by_hand(
        network, shared, ["--role=sender", *sender_flags], ["--role=receiver", *receiver_flags]
    )
    (status, result), _ = sides
    assert sides[0] == sides[1]
    assert (status, result["link"]) == (0, "network-x2")
    links = result["details"]["links"]
    assert [(link["sender"]["address"], link["receiver"]["address"]) for link in links] == list(
        zip(*(host.addresses for host in network.hosts), strict=True)
    )
    rounds = result["details"]["warmups"] + len(result["samples_ns"])
    for interface in ("data0", "data1"):
        assert sent_bytes(network.hosts[0], interface) > 0.25 * rounds * PAYLOAD_BYTES


def test_a_nic_that_fails_fails_the_case_on_both_sides(network):
    network.cut(link=1)
    shared = (*H2H, "--data_interface=data0,data1", "--timeout_s=15")
    sides = bench_by_hand(
        network, shared, ["--role=sender"], ["--role=receiver", "--peer=10.77.0.1"]
    )
    for status, result in sides:
        assert (status, result["status"]) == (3, "failed")
        assert "10.77.1.2" in result["reason"]


def test_a_read_runs_over_ipv6(network):
    for number, host in enumerate(network.hosts, start=1):
        address = ["address", "add", f"fd77::{number}/64", "dev", "data0", "nodad"]
        subprocess.run([system_tool("ip"), "-n", host.name, *address], check=True)
    _, (status, result) = bench_by_hand(
        network, READ, ["--role=sender"], ["--role=receiver", "--peer=[fd77::1]:50051"]
    )
    assert (status, result["link"]) == (0, "network")
    assert result["details"]["links"][0]["sender"]["address"] == "fd77::1"


def test_a_name_with_both_kinds_of_address_gives_both_sides_the_same_kind(network):
    one_host = replace(network, hosts=2 * network.hosts[:1])
    _, (status, result) = bench_by_hand(
        one_host, READ, ["--role=sender"], ["--role=receiver", "--peer=localhost"]
    )
    assert (status, result["link"]) == (0, "loopback")


def test_a_preflight_names_the_data_port_that_cannot_be_reached(network, tmp_path):
    network.cut(link=1)
    settings = {"data_interfaces": ("data0", "data1"), "peer_timeout_s": 3}
    addresses = [host.addresses[0] for host in network.hosts]

    def start(side, role):
        job = make_job(
            role, [H2hCase(num_blocks=1, sampling=QUICK)], 50051, preflight=True, **settings
        )
        job = job.model_copy(update={"address": addresses[side], "sender_address": addresses[0]})
        return Worker(tmp_path / role, job, prefix=network.hosts[side].command())

    with start(0, "sender") as sender, start(1, "receiver") as receiver:
        for worker, peer in ((sender, 2), (receiver, 1)):
            progress = worker.finish()
            good, bad = (finding for finding in progress.findings if finding.check == "link")
            assert (good.level, bad.level, progress.state) == ("ok", "error", "failed")
            assert f"data port 10.77.1.{peer}:" in bad.message
            assert not worker.documents
