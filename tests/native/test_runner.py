import json
import os
import re
import socket
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import pytest

from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.model.results import ResultDocument
from tests.native import support as wire
from tests.native.support import RawPeer
from tests.support.cli import cli
from tests.support.importing import records, write
from tests.support.namespaces import two_hosts

RUNNER = Path(sysconfig.get_path("scripts"), "h2h_benchmark_runner")
SMALL = ("--num_layers=2", "--num_blocks", "8", "--block-size=65536", "--iterations=5")


@pytest.fixture
def port():
    """A port that stays ours: the runner may bind it too, but nobody else is given it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def started(role, port, *flags, token="secret", prefix=()):
    words = [*prefix, RUNNER, f"--role={role}", f"--peer_control_port={port}", *SMALL, *flags]
    environment = os.environ | {"RAIDEN_PERF_TOKEN": token}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ending(process):
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


def test_it_prints_the_lines_of_tpu_syncs_runner_even_if_the_sender_starts_first(port):
    with started("sender", port) as sender, started("receiver", port) as receiver:
        status, output, _ = ending(sender)
        assert ending(receiver)[:2] == (0, output)
    assert status == 0
    samples_ms = [float(value) for value in re.findall(r"^H2H_ITER_MS (\S+)$", output, re.M)]
    assert len(samples_ms) == 5
    rate = float(re.search(r"Throughput: +(\S+) GB/s \(collective\)", output)[1])
    assert rate == pytest.approx(5 * 2**20 / sum(samples_ms) / 1e6, abs=1e-3)
    for start in ("Interfaces:", "Block Size:", "Parallelism:", "p50:", "p90:", "p99:", "Mean:"):
        assert re.search(f"^{start} ", output, re.M)
    assert output.endswith("Data integrity verification PASSED\n")


def test_its_json_is_a_result_document_of_the_same_case_as_bench_h2h(port):
    flags = ("--json", "--scatter", "--parallelism=2", "--data_ip=127.0.0.1,127.0.0.2")
    with started("receiver", port, *flags), started("sender", port, *flags) as sender:
        (result,) = ResultDocument.model_validate_json(ending(sender)[1]).results
    case = H2hCase(num_layers=2, num_blocks=8, block_size=65536, parallelism=2, scatter=True)
    assert result.slot == case.slots()[0]
    assert (result.verified, result.link) == (True, "loopback-x2")
    assert result.value == pytest.approx(2**20 / sorted(result.samples_ns)[2] * 1e9)


def test_both_sides_json_imports_into_the_series_of_bench_h2h(port, tmp_path):
    flags = ("--json", "--scatter", "--parallelism=2")
    with started("receiver", port, *flags) as receiver, started("sender", port, *flags) as sender:
        outputs = [ending(sender)[1], ending(receiver)[1]]
    sizes = ("--num_layers=2", "--num_blocks=8", "--block_size=65536", "--iterations=1")
    outputs.append(cli("bench", "h2h", *sizes, *flags).stdout)
    (sent,), (received,), (benched,) = (records(write(tmp_path / "r", text)) for text in outputs)
    assert sent.series == received.series == benched.series
    assert sent.value == received.value == json.loads(outputs[0])["results"][0]["value"]
    assert json.loads(outputs[0])["environment"]["receiver"]["cpu"]["cores"] == os.cpu_count()


def test_a_wrong_token_is_refused_and_the_receiver_waits_on(port):
    with started("receiver", port) as receiver:
        with started("sender", port, token="yesterday's") as stranger:
            status, _, errors = ending(stranger)
        assert (status, "wrong token" in errors) == (3, True)
        with started("sender", port) as sender:
            assert ending(sender)[0] == ending(receiver)[0] == 0


def test_sides_that_disagree_both_say_so(port):
    with started("receiver", port, "--num_blocks=9") as one, started("sender", port) as other:
        for status, _, errors in map(ending, (one, other)):
            assert status == 2
            assert re.search(r"--num_blocks is \d here but \d on the other side", errors)


def relay(listening, endpoint, alter):
    """Pass one connection on to `endpoint`, with `alter(kind, message, payload)` on each frame."""

    def forward(source, sink):
        with suppress(EOFError, OSError):
            while True:
                _, _, kind, *sizes = wire.HEADER.unpack(source.read(wire.HEADER.size))
                message, payload = alter(kind, *map(source.read, sizes))
                sink.send(wire.frame(kind, message, len(payload)) + payload)
        with suppress(OSError):
            sink.socket.shutdown(socket.SHUT_WR)

    with RawPeer(listening.accept()[0]) as near, RawPeer.connect(endpoint) as far:
        back = Thread(target=forward, args=(far, near))
        back.start()
        forward(near, far)
        back.join()


def test_one_flipped_bit_on_the_wire_fails_both_sides(port):
    def flip(kind, message, payload):
        return message, payload[:-1] + bytes([payload[-1] ^ 1]) if payload else b""

    def divert(kind, message, payload):
        if kind == wire.NOTE and message[8:].startswith(b"127.0.0.1:"):
            pool.submit(relay, data, message[8:].decode(), flip)
            message = wire.text(f"127.0.0.1:{data.getsockname()[1]}".encode())
        return message, payload

    with (
        ThreadPoolExecutor() as pool,
        socket.create_server(("127.0.0.1", 0)) as control,
        socket.create_server(("127.0.0.1", 0)) as data,
        started("receiver", port) as receiver,
        started("sender", control.getsockname()[1], "--json") as sender,
    ):
        receiver.stderr.readline()
        pool.submit(relay, control, f"127.0.0.1:{port}", divert)
        status, output, _ = ending(sender)
        assert ending(receiver)[:2] == (3, "Data integrity verification FAILED\n")
    (result,) = json.loads(output)["results"]
    assert (status, result["status"], result["value"]) == (3, "corrupt", None)
    assert result["reason"].startswith("layer 1, block 7, byte 65535 ")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--role=middle"], "give --role=sender or --role=receiver"),
        (["--paralelism=2"], "did you mean --parallelism?"),
        (["--num_blocks=1e3"], "--num_blocks must be a whole number from 1 to 16777216"),
        (["--iterations=0"], "--iterations must be a whole number from 1"),
        (["--iterations"], "--iterations needs a value"),
        (["--json=maybe"], "must be true or false"),
        (["stray"], "unexpected argument 'stray'"),
        (["--data_interface=absent0"], "no interface with an address and the name 'absent0'"),
        (["--control_ip=absent0"], "no interface with an address and the name 'absent0'"),
        (["--numa_node=999"], "no NUMA node 999"),
        (["--block_size=1000000000000"], "are available; lower --num_blocks"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(port, flags, complaint):
    with started("receiver", port, *flags) as process:
        status, output, errors = ending(process)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert complaint in errors


@pytest.mark.full
def test_it_finds_both_links_between_two_hosts_and_fails_if_one_is_cut():
    def run_on(network, *more):
        first, second = network.hosts
        flags = (
            "--json",
            "--control_ip=0.0.0.0",
            f"--peer_control_ip={second.addresses[0]}",
            *more,
        )
        with (
            started("receiver", 9999, *flags, prefix=second.command()),
            started("sender", 9999, *flags, prefix=first.command()) as sender,
        ):
            return ending(sender)

    with two_hosts(links=2) as network:
        (result,) = json.loads(run_on(network)[1])["results"]
        names = [[nic["name"] for nic in link.values()] for link in result["details"]["links"]]
        assert names == [["data0", "data0"], ["data1", "data1"]]
        network.cut(link=1)
        status, _, errors = run_on(network, "--timeout_s=2")
        assert status == 3
        assert network.hosts[1].addresses[1] in errors
