"""Standing in front of the process's signal handlers while a run is open.

A handler that is wrapped never runs inside a `Lock`, so it may call `flush()`. Before it runs,
the open runs get a chance to save what they have.
"""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from writers.locks import forget_interrupted_locks, on_main_thread, run_outside_locks

Listener = Callable[[int, bool], None]  # takes the signal, and whether the process now dies by it


def _numbers(names: str) -> list[int]:
    return [getattr(signal, name) for name in names.split() if hasattr(signal, name)]


# With no handler of the user's, only these are caught. Lightning, for one, leaves out its own
# requeue handler if it finds that SIGUSR1 has any.
_FATAL = _numbers("SIGTERM SIGHUP SIGINT")
ENDING = _FATAL + _numbers("SIGUSR1 SIGUSR2 SIGQUIT SIGXCPU")  # what schedulers send
_WRAPPED = ENDING + _numbers("SIGALRM")

_GUARD_EVERY_S = 0.02


class _State:
    listener: Listener | None = None
    next_guard = 0.0


@dataclass(eq=False)
class _Wrapper:
    previous: Any

    def __call__(self, number: int, frame: FrameType | None) -> None:
        run_outside_locks(partial(self._handle, number, frame))

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # A later handler that calls this one would not have called the default.
        dies = self.previous is signal.SIG_DFL and signal.getsignal(number) is self
        try:
            is_ending = number in ENDING and self.previous is not signal.default_int_handler
            if is_ending and (listener := _State.listener):
                listener(number, dies)
        finally:
            if dies:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
        if callable(self.previous):
            self.previous(number, frame)


def listen(listener: Listener) -> None:
    """Call `listener` at each signal that may end the process, until `stop`."""
    if _State.listener is None:
        forget_interrupted_locks()
    _State.listener = listener
    _wrap_handlers()
    _State.next_guard = 0.0


def guard() -> None:
    """Wrap the handlers that have been set since the last call, which a tight loop skips."""
    if (now := time.monotonic()) >= _State.next_guard and on_main_thread():
        _State.next_guard = now + _GUARD_EVERY_S
        _wrap_handlers()


def _wrap_handlers() -> None:
    if _State.listener and on_main_thread():
        for number in _WRAPPED:
            handler = signal.getsignal(number)
            is_wanted = callable(handler) or (handler is signal.SIG_DFL and number in _FATAL)
            if is_wanted and not isinstance(handler, _Wrapper):
                signal.signal(number, _Wrapper(handler))


def stop() -> None:
    """Put the handlers back. Off the main thread they stay wrapped, and behave as they did."""
    _State.listener = None
    if on_main_thread():
        for number in _WRAPPED:
            if isinstance(handler := signal.getsignal(number), _Wrapper):
                signal.signal(number, handler.previous)
