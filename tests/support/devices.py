"""The devices that the contract suites run on."""

import copy
from importlib.util import find_spec

import pytest

from raiden_perf.devices import open_device
from tests.support.needs import missing

DTYPES = ("bf16", "fp16", "fp32", "int32", "fp8")
XLA = pytest.param("torch-xla", marks=pytest.mark.xla)
#: `staged` hides the pointers, which leaves the path that an accelerator's memory takes.
#: `moving` does so too, and its tensors are written as torch_tpu's are.
EVERY_DEVICE = ("numpy", "jax", "jax-staged", "torch", "torch-staged", "torch-moving", XLA)


def device_named(name):
    framework, _, variant = name.partition("-")
    if variant == "xla":
        if find_spec("torch_xla") is None:
            pytest.skip("needs torch_xla's environment: run `make test-xla`")
        return open_device("torch", "xla")
    if find_spec(framework) is None:
        missing(framework)
    device = open_device(framework, "cpu")
    if variant == "moving":
        device = _moving_torch()
    if variant:
        device = copy.copy(device)
        device.addressable = False
    return device


def _moving_torch():
    from raiden_perf.devices.torch_device import TorchDevice, TorchTpuDevice
    from tests.support.tpu_sync_stand_in.moving_tensor import MovingTensor

    class MovingDevice(TorchDevice):
        cache_type = TorchTpuDevice.cache_type

        def _zeros(self, shape, dtype):
            return super()._zeros(shape, dtype).as_subclass(MovingTensor)

    return MovingDevice()


def dtypes_of(device):
    return [dtype for dtype in DTYPES if (device.name, dtype) != ("xla", "fp16")]
