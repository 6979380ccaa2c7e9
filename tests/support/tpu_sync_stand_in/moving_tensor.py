"""CPU tensors that are written as torch_tpu's are.

A write makes a new buffer from the old one, and then swaps it in with no lock. So whoever holds
the old buffer is left behind, and of two threads that write parts of one tensor, one can lose.
"""

import time

import torch


class MovingTensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if not (writes and isinstance(args[0], cls)):
            return super().__torch_function__(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            view, storage = args[0], args[0].untyped_storage()
            successor = storage.clone()
            place = (view.storage_offset(), view.size(), view.stride())
            func(view.new_empty(0).set_(successor, *place), *args[1:], **(kwargs or {}))
            time.sleep(0)  # The real one releases the GIL.
            storage._swap_data_ptr_(successor)
            if successor.data_ptr() == getattr(storage, "held_address", None):
                storage.held_buffer = successor
        return view


def hold(tensor):
    """Make a tensor's writes move it, and return the address of a buffer that stays alive."""
    tensor.__class__ = MovingTensor
    tensor.untyped_storage().held_address = tensor.data_ptr()
    return tensor.data_ptr()
