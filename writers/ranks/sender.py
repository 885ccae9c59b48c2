"""Any other rank's side: answer each ask once the loop has got that far. Media stay behind."""

import json
import math
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.events.scalars import NO_SCALARS, join
from writers.notices import describe, logger
from writers.ranks import messages, whereabouts
from writers.ranks.meeting import Search
from writers.record.facts import Ending

# How long a rank that is at the asked iteration waits to pass it. A cut by time may come at any
# moment of an iteration, so this rank may have far to go.
_GRACE_S = {"close": 8.0, "time": 8.0, "end": 8.0}
_USUAL_GRACE_S = 2.0
_CLOSE_TIMEOUT_S, _WHERE_EVERY_S = 10.0, 1.0
_UNASKED_S = 2.0  # at the close, the wait for a sign that the offer which it has taken is alive


class Sender:
    def __init__(self, buffer: Buffer, search: Search, rank: int, poll_s: float) -> None:
        self._buffer, self._search, self._rank, self._poll_s = buffer, search, rank, poll_s
        self.failures: dict[int, Ending] = {}  # only rank 0 hears of others'
        self._ending: Ending | None = None
        self._chunks: deque[Chunk] = deque()
        self._nbytes = self._sent = self._round = 0
        self._ahead = NO_SCALARS  # put after the iteration that was asked for
        self._flushed_at: int | None = None
        self._next_look = time.monotonic() + _WHERE_EVERY_S
        self._closing = threading.Event()
        self._deadline, self._has_told, self._is_left = 0.0, False, False
        self._thread = threading.Thread(target=self._work, name="writers-ranks", daemon=True)
        buffer.across_ranks = self._keep
        self._thread.start()

    def begin_close(self, ending: Ending, deadline: float) -> None:
        if not self._ending:
            self._ending = ending
            self._tell_of_a_failure()
        self._deadline = self._deadline or min(deadline, time.monotonic() + _CLOSE_TIMEOUT_S)
        self._closing.set()

    def _tell_of_a_failure(self) -> None:
        """At once, since its values may wait for a device that has failed."""
        ending, store = self._ending, self._search.store
        if ending and ending.status != "finished" and store and not self._has_told:
            self._has_told = True
            with suppress(RuntimeError):
                store.set(f"{self._rank}/failure", json.dumps(ending))
                store.set("failed", "1")

    def expect_the_end(self) -> None:
        """Its last puts are still to come."""

    def close(self) -> None:
        self.begin_close(Ending(), float("inf"))
        self._thread.join(max(self._deadline - time.monotonic(), 0) + 1)
        self._buffer.across_ranks = None

    def _keep(self, chunk: Chunk) -> Chunk:
        if self._is_left and chunk.has_events:
            self._buffer.notices.warn_once(
                "left", f"Rank 0 has closed the run, so rank {self._rank}'s later values are lost."
            )
        if chunk.reason == "checkpoint":
            self._flushed_at = chunk.iteration
        self._chunks.append(chunk.without_media())
        self._nbytes += self._chunks[-1].nbytes
        while self._nbytes > self._buffer.max_bytes and len(self._chunks) > 1:
            self._nbytes -= self._chunks.popleft().nbytes
            self._buffer.notices.warn_once(
                "unasked", f"Rank 0 isn't asking for values, so rank {self._rank} drops its oldest."
            )
        return chunk

    def _work(self) -> None:
        try:
            if not self._meet():
                raise RuntimeError("rank 0 has no such run open")
            while ask := self._next_ask():
                self._round, iteration, reason = ask
                self._wait_for(iteration, reason)
                if not self._closing.is_set():
                    self._send(None if reason == "end" else iteration, messages.ANSWERED)
                    self._is_left = reason == "end"
            self._tell_of_a_failure()
            self._send(None, messages.CLOSED)
        except RuntimeError as error:
            logger.warning(
                f"Rank {self._rank} can't reach rank 0 with its values. {describe(error)}"
            )

    def _meet(self) -> bool:
        """Until an ask shows that its offer is a live process's, it looks for a better one."""
        search, given_up_at = self._search, math.inf
        while time.monotonic() < given_up_at:
            if search.look():
                self._round = search.first_round
            if search.store and self._new_ask():
                break
            if self._closing.is_set():
                soon = time.monotonic() + _UNASKED_S if search.store else math.inf
                given_up_at = min(given_up_at, soon, self._deadline)
            time.sleep(self._poll_s)
        return search.store is not None

    def _new_ask(self) -> list[Any] | None:
        store = self._search.store
        ask = json.loads(store.get("ask")) if self._round or store.check(["ask"]) else [0]
        return ask if ask[0] > self._round else None

    def _next_ask(self) -> list[Any] | None:
        while not self._closing.is_set():
            if ask := self._new_ask():
                return ask
            self._say_where()
            self._closing.wait(self._poll_s)
        return None

    def _say_where(self) -> None:
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _WHERE_EVERY_S
            whereabouts.answer(self._search.store, self._rank, self._buffer.clock.iteration)

    def _wait_for(self, iteration: int, reason: str) -> None:
        """The loop may stay at an iteration for long, in an evaluation or in a wait for rank 0."""
        grace, arrived = _GRACE_S.get(reason, _USUAL_GRACE_S), time.monotonic()
        if reason == "end":  # it may yet put more, or fail
            self._closing.wait(grace)
            return
        while self._buffer.clock.iteration <= iteration:
            if self._flushed_at == iteration and reason in ("checkpoint", "time"):
                return
            if self._buffer.clock.iteration < iteration:
                arrived = time.monotonic()
            self._say_where()
            if time.monotonic() - arrived > grace or self._closing.wait(self._poll_s / 4):
                return

    def _send(self, iteration: int | None, status: int) -> None:
        with self._buffer.lock:
            self._buffer.cut("write")
            chunks, self._chunks, self._nbytes = self._chunks, deque(), 0
        scalars = join([self._ahead, *(chunk.scalars() for chunk in chunks)])
        if iteration is not None:
            is_due = scalars.iterations <= iteration
            scalars, self._ahead = scalars.take(is_due), scalars.take(~is_due).compact()
        for message in messages.encode(scalars, self._round, status):
            self._search.store.set(f"{self._rank}/{self._sent}", message)
            self._sent += 1
