"""Finding devices, naming them, and holding a TPU."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from raiden_perf import devices
from raiden_perf.devices import check_device, host, open_device, tpu_lock
from raiden_perf.devices.base import accelerator_class
from raiden_perf.errors import RunError, UsageError
from tests.support.devices import device_named


@pytest.fixture(autouse=True)
def lock_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tpu_lock, "LOCK_FILE", tmp_path / "tpu.lock")
    return tmp_path / "tpu.lock"


def is_free(lock_file):
    try:
        os.close(tpu_lock.hold_tpu(lock_file, wait_s=0))
    except RunError:
        return False
    return True


@pytest.mark.parametrize(
    ("framework", "name", "message"),
    [
        ("jax", "tpu", "jax finds no tpu device on this host"),
        ("jax", "gpu", "jax finds no gpu device on this host"),
        ("torch", "cuda", "torch finds no cuda device on this host"),
        ("torch", "tpu", "needs torch_tpu, which is not installed"),
        ("torch", "gpu", "torch has no device 'gpu'"),
        ("numpy", "tpu", "numpy has no device 'tpu'"),
        ("jaxx", "cpu", "did you mean 'jax'"),
    ],
)
def test_an_absent_device_is_one_line_and_never_the_cpu(framework, name, message, lock_file):
    if name == "cuda" and pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this machine has CUDA")
    with pytest.raises(UsageError, match=message) as raised:
        open_device(framework, name)
    assert "\n" not in str(raised.value)
    assert is_free(lock_file)


def test_an_absent_framework_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install jax"):
        check_device("jax", "cpu")


def test_torch_xla_is_told_to_use_the_tpu_and_not_left_to_fall_back(monkeypatch, lock_file):
    device_named("torch")
    from raiden_perf.devices.torch_xla_device import TorchXlaDevice

    asked = []

    def no_tpu():
        asked.append((os.environ["PJRT_DEVICE"], is_free(lock_file)))
        raise RuntimeError("TPU initialization failed\nand a stack")

    monkeypatch.delenv("PJRT_DEVICE")
    monkeypatch.setitem(sys.modules, "torch_xla", SimpleNamespace(device=no_tpu))
    monkeypatch.setitem(
        sys.modules, "torch_xla.core.xla_model", SimpleNamespace(xla_device_kind=str)
    )
    with pytest.raises(UsageError, match=r"no xla \(TPU\) device.*initialization failed$"):
        TorchXlaDevice()
    assert asked == [("TPU", False)]


def test_cuda_is_described_and_synchronised_through_torchs_own_calls(monkeypatch):
    torch = pytest.importorskip("torch")
    from raiden_perf.devices.torch_device import TorchCudaDevice

    waits = []
    properties = SimpleNamespace(name="NVIDIA L4", L2_cache_size=48 * 2**20)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: waits.append("cuda"))
    device = TorchCudaDevice()
    device.synchronise()
    assert (device.platform, device.hardware) == ("gpu", "gpu-nvidia-l4-1")
    assert (device.cache_bytes, device.addressable, waits) == (48 * 2**20, False, ["cuda"])


@pytest.mark.xla
def test_torch_xla_refuses_a_cache_that_it_would_not_copy_exactly():
    with pytest.raises(UsageError, match="use bf16"):
        device_named("torch-xla").allocate((2, 8), "fp16", 1)


def test_one_process_at_a_time_holds_the_tpu_until_it_dies(lock_file):
    script = (
        "import sys, pathlib; from raiden_perf.devices.tpu_lock import hold_tpu;"
        "hold_tpu(pathlib.Path(sys.argv[1])); print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, lock_file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(RunError, match=f"process {holder.pid} holds this host's TPU"):
            tpu_lock.hold_tpu(lock_file, wait_s=0)
        holder.kill()
    assert is_free(lock_file)
    assert lock_file.stat().st_mode & 0o777 == 0o666


def test_processes_that_outlive_the_holder_are_waited_for(lock_file):
    lock = tpu_lock.hold_tpu(lock_file)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[lock]) as leftover:
        os.close(lock)
        tpu_lock.await_leftovers()
        assert not is_free(lock_file), "a live holder is for the preflight to name"
        lock_file.write_text(subprocess.check_output(["sh", "-c", "echo $$"], text=True))
        threading.Timer(0.1, leftover.stdin.close).start()
        tpu_lock.await_leftovers()
        assert is_free(lock_file)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("TPU v4", "tpu-v4"),
        ("TPU v5 lite", "tpu-v5e"),
        ("TPU v5e", "tpu-v5e"),
        ("TPU v5", "tpu-v5p"),
        ("TPU v6 lite", "tpu-v6e"),
        ("TPU7x", "tpu-v7x"),
        ("TPU v7", "tpu-v7x"),
    ],
)
def test_a_tpu_has_one_name_whichever_runtime_reports_it(kind, name):
    assert accelerator_class("tpu", kind) == name


def test_a_shared_cache_counts_once_and_instruction_caches_not_at_all(tmp_path):
    for cpu in range(4):
        caches = [(1, "Data", "32K", cpu), (1, "Instruction", "64K", cpu)]
        caches += [(3, "Unified", "16M", "0-1" if cpu < 2 else "2-3")]
        for index, values in enumerate(caches):
            folder = tmp_path / f"cpu{cpu}/cache/index{index}"
            folder.mkdir(parents=True)
            for name, value in zip(
                ("level", "type", "size", "shared_cpu_list"), values, strict=True
            ):
                (folder / name).write_text(f"{value}\n")

    def total(cpus):
        return sum(cache.size_bytes for cache in host.cpu_caches(cpus, tmp_path))

    assert total([0, 1]) == 2 * 32 * 2**10 + 16 * 2**20
    assert total([0, 1, 2, 3]) == 4 * 32 * 2**10 + 32 * 2**20
    assert total([9]) == 0
