"""Trying again, on a writer's own thread."""

import threading
from collections.abc import Callable

from writers.notices import Notices, describe

TRIES = 6  # over 1.5 s
_FIRST_DELAY_S = 0.05
_LONGEST_DELAY_S = 5.0


class Abandoned(BaseException):
    """The writer is closing and its back end is still down. No back end should catch this."""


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
        action: Callable[[], object],
        outages: tuple[type[Exception], ...] = (),
        tries: int = TRIES,
    ) -> bool:
        """Try `action` `tries` times or, while it raises one of `outages`, until it works."""
        failures = 0
        while not self.abandoned:
            try:
                action()
            except BaseException as error:  # such as asyncio's CancelledError
                self.report(error)
                is_outage = isinstance(error, outages)
            else:
                self.error, self.stuck = None, False
                return True
            failures += 1
            if failures >= tries and not is_outage:
                return False
            if failures >= TRIES and not self._hurry.is_set():
                self.stuck, self.abandoned = True, self.closing
            delay = min(_FIRST_DELAY_S * 2 ** min(failures - 1, 10), _LONGEST_DELAY_S)
            if not self.abandoned and self._hurry.wait(delay):
                self._hurry.clear()
                failures = 0 if is_outage else failures
        raise Abandoned

    def report(self, error: BaseException) -> None:
        self.error = error.with_traceback(None)
        self._notices.warn_once(
            type(error),
            f"{self._label} failed, and will try again; training goes on. {describe(error)}",
        )
