"""What only another process can show: death, freezing, signals, leaks and the end of Python."""

import os
import signal

import pytest

from raiden_perf import _native
from raiden_perf._native import TransferError
from tests.native.support import poisoned, python_process

GEOMETRY = (2, 16, 2**20)
PEER = f"""
cache = n.BlockCache.allocate{GEOMETRY}
server, manager = n.BlockServer(cache), n.KVCacheManager(cache, listen=[n.Listen()])
server.arm(push=True, pull=True)
for uuid in range(2):
    manager.register_read(str(uuid), uuid, range(16))
print(*server.endpoints, *manager.endpoints)
sys.stdin.read()
"""


def transfer_of(kind, server, manager, timeout_s):
    cache, options = poisoned(*GEOMETRY), _native.TransportOptions(timeout_s=timeout_s)
    if kind != "read":
        return getattr(_native.BlockClient(cache, [_native.Link(server)], 2, options), kind)
    reader = _native.KVCacheManager(cache, parallelism=2, options=options)

    def read():
        reader.start_read("r", 1, [_native.Link(manager)], range(16), range(16))
        reader.wait("r")

    return read


@pytest.mark.parametrize("kind", ["push", "pull", "read"])
@pytest.mark.parametrize(
    ("blow", "timeout_s", "cause"),
    [
        (signal.SIGKILL, 3600, "connect"),
        pytest.param(signal.SIGSTOP, 2, "timed out after 2 s", marks=pytest.mark.full),
    ],
)
def test_a_dead_or_frozen_peer_ends_the_transfer_and_is_named(kind, blow, timeout_s, cause):
    with python_process(PEER) as peer:
        transfer = transfer_of(kind, *peer.stdout.readline().split(), timeout_s)
        peer.send_signal(blow)
        os.waitid(os.P_PID, peer.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        with pytest.raises(TransferError, match=rf"127\.0\.0\.1:\d+: .*{cause}"):
            transfer()


# Each wait would last an hour. The timer's handler is the one that Ctrl-C has.
INTERRUPTED = """
import signal, socket, threading
from tests.native import support as wire
signal.signal(signal.SIGALRM, signal.default_int_handler)
geometry, patient = (1, 32, 2**20), n.TransportOptions(timeout_s=3600)
cache, release, kept = n.BlockCache.allocate(*geometry), threading.Event(), []

def mute(greetings=0):
    listening = socket.create_server(("127.0.0.1", 0))
    def greet():
        for _ in range(greetings):
            kept.append(peer := wire.RawPeer(listening.accept()[0]))
            peer.greet_client(geometry)
    kept.append(listening)
    threading.Thread(target=greet).start()
    return [n.Link(f"127.0.0.1:{listening.getsockname()[1]}")]

hang = lambda *_: release.wait()
device = n.DeviceCache(*geometry, hang, hang)
manager = n.KVCacheManager(device, host_blocks=1, listen=[n.Listen()], options=patient)
manager.register_read("registered", 1, [0])
manager.start_read("started", 1, mute(), [0], [0])
server = n.BlockServer(cache, options=patient)
server.arm(pull=True)
stalled = wire.RawPeer.connect(server.endpoints[0])
stalled.greet_server(geometry)
stalled.send(wire.frame(wire.PULL, wire.stripe(range(32), 32)))
stalled.receive()
waits = {
    "connect": lambda: n.BlockClient(cache, mute(), 1, patient),
    "push": n.BlockClient(cache, mute(2), 2, patient).push,
    "pull": n.BlockClient(cache, mute(2), 2, patient).pull,
    "arm": server.arm,
    "future": manager.d2h([0], [0]).wait,
    "registered": lambda: manager.wait("registered"),
    "started": lambda: manager.wait("started"),
}
for name, wait in waits.items():
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        wait()
    except KeyboardInterrupt:
        print(name)
release.set()
"""


def test_ctrl_c_interrupts_every_wait():
    with python_process(INTERRUPTED) as process:
        output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    assert output.split() == ["connect", "push", "pull", "arm", "future", "registered", "started"]


def test_a_push_falls_back_to_copying_when_it_cannot_have_a_pipe():
    code = """
import resource
source, destination = (n.BlockCache.allocate(1, 4, 2**20) for _ in range(2))
n.fill_pattern(source, 1)
server = n.BlockServer(destination)
server.arm(push=True)
client = n.BlockClient(source, [n.Link(server.endpoints[0])])
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
print(client.push().send_path, n.verify_pattern(destination, 1))
"""
    with python_process(code) as process:
        assert process.communicate(timeout=120) == ("sendmsg None\n", "")


def test_python_may_end_while_the_engine_is_calling_into_it():
    code = """
import threading
busy = threading.Event()
device = n.DeviceCache(1000, 1, 8, *[lambda *_: busy.set()] * 2)
manager = n.KVCacheManager(device, host_blocks=1)
for _ in range(1000):
    manager.d2h([0], [0])
busy.wait()
"""
    with python_process(code) as process:
        assert process.communicate(timeout=120) == ("", "")
    assert process.returncode == 0


LEAKS = """
import psutil
from tests.support.waiting import wait_for
source, destination = (n.BlockCache.allocate(1, 4, 65536) for _ in range(2))
me, unpaced = psutil.Process(), n.TransportOptions(congestion_control="reno")

def session(transfers):
    with (n.BlockServer(source, options=unpaced) as server,
          n.KVCacheManager(source, listen=[n.Listen()], options=unpaced) as sender,
          n.KVCacheManager(destination, parallelism=2, host_blocks=4) as receiver):
        links = [n.Link(server.endpoints[0])]
        client = n.BlockClient(destination, links, 2, unpaced)
        server.arm(push=True, pull=True)
        for uuid in range(1, 1 + transfers // 4):
            client.push(), client.pull(), receiver.d2h([0], [0]).wait()
            sender.register_read("r", uuid, range(4))
            receiver.start_read("r", uuid, [n.Link(sender.endpoints[0])], range(4), range(4))
            receiver.wait("r"), sender.wait("r")
        server.arm()
        try:
            client.push()
        except n.TransferError:
            return me.memory_info().rss

session(4)
before = me.num_fds(), me.num_threads()
resident = max(session(40) for _ in range(10))
sizes = [session(transfers) for transfers in [10_000] + [4] * 100]
wait_for(lambda: (me.num_fds(), me.num_threads()) == before, "descriptors and threads to go", 30)
print(max(sizes) - resident)
"""


@pytest.mark.full
def test_ten_thousand_transfers_leak_no_descriptors_threads_or_memory(monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    with python_process(LEAKS) as process:
        output, errors = process.communicate(timeout=500)
    assert errors == ""
    assert int(output) < 2**19
