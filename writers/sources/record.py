"""A run's record as a source. Damage is left out, with a warning."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from writers.events.chunk import Chunk
from writers.events.scalars import Scalars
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
        self._notices = Notices()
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
        return select(self.chunks(), is_wanted)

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

    def _read(
        self, start: int, on_damage: Callable[[int, int], None]
    ) -> Iterator[tuple[int, int, Chunk]]:
        """Each batch's size, where it ends, and its chunk."""
        from writers.record import batches, stream

        decoder = batches.Decoder(self._path.parent)
        for sealed, batch, details in stream.decode(stream.scan(self._path, on_damage, start)):
            yield len(sealed.data), sealed.offset + len(sealed.data), decoder.chunk(batch, details)

    def _warn(self, start: int, end: int) -> None:
        self._notices.warn_once(
            start,
            f"{self._path} is damaged in bytes {start:,} to {end:,}: a checksum is wrong. The "
            "events there are left out.",
        )
