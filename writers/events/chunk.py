"""A chunk: a stretch of raw events. Every worker of a run gets the same ones, in the same order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from writers.events.media.base import Media
from writers.events.scalars import Scalars

# Why a storage's buffer was cut: a write, a close, a checkpoint, its size, or the time that passed.
Reason = Literal["write", "close", "checkpoint", "size", "time"]


class Cut(NamedTuple):
    """Where, within a stored chunk, a live one ended."""

    scalars: int  # how many come before it
    media: int
    iteration: int
    reason: Reason


@dataclass(frozen=True, slots=True)
class Chunk:
    """What was put between two cuts of a storage's buffer.

    The record stores several live chunks as one, and notes in `cuts` where each of them ended.
    """

    scalars: Callable[[], Scalars]  # may wait for a device or for other ranks
    media: Sequence[Media]
    iteration: int  # the storage's, at the cut
    reason: Reason
    cuts: Sequence[Cut] = ()
    number: int = 0  # a storage's chunks count up. A stored one has that of its first
    count_scalars: Callable[[], int] | None = None  # without waiting
    has_events: bool = True  # of this rank. It stays true where a worker gets only part
    scalar_bytes: int = 0
    media_bytes: int = 0
    marks: Sequence[Any] = ()  # the record's, of what these events hide

    @classmethod
    def stored(cls, scalars: Scalars, media: Sequence[Media], cuts: Sequence[Cut]) -> "Chunk":
        iteration, reason = cuts[-1][2:] if cuts else (0, "size")
        has_events = bool(scalars.size or media)
        return cls(lambda: scalars, media, iteration, reason, cuts, has_events=has_events)

    @property
    def nbytes(self) -> int:
        return 512 + self.scalar_bytes + self.media_bytes

    def count(self) -> int:
        """How many events it has."""
        scalars = self.count_scalars() if self.count_scalars else self.scalars().size
        return scalars + len(self.media)

    def brings_events(self) -> bool:
        """Of any rank. It may wait for them."""
        return self.has_events or bool(self.scalars().size)

    def without_media(self) -> "Chunk":
        return replace(self, media=(), media_bytes=0) if self.media else self

    def select(self, scalars: np.ndarray, media: Sequence[bool]) -> "Chunk":
        """Of a stored chunk, the events for which these masks are true."""
        before, media_before = np.cumsum(np.append(0, scalars)), np.cumsum([0, *media])
        cuts = [
            Cut(int(before[cut.scalars]), int(media_before[cut.media]), cut.iteration, cut.reason)
            for cut in self.cuts
        ]
        kept = [event for event, is_kept in zip(self.media, media, strict=True) if is_kept]
        return Chunk.stored(self.scalars().take(scalars), kept, cuts)

    def between(self, start: tuple[int, ...], stop: tuple[int, ...]) -> "Chunk":
        """Of a stored chunk, the events between two counts of scalars and media."""
        scalars = self.scalars().take(slice(start[0], stop[0]))
        return Chunk.stored(scalars, self.media[start[1] : stop[1]], ())

    def from_number(self, number: int) -> "Chunk":
        """Of a stored chunk, the live ones from that number on."""
        if (skipped := number - self.number) <= 0:
            return self
        rows, media, *_ = self.cuts[skipped - 1]
        cuts = [Cut(cut[0] - rows, cut[1] - media, *cut[2:]) for cut in self.cuts[skipped:]]
        rest = Chunk.stored(self.scalars().take(slice(rows, None)), self.media[media:], cuts)
        return replace(rest, number=number, marks=self.marks)

    def pieces(self) -> Iterator["Chunk"]:
        """Of a stored chunk, the live ones."""
        start: tuple[int, ...] = (0, 0)
        for number, cut in enumerate(self.cuts, self.number):
            scalars, media = (
                self.scalars().take(slice(start[0], cut[0])),
                self.media[start[1] : cut[1]],
            )
            yield replace(
                Chunk.stored(scalars, media, [Cut(scalars.size, len(media), *cut[2:])]),
                number=number,
            )
            start = cut[:2]
