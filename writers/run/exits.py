"""Closing what is still open when the process exits, or is told to by a signal."""

import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from writers import patches, signals
from writers.locks import in_forked_children
from writers.notices import describe, logger
from writers.process import run_first_at_exit
from writers.record.facts import Ending

CLOSE_TIMEOUT_S = 60.0
_SIGNAL_CLOSE_S = 20.0  # schedulers commonly send SIGKILL after 30 s
_SIGNAL_SAVE_S = 5.0


class Open(Protocol):
    """A run, or a writer that was made by hand."""

    def begin_save(self, signal_name: str) -> None: ...

    def finish_save(self, deadline: float) -> None: ...

    def begin_close(self, ending: Ending | None, deadline: float) -> None: ...

    def close(self) -> object: ...


_open: list[Open] = []
_finalizers: list[object] = []


def register(thing: Open) -> None:
    _open.append(thing)
    run_first_at_exit(_at_exit)
    signals.listen(_on_signal)
    patches.note_exit_codes()
    # A child of multiprocessing may end without running `atexit`.
    if not _finalizers and (util := sys.modules.get("multiprocessing.util")):
        _finalizers.append(util.Finalize(None, _at_exit, exitpriority=100))


def unregister(thing: Open) -> None:
    with suppress(ValueError):
        _open.remove(thing)
    if not _open:
        signals.stop()
        patches.undo()


def still_open() -> list[Open]:
    return list(_open)


def close_everything(timeout: float = CLOSE_TIMEOUT_S, ending: Ending | None = None) -> None:
    close_together(list(_open), timeout, ending)


def close_together(
    things: Iterable[Open], timeout: float = CLOSE_TIMEOUT_S, ending: Ending | None = None
) -> None:
    """They share one deadline, and none stops another."""
    things, deadline = list(things), time.monotonic() + timeout
    for thing in things:
        thing.begin_close(ending, deadline)
    for thing in things:
        try:
            thing.close()
        except Exception as error:
            logger.warning(f"A writer failed to close. {describe(error)}")


def _at_exit() -> None:
    is_interactive = hasattr(sys, "ps1")  # there, the last error was only one command's
    error = (None if is_interactive else getattr(sys, "last_value", None)) or sys.exc_info()[1]
    error = error or next(iter(patches.exit_codes), None)
    close_everything(CLOSE_TIMEOUT_S, Ending.of(error) if error else None)


def _on_signal(number: int, dies: bool) -> None:
    name = signal.Signals(number).name
    if dies:
        close_everything(_SIGNAL_CLOSE_S, Ending("stopped", signal=name))
        return
    # The user's handler may end the process at once, or let training go on to a checkpoint.
    things, deadline = list(_open), time.monotonic() + _SIGNAL_SAVE_S
    for thing in things:
        thing.begin_save(name)
    for thing in things:
        thing.finish_save(deadline)


def _forget_in_child() -> None:
    _open.clear()
    _finalizers.clear()
    patches.undo()
    signals.stop()


in_forked_children(_forget_in_child)
