"""Where a KV cache lives: one interface over NumPy, JAX and PyTorch."""

import functools
from importlib.util import find_spec

from raiden_perf.devices.base import Device
from raiden_perf.devices.cache import BlockSet, Cache, HostCache
from raiden_perf.errors import UsageError, suggest

__all__ = ["DEVICES", "BlockSet", "Cache", "Device", "HostCache", "check_device", "open_device"]

DEVICES = {
    "numpy": ("cpu",),
    "jax": ("cpu", "tpu", "gpu"),
    "torch": ("cpu", "cuda", "xla", "tpu"),
}
_PLUGINS = {
    ("torch", "xla"): ("torch_xla", "install it beside the torch of the same version"),
    ("torch", "tpu"): ("torch_tpu", "see https://github.com/google-pytorch/torch_tpu"),
}


def check_device(framework: str, name: str) -> None:
    """Refuse an unknown device, or one whose packages are absent, without loading any."""
    if framework not in DEVICES:
        raise UsageError(f"unknown framework '{framework}'; {suggest(framework, DEVICES)}")
    if name not in DEVICES[framework]:
        raise UsageError(f"{framework} has no device '{name}'; {suggest(name, DEVICES[framework])}")
    if find_spec(framework) is None:
        raise UsageError(f"{framework} is not installed; run `pip install {framework}`")
    package, advice = _PLUGINS.get((framework, name), (framework, ""))
    if find_spec(package) is None:
        raise UsageError(f"the device {name} needs {package}, which is not installed; {advice}")


@functools.cache
def open_device(framework: str, name: str = "cpu") -> Device:
    """The device, for the life of the process. An absent one is an error, never the CPU."""
    check_device(framework, name)
    if framework == "jax":
        from raiden_perf.devices.jax_device import JaxDevice

        return JaxDevice(name)
    if framework == "numpy":
        from raiden_perf.devices.numpy_device import NumpyDevice

        return NumpyDevice()
    if name == "xla":
        from raiden_perf.devices.torch_xla_device import TorchXlaDevice

        return TorchXlaDevice()
    from raiden_perf.devices.torch_device import TORCH_DEVICES

    return TORCH_DEVICES[name]()
