import datetime
import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, create_model

from raiden_perf.coordination.addresses import is_ip
from raiden_perf.coordination.caller import call
from raiden_perf.coordination.listener import Listener, PortTakenError
from raiden_perf.coordination.pairing_pb2 import Frame
from raiden_perf.coordination.peer import OutOfStepError, PeerLostError
from raiden_perf.coordination.terms import METHOD, SERVICE, Terms
from raiden_perf.errors import UsageError
from raiden_perf.model.pools import Tls
from tests.support.jobs import reserved_port
from tests.support.needs import missing

TERMS = Terms("the other", token="secret")
HOST = "127.0.0.1"


class Note(BaseModel):
    text: str


class Goodbye(BaseModel):
    pass


@contextmanager
def listening(terms=TERMS, host=HOST):
    """A listener, and the peer that it will accept."""
    with ThreadPoolExecutor() as threads, Listener(host, 0, terms) as listener:
        accepted = threads.submit(listener.accept, 120)
        try:
            yield listener, accepted
        finally:
            listener.give_up()
            if peer := accepted.result():
                peer.close()


@contextmanager
def connected(terms=TERMS, host=HOST):
    with (
        listening(terms, host) as (listener, accepted),
        call(host, listener.port, terms, 60) as one,
    ):
        yield one, accepted.result()


def make_tls(folder, name="sender.test"):
    folder.mkdir(exist_ok=True)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName(
                [x509.IPAddress(ipaddress.ip_address(name)) if is_ip(name) else x509.DNSName(name)]
            ),
            critical=False,
        )
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    cert = str(folder / "cert")
    return Tls(certificate_file=cert, key_file=str(folder / "key"), ca_file=cert, server_name=name)


@pytest.mark.parametrize("host", [HOST, "::1"])
def test_messages_arrive_in_order_in_both_directions(host):
    if host == "::1":
        try:
            socket.create_server((host, 0), family=socket.AF_INET6).close()
        except OSError:
            missing("IPv6 on loopback")
    with connected(host=host) as (one, other):
        for sender, receiver in ((one, other), (other, one)):
            for text in "abc":
                sender.send(Note(text=text))
            assert [receiver.receive(Note).text for _ in "abc"] == list("abc")
            assert receiver.host == host


def test_the_caller_may_start_first():
    with reserved_port() as port, ThreadPoolExecutor() as threads:
        calling = threads.submit(call, HOST, port, TERMS, 60)
        with pytest.raises(PeerLostError, match=f"cannot reach the other at {HOST}:{port}"):
            call(HOST, port, TERMS, 0.1)
        with Listener(HOST, port, TERMS) as listener, listener.accept(60) as other:
            with calling.result() as one:
                one.send(Note(text="early"))
            assert other.receive(Note).text == "early"


@pytest.mark.parametrize("leaver", [0, 1])
def test_last_words_arrive_and_then_the_loss_is_reported(leaver):
    with connected() as peers:
        peers[leaver].send(Note(text="last"))
        peers[leaver].close()
        assert peers[1 - leaver].receive(Note).text == "last"
        for _ in range(2):
            with pytest.raises(PeerLostError, match=f"lost the other at {HOST}"):
                peers[1 - leaver].receive(Note)


def test_a_side_that_fails_tells_the_other_why():
    with connected() as (one, other):
        with pytest.raises(UsageError), one:
            raise UsageError("no such NIC")
        with pytest.raises(PeerLostError, match=f"the other at {HOST} gave up: no such NIC"):
            other.receive(Note)


def test_an_unexpected_message_is_kept_and_an_exchange_restores_the_step():
    with connected() as (one, other):
        one.send(Note(text="stale"))
        one.send(Goodbye())
        with pytest.raises(OutOfStepError, match="sent Note in place of Goodbye"):
            other.receive(Goodbye)
        assert other.next_is(Note)
        assert other.exchange(Goodbye()) == one.receive(Goodbye)


def test_a_message_of_another_version_is_named():
    with connected() as (one, other):
        one.send(create_model("Note", words=(int, 3))())
        with pytest.raises(PeerLostError, match=r"Note\.text.*same version"):
            other.receive(Note)


def test_a_peer_that_lives_but_says_nothing_is_given_up():
    terms = replace(TERMS, patience_s=0.05)
    with connected(terms) as (one, _), pytest.raises(PeerLostError, match=r"nothing for 0\.05 s"):
        one.receive(Note)


@pytest.mark.parametrize("token", ["yesterday's", ""])
def test_a_wrong_token_is_refused_and_does_not_take_the_peers_place(token):
    with listening() as (listener, accepted):
        with pytest.raises(PeerLostError, match="refused this side's token"):
            call(HOST, listener.port, replace(TERMS, token=token), 60)
        with call(HOST, listener.port, TERMS, 60) as one:
            one.send(Note(text="still here"))
            assert accepted.result().receive(Note).text == "still here"


def test_a_second_caller_does_not_disturb_the_first():
    with listening() as (listener, accepted), call(HOST, listener.port, TERMS, 60) as one:
        with pytest.raises(PeerLostError, match="cannot reach"):
            call(HOST, listener.port, TERMS, 0.1)
        one.send(Note(text="mine"))
        assert accepted.result().receive(Note).text == "mine"


def test_a_listener_without_the_token_is_not_trusted_and_does_not_learn_it():
    heard = []

    def pretend(incoming, context):
        heard.extend(context.invocation_metadata())
        yield Frame(body=dict(heard)["raiden-proof"])

    handler = grpc.stream_stream_rpc_method_handler(pretend, None, Frame.SerializeToString)
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})]
    )
    port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    with ExitStack() as stack:
        stack.callback(server.stop, 0)
        with pytest.raises(PeerLostError, match="does not know the token"):
            call(HOST, port, TERMS, 60)
    assert TERMS.token not in repr(heard) + repr(TERMS)


def test_a_listener_that_nobody_calls_gives_up():
    with (
        Listener(HOST, 0, TERMS) as listener,
        pytest.raises(PeerLostError, match="did not connect to port"),
    ):
        listener.accept(0.01)


def test_two_listeners_never_share_a_port():
    with listening() as (listener, _), pytest.raises(PortTakenError, match="already in use"):
        Listener(HOST, listener.port, TERMS)


@pytest.mark.parametrize(
    ("host", "server_name"), [(HOST, "sender.test"), (HOST, None), ("localhost", None)]
)
def test_tls_carries_messages(tmp_path, host, server_name):
    tls = make_tls(tmp_path, server_name or host).model_copy(update={"server_name": server_name})
    with connected(replace(TERMS, tls=tls), host) as (one, other):
        assert one.host == other.host == HOST
        one.send(Note(text="private"))
        assert other.receive(Note).text == "private"


@pytest.mark.parametrize("flaw", ["another signer", "another name", "no TLS"])
def test_tls_refuses_a_listener_with(flaw, tmp_path):
    tls = make_tls(tmp_path)
    served, trusted = {
        "another signer": (tls, make_tls(tmp_path / "other")),
        "another name": (tls, tls.model_copy(update={"server_name": "other.test"})),
        "no TLS": (None, tls),
    }[flaw]
    with (
        listening(replace(TERMS, tls=served)) as (listener, _),
        pytest.raises(PeerLostError, match="TLS with the other"),
    ):
        call(HOST, listener.port, replace(TERMS, tls=trusted), 20)


def test_bad_tls_files_are_named(tmp_path):
    tls = make_tls(tmp_path)
    for key_file, cause in (
        (tmp_path / "absent", "cannot read the TLS file"),
        (__file__, "not in PEM format"),
        (make_tls(tmp_path / "other").key_file, "is the key of"),
    ):
        broken = tls.model_copy(update={"key_file": str(key_file)})
        with pytest.raises(UsageError, match=cause):
            Listener(HOST, 0, replace(TERMS, tls=broken))
