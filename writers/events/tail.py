"""A storage's newest chunks, in memory and within a bound. Each worker has a cursor in them.

A chunk goes once every cursor has passed it. One that the record's file has may go sooner, since
it can be read back. Past the bound, with no such file, the oldest media go, and only then the
oldest scalars.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from writers.events.chunk import Chunk
from writers.locks import Lock
from writers.notices import logger

MAX_BACKLOG_MB = 256
_KEPT_THOUGH_FILED = 16 << 20


@dataclass(eq=False)
class Cursor:
    """
    Attributes:
        kept: the first chunk that its worker may still need.
        read: the first chunk that its worker hasn't taken.
        on_loss: takes a count of events that it will never get, the cause, and which they are.
        owed: how many events it has yet to read that are only in the file.
    """

    kept: int
    read: int
    takes_media: bool
    on_loss: Callable[[int, str, str], None]
    owed: int = 0

    def count(self, chunk: Chunk) -> int:
        return chunk.count() - (0 if self.takes_media else len(chunk.media))


class Tail:
    """Chunks are known by their numbers, which count up from 0."""

    def __init__(self) -> None:
        self.max_bytes = MAX_BACKLOG_MB << 20
        self.first = self.end = self.nbytes = self.scalar_bytes = 0
        self.unwritten = 0  # the first chunk after the last write, at which a new cursor starts
        self.filed = range(0)  # the chunks that the record's file has
        self._chunks: dict[int, Chunk] = {}
        self._with_media: deque[int] = deque()
        self._cursors: list[Cursor] = []
        self._dropped = -1  # the newest chunk that has lost anything
        self._lock = Lock()

    def add(self, chunk: Chunk) -> None:
        with self._lock:
            self._chunks[self.end] = chunk
            if chunk.media:
                self._with_media.append(self.end)
            self.nbytes += chunk.nbytes
            self.scalar_bytes += chunk.nbytes - chunk.media_bytes
            self.end += 1
            if chunk.reason in ("write", "close"):
                self.unwritten = self.end
            if not self._cursors or self.nbytes > min(_KEPT_THOUGH_FILED, self.max_bytes // 2):
                self._let_go()

    def get(self, number: int) -> Chunk | None:
        return self._chunks.get(number)

    def take(self, cursor: Cursor, number: int) -> Chunk | None:
        """As `get`, for the cursor's worker, which answers for the chunk from now on."""
        with self._lock:
            if (chunk := self._chunks.get(number)) is not None:
                cursor.read = max(cursor.read, number + 1)
            return chunk

    def open(self, takes_media: bool, on_loss: Callable[[int, str, str], None]) -> Cursor:
        with self._lock:
            if self._dropped >= self.unwritten:
                self._dropped = -1
                logger.warning(
                    f"Over {self.max_bytes / 2**20:g} MB of events were put before any writer was "
                    "made; the oldest are gone. Make the writers first."
                )
            self._cursors.append(Cursor(self.unwritten, self.unwritten, takes_media, on_loss))
            return self._cursors[-1]

    def close(self, cursor: Cursor) -> None:
        with self._lock:
            self._cursors = [each for each in self._cursors if each is not cursor]
            self._let_go()

    def move(self, cursor: Cursor, number: int) -> None:
        """Its worker is done with the chunks before `number`."""
        with self._lock:
            cursor.kept, cursor.read = number, max(cursor.read, number)
            self._let_go()

    def count(self, cursor: Cursor, stop: int) -> int:
        """How many events before the chunk `stop` its worker isn't done with."""
        with self._lock:
            numbers = range(max(cursor.kept, self.first), min(stop, self.end))
            return cursor.owed + sum(cursor.count(self._chunks[each]) for each in numbers)

    def has_cursors(self) -> bool:
        return bool(self._cursors)

    def has_unwritten_events(self) -> bool:
        with self._lock:
            numbers = range(max(self.unwritten, self.first), self.end)
            return any(self._chunks[each].has_events for each in numbers)

    def drop_oldest(self) -> None:
        """Get back within the bound. The newest chunk stays, however large."""
        cause = f"it was over {self.max_bytes / 2**20:g} MB behind, with no record to catch up from"
        with self._lock:
            while self.nbytes > self.max_bytes and len(self._chunks) > 1:
                if self._with_media and self._with_media[0] < self.end - 1:
                    chunk = self._chunks[number := self._with_media.popleft()]
                    self._chunks[number] = chunk.without_media()
                    self.nbytes -= chunk.media_bytes
                    count, why, which = len(chunk.media), cause, "its oldest media"
                elif self.nbytes - self._chunks[self.end - 1].media_bytes <= self.max_bytes:
                    break
                else:
                    number, chunk = self.first, self._pop()
                    count, why = chunk.count(), f"{cause}, and no media left to drop"
                    which = f"its oldest scalars, up to iteration {chunk.iteration}"
                self._dropped = max(self._dropped, number)
                for cursor in self._cursors:
                    if cursor.read <= number and (cursor.takes_media or not chunk.media):
                        cursor.on_loss(count, why, which)

    def _let_go(self) -> None:
        needed = min([self.unwritten, *(cursor.kept for cursor in self._cursors)])
        while self.first < needed:
            self._pop()
        room = min(_KEPT_THOUGH_FILED, self.max_bytes // 2)
        while self.nbytes > room and self.first in self.filed:
            number, chunk = self.first, self._pop()
            for cursor in self._cursors:
                cursor.owed += cursor.count(chunk) if cursor.read <= number else 0

    def _pop(self) -> Chunk:
        chunk = self._chunks.pop(self.first)
        if self._with_media and self._with_media[0] == self.first:
            self._with_media.popleft()
        self.nbytes -= chunk.nbytes
        self.scalar_bytes -= chunk.nbytes - chunk.media_bytes
        self.first += 1
        return chunk
