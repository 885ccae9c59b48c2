"""Any other rank's side: answer each ask once the loop has passed its step. Media stay behind."""

import json
import threading
import time
from collections import deque
from typing import Any

from writers import shutdown
from writers.events.cut import Cut
from writers.events.feed import Feed
from writers.events.scalars import NO_COLUMNS, join
from writers.notices import describe, logger
from writers.ranks import messages

# How long a rank that is at the asked step waits to pass it.
_GRACE_S = {"close": 8.0}
_USUAL_GRACE_S = 2.0
_CLOSE_TIMEOUT_S = 10.0


class Sender:
    def __init__(self, feed: Feed, store: Any, rank: int, poll_s: float) -> None:
        self._feed, self._store, self._rank, self._poll_s = feed, store, rank, poll_s
        self._cuts: deque[Cut] = deque()
        self._nbytes = self._sent = self._round = 0
        self._ahead = NO_COLUMNS  # put after the step that was asked for
        self._closing = threading.Event()
        self._deadline = 0.0
        self._thread = threading.Thread(target=self._work, name="writers-ranks", daemon=True)
        feed.across_ranks = self._keep
        shutdown.register(self)
        self._thread.start()

    def close(self) -> None:
        self._begin_close(time.monotonic() + _CLOSE_TIMEOUT_S)
        self._thread.join(max(self._deadline - time.monotonic(), 0))
        self._disown()
        shutdown.unregister(self)

    def _begin_close(self, deadline: float, failed: bool = False) -> None:
        self._deadline = self._deadline or deadline
        self._closing.set()

    def _save_progress(self, deadline: float) -> None:
        """Rank 0 asks for what it needs."""

    def _disown(self) -> None:
        self._feed.across_ranks = None

    def _keep(self, cut: Cut) -> Cut:
        self._cuts.append(cut.without_media())
        self._nbytes += self._cuts[-1].nbytes
        while self._nbytes > self._feed.max_bytes and len(self._cuts) > 1:  # rank 0 isn't asking
            self._nbytes -= self._cuts.popleft().nbytes
        return cut

    def _work(self) -> None:
        try:
            while ask := self._next_ask():
                self._round, step, reason = ask
                grace, arrived = _GRACE_S.get(reason, _USUAL_GRACE_S), time.monotonic()
                # It may stay at the step for long, in an evaluation or in a wait for rank 0.
                while self._feed.step <= step and not self._closing.is_set():
                    if self._feed.step < step:
                        arrived = time.monotonic()
                    elif time.monotonic() - arrived > grace:
                        break
                    self._closing.wait(self._poll_s / 4)
                if not self._closing.is_set():
                    self._send(step, messages.ANSWERED)
            self._send(None, messages.CLOSED)
        except RuntimeError as error:
            logger.warning(
                f"Rank {self._rank} can't reach rank 0 with its values. {describe(error)}"
            )

    def _next_ask(self) -> list[Any] | None:
        while not self._closing.is_set():
            if self._round or self._store.check(["ask"]):
                ask = json.loads(self._store.get("ask"))
                if ask[0] > self._round:
                    return ask
            self._closing.wait(self._poll_s)
        return None

    def _send(self, step: int | None, status: int) -> None:
        with self._feed.lock:
            self._feed.cut("write")
            cuts, self._cuts, self._nbytes = self._cuts, deque(), 0
            definitions = self._feed.definitions.table
        columns = join([self._ahead, *(cut.columns() for cut in cuts)])
        if step is not None:
            is_due = columns.steps <= step
            columns, self._ahead = columns.take(is_due), columns.take(~is_due)
        for message in messages.encode(columns, definitions, self._round, status):
            self._store.set(f"{self._rank}/{self._sent}", message)
            self._sent += 1
