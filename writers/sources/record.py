"""A run's record as a source. Damage is left out, with a warning."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from writers.events.chunk import Chunk
from writers.events.media.base import Media
from writers.events.scalars import Scalars
from writers.notices import Notices, logger
from writers.record import layout
from writers.record.facts import read_facts
from writers.sources.source import Outline, Source

if TYPE_CHECKING:
    from writers.record.indexed import IndexedFile

_TAIL_BYTES = 1 << 20


def read(run: Path, below: int | None = None) -> Source:
    """The attempts in a run's record, or those before `below`."""
    return Source([RecordedAttempt(run, number) for number in present_attempts(run, below)])


def present_attempts(run: Path, below: int | None = None) -> list[int]:
    """The numbers of those whose events are there. It warns of any other."""
    layout.check_manifest(run)
    numbers = layout.attempt_numbers(run)
    end = max(numbers, default=-1) + 1 if below is None else below
    present = [n for n in numbers if n < end and layout.attempt_file(run, n).exists()]
    if len(present) < end:
        first = next(n for n, number in enumerate([*present, None]) if n != number)
        others = f", as are {end - len(present) - 1:,} more" if end - len(present) > 1 else ""
        logger.warning(
            f"{layout.attempt_file(run, first)} is missing{others}. The history has a hole there."
        )
    return present


class RecordedAttempt:
    """`may_write` says whether reading may add to the record's index."""

    def __init__(self, run: Path, number: int, may_write: bool = True) -> None:
        self.number, self._may_write = number, may_write
        self._run, self._path = run, layout.attempt_file(run, number)
        self._notices = Notices()
        self._head: tuple[int | None, int] | None = None
        self._outline: Outline | None = None
        self.refresh()

    def refresh(self) -> None:
        """The file may have changed."""
        facts = read_facts(self._run, self.number)  # first: the run may be live
        written, self.may_be_a_resume = facts.get("size"), facts.get("start_iter") != 0
        self.size = self._path.stat().st_size
        self._head = self._outline = None
        if isinstance(written, int) and self.size < written:
            self._notices.warn_once(
                "short",
                f"{self._path} has {self.size:,} of the {written:,} bytes that were written to "
                "it. The events in the rest are missing.",
            )

    @property
    def start_iter(self) -> int | None:
        return self._read_head()[0]

    @property
    def knows_iterations(self) -> bool:
        return self._read_head()[1] > 1

    def chunks(self, advance: Callable[[int], None] = lambda _: None) -> Iterator[Chunk]:
        for size, chunk in self._read(0, self._warn):
            advance(size)
            yield chunk

    def outline(self) -> Outline:
        if self._outline is None:
            self._indexed.update()
            self._head = self._indexed.head()
            self._outline = Outline(self._indexed.series(), self._indexed.clocks())
        return self._outline

    def scalars(self, names: Collection[str], in_order: bool) -> Scalars:
        self.outline()
        return self._indexed.scalars(names, in_order)

    def media(self) -> list[Media]:
        self.outline()
        return self._indexed.media()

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
        if (facts := read_facts(self._run, self.number)).get("inherited"):
            return facts["parent"]["step"]  # the parent may have put nothing just before it
        length, ends = _TAIL_BYTES, list[int]()
        while not ends and length < 8 * max(self.size, _TAIL_BYTES):
            for *_, chunk in self._read(max(self.size - length, 0), lambda *_: None):
                clocks = chunk.scalars().clocks()
                ends += [int(clocks.max()) + 1] if clocks.size else []
                ends += [(e.step if e.iteration is None else e.iteration) + 1 for e in chunk.media]
            length *= 8
        return max(ends, default=0)

    @cached_property
    def _indexed(self) -> "IndexedFile":
        from writers.record.indexed import IndexedFile  # pyarrow is slow to import

        return IndexedFile(self._run, self.number, self._may_write, self._warn)

    def _read_head(self) -> tuple[int | None, int]:
        """The resume point and the version, as the first batch has them."""
        from writers.record import stream

        if self._head is None:
            first = stream.decode(islice(stream.scan(self._path, self._warn), 1))
            heads = [(details["start_iter"], sealed.version) for sealed, _, details in first]
            self._head = heads[0] if heads else (0, layout.VERSION)
        return self._head

    def _read(
        self, start: int, on_damage: Callable[[int, int], None]
    ) -> Iterator[tuple[int, Chunk]]:
        """Each batch's size, and its chunk."""
        from writers.record import batches, stream

        decoder = batches.Decoder(self._path.parent)
        for sealed, batch, details in stream.decode(stream.scan(self._path, on_damage, start)):
            yield len(sealed.data), decoder.chunk(batch, details)

    def _warn(self, start: int, end: int) -> None:
        self._notices.warn_once(
            start,
            f"{self._path} is damaged in bytes {start:,} to {end:,}: a checksum is wrong. The "
            "events there are left out.",
        )
