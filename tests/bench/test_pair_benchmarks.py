"""h2h and d2d-read with both sides in this process, over real sockets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from raiden_perf import _native
from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.side import run_together
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.coordination.caller import call
from raiden_perf.coordination.group import greet, terms_of
from raiden_perf.coordination.listener import Listener
from raiden_perf.devices import open_device
from raiden_perf.engines.native import NativeDma, NativePush, NativeRead
from raiden_perf.engines.numpy_copies import NumpyCopies
from raiden_perf.errors import UsageError
from raiden_perf.model import geometry
from raiden_perf.testing.engines import run_case
from raiden_perf.timing import transfers
from raiden_perf.timing.context import Context
from tests.support.jobs import QUICK, TOKEN, make_job

H2H = H2hCase(num_layers=3, num_blocks=5, block_size=4099, sampling=QUICK)
READ = D2dReadCase(num_layers=3, shape=(5, 4, 2, 33), sampling=QUICK)
both_benchmarks = pytest.mark.parametrize("case", [H2H, READ], ids=lambda case: case.benchmark)


def run_sides(sender_cases, receiver_cases=None, receiver_role="receiver", **settings):
    """The futures of both sides' results."""
    sender = make_job("sender", sender_cases, 0, **settings)
    receiver = make_job(receiver_role, receiver_cases or sender_cases, 0, **settings)
    devices = [open_device(case.framework or "numpy", "cpu") for case in sender_cases]

    def run(job, connect):
        with connect() as peer:
            pair = greet([peer], job, job.cases, TOKEN, describe_environment()).pair
            work = zip(job.cases, devices, strict=True)
            return [
                run_together(case, Context(job.member, device, job.settings, pair))[0]
                for case, device in work
            ]

    with ExitStack() as stack:
        listener = stack.enter_context(Listener("127.0.0.1", 0, terms_of(sender, TOKEN)))
        threads, terms = stack.enter_context(ThreadPoolExecutor()), terms_of(receiver, TOKEN)
        return (
            threads.submit(run, sender, lambda: listener.accept(60)),
            threads.submit(run, receiver, lambda: call("127.0.0.1", listener.port, terms, 60)),
        )


def results_of(*cases, **settings):
    sender, receiver = (side.result() for side in run_sides(cases, **settings))
    assert [(r.status, r.reason, r.value) for r in sender] == [
        (r.status, r.reason, r.value) for r in receiver
    ], "both sides share the verdict"
    return receiver


def sabotage(monkeypatch, role, spoil):
    """From iteration 2 on, `spoil(side, iteration, prepare)` replaces one side's preparation."""
    prepare = transfers.TransferSide._prepare

    def spoiled(self, iteration):
        if self.pair.role == role and iteration.number >= 2:
            spoil(self, iteration, lambda: prepare(self, iteration))
        else:
            prepare(self, iteration)

    monkeypatch.setattr(transfers.TransferSide, "_prepare", spoiled)


@both_benchmarks
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"scatter": True, "parallelism": 3},
        {"scatter": True, "cache_mode": "rotate", "rotating_buffer_size": 3},
        {"cache_mode": "flush"},
    ],
    ids=["plain", "scatter", "rotate", "flush"],
)
def test_a_transfer_is_measured_verified_and_labelled(case, changes):
    case = case.model_copy(update=changes)
    (result,) = results_of(case)
    assert (result.status, result.verified, result.slot) == ("ok", True, case.slots()[0])
    assert (result.platform, result.link) == ("cpu", "loopback")
    assert len(result.samples_ns) == 3
    assert result.value == pytest.approx(case.payload_bytes / sorted(result.samples_ns)[1] * 1e9)
    assert result.details["congestion_control"]


def test_the_receiver_counts_every_byte_that_h2h_claims():
    (result,) = results_of(H2H)
    assert sum(result.details["link_bytes"]) == result.payload_bytes == 3 * 5 * 4099


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_read_moves_a_frameworks_tensors_and_reports_each_hop(framework):
    dtypes = ("bf16", "fp32", "int32", "fp8")
    changes = [{"framework": framework, "dtype": dtype, "scatter": True} for dtype in dtypes]
    for result in results_of(*(READ.model_copy(update=change) for change in changes)):
        assert (result.status, result.framework) == ("ok", framework)
        assert set(result.hop_busy_ns) == {"d2h", "wire", "h2d"}


@both_benchmarks
def test_a_pool_cannot_call_loopback_anything_else(case):
    (result,) = results_of(case, link="200g", data_interfaces=("127.0.0.2", "127.0.0.3"))
    assert (result.status, result.link) == ("ok", "loopback-x2")
    assert [link["sender"]["address"] for link in result.details["links"]] == [
        "127.0.0.2",
        "127.0.0.3",
    ]


def flip_a_bit(side, iteration, prepare):
    prepare()
    side.cache.memory.layer(1)[3, 17] ^= 4


def swap_blocks(side, iteration, prepare):
    prepare()
    layer = side.cache.memory.layer(2)
    layer[[1, 4]] = layer[[4, 1]]


def swap_layers(side, iteration, prepare):
    prepare()
    one, other = (side.cache.memory.layer(index) for index in (1, 2))
    one[:], other[:] = other.copy(), one.copy()


def keep_the_last_round(side, iteration, prepare):
    pass


@both_benchmarks
@pytest.mark.parametrize(
    ("spoil", "place"),
    [
        (flip_a_bit, "layer 1, block 3, byte 17"),
        (swap_blocks, "layer 2, block 1"),
        (swap_layers, "layer 1, block 0"),
        (keep_the_last_round, "layer 0, block 0"),
    ],
)
def test_damage_in_any_iterationis_corrupt_on_both_sides(case, spoil, place, monkeypatch):
    sabotage(monkeypatch, "sender", spoil)
    (result,) = results_of(case)
    assert (result.status, result.value, result.verified) == ("corrupt", None, False)
    assert result.reason.startswith("iteration 2")
    assert place in result.reason


@both_benchmarks
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_case_that_fails_on_one_side_fails_on_both_and_the_next_one_runs(case, role, monkeypatch):
    def fail_the_first_case(side, iteration, prepare):
        if side.case.scatter:
            raise MemoryError("no room")
        prepare()

    sabotage(monkeypatch, role, fail_the_first_case)
    failed, following = results_of(case.model_copy(update={"scatter": True}), case)
    assert (failed.status, failed.reason) == ("failed", f"on the {role}: MemoryError: no room")
    assert following.status == "ok"


def test_a_case_too_large_or_without_its_engine_fails_alone():
    huge = H2H.model_copy(update={"block_size": 2**40})
    absent = READ.model_copy(update={"framework": "jax", "engine": "tpu_sync"})
    too_large, no_engine, fine = results_of(huge, absent, H2H)
    assert (too_large.status, no_engine.status, fine.status) == ("failed", "failed", "ok")
    assert "GiB of memory for both sides" in too_large.reason
    assert "github.com/google/tpu-sync" in no_engine.reason


@pytest.mark.parametrize(
    ("receiver", "cause"),
    [
        ({"receiver_cases": [READ.model_copy(update={"num_layers": 4})]}, "its num_layers is [34]"),
        ({"receiver_cases": [READ.model_copy(update={"dtype": "int32"})]}, "its dtype is"),
        ({"receiver_cases": [H2H]}, "its benchmark is"),
        ({"receiver_cases": [READ, READ]}, "it has [12] cases"),
        ({"receiver_role": "sender"}, "both sides have the role sender"),
    ],
)
def test_sides_that_disagree_both_stop_at_the_handshake(receiver, cause):
    for side in run_sides([READ], **receiver):
        with pytest.raises(UsageError, match=cause):
            side.result()


def test_the_limits_of_cases_are_the_engines():
    assert geometry.MAX_BLOCKS == _native.MAX_BLOCKS
    assert _native.BlockCache.allocate(geometry.MAX_LAYERS, 1, 1).num_layers == geometry.MAX_LAYERS


def test_an_engine_that_refuses_the_device_is_unsupported_and_the_next_case_runs(monkeypatch):
    device = open_device("numpy", "cpu")
    monkeypatch.setattr(device, "name", "xla")
    monkeypatch.setitem(globals(), "open_device", lambda *_: device)
    refused, following = results_of(
        READ.model_copy(update={"engine": "tpu_sync", "framework": "torch"}), H2H
    )
    assert (refused.status, following.status) == ("unsupported", "ok")
    assert "refuses torch_xla's tensors" in refused.reason


@both_benchmarks
def test_corruption_outlasts_an_exception_that_follows_it(case, monkeypatch):
    sabotage(monkeypatch, "sender", flip_a_bit)
    for kind in (NativePush, NativeRead):
        monkeypatch.setattr(kind, "__exit__", lambda self, *_: (self.close(), 1 / 0))
    (result,) = results_of(case)
    assert (result.status, "layer 1, block 3" in result.reason) == ("corrupt", True)


def test_one_engines_corruption_outlasts_anothers_exception(monkeypatch):
    calls = []

    def fails_later(self, buffer_set):
        calls.append(copy(self, buffer_set))
        assert len(calls) < 3

    copy = NumpyCopies.h2d
    monkeypatch.setattr(NativeDma, "d2h", lambda self, buffer_set: None)
    monkeypatch.setattr(NumpyCopies, "h2d", fails_later)
    results = run_case(DmaCase(shape=(2, 8), num_layers=1, sampling=QUICK))
    assert [result.status for result in results] == ["corrupt"] + 5 * ["failed"]
