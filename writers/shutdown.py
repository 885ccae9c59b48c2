"""Closing writers together: on request, when the process exits, and on SIGTERM."""

import atexit
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, Protocol

from writers.locks import in_forked_children, run_outside_locks
from writers.notices import describe, logger

CLOSE_TIMEOUT_S = 60.0
_SIGTERM_TIMEOUT_S = 20.0  # schedulers commonly send SIGKILL after 30 s


class Closable(Protocol):
    def _begin_close(self, deadline: float, failed: bool = False) -> None: ...
    def _save_progress(self, deadline: float) -> None: ...
    def _disown(self) -> None: ...
    def close(self) -> None: ...


_open: list[Closable] = []
_previous: dict[int, Any] = {}


def register(writer: Closable) -> None:
    _open.append(writer)
    close_at_exit_first()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            handler = signal.getsignal(number)
            # Once in place, ours is not put on top again: a handler above it may call it.
            is_new = number not in _previous or handler is signal.SIG_DFL
            if is_new and handler not in (None, signal.SIG_IGN):
                _previous[number] = handler
                signal.signal(number, _on_signal)


def open_writers() -> list[Closable]:
    return list(_open)


def unregister(writer: Closable) -> None:
    with suppress(ValueError):
        _open.remove(writer)
    if not _open:
        restore_signal_handlers()


def restore_signal_handlers() -> None:
    if threading.current_thread() is threading.main_thread():
        for number in list(_previous):
            if signal.getsignal(number) is _on_signal:
                signal.signal(number, _previous.pop(number))


def close_at_exit_first() -> None:
    """Exit handlers run newest first, so call this after starting a library that has one."""
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


def close_all(
    writers: Iterable[Any], timeout: float = CLOSE_TIMEOUT_S, failed: bool = False
) -> None:
    """Close writers of any kind. Background ones share one deadline, and none stops another."""
    writers, deadline = list(writers), time.monotonic() + timeout
    for writer in writers:
        if hasattr(writer, "_begin_close"):
            writer._begin_close(deadline, failed)
    for writer in writers:
        try:
            writer.close()
        except Exception as error:
            logger.warning(f"{type(writer).__name__} failed to close. {describe(error)}")


def _at_exit() -> None:
    close_all(_open, failed=getattr(sys, "last_value", None) is not None)


def _on_signal(number: int, frame: FrameType | None) -> None:
    run_outside_locks(partial(_handle, number, frame))


def _handle(number: int, frame: FrameType | None) -> None:
    previous = _previous.get(number, signal.SIG_DFL)
    # A handler on top of ours that calls ours would not have called the default.
    if previous is signal.SIG_DFL and signal.getsignal(number) is _on_signal:
        try:
            close_all(_open, _SIGTERM_TIMEOUT_S, failed=True)
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        return
    if previous is not signal.default_int_handler:
        # The user's handler may end the process at once, or let training go on to a checkpoint.
        for deadline in (0, time.monotonic() + _SIGTERM_TIMEOUT_S / 4):  # hand over, then wait
            for writer in list(_open):
                writer._save_progress(deadline)
    if callable(previous):
        previous(number, frame)


def _forget_in_child() -> None:
    for writer in _open:
        writer._disown()
    _open.clear()
    restore_signal_handlers()


in_forked_children(_forget_in_child)
