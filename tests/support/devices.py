"""A tensor that stands in for one on a device: it can't be read on the training thread."""

import threading

import torch

_READS = {"item", "tolist", "numpy", "cpu", "__float__", "__int__", "__bool__", "__array__"}
_SYNCS = {"nonzero", "histc", "bincount", "masked_select", "unique", "__format__", "__repr__"}


class Unreadable(torch.Tensor):
    copies_to_host = 0

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in _READS | _SYNCS:
            assert threading.current_thread() is not threading.main_thread(), f"{name} syncs"
        result = super().__torch_function__(function, types, args, kwargs or {})
        if name == "cpu":
            cls.copies_to_host += 1
            return result.as_subclass(torch.Tensor)
        return result


def on_device(values, dtype=None):
    return torch.as_tensor(values, dtype=dtype).as_subclass(Unreadable)
