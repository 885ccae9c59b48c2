"""Calls to a GPU from our threads: on the right device, and beside a CUDA graph's capture."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from writers.locks import is_our_thread

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED, and HIP's too


def is_capturing_on(device: Any) -> bool:
    """Of its current stream. torch's own call asks the current device, which may be another."""
    cuda = sys.modules["torch"].cuda
    if device.index == cuda.current_device():
        return cuda.is_current_stream_capturing()
    return is_capturing(cuda.current_stream(device))


def is_capturing(stream: Any) -> bool:
    cuda = sys.modules["torch"].cuda
    if stream.device.type != "cuda":
        return False
    with cuda.device(stream.device), cuda.stream(stream):
        return cuda.is_current_stream_capturing()


@contextmanager
def beside_any_capture(device: Any) -> Iterator[None]:
    """Around calls to a device from one of our threads.

    While the training thread captures a graph, CUDA lets no other thread query an event or
    allocate memory, and fails the capture if one does, unless that thread is in relaxed mode.
    """
    is_ours = is_our_thread()
    if is_ours and device.type in ("cuda", "xpu"):
        # A new thread's is device 0, where a call would make a context. So it is never put back.
        getattr(sys.modules["torch"], device.type).set_device(device)
    exchange = _exchange_mode() if is_ours and device.type == "cuda" else None
    if exchange is None:
        yield
        return
    mode = ctypes.c_int(_RELAXED)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


@cache
def _exchange_mode() -> Any:
    """torch has no binding for this call."""
    try:
        if sys.modules["torch"].version.hip:
            return ctypes.CDLL("libamdhip64.so").hipThreadExchangeStreamCaptureMode
        driver = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
        return ctypes.CDLL(driver).cuThreadExchangeStreamCaptureMode
    except (OSError, AttributeError):
        return None
