"""Any other rank's side: answer each ask once the loop has got that far. Media stay behind."""

import json
import threading
import time
from collections import deque
from typing import Any

from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.events.scalars import NO_SCALARS, join
from writers.notices import describe, logger
from writers.ranks import messages

# How long a rank that is at the asked iteration waits to pass it. A cut by time may come at any
# moment of an iteration, so this rank may have far to go.
_GRACE_S = {"close": 8.0, "time": 8.0}
_USUAL_GRACE_S = 2.0
_CLOSE_TIMEOUT_S = 10.0


class Sender:
    def __init__(self, buffer: Buffer, store: Any, rank: int, poll_s: float) -> None:
        self._buffer, self._store, self._rank, self._poll_s = buffer, store, rank, poll_s
        self._chunks: deque[Chunk] = deque()
        self._nbytes = self._sent = self._round = 0
        self._ahead = NO_SCALARS  # put after the iteration that was asked for
        self._flushed_at: int | None = None
        self._closing = threading.Event()
        self._deadline = 0.0
        self._thread = threading.Thread(target=self._work, name="writers-ranks", daemon=True)
        buffer.across_ranks = self._keep
        self._thread.start()

    def begin_close(self, deadline: float) -> None:
        self._deadline = self._deadline or min(deadline, time.monotonic() + _CLOSE_TIMEOUT_S)
        self._closing.set()

    def close(self) -> None:
        self.begin_close(float("inf"))
        self._thread.join(max(self._deadline - time.monotonic(), 0))
        self._buffer.across_ranks = None

    def _keep(self, chunk: Chunk) -> Chunk:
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
            self._store.set(f"{self._rank}/here", "1")
            while ask := self._next_ask():
                self._round, iteration, reason = ask
                self._wait_for(iteration, reason)
                if not self._closing.is_set():
                    self._send(iteration, messages.ANSWERED)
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

    def _wait_for(self, iteration: int, reason: str) -> None:
        """The loop may stay at an iteration for long, in an evaluation or in a wait for rank 0."""
        grace, arrived = _GRACE_S.get(reason, _USUAL_GRACE_S), time.monotonic()
        while self._buffer.iteration <= iteration:
            if self._flushed_at == iteration and reason in ("checkpoint", "time"):
                return
            if self._buffer.iteration < iteration:
                arrived = time.monotonic()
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
            self._store.set(f"{self._rank}/{self._sent}", message)
            self._sent += 1
