"""Trying again, on a worker's own thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from writers.notices import Notices, describe

T = TypeVar("T")

TRIES = 6  # a round of tries, over 1.5 s
_FIRST_DELAY_S = 0.05
_LONGEST_DELAY_S = 5.0


class Abandoned(BaseException):
    """The worker is closing and its back end is still down."""


def insist(action: Callable[[], T], pause_s: float = 0.01) -> T:
    """A few quick tries, for work that there is a way to do without. Raises the last error."""
    for _ in range(TRIES - 1):
        with suppress(Exception):
            return action()
        time.sleep(pause_s)
    return action()


class Retry:
    def __init__(self, label: str) -> None:
        self.error: BaseException | None = None  # of the last try, if it failed
        self.stuck = False  # failing through a whole round of tries since the last `hurry`
        self.closing = self.abandoned = False
        self._label = label
        self._hurry = threading.Event()
        self._notices = Notices()

    def hurry(self) -> None:
        """Somebody is waiting: try again now."""
        self.stuck = False
        self._hurry.set()

    def run(
        self,
        action: Callable[[], T],
        is_final: Callable[[Exception], bool] = lambda _: False,
        tries: int | None = None,
        unless: Callable[[], bool] = bool,
    ) -> T:
        """Repeat `action` until it works. A final error is raised, as is the last of `tries`.

        Once the worker is closing, a round of failures abandons this and all later work. So
        does `unless`, which says that another process has taken the run's folder.
        """
        failures = in_this_round = 0
        while not self.abandoned:
            if unless():
                self.error = RuntimeError("another process has taken the run's folder")
                self.stuck = self.abandoned = True
                break
            try:
                result = action()
            except Abandoned:
                raise
            except BaseException as error:  # also asyncio's CancelledError
                failures, in_this_round = failures + 1, in_this_round + 1
                if failures == tries or (isinstance(error, Exception) and is_final(error)):
                    self.error, self.stuck = None, False
                    raise
                self.error = error.with_traceback(None)
                if in_this_round >= TRIES and not self._hurry.is_set():
                    self.stuck, self.abandoned = True, self.closing
                if not self.abandoned:
                    self._announce(error)
                    delay = _FIRST_DELAY_S * 2 ** min(in_this_round - 1, 10)
                    if self._hurry.wait(min(delay, _LONGEST_DELAY_S)):
                        self._hurry.clear()
                        in_this_round = 0
            else:
                self.error, self.stuck = None, False
                return result
        raise Abandoned

    def _announce(self, error: BaseException) -> None:
        self._notices.warn_once(
            type(error),
            f"{self._label} failed, and will try again; training goes on. {describe(error)}",
        )
