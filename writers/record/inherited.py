"""The part of an attempt that a fork has inherited. Its file is the parent's, and may go on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from writers.events.chunk import Chunk, Cut
from writers.record.marks import LAST


class Share(NamedTuple):
    """The events in a file's first `size` bytes that were put before the iteration `until`."""

    size: int = LAST
    until: int = LAST

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "Share":
        return cls(*facts.get("share", ()))

    def has(self, kind: str, step: int, iteration: int | None) -> bool:
        """A media event. Hyperparameters stay behind, since a fork has its own."""
        clock = step if iteration is None else iteration
        return self.until == LAST or (clock < self.until and kind != "hparams")

    def part_of(self, chunk: Chunk) -> Chunk:
        if (until := self.until) == LAST:
            return chunk
        media = [self.has(event.kind, event.step, event.iteration) for event in chunk.media]
        part = chunk.select(chunk.scalars().clocks() < until, media)
        cuts = [cut for cut in part.cuts if cut.iteration < until and cut.reason != "close"]
        last = Cut(part.scalars().size, len(part.media), min(chunk.iteration, until - 1), "size")
        kept = Chunk.stored(part.scalars(), part.media, [*cuts, last])
        return replace(kept, number=chunk.number, marks=chunk.marks)


WHOLE = Share()
