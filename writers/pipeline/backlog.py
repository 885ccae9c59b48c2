"""The chunks that one worker has been given and has not started on, within a bound on memory.

Past the bound, a chunk that the record holds is let go, and read back when its turn comes. Without
a healthy record the oldest media are dropped, and only then the oldest scalars.
"""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from writers.events.chunk import Chunk
from writers.pipeline.losses import Losses

if TYPE_CHECKING:
    from writers.record.append import AttemptFile


class Recorded(NamedTuple):
    """What is left in memory of a chunk that was let go."""

    file: "AttemptFile"
    number: int
    iteration: int
    events: int
    media: int


class Backlog:
    """Chunks are known by tickets, which count up. Not thread-safe: the worker holds its lock."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.next_ticket = 0
        self._chunks: dict[int, Chunk] = {}
        self._recorded: dict[int, Recorded] = {}
        self._in_memory: deque[int] = deque()
        self._with_media: deque[int] = deque()

    def add(self, chunk: Chunk) -> None:
        self._chunks[self.next_ticket] = chunk
        self._in_memory.append(self.next_ticket)
        if chunk.media:
            self._with_media.append(self.next_ticket)
        self.nbytes += chunk.nbytes
        self.next_ticket += 1

    def take(self, tickets: range) -> list[Chunk | Recorded]:
        """Those that were dropped are left out."""
        found = [self._pop(ticket) or self._recorded.pop(ticket, None) for ticket in tickets]
        return [each for each in found if each]

    def count(self) -> int:
        """How many events it holds."""
        in_memory = sum(chunk.count() for chunk in self._chunks.values())
        return in_memory + sum(each.events for each in self._recorded.values())

    def let_go_of_recorded(self, max_bytes: int, file: "AttemptFile") -> None:
        while self.nbytes > max_bytes and file.has(self._chunks[self._in_memory[0]].number):
            ticket = self._in_memory[0]
            if chunk := self._pop(ticket):
                counts = chunk.count(), len(chunk.media)
                self._recorded[ticket] = Recorded(file, chunk.number, chunk.iteration, *counts)

    def drop_oldest(self, max_bytes: int, losses: Losses) -> None:
        """The newest chunk stays, however large."""
        cause = f"it was over {max_bytes / 2**20:g} MB behind, with no record to catch up from"
        while self.nbytes > max_bytes and len(self._chunks) > 1:
            newest = self._in_memory[-1]
            if self._with_media and self._with_media[0] != newest:
                if chunk := self._chunks.get(ticket := self._with_media.popleft()):
                    losses.add(len(chunk.media), cause, "its oldest media")
                    self.nbytes -= chunk.media_bytes
                    self._chunks[ticket] = chunk.without_media()
            elif self.nbytes - self._chunks[newest].media_bytes <= max_bytes:
                break
            elif chunk := self._pop(self._in_memory[0]):
                which = f"its oldest scalars, up to iteration {chunk.iteration}"
                losses.add(chunk.count(), f"{cause}, and no media left to drop", which)

    def _pop(self, ticket: int) -> Chunk | None:
        chunk = self._chunks.pop(ticket, None)
        self.nbytes -= chunk.nbytes if chunk else 0
        for queue in (self._in_memory, self._with_media):
            while queue and queue[0] not in self._chunks:
                queue.popleft()
            while queue and queue[-1] not in self._chunks:
                queue.pop()
        return chunk
