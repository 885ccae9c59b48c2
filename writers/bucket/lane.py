"""`Lane`: a thread that does one round of work with a store, when it is due or asked to."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from writers.bucket.plain import Unsettled
from writers.bucket.store import BucketError, Outage
from writers.notices import describe

_LOOK_EVERY_S = 0.7


class Lane:
    """`error` is that of the last round, and `progress` the time of the last sign of any."""

    def __init__(
        self,
        work: Callable[[], object],
        is_due: Callable[[], bool],
        on_error: Callable[[BucketError], object],
    ) -> None:
        self._work, self._is_due, self._on_error = work, is_due, on_error
        self._asked = self._answered = self._succeeded = 0
        self._changed, self._has_ended = threading.Condition(), False
        self.error: BucketError | None = None
        self.progress = 0.0
        self._thread = threading.Thread(target=self._loop, name="writers-bucket", daemon=True)
        with suppress(RuntimeError):  # no thread can start at interpreter exit
            self._thread.start()

    def ask(self) -> int:
        """For a round that begins after this."""
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            return self._asked

    def run(self, deadline: float, patience_s: float = 0) -> bool:
        """Ask, and say whether it has worked. Progress is waited for past the deadline, so long."""
        ticket = self.ask()
        if self._thread.ident is None:
            self._round()
        while self._answered < ticket:
            left = max(deadline, self.progress + patience_s) - time.monotonic()
            if left <= 0 or self._has_ended:
                break
            with self._changed:
                self._changed.wait_for(lambda: self._answered >= ticket, min(left, _LOOK_EVERY_S))
        return self._succeeded >= ticket

    def note_progress(self) -> None:
        self.progress = time.monotonic()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _loop(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._has_ended or self._asked > self._answered, _LOOK_EVERY_S
                )
            if self._has_ended:
                return
            with suppress(OSError):
                if self._asked > self._answered or self._is_due():
                    self._round()

    def _round(self) -> None:
        ticket = self._asked
        try:
            self._work()
            self.error, self._succeeded = None, ticket
        except BaseException as error:
            self.error = error if isinstance(error, BucketError) else Outage(describe(error))
            if not isinstance(error, Unsettled):
                self._on_error(self.error)
        with self._changed:
            self._answered = ticket
            self._changed.notify_all()
