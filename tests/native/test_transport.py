import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from raiden_perf import _native
from raiden_perf._native import BlockClient, BlockServer, Link, Listen, TransferError
from raiden_perf._native import TransportOptions as Options
from tests.native import support as wire
from tests.native.support import SEED, RawPeer, filled, frame, links, poisoned, stripe

SMALL = (2, 4, 16)
LARGE = (4, 16, 65536)


@pytest.mark.parametrize(("zero_copy", "path"), [(True, "splice"), (False, "sendmsg")])
@pytest.mark.parametrize("direction", ["push", "pull"])
def test_shuffled_blocks_are_striped_evenly_over_links(direction, zero_copy, path):
    source, destination = filled(*LARGE), poisoned(*LARGE)
    served, local = (destination, source) if direction == "push" else (source, destination)
    order = [np.random.default_rng(seed).permutation(16)[:10] for seed in range(2)]
    options = Options(token="secret", zero_copy=zero_copy)
    with BlockServer(served, [Listen("127.0.0.1"), Listen("127.0.0.2")], options) as server:
        server.arm(**{direction: True})
        with BlockClient(local, links(server), 2, options) as client:
            report = getattr(client, direction)(*order)
    assert _native.verify_pattern(destination, SEED, *order, others_poisoned=True) is None
    assert report.link_bytes == [20 * 65536] * 2
    assert (report.streams, report.send_path) == (4, path)


def test_ipv6_works():
    try:
        server = BlockServer(filled(*SMALL), [Listen("::1")])
    except TransferError:
        pytest.skip("needs IPv6 on loopback")
    with server:
        server.arm(pull=True)
        assert server.endpoints[0].startswith("[::1]:")
        assert BlockClient(poisoned(*SMALL), links(server)).pull().payload_bytes == 128


def test_the_congestion_control_is_the_systems_unless_one_is_named():
    with socket.socket() as plain:
        system = (
            plain.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).strip(b"\0").decode()
        )
    cache, reno = filled(*SMALL), Options(congestion_control="reno")
    with BlockServer(cache) as default, BlockServer(cache, options=reno) as named:
        assert BlockClient(cache, links(default)).congestion_control == system
        assert BlockClient(cache, links(named), options=reno).congestion_control == "reno"
        mixed = BlockClient(cache, links(default), options=reno).congestion_control
        assert mixed == "/".join(dict.fromkeys(["reno", system]))


@pytest.mark.parametrize(("node", "bound"), [(-1, False), (0, True), (1000, False)])
def test_a_client_says_whether_it_runs_on_its_numa_node(node, bound):
    with BlockServer(filled(*SMALL), [Listen(numa_node=node)]) as server:
        server.arm(pull=True)
        client = BlockClient(poisoned(*SMALL), [Link(server.endpoints[0], numa_node=node)])
        assert client.pull().payload_bytes == 128
        assert client.numa_bound == bound


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        *(
            (lambda remote=remote: Link(remote), "is not host:port")
            for remote in ("", "host", "host:", ":1", "host:0", "host:65536", "::1:5", "h:1x")
        ),
        (lambda: Listen(port=-1), "port must be from 0"),
        (lambda: Options(timeout_s=0), "timeout_s must be above 0"),
        (lambda: Options(timeout_s=float("nan")), "timeout_s must be above 0"),
        (lambda: Options(congestion_control="nope"), "'nope': the kernel lacks it"),
        (lambda: BlockServer(filled(*SMALL), []), "needs an address"),
        (lambda: BlockClient(filled(*SMALL), []), "at least one link"),
        (lambda: BlockClient(filled(*SMALL), [Link("127.0.0.1:1")], 257), "limit of 256 streams"),
    ],
)
def test_bad_settings_are_refused(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


def test_one_link_that_fails_fails_the_client():
    with BlockServer(filled(*SMALL)) as server:
        bad = Link(server.endpoints[0], interface="absent0")
        with pytest.raises(TransferError, match="cannot use the interface absent0"):
            BlockClient(filled(*SMALL), [*links(server), bad])


@pytest.mark.parametrize(
    ("geometry", "token", "complaint"),
    [
        (SMALL, "yesterday's", "wrong token"),
        (SMALL, "", "wrong token"),
        ((3, 4, 16), "today's", "2 layers with blocks of 16 bytes against 3 layers"),
        ((2, 4, 32), "today's", "blocks of 16 bytes against 2 layers with blocks of 32"),
    ],
)
def test_a_client_that_does_not_fit_is_told_why(geometry, token, complaint):
    with BlockServer(filled(*SMALL), options=Options(token="today's")) as server:
        with pytest.raises(TransferError, match=f"{server.endpoints[0]}: refused: .*{complaint}"):
            BlockClient(filled(*geometry), links(server), options=Options(token=token))
        assert complaint in server.last_error


def test_a_server_must_know_the_token_too_and_does_not_learn_it():
    def pretend(listening):
        with RawPeer(listening.accept()[0]) as peer:
            return peer.greet_client(SMALL, b"a guess")

    with socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor() as pool:
        heard = pool.submit(pretend, listening)
        link = Link(f"127.0.0.1:{listening.getsockname()[1]}")
        with pytest.raises(TransferError, match="wrong token"):
            BlockClient(filled(*SMALL), [link], options=Options(token="the secret"))
        assert b"the secret" not in heard.result()


@pytest.mark.parametrize(
    ("arming", "complaint"),
    [
        ({}, "not armed for a push"),
        ({"pull": True}, "not armed for a push"),
        ({"blocks": range(15), "push": True}, "block 15 is not armed"),
    ],
)
def test_only_armed_blocks_can_be_written(arming, complaint):
    cache = poisoned(*LARGE)
    with BlockServer(cache) as server:
        server.arm(**arming)
        with pytest.raises(TransferError, match=complaint):
            BlockClient(filled(*LARGE), links(server)).push()
    assert _native.verify_pattern(cache, SEED, [], [], others_poisoned=True) is None


BEFORE_HANDSHAKE = [
    (b"GET / HTTP/1.1\r\n", "not the raiden-perf protocol"),
    (frame(wire.HELLO, b"", version=2), "got protocol version 2 but speak version 1"),
    (frame(wire.HELLO, bytes(40))[:30], "closed the connection"),
    (frame(wire.PULL, stripe([0], 2)), "type 7 in place of type 1"),
    (wire.HEADER.pack(b"RDNP", 1, wire.HELLO, 2**40, 0), "exceeds the limit"),
    (frame(wire.HELLO, wire.text(b"\x1b[2J") + bytes(16)), "not ?[2J"),
]
AFTER_HANDSHAKE = [
    (frame(wire.PUSH, stripe([2**31], 2), 32), "block 2147483648 is not armed"),
    (frame(wire.PUSH, stripe([3], 3), 48), "outside a transfer of 2"),
    (frame(wire.PUSH, stripe([3], 2), 33), "33 bytes came in place of 32"),
    (frame(wire.PUSH, stripe([3], 2), 32), "closed the connection"),
    (frame(wire.PUSH, stripe([3], 2)[:-1], 32), "cut off"),
    (frame(wire.PULL, stripe([3], 2)), "not armed for a pull"),
    (frame(99, b""), "unknown frame type 99"),
]


@pytest.mark.parametrize(("sent", "reason"), BEFORE_HANDSHAKE + AFTER_HANDSHAKE, ids=lambda _: "")
def test_a_bad_frame_is_refused_and_leaves_a_transfer_under_way_alone(sent, reason):
    token, cache = b"k" * 100, poisoned(*SMALL)
    payload = b"".join(filled(*SMALL).layer(layer)[0].tobytes() for layer in range(2))
    with (
        BlockServer(cache, options=Options(token=token)) as server,
        RawPeer.connect(server.endpoints[0]) as good,
        RawPeer.connect(server.endpoints[0]) as bad,
    ):
        server.arm(push=True)
        good.greet_server(SMALL, token)
        good.send(frame(wire.PUSH, stripe([0], 2), 32) + payload[:20])

        if (sent, reason) in AFTER_HANDSHAKE:
            bad.greet_server(SMALL, token)
        bad.send(sent)
        if reason == "closed the connection":
            bad.socket.shutdown(socket.SHUT_WR)
        assert reason in bad.refusal()

        good.send(payload[20:])
        assert good.receive() == (wire.RECEIVED, wire.numbers(32))
    assert _native.verify_pattern(cache, SEED, [0], others_poisoned=True) is None


def test_silent_connections_are_dropped_and_cannot_lock_a_client_out():
    with BlockServer(filled(*SMALL)) as server, ExitStack() as stack:
        server.arm(pull=True)
        silent = [stack.enter_context(RawPeer.connect(server.endpoints[0])) for _ in range(100)]
        assert BlockClient(poisoned(*SMALL), links(server)).pull().payload_bytes == 128
        assert "timed out after 3 s" in silent[-1].refusal()


def test_spliced_blocks_stay_in_use_until_the_receiver_has_them():
    with BlockServer(filled(*LARGE)) as server, ThreadPoolExecutor() as pool:
        server.arm(pull=True)
        with RawPeer.connect(server.endpoints[0]) as peer:
            peer.greet_server(LARGE)
            peer.send(frame(wire.PULL, stripe([0], 4)))
            assert peer.receive() == (wire.DATA, wire.numbers(1))
            disarmed = pool.submit(server.arm)
            peer.read(4 * 65536)
            assert peer.receive()[0] == wire.SENT
            with pytest.raises(TimeoutError):
                disarmed.result(timeout=0.1)
            peer.send(frame(wire.RECEIVED, wire.numbers(4 * 65536)))
            disarmed.result()
        assert server.last_error == ""
