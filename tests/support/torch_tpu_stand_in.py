"""Stands in for the package `torch_tpu`, which needs a TPU. Copy it to `torch_tpu.py` on the path.

As the real one, it gives a process the one chip of its LOCAL_RANK, its tensors move when they are
written, and its first use waits until every process of the slice listens at its address.
It changes torch for good, so only a test's own processes may import it.
"""

import contextlib
import functools
import os
import socket
import time
from types import ModuleType, SimpleNamespace

import torch
from tpu_sync.stand_in.moving_tensor import MovingTensor

_to, _zeros = torch.Tensor.to, torch.zeros


@functools.cache
def _join_slice():
    count, rank = int(os.environ.get("WORLD_SIZE", "1")), int(os.environ.get("LOCAL_RANK", "0"))
    if count == 1:
        return None
    addresses = os.environ["TORCH_TPU_SLICEBUILDER_ADDRESSES"].split(",")
    ports = [int(address.removeprefix("localhost:")) for address in addresses]
    bounds = map(int, os.environ["TORCH_TPU_TOPOLOGY"].split(","))
    if not len(ports) == count == torch.Size(bounds).numel():
        raise RuntimeError("the topology does not match the number of processes")
    own = socket.create_server(("127.0.0.1", ports[rank]))
    while ports:
        with contextlib.suppress(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", ports[-1])).close()
            ports.pop()
        time.sleep(0.01)
    return own


def _to_tpu(tensor, place, *arguments, **keywords):
    if str(place) != "tpu":
        return _to(tensor, place, *arguments, **keywords)
    _join_slice()
    return tensor.clone().as_subclass(MovingTensor)


_module = ModuleType("torch.tpu")
_module.get_device_properties = lambda: SimpleNamespace(name="TPU v6 lite", total_memory=2**30)
torch.utils.rename_privateuse1_backend("tpu")
torch._register_device_module("tpu", _module)
torch.accelerator.synchronize = lambda: None
torch.Tensor.to = _to_tpu
torch.zeros = lambda *arguments, pin_memory=False, **keywords: _zeros(*arguments, **keywords)
