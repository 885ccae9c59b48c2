"""Keeping out of the way of a CUDA graph's capture."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED, and HIP's too


def is_capturing(stream: Any) -> bool:
    cuda = sys.modules["torch"].cuda
    with cuda.stream(stream):
        return cuda.is_current_stream_capturing()


@contextmanager
def beside_any_capture(device: Any) -> Iterator[None]:
    """Around calls to a device from one of our threads.

    While the training thread captures a graph, CUDA lets no other thread query an event or
    allocate memory, and fails the capture if one does, unless that thread is in relaxed mode.
    """
    is_ours = threading.current_thread().name.startswith("writers-")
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
