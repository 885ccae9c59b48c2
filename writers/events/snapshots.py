"""Copies of arrays and tensors as they were at the put, and their way from a device to the host.

Nothing here waits for a device except `Snapshot.numpy` and `Snapshot.as_put`, and a put on MPS.
"""

import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from writers.events import spares
from writers.events.cuda_graphs import beside_any_capture, is_capturing, is_capturing_on
from writers.events.shards import is_dtensor
from writers.locks import in_the_background, on_main_thread

MAX_EVENT_MB = 256


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` without an import: whoever has such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: object) -> bool:
    return is_a(value, "torch", "Tensor")


def on_device(value: Any) -> bool:
    """Whether reading `value` may wait. A tensor subclass may hide a device, so it counts too."""
    if not is_tensor(value):
        return False
    torch = sys.modules["torch"]
    return not value.is_cpu or type(value) not in (torch.Tensor, torch.nn.Parameter)


def numeric(value: Any) -> Any:
    """`value` as a dense tensor or an array of real numbers, without copying it if it is one."""
    if is_tensor(value):
        if value.dtype.is_complex:
            raise TypeError(f"needs real numbers, not {value.dtype}")
        value = value.detach() if value.requires_grad else value
        value = value.to_local() if is_dtensor(value) else value
        if value.device.type == "mps":  # it aborts if a second thread calls it
            value = value.cpu()
        if value.is_cuda and is_capturing_on(value.device):
            raise ValueError("a CUDA graph is being captured; put its output after each replay")
        if value.layout != sys.modules["torch"].strided:
            return value.to_dense()
        return value.dequantize() if value.is_quantized else value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        held = f" of {array.dtype}" if array.ndim else ""
        raise TypeError(f"needs real numbers, not {type(value).__name__}{held}")
    return array


def _streams(device: Any) -> Any:
    """The module that has the device's streams, if it has any."""
    return getattr(sys.modules["torch"], device.type) if device.type in ("cuda", "xpu") else None


def _current_stream(device: Any) -> Any:
    return (module := _streams(device)) and module.current_stream(device)


def size_of(data: Any) -> int:
    """In bytes, or 0 if it is no array. torch 1.13 has no `nbytes`."""
    return data.numel() * data.element_size() if is_tensor(data) else getattr(data, "nbytes", 0)


def widened(value: Any) -> Any:
    """A tensor that sums can be taken in: bfloat16 has under three digits."""
    is_narrow = is_tensor(value) and value.is_floating_point() and value.element_size() < 4
    return value.float() if is_narrow else value


def as_array_if_free(data: Any) -> Any:
    """A tensor's own memory as an array, if NumPy can read it as it is."""
    if is_tensor(data) and not on_device(data):
        with suppress(RuntimeError, TypeError):  # bfloat16, for one
            return data.numpy()
    return data


def check_size(nbytes: int) -> None:
    if nbytes > MAX_EVENT_MB << 20:
        raise ValueError(
            f"{nbytes / 2**20:,.0f} MB is over the limit of {MAX_EVENT_MB} MB for one event"
        )


class Snapshot:
    """A private copy of a numeric array or tensor, with no autograd graph."""

    __slots__ = ("_copy", "_data", "_offset", "_stream", "nbytes", "on_device", "shape")

    def __init__(self, value: Any, is_private: bool = False) -> None:
        """A value that `is_private` has just been computed on a device, and needs no copy."""
        data = numeric(value)
        self.shape: tuple[int, ...] = tuple(data.shape)
        self.nbytes = size_of(data)
        check_size(self.nbytes)
        self.on_device = on_device(data)
        if self.on_device:
            self._data = data if is_private else data.clone()
        else:
            self._data = _copy_on_host(data)
        self._copy: _HostCopy | None = None
        self._offset = 0
        self._stream = _current_stream(data.device) if self.on_device else None

    def as_put(self) -> Any:
        """The values on the host, as the array type that was put."""
        data = self._data  # read before `_copy`, which is set before this is cleared
        if self._copy is not None:
            end = self._offset + math.prod(self.shape)
            return self._copy.wait()[self._offset : end].reshape(self.shape)
        if not self.on_device:
            return data
        if self._stream is None:
            return data.cpu()
        with beside_any_capture(data.device):
            while is_capturing(self._stream) and not on_main_thread():
                time.sleep(0.001)
            with _streams(data.device).stream(self._stream):  # after the work that makes it
                return data.cpu()

    def numpy(self) -> np.ndarray:
        data = self.as_put()
        return _to_numpy(data) if is_tensor(data) else data

    def number(self) -> float:
        """The only value."""
        if self._copy is not None:
            return float(self._copy.numpy()[self._offset])
        return float(self.numpy().item())

    def numbers(self) -> np.ndarray:
        """All values, in a row."""
        if self._copy is not None:
            return self._copy.numpy()[self._offset : self._offset + math.prod(self.shape)]
        return self.numpy().ravel()

    def awaiting_copy(self) -> tuple[Any, Any] | None:
        """The tensor and its stream, if it is on a device and no copy has been started."""
        return (self._data, self._stream) if self.on_device and self._copy is None else None

    def move_to(self, copy: "_HostCopy", offset: int) -> None:
        """From now on the values are those in `copy` at `offset`."""
        self._offset, self._copy = offset, copy
        self._data = None


def _copy_on_host(data: Any) -> Any:
    if is_tensor(data):
        if data.is_contiguous() and (spare := spares.take(size_of(data))) is not None:
            copy = sys.modules["torch"].frombuffer(spare, dtype=data.dtype)
            return (copy if data.ndim == 1 else copy.view(data.shape)).copy_(data)
        return data.clone()
    if (spare := spares.take(data.nbytes)) is None:
        return data.copy(order="K")
    if data.flags.c_contiguous:
        copy = np.ndarray(data.shape, data.dtype, spare)
        copy[...] = data
        return copy
    in_memory = np.argsort(data.strides, kind="stable")[::-1]  # a transposed view stays one
    source = data.transpose(in_memory)
    copy = spare.view(data.dtype).reshape(source.shape)
    copy[...] = source
    return copy.transpose(np.argsort(in_memory))


def _to_numpy(tensor: Any) -> np.ndarray:
    return widened(tensor).resolve_neg().numpy()  # NumPy has no bfloat16 or float8


class _HostCopy:
    """One flat tensor on its way to the host."""

    def __init__(self, tensors: Sequence[Any], streams: Sequence[Any]) -> None:
        torch = sys.modules["torch"]
        self._device = device = tensors[0].device
        for stream in set(streams) - {None}:
            current = _current_stream(device)
            if is_capturing(stream) or is_capturing(
                current
            ):  # a copy would become part of the graph
                raise RuntimeError("a graph is being captured")
            if stream != current:
                current.wait_stream(stream)  # orders the device's work; the host goes on
                for tensor in tensors:
                    tensor.record_stream(current)
        with torch.autocast("cpu", enabled=False):  # which refuses to join float16
            self._tensor = torch.cat([tensor.reshape(-1) for tensor in tensors])
        self._array: np.ndarray | None = None
        self._event = None
        self._lock = threading.Lock()
        self._started = _streams(device) is not None
        if self._started:
            # With non_blocking, torch puts the copy in pinned memory.
            self._tensor = self._tensor.to("cpu", non_blocking=True)
            self._event = _streams(device).Event()
            self._event.record(_current_stream(device))

    def wait(self) -> Any:
        with beside_any_capture(self._device):
            while self._event is not None and not self._event.query():
                time.sleep(0.001)
        with in_the_background(self._lock):
            if not self._started:  # a device without events is read by whoever first needs it
                self._tensor, self._started = self._tensor.cpu(), True
        return self._tensor

    def numpy(self) -> np.ndarray:
        if self._array is None:
            self._array = _to_numpy(self.wait())
        return self._array


def start_copies(snapshots: Iterable[Snapshot]) -> None:
    """Start one asynchronous copy per device and dtype. Mixed dtypes would round large integers."""
    groups = defaultdict(list)
    for snapshot in dict.fromkeys(snapshots):  # a weight or an x may serve several values
        if waiting := snapshot.awaiting_copy():
            data = waiting[0]
            groups[data.device, data.dtype, type(data)].append((snapshot, *waiting))
    for group in groups.values():
        members, tensors, streams = zip(*group, strict=True)
        try:
            with beside_any_capture(tensors[0].device):
                copy, offset = _HostCopy(tensors, streams), 0
        except RuntimeError:
            continue  # each is then read by itself, and reports a device that has failed
        for snapshot, tensor in zip(members, tensors, strict=True):
            snapshot.move_to(copy, offset)
            offset += tensor.numel()
