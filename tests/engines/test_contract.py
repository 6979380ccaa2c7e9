"""What every engine must do. tpu_sync runs on the stand-in."""

import json
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase, open_dma
from raiden_perf.engines import shuffled_blocks
from raiden_perf.errors import RunError
from raiden_perf.testing.engines import EngineContract
from tests.support.benchmarks import open_read
from tests.support.devices import device_named, dtypes_of

GEOMETRY = {"shape": (4, 2, 8, 16), "num_layers": 3}
MANAGERS = [
    *(f"native/{name}" for name in ("numpy", "jax", "jax-staged", "torch", "torch-staged")),
    pytest.param("native/torch-xla", marks=pytest.mark.xla),
    *(f"tpu_sync/{name}" for name in ("jax", "jax-staged", "torch", "torch-staged")),
]
BASELINES = [
    "pinned/jax",
    "pinned/jax-staged",
    *(f"standard/{name}" for name in ("numpy", "jax", "torch", "torch-staged")),
    pytest.param("standard/torch-xla", marks=pytest.mark.xla),
]
every_copier = pytest.mark.parametrize("subject", MANAGERS + BASELINES, indirect=True)
every_manager = pytest.mark.parametrize("subject", MANAGERS, indirect=True)


@pytest.fixture
def subject(request, install_tpu_sync):
    engine, device_name = request.param.split("/")
    if engine == "tpu_sync":
        install_tpu_sync()
    return SimpleNamespace(engine=engine, device=device_named(device_name))


class TestNative(EngineContract):
    engine = "native"


class TestTpuSync(EngineContract):
    engine = "tpu_sync"
    framework = "torch"

    @pytest.fixture(autouse=True)
    def _stand_in(self, install_tpu_sync):
        install_tpu_sync()


def dma_of(subject, sets=1, **fields):
    case = DmaCase(framework=subject.device.framework, **GEOMETRY, **fields)
    return open_dma(subject.engine, case, subject.device, sets, timeout_s=60)


@contextmanager
def pair_of(subject, timeout_s=60, sets=1, dtype="bf16"):
    device = subject.device
    case = D2dReadCase(
        framework=device.framework, engine=subject.engine, dtype=dtype, parallelism=2, **GEOMETRY
    )
    source, destination = (device.allocate(case.shape, dtype, 3, sets) for _ in range(2))
    with ExitStack() as stack:
        sender = stack.enter_context(open_read(case, source, "sender", timeout_s))
        receiver = stack.enter_context(open_read(case, destination, "receiver", timeout_s))
        yield SimpleNamespace(
            source=source, destination=destination, sender=sender, receiver=receiver
        )


def start(pair, name, uuid, register=True):
    blocks = pair.source.block_set(0).ids
    if register:
        assert pair.sender.register_read(name, uuid, blocks) is True
    pair.receiver.start_read(name, uuid, pair.sender.endpoints, blocks, blocks)


def first_stats(transfer):
    deadline = time.monotonic() + 60
    while not any(stats := transfer.poll_stats()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return stats


@every_copier
def test_a_round_trip_restores_every_bit_in_every_dtype(subject):
    for dtype in dtypes_of(subject.device):
        with dma_of(subject, dtype=dtype) as dma:
            for seed in (1, 2):
                dma.device_set(0).fill(seed)
                dma.d2h(0)
                # Twice: had either direction only aliased, poison would have reached the host.
                for _ in range(2):
                    dma.device_set(0).poison()
                    dma.h2d(0)
                    assert dma.device_set(0).verify(seed) is None, dtype
            assert json.loads(json.dumps(dma.details)) == dma.details


@every_copier
def test_a_copy_touches_only_its_own_set(subject):
    with dma_of(subject, sets=3) as dma:
        for index in range(3):
            dma.device_set(index).fill(index)
            dma.d2h(index)
            dma.device_set(index).poison()
        dma.h2d(1)
        assert [dma.device_set(i).verify(i) is None for i in range(3)] == [False, True, False]


@every_manager
def test_scattered_blocks_land_where_they_were_sent(subject):
    with dma_of(subject, sets=2, scatter=True) as dma:
        dma.device_set(1).fill(1)
        dma.d2h(1)
        dma.device_set(1).poison()
        dma.h2d(1)
        assert dma.device_set(1).verify(1, dma.d2h_order, dma.h2d_order) is None
        assert dma.device_set(1).verify(1) is not None


@every_manager
def test_a_read_brings_every_bit_in_every_dtype(subject):
    for dtype in dtypes_of(subject.device):
        with pair_of(subject, dtype=dtype) as pair:
            pair.source.block_set(0).fill(1)
            start(pair, "read", 1)
            hops = pair.receiver.wait("read")
            pair.source.block_set(0).poison()
            assert pair.destination.block_set(0).verify(1) is None, dtype
            assert set(hops) == ({"d2h", "wire", "h2d"} if subject.engine == "native" else set())


@every_manager
def test_each_round_reads_fresh_bytes_into_the_blocks_named(subject):
    order = shuffled_blocks(4, seed=1)
    with pair_of(subject, sets=2) as pair:
        for number in range(1, 4):
            source, destination = pair.source.block_set(1), pair.destination.block_set(number % 2)
            source.fill(number)
            destination.poison()
            name, remote = f"round-{number}", source.ids[order]
            pair.sender.register_read(name, number, remote)
            pair.receiver.start_read(name, number, pair.sender.endpoints, remote, destination.ids)
            pair.receiver.wait(name)
            pair.sender.wait(name)
            assert destination.verify(number, order, None) is None
        assert json.loads(json.dumps(pair.receiver.details)) == pair.receiver.details


@every_manager
def test_polling_gives_each_outcome_once(subject):
    with pair_of(subject) as pair:
        start(pair, "read", 1)
        assert first_stats(pair.receiver) == ([], ["read"], [])
        assert first_stats(pair.sender) == (["read"], [], [])
        assert pair.receiver.poll_stats() == pair.sender.poll_stats() == ([], [], [])


@every_manager
def test_waiting_for_one_read_does_not_lose_another(subject):
    with pair_of(subject) as pair:
        for uuid, name in enumerate(("first", "second"), start=1):
            start(pair, name, uuid)
            pair.receiver.wait(name)
        pair.sender.wait("second")
        assert first_stats(pair.sender) == (["first"], [], [])


@every_manager
def test_an_empty_registration_has_nothing_to_send(subject):
    with pair_of(subject) as pair:
        assert pair.sender.register_read("read", 1, np.array([], np.uint32)) is False


@every_manager
def test_a_registration_serves_one_read(subject):
    with pair_of(subject) as pair:
        start(pair, "read", 1)
        pair.receiver.wait("read")
        pair.sender.wait("read")
        start(pair, "again", 1, register=False)
        assert first_stats(pair.receiver) == ([], [], ["again"])


@every_manager
def test_a_sender_that_is_gone_fails_the_read_and_is_named(subject):
    with pair_of(subject, timeout_s=0.2) as pair:
        endpoints, blocks = pair.sender.endpoints, pair.source.block_set(0).ids
        pair.sender.close()
        pair.receiver.start_read("read", 1, endpoints, blocks, blocks)
        with pytest.raises(RunError, match=endpoints[0].address):
            pair.receiver.wait("read")


def test_the_scattered_order_never_changes():
    assert shuffled_blocks(8, seed=1).tolist() == [7, 2, 1, 6, 0, 4, 3, 5]
