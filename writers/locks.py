"""Locks that are safe under signals and fork.

Python runs a signal handler on the main thread between any two instructions. A handler that
flushes or closes a run must not find events half handed over, so it waits until the main thread
has left every `Lock`.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from writers import internals

_IMPORT_S = 10


class _MainThread:
    ident = threading.main_thread().ident
    locks_held = 0


_postponed: list[Callable[[], None]] = []
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def on_main_thread() -> bool:
    return threading.get_ident() == _MainThread.ident


class Lock:
    """Reentrant, and free again in a forked child."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock, self._held_by_main = threading.RLock(), 0

    def is_interrupted(self) -> bool:
        """Whether this is a signal handler that has interrupted the main thread in here."""
        return bool(self._held_by_main) and on_main_thread()

    def __enter__(self) -> None:
        if threading.get_ident() == _MainThread.ident:
            _MainThread.locks_held += 1
            self._held_by_main += 1
        self._lock.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self._lock.release()
        if threading.get_ident() == _MainThread.ident:
            self._held_by_main -= 1
            _MainThread.locks_held = max(_MainThread.locks_held - 1, 0)  # it may be forgotten
            while _postponed and not _MainThread.locks_held:
                _postponed.pop(0)()


def in_the_background(lock: AbstractContextManager[object]) -> AbstractContextManager[object]:
    """`lock` for work that is only wasteful to do twice. The main thread does without it.

    So Ctrl-C can interrupt that work, and a signal handler never waits for a thread that waits
    for the main one.
    """
    return nullcontext() if on_main_thread() else lock


def run_outside_locks(handler: Callable[[], None]) -> None:
    """Run a signal's work now, or as soon as the main thread holds no `Lock`."""
    if _MainThread.locks_held:
        _postponed.append(handler)
    else:
        handler()


def forget_interrupted_locks() -> None:
    """A handler that wasn't postponed may have raised in mid-entry."""
    if on_main_thread():
        _MainThread.locks_held = 0


def _reset_in_child() -> None:
    _MainThread.ident, _MainThread.locks_held = threading.get_ident(), 0
    _postponed.clear()
    for lock in _locks:
        lock.reset()


def in_forked_children(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)


def _wait_for_our_imports() -> None:
    """A module that is half imported at a fork stays locked in the child, for good."""
    end = time.monotonic() + _IMPORT_S
    while time.monotonic() < end:
        busy = internals.importing_threads() - {threading.get_ident()}
        if not any(each.ident in busy for each in threading.enumerate() if is_our_thread(each)):
            return
        time.sleep(0.002)


def is_our_thread(thread: threading.Thread | None = None) -> bool:
    """As opposed to one of the user's. By default, of the current one."""
    return (thread or threading.current_thread()).name.startswith("writers-")


in_forked_children(_reset_in_child)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_our_imports)
