"""What the tpu_sync engine does about TPU Sync's names and quirks."""

import contextlib
import importlib.metadata
import os
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

from raiden_perf.bench.environment import describe_environment
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase, open_dma
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.devices import host
from raiden_perf.engines import Move, TransferSetup, load_engine
from raiden_perf.engines.manager import Endpoint
from raiden_perf.engines.tpu_sync import library
from raiden_perf.engines.tpu_sync.held_cache import manage
from raiden_perf.engines.tpu_sync.read import sound_hops
from raiden_perf.errors import RunError
from raiden_perf.model.cases import Sampling
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.testing.engines import run_case
from tests.support.benchmarks import open_read, run_here
from tests.support.devices import device_named
from tests.support.tpu_sync import VERSION, build_wheel

FIELDS = {"engine": "tpu_sync", "shape": (4, 2, 8, 16), "num_layers": 2}
BRIEF = Sampling(budget_s=1e-6, min_samples=3, warmups=1)


def measure_dma(framework="torch", **fields):
    case = DmaCase(framework=framework, sampling=BRIEF, baselines=False, **FIELDS, **fields)
    return run_here(case, device_named(framework), "sender")


def receiver(timeout_s):
    case = D2dReadCase(framework="jax", **FIELDS)
    cache = device_named("jax").allocate(case.shape, case.dtype, case.num_layers, sets=2)
    return cache, open_read(case, cache, "receiver", timeout_s)


def failure_of(results):
    [(status, reason)] = {(result.status, result.reason) for result in results}
    assert status == "failed"
    return reason


def push(settings=None, **fields):
    fields = {"num_layers": 2, "num_blocks": 7, "block_size": 4099, "sampling": BRIEF} | fields
    [result] = run_case(H2hCase(engine="tpu_sync", **fields), settings)
    return result


def read(framework="jax", **fields):
    [result] = run_case(D2dReadCase(framework=framework, sampling=BRIEF, **FIELDS | fields))
    return result


def test_when_it_is_absent_the_run_fails_and_says_how_to_get_it():
    load_engine("native").require(device_named("torch"))
    for results in (measure_dma(), [push()]):
        assert "jax or torch wheel from https://github.com/google/tpu-sync" in failure_of(results)


def test_a_wheel_for_the_other_framework_is_named_as_the_cause(install_tpu_sync):
    install_tpu_sync(frameworks=["jax"])
    assert "tpu_sync cannot start for torch: No module named" in failure_of(measure_dma())


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("package", ["tpu_sync", "tpu_raiden"])
def test_it_runs_under_either_name_and_its_version_is_recorded(
    install_tpu_sync, package, framework
):
    install_tpu_sync(package=package)
    results = measure_dma(framework, scatter=True, cache_mode="rotate", rotating_buffer_size=2)
    assert [(r.engine, r.status, r.verified) for r in results] == [("tpu_sync", "ok", True)] * 2
    assert (results[0].details["package"], results[0].details["version"]) == (package, VERSION)
    assert results[0].details["poll_resolution_ns"] > 0
    assert describe_environment()["versions"][f"tpu_sync_{framework}"] == VERSION


def test_a_source_tree_runs_without_a_version(install_tpu_sync):
    install_tpu_sync(version=None)
    assert [(r.status, r.details["version"]) for r in measure_dma()] == [("ok", None)] * 2


@pytest.fixture
def stand_in(install_tpu_sync, monkeypatch):
    install_tpu_sync()
    monkeypatch.setattr(library, "_GRACE_S", 0)
    return importlib.import_module("tpu_sync.stand_in.core")


def test_a_copy_that_never_ends_is_not_awaited_for_ever(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.Future, "_run", lambda self, work: None)
    case = DmaCase(framework="jax", **FIELDS)
    with (
        open_dma("tpu_sync", case, device_named("jax"), 1, timeout_s=0.02) as dma,
        pytest.raises(RunError, match=r"did not finish d2h in 0\.02 s"),
    ):
        dma.d2h(0)


def test_a_failed_copy_is_not_taken_for_a_finished_one(stand_in, monkeypatch):
    copy = stand_in.Pool.copy
    monkeypatch.setattr(
        stand_in.Pool, "copy", lambda self, hop, runs: copy(self, hop, runs) or 1 / (hop == "d2h")
    )
    with pytest.raises(RunError, match="h2d failed: division by zero"):
        measure_dma("jax")


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_manager_that_ignores_the_block_lists_is_corrupt(stand_in, monkeypatch, framework):
    copy = stand_in.Pool.copy

    def in_order(self, hop, runs):
        copy(self, hop, [(0, 0, 4)] if len({run[0] for run in runs}) == 4 else runs)

    monkeypatch.setattr(stand_in.Pool, "copy", in_order)
    assert [result.status for result in measure_dma(framework, scatter=True)] == ["corrupt"] * 2


def test_a_write_by_torch_would_leave_the_manager_behind_so_none_is_made(stand_in):
    case = DmaCase(framework="torch", **FIELDS)
    with open_dma("tpu_sync", case, device_named("torch-moving"), 1, timeout_s=60) as dma:
        layer = dma._cache.layers[1]
        address = layer.data_ptr()
        dma.device_set(0).poison()
        dma.device_set(0).fill(1)
        assert (layer.data_ptr(), dma.device_set(0).verify(1)) == (address, None)
        layer.copy_(layer.clone())
        dma.device_set(0).fill(2)
        assert dma.device_set(0).verify(2).layer == 1


def test_a_flipped_bit_in_a_refilled_cache_is_named_by_its_place_in_the_pattern(stand_in):
    case = DmaCase(framework="torch", **FIELDS)
    with open_dma("tpu_sync", case, device_named("torch-moving"), 1, timeout_s=60) as dma:
        dma.device_set(0).fill(1)
        dma.d2h(0)
        dma._manager.api._impl._pool.host[1][0].view("u1")[2, 77] ^= 16
        dma.h2d(0)
        found = dma.device_set(0).verify(1)
    assert (found.layer, found.block, found.byte, found.actual ^ found.expected) == (1, 2, 77, 16)


def test_a_manager_whose_copies_never_reach_torchs_tensors_fails(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.Pool, "copy", lambda *_: None)
    assert "is not in torch's tensor" in failure_of(measure_dma())


@pytest.mark.parametrize(
    ("wheel", "route"),
    [
        ({"frameworks": ["torch"]}, "push_registered_plan"),
        ({"frameworks": ["torch"], "host_module": True}, "push_registered_plan"),
        ({"frameworks": ["jax"]}, "h2h_write"),
    ],
)
@pytest.mark.full
def test_h2h_takes_the_route_that_the_wheel_has(install_tpu_sync, wheel, route):
    install_tpu_sync(**wheel)
    rotating = {"cache_mode": "rotate", "rotating_buffer_size": 3, "scatter": True}
    for result in (push(), push(parallelism=3, **rotating), push(parallelism=16, block_size=1)):
        assert (result.status, result.reason, result.verified) == ("ok", "", True)
        assert (result.details["route"], result.details["version"]) == (route, VERSION)
    has_host_module = "tpu_sync.frameworks.torch._tpu_raiden_host" in sys.modules
    assert has_host_module == ("host_module" in wheel)


@pytest.mark.parametrize(
    ("framework", "extension", "method"),
    [("torch", "HostExtension", "push_registered_plan"), ("jax", "JaxExtension", "h2h_write")],
)
def test_h2h_is_unsupported_by_a_wheel_without_its_route(
    install_tpu_sync, monkeypatch, framework, extension, method
):
    install_tpu_sync(frameworks=[framework])
    extensions = importlib.import_module("tpu_sync.stand_in.extensions")
    monkeypatch.delattr(getattr(extensions, extension), method)
    result = push()
    assert (result.status, result.reason.endswith(f"has no {method}")) == ("unsupported", True)


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("fault", ["swapped", "stale", "flipped"])
def test_a_damaged_push_is_corrupt(install_tpu_sync, monkeypatch, framework, fault):
    install_tpu_sync(frameworks=[framework])
    pool = importlib.import_module("tpu_sync.stand_in.core").Pool
    send, first = pool.push, []

    def damaged(self, *arguments):
        blocks = self.host[1][0]
        first.append(blocks[4].copy())
        if fault == "swapped":
            for (layer,) in self.host:
                layer[[3, 4]] = layer[[4, 3]]
        else:
            blocks[4] = first[0] if fault == "stale" else blocks[4] ^ (np.arange(4099) == 9)
        return send(self, *arguments)

    monkeypatch.setattr(pool, "push", damaged)
    assert push(parallelism=3).status == "corrupt"


def test_a_push_that_never_ends_is_not_awaited_for_ever(stand_in, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(stand_in.Pool, "push", lambda *_: released.wait())
    settings, blocks = WorkerSettings(peer_timeout_s=0.02), np.zeros(1, np.uint32)
    setup = TransferSetup("sender", None, 1, 1, 8, 1, None, (), settings=settings)
    sender = load_engine("tpu_sync").open_push(setup)
    sender.connect(b"here")
    with sender, pytest.raises(RunError, match=r"did not finish a push to here in 0\.02 s"):
        sender.run(Move(0, 1, 0, blocks, blocks))
    released.set()


@pytest.mark.parametrize(
    "settings", [{"devices": {"torch": "cuda"}}, {"interpreters": {"jax": "/opt/jax/bin/python"}}]
)
def test_h2h_is_unsupported_in_a_pool_that_has_no_cause_to_install_it(settings):
    assert push(WorkerSettings(**settings)).status == "unsupported"


def test_a_jax_read_has_its_own_hop_times_and_leaves_no_variable_set(stand_in):
    result = read(num_layers=4)
    assert result.hop_busy_ns.keys() == {"wire", "h2d"}
    assert 0 < result.hop_busy_ns["wire"] < max(result.samples_ns)
    assert "ENABLE_RAIDEN_METRICS" not in os.environ


def test_a_paced_wire_takes_its_time_in_the_read_and_in_its_hop(install_tpu_sync):
    install_tpu_sync(bytes_per_s={"wire": 2048 * 25})
    result = read(num_layers=4)
    assert min(result.samples_ns) >= 4 / 25 * 1e9
    assert result.hop_busy_ns["wire"] > result.hop_busy_ns["h2d"]


def test_a_read_has_no_hop_times_where_they_would_be_unsound_or_absent(stand_in, monkeypatch):
    results = [read(num_layers=1, parallelism=2), read("torch")]
    monkeypatch.setenv("ENABLE_RAIDEN_METRICS", "false")
    assert [(r.status, r.hop_busy_ns) for r in (*results, read())] == [("ok", {})] * 3


@pytest.mark.parametrize(
    ("spans_us", "hops"),
    [
        ((100, 700, 830), {"wire": 700_000, "h2d": 30_000}),
        # The last copy ended before the last push was counted, so that mark was never made.
        ((100, -1_787_000_000_000_000, 830), {}),
        ((-5, 700, 830), {}),
        ((100, 700, 790), {}),
        ((100, 0, 830), {}),
        ((), {}),
    ],
)
def test_only_marks_that_are_in_order_give_hop_times(spans_us, hops):
    names = ("connection_setup_us", "network_transit_us", "e2e_duration_us")
    overlapping = {"staging_queue_us": -700, "h2d_copy_us": 730}
    assert sound_hops(dict(zip(names, spans_us, strict=False)) | overlapping) == hops


def test_on_a_gpu_it_is_unsupported_though_it_is_absent():
    device = device_named("torch-staged")
    device.platform = "gpu"
    case = DmaCase(framework="torch", sampling=BRIEF, **FIELDS)
    statuses = {result.engine: result.status for result in run_here(case, device, "sender")}
    assert (statuses["tpu_sync"], statuses["standard"]) == ("unsupported", "ok")


@pytest.mark.parametrize(
    ("limit", "exempt"), [(4095, False), (4096, False), (-1, False), (0, True)]
)
def test_on_a_tpu_its_pool_must_be_within_the_limit_on_locked_memory(
    stand_in, monkeypatch, limit, exempt
):
    device = device_named("jax-staged")
    cache = device.allocate(FIELDS["shape"], "bf16", 2)
    cache.platform = "tpu"
    monkeypatch.setattr(host.resource, "getrlimit", lambda kind: (limit, limit))
    status = f"CapPrm:\t000001ffffffffff\nCapEff:\t00000000a804{'6' if exempt else '2'}5fb"
    monkeypatch.setattr(host, "read_setting", lambda path: status)
    refusal = pytest.raises(RunError, match=r"ulimit -l unlimited.*IPC_LOCK")
    with refusal if limit == 4095 else contextlib.nullcontext():
        manage("tpu_sync", "jax", cache, 60, host_blocks_to_allocate=4)[1].close()


def test_pip_installs_the_stand_in_as_a_namespace_package_with_tpu_syncs_requirements(tmp_path):
    wheel = build_wheel(tmp_path, "jax", "0.0.2", distribution="tpu_raiden")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run(
        [*install, "--ignore-requires-python", "-t", tmp_path / "site", wheel], check=True
    )
    [found] = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    assert (found.name, found.version) == ("tpu_raiden_jax", "0.0.2")
    assert found.metadata["Requires-Python"] == ">=3.12"
    assert {"jax==0.11.0", "libtpu==0.0.44", "absl-py"} <= set(found.requires)
    assert not list(tmp_path.glob("site/**/__init__.py"))


def test_a_silent_sender_fails_the_read(stand_in):
    cache, transfer = receiver(timeout_s=0.02)
    blocks = cache.block_set(0).ids
    with transfer, socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        transfer.start_read("read", 1, [Endpoint(address, (0,))], blocks, blocks)
        with pytest.raises(RunError, match=f"the read read with {address}"):
            transfer.wait("read")


def test_an_oversized_read_which_raises_nothing_still_fails(stand_in):
    cache, transfer = receiver(timeout_s=60)
    blocks = cache.block_set(0).ids.repeat(2)
    with transfer:
        transfer.start_read("read", 1, transfer.endpoints, blocks, blocks)
        with pytest.raises(RunError, match="failed the read"):
            transfer.wait("read")


@pytest.mark.xla
def test_on_torch_xla_it_is_unsupported_and_the_frameworks_copies_are_still_measured():
    case = DmaCase(framework="torch", sampling=BRIEF, **FIELDS)
    results = {
        result.engine: result for result in run_here(case, device_named("torch-xla"), "sender")
    }
    assert (results["tpu_sync"].status, results["standard"].status) == ("unsupported", "ok")
    assert "use the device tpu" in results["tpu_sync"].reason
