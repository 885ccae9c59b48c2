"""A run's record as a source. Damage is left out, with a warning."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from writers.events.chunk import Chunk
from writers.events.scalars import UNKNOWN, Scalars
from writers.notices import Notices, logger
from writers.record import layout
from writers.record.facts import read_facts
from writers.sources.source import Source, Wanted, select

_TAIL_BYTES = 1 << 20


def read(run: Path, below: int | None = None) -> Source:
    """The attempts in a run's record, or those before `below`."""
    layout.check_manifest(run)
    end = max(layout.attempt_numbers(run), default=-1) + 1 if below is None else below
    present = [n for n in layout.attempt_numbers(run) if layout.attempt_file(run, n).exists()]
    present = [number for number in present if number < end]
    if len(present) < end:
        first = next(n for n, number in enumerate([*present, None]) if n != number)
        others = f", as are {end - len(present) - 1:,} more" if end - len(present) > 1 else ""
        logger.warning(
            f"{layout.attempt_file(run, first)} is missing{others}. The history has a hole there."
        )
    return Source([RecordedAttempt(run, number) for number in present])


class RecordedAttempt:
    def __init__(self, run: Path, number: int) -> None:
        from writers.record import stream  # pyarrow is slow to import

        self.number, self.knows_iterations = number, True
        self.start_iter: int | None = 0
        self._run, self._path = run, layout.attempt_file(run, number)
        self._notices, self._is_damaged = Notices(), False
        written = read_facts(run, number).get("size")  # before the size: the run may be live
        self.size = self._path.stat().st_size
        if isinstance(written, int) and self.size < written:
            logger.warning(
                f"{self._path} has {self.size:,} of the {written:,} bytes that were written to "
                "it. The events in the rest are missing."
            )
        for sealed, _, details in stream.decode(islice(stream.scan(self._path, self._warn), 1)):
            self.start_iter, self.knows_iterations = details["start_iter"], sealed.version > 1

    def chunks(self, advance: Callable[[int], None] = lambda _: None) -> Iterator[Chunk]:
        for size, _, chunk in self._read(0, self._warn):
            advance(size)
            yield chunk

    def scalars(self, is_wanted: Wanted) -> Iterator[Scalars]:
        """From the index as far as that goes. A read of few of the names extends it."""
        from writers.record.index import SEGMENT_BATCHES, SEGMENT_VALUES, Index

        index, start, iteration = Index(self._run, self.number), 0, None
        while segment := index.read(start, is_wanted):
            yield segment.scalars
            start, iteration = segment.end, segment.iteration
        parts: list[Scalars] = []
        is_indexing, count, wanted = index.is_worth_making(), 0, 0
        for _, end, chunk in self._read(start, self._warn, iteration):
            found = list(select([chunk], is_wanted))
            yield from found
            if is_indexing := is_indexing and not self._is_damaged:  # or the warning would be lost
                parts.append(chunk.scalars())
                count, wanted = count + parts[-1].size, wanted + sum(each.size for each in found)
                if count >= SEGMENT_VALUES or len(parts) >= SEGMENT_BATCHES:
                    is_indexing = wanted <= count / 2 and index.write(
                        start, end, chunk.iteration, parts
                    )
                    start, parts, count, wanted = end, [], 0, 0

    def has_events(self) -> bool:
        return any(chunk.has_events for chunk in self.chunks())

    def last_iteration(self) -> int | None:
        length = _TAIL_BYTES
        while True:
            start = max(self.size - length, 0)
            for *_, chunk in deque(self._read(start, lambda *_: None), 1):
                return chunk.iteration
            if not start:
                return None
            length *= 8

    def next_step(self) -> int:
        length, ends = _TAIL_BYTES, list[int]()
        while not ends and length < 8 * max(self.size, _TAIL_BYTES):
            for *_, chunk in self._read(max(self.size - length, 0), lambda *_: None):
                scalars = chunk.scalars()
                clocks = np.where(scalars.iterations == UNKNOWN, scalars.steps, scalars.iterations)
                ends += [int(clocks.max()) + 1] if scalars.size else []
                ends += [(e.step if e.iteration is None else e.iteration) + 1 for e in chunk.media]
            length *= 8
        return max(ends, default=0)

    def _read(
        self, start: int, on_damage: Callable[[int, int], None], iteration: int | None = None
    ) -> Iterator[tuple[int, int, Chunk]]:
        """Each batch's size, where it ends, and its chunk. `iteration` is the last before it."""
        from writers.record import batches, stream

        decoder = batches.Decoder(self._path.parent, iteration)
        for sealed, batch, details in stream.decode(stream.scan(self._path, on_damage, start)):
            yield len(sealed.data), sealed.offset + len(sealed.data), decoder.chunk(batch, details)

    def _warn(self, start: int, end: int) -> None:
        self._is_damaged = True
        self._notices.warn_once(
            start,
            f"{self._path} is damaged in bytes {start:,} to {end:,}: a checksum is wrong. The "
            "events there are left out.",
        )
