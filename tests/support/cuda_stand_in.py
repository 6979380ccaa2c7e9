"""Stands in for an NVIDIA L4, in a worker's process: what torch puts on `cuda` stays on the CPU."""

from types import SimpleNamespace

import torch

_to, _zeros = torch.Tensor.to, torch.zeros
_PROPERTIES = SimpleNamespace(name="NVIDIA L4", L2_cache_size=2**20)


def _to_cuda(tensor, place, *arguments, **keywords):
    return tensor.clone() if str(place) == "cuda" else _to(tensor, place, *arguments, **keywords)


torch.Tensor.to = _to_cuda
torch.zeros = lambda *arguments, pin_memory=False, **keywords: _zeros(*arguments, **keywords)
torch.cuda.is_available = lambda: True
torch.cuda.get_device_properties = lambda device: _PROPERTIES
torch.cuda.synchronize = lambda: None
torch.cuda.mem_get_info = lambda: (22 * 2**30, 22 * 2**30)
