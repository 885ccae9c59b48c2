"""A lock that is safe under signals and fork.

Python runs a signal handler on the main thread between any two instructions. A handler that
closes the writers must not find events half handed over, so it waits until the main thread has
left every `Lock`.
"""

import os
import threading
import weakref
from collections.abc import Callable


class _MainThread:
    ident = threading.main_thread().ident
    locks_held = 0


_postponed: list[Callable[[], None]] = []
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """Reentrant, and free again in a forked child."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        if threading.get_ident() == _MainThread.ident:
            _MainThread.locks_held += 1
        self._lock.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self._lock.release()
        if threading.get_ident() == _MainThread.ident:
            _MainThread.locks_held -= 1
            while _postponed and not _MainThread.locks_held:
                _postponed.pop(0)()


def run_outside_locks(handler: Callable[[], None]) -> None:
    """Run a signal's work now, or as soon as the main thread holds no `Lock`."""
    if _MainThread.locks_held:
        _postponed.append(handler)
    else:
        handler()


def _reset_in_child() -> None:
    _MainThread.ident, _MainThread.locks_held = threading.get_ident(), 0
    _postponed.clear()
    for lock in _locks:
        lock._lock = threading.RLock()


def in_forked_children(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)


in_forked_children(_reset_in_child)
