import gc
import threading
import weakref

import numpy as np
import pytest

from raiden_perf import _native
from raiden_perf._native import DeviceCache, KVCacheManager, Listen, TransferError
from raiden_perf._native import TransportOptions as Options
from tests.native.support import SEED, filled, links, poisoned
from tests.support.waiting import wait_for

GEOMETRY = (3, 8, 4096)
ALL = range(8)


def on_device(cache, before=lambda: None):
    """The cache, reached only through Python. `before` runs ahead of each copy."""

    def d2h(layer, blocks, host):
        before()
        host[:] = cache.layer(layer)[blocks]

    def h2d(layer, blocks, host):
        before()
        cache.layer(layer)[blocks] = host

    return DeviceCache(cache.num_layers, cache.num_blocks, cache.block_bytes, d2h, h2d)


def sender_of(cache, **settings):
    return KVCacheManager(cache, listen=[Listen()], **settings)


def broken():
    raise RuntimeError("the device is on fire")


@pytest.mark.parametrize("place", [lambda cache: cache, on_device])
def test_runs_of_blocks_go_to_the_host_and_back(place):
    cache = filled(*GEOMETRY)
    with KVCacheManager(place(cache), host_blocks=6) as manager:
        manager.d2h([5, 0], [0, 4], [3, 2]).wait()
        assert _native.verify_pattern(manager.host, SEED, [5, 6, 7, 0, 1], [0, 1, 2, 4, 5]) is None
        _native.poison(cache)
        future = manager.h2d([2, 4], [3, 1])
        future.wait()
        assert future.is_ready()
        assert manager.copy_path == ("python" if place is on_device else "memcpy")
    assert _native.verify_pattern(cache, SEED, [7, 0], [3, 1], others_poisoned=True) is None


@pytest.mark.parametrize("place", [lambda cache: cache, on_device])
def test_a_read_arrives_and_reports_its_hops(place):
    cache, order = poisoned(*GEOMETRY), np.array([6, 1, 4])
    with sender_of(place(filled(*GEOMETRY))) as sender, KVCacheManager(place(cache)) as receiver:
        assert sender.register_read("r", 2**64 - 1, order)
        receiver.start_read("r", 2**64 - 1, links(sender), order, [0, 7, 2])
        received, sent = receiver.wait("r"), sender.wait("r")
    assert _native.verify_pattern(cache, SEED, order, [0, 7, 2], others_poisoned=True) is None
    assert received.payload_bytes == sent.payload_bytes == 3 * 3 * 4096
    for busy_ns in (received.d2h_busy_ns, received.wire_busy_ns, received.h2d_busy_ns):
        assert 0 < busy_ns < received.elapsed_ns


def test_a_read_stages_through_its_slots_alone():
    slots, cache = set(), poisoned(*GEOMETRY)

    def h2d(layer, blocks, host):
        slots.add((host.ctypes.data, host.nbytes))
        cache.layer(layer)[blocks] = host

    device = DeviceCache(*GEOMETRY, h2d, h2d)
    with (
        sender_of(filled(*GEOMETRY)) as sender,
        KVCacheManager(device, num_slots=3, slot_bytes=10_000) as receiver,
    ):
        sender.register_read("r", 1, ALL)
        receiver.start_read("r", 1, links(sender), ALL, ALL)
        receiver.wait("r")
        assert sum(size for _, size in slots) == receiver.staging_bytes_per_stream == 3 * 8192
    assert _native.verify_pattern(cache, SEED) is None


def test_each_outcome_is_given_once():
    with sender_of(filled(*GEOMETRY)) as sender, KVCacheManager(poisoned(*GEOMETRY)) as receiver:
        assert not sender.register_read("empty", 9, [])
        sender.register_read("good", 1, ALL)
        receiver.start_read("good", 1, links(sender), ALL, ALL)
        assert wait_for(lambda: sender.poll_stats()[0]) == ["good"]
        assert wait_for(lambda: receiver.poll_stats()[1]) == ["good"]
        receiver.start_read("again", 1, links(sender), ALL, ALL)
        assert wait_for(lambda: receiver.poll_stats()[2]) == ["again"]
        assert sender.poll_stats() == receiver.poll_stats() == ([], [], [])
        with pytest.raises(ValueError, match="outcome has been taken"):
            receiver.wait("good")


def test_a_read_of_other_blocks_fails_on_both_sides_and_the_next_one_works():
    with sender_of(filled(*GEOMETRY)) as sender, KVCacheManager(poisoned(*GEOMETRY)) as receiver:
        sender.register_read("r", 1, [0])
        receiver.start_read("r", 1, links(sender), [5], [0])
        for side in (sender, receiver):
            with pytest.raises(TransferError, match="block 5 is not armed"):
                side.wait("r")
        sender.register_read("r", 1, [5])
        receiver.start_read("r", 1, links(sender), [5], [0])
        assert receiver.wait("r").payload_bytes == 3 * 4096


def test_a_stranger_neither_reads_nor_spoils_a_registration():
    ours = Options(token="ours")
    with sender_of(filled(*GEOMETRY), options=ours) as sender:
        sender.register_read("r", 1, ALL)
        stranger = KVCacheManager(poisoned(*GEOMETRY), options=Options(token="theirs"))
        stranger.start_read("r", 1, links(sender), ALL, ALL)
        with pytest.raises(TransferError, match="wrong token"):
            stranger.wait("r")
        receiver = KVCacheManager(poisoned(*GEOMETRY), options=ours)
        receiver.start_read("r", 1, links(sender), ALL, ALL)
        assert sender.wait("r").payload_bytes == 3 * 8 * 4096


def test_a_registration_that_nobody_reads_fails():
    with sender_of(filled(*GEOMETRY), options=Options(timeout_s=0.05)) as sender:
        sender.register_read("r", 1, ALL)
        with pytest.raises(TransferError, match="no peer read the blocks"):
            sender.wait("r")


@pytest.mark.parametrize("hop", ["D2H", "H2D"])
def test_a_failed_device_copy_is_named_on_both_sides(hop):
    devices = [filled(*GEOMETRY), poisoned(*GEOMETRY)]
    devices[hop == "H2D"] = on_device(devices[0], broken)
    with sender_of(devices[0]) as sender, KVCacheManager(devices[1]) as receiver:
        sender.register_read("r", 1, ALL)
        receiver.start_read("r", 1, links(sender), ALL, ALL)
        for side in (sender, receiver):
            with pytest.raises(TransferError, match=f"{hop} of layer 0 failed: .* is on fire$"):
                side.wait("r")


def test_the_sender_hears_of_a_failed_copy_whichever_stream_met_it():
    geometry, blocks = (2, 64, 2**20), range(64)
    source = filled(*geometry)

    def h2d(layer, _blocks, _host):
        if layer == 1:
            broken()

    for _ in range(5):
        device = DeviceCache(*geometry, h2d, h2d)
        with sender_of(source) as sender, KVCacheManager(device, parallelism=2) as receiver:
            sender.register_read("r", 1, blocks)
            receiver.start_read("r", 1, links(sender), blocks, blocks)
            with pytest.raises(TransferError, match=r"is on fire$"):
                sender.wait("r")


def test_a_read_that_has_timed_out_begins_no_further_copy():
    release, calls = threading.Event(), []
    device = on_device(poisoned(*GEOMETRY), lambda: (calls.append(1), release.wait()))
    # Every layer has a slot, so the wire is done while the first copy hangs.
    slots = {"num_slots": 3, "slot_bytes": 8 * 4096}
    with (
        sender_of(filled(*GEOMETRY), **slots) as sender,
        KVCacheManager(device, options=Options(timeout_s=1), **slots) as receiver,
    ):
        sender.register_read("r", 1, ALL)
        receiver.start_read("r", 1, links(sender), ALL, ALL)
        with pytest.raises(TransferError, match="timed out"):
            receiver.wait("r")
        release.set()
    assert len(calls) <= 1


def test_a_device_copy_that_hangs_does_not_hang_its_waiter():
    release = threading.Event()
    with KVCacheManager(on_device(filled(*GEOMETRY), release.wait), host_blocks=8) as manager:
        future = manager.d2h(ALL, ALL)
        with pytest.raises(TransferError, match="timed out"):
            future.wait(0.01)
        assert not future.is_ready()
        release.set()
        future.wait()


def test_the_tensors_stay_alive_until_the_manager_is_closed():
    tensor = np.zeros((8, 16), np.uint8)
    alive = weakref.ref(tensor)
    manager = sender_of(_native.BlockCache([tensor], 8))
    del tensor
    gc.collect()
    assert alive() is not None
    manager.close()
    assert alive() is None
    with pytest.raises(TransferError, match="closed"):
        manager.register_read("r", 1, ALL)


def test_a_manager_may_be_dropped_from_its_own_callback():
    owners, go, cache = [], threading.Event(), filled(*GEOMETRY)
    device = on_device(cache, lambda: (go.wait(), owners.clear()))
    owners.append(KVCacheManager(device, host_blocks=8))
    host, future = owners[0].host, owners[0].d2h(ALL, ALL)
    go.set()
    future.wait()
    assert _native.verify_pattern(host, SEED) is None


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda m: m.d2h([7], [0], [2]), "source block 8 is outside"),
        (lambda m: m.h2d([0], [0], [1, 1]), "and 2 sizes"),
        (lambda m: m.d2h([1], [0], [2**24]), "beyond the limit"),
        (lambda m: [m.register_read("r", uuid, [0]) for uuid in (1, 2)], "request 'r' exists"),
        (lambda m: [m.register_read(name, 1, [0]) for name in "ab"], "uuid 1 is already"),
        (lambda m: m.register_read("r", 1, [8]), "block 8 is outside"),
        (lambda m: m.start_read("r", 1, [], [0], [0]), "at least one link"),
        (lambda m: KVCacheManager(m.host).d2h([0], [0]), "give it host_blocks"),
        (lambda m: KVCacheManager(m.host).register_read("r", 1, [0]), "does not listen"),
        (lambda m: KVCacheManager(m.host, num_slots=0), "num_slots must be from 1"),
    ],
)
def test_misuse_is_refused(misuse, complaint):
    manager = sender_of(filled(*GEOMETRY), host_blocks=8)
    with manager, pytest.raises(ValueError, match=complaint):
        misuse(manager)
