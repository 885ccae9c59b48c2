"""A run's record as a source. Damage is left out, with a warning."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from writers.events.chunk import Chunk
from writers.events.media.base import Media
from writers.events.scalars import UNKNOWN, Scalars
from writers.notices import Notices
from writers.record import layout
from writers.record.facts import has_ended, is_running, read_facts
from writers.record.inherited import WHOLE, Share
from writers.record.journal import frames_of, read_journal
from writers.record.marks import ALL_STEPS, Mark, Span
from writers.record.source import Extent, Outline, Place, Source, marks_worked_out

if TYPE_CHECKING:
    from writers.record.blocks import Sheet
    from writers.record.indexed import IndexedFile

_TAIL_BYTES = 1 << 20
_START = Place()


class Record:
    """Several threads may read one. `may_write` says whether reading may add to its index."""

    def __init__(self, run: Path, may_write: bool = True) -> None:
        self.run, self._may_write = run, may_write
        self._attempts: dict[int, RecordedAttempt] = {}
        self._notices, self._lock = Notices(), threading.Lock()

    def read(self, without: int | None = None, only_joiners: bool = False) -> Source:
        """Its attempts as they are now. For a run's owner, `only_joiners` can have changed."""
        with self._lock:
            numbers = layout.attempt_numbers(self.run)
            if not only_joiners or set(numbers) - {without} != self._attempts.keys():
                layout.check_manifest(self.run, self._notices)
            known, found = self._attempts, {}
            for number in [each for each in numbers if each != without]:
                with suppress(FileNotFoundError):
                    attempt = known.get(number)
                    if attempt and (not only_joiners or (attempt.join and not attempt.has_ended)):
                        attempt.refresh()
                    found[number] = attempt or RecordedAttempt(self.run, number, self._may_write)
            self._attempts = found
            self._warn_of_holes(numbers, {*found, without})
            return Source(list(found.values()))

    def _warn_of_holes(self, numbers: list[int], present: set[int | None]) -> None:
        """An attempt that is starting has its facts first."""
        holes = max(numbers, default=-1) + 1 - len(numbers)
        lost = [n for n in numbers if n not in present and read_facts(self.run, n).get("size")]
        is_odd = (holes or lost) and not layout.inheriting_folder(self.run).exists()
        if is_odd and numbers == layout.attempt_numbers(self.run):
            first = min([*lost, next(n for n, each in enumerate([*numbers, None]) if n != each)])
            others = f", as are {holes + len(lost) - 1:,} more" if holes + len(lost) > 1 else ""
            path = layout.attempt_file(self.run, first)
            self._notices.warn_once(
                first, f"{path} is missing{others}. The history has a hole there."
            )


class RecordedAttempt:
    """If its files are moved away, it is empty."""

    def __init__(self, run: Path, number: int, may_write: bool = True) -> None:
        self.number, self._may_write = number, may_write
        self._run, self._path = run, layout.attempt_file(run, number)
        self._notices, self._lock = Notices(), threading.RLock()
        self.refresh()

    def refresh(self) -> None:
        """The files may have changed."""
        with self._lock:
            self._facts = facts = read_facts(self._run, self.number)  # first: the run may be live
            self.has_ended = bool(facts) and has_ended(facts)
            self._share, self.only_scores = Share.of(facts), bool(facts.get("only_scores"))
            self.size = min(self._path.stat().st_size, self._share.size)
            self._head: dict[str, Any] | None = facts if "join" in facts else None
            self._outline: Outline | None = None
            self._marks: Sequence[Mark] | None = None
        written = facts.get("size")
        if isinstance(written, int) and self.size < written and self._is_the_same_attempt():
            self._notices.warn_once(
                "short",
                f"{self._path} has {self.size:,} of the {written:,} bytes that were written to "
                "it. The events in the rest are missing.",
            )

    def _is_the_same_attempt(self) -> bool:
        return read_facts(self._run, self.number).get("started") == self._facts.get("started")

    @property
    def start_iter(self) -> int | None:
        return self._read_head()["start_iter"]

    @property
    def join(self) -> str | None:
        return self._read_head().get("join")

    @property
    def knows_iterations(self) -> bool:
        return self._read_head().get("version") != 1

    def is_by_steps(self) -> bool:
        """Whether its loop only gave steps, so that its events have no iteration."""
        if "join" in self._facts:
            return bool(self._facts.get("by_steps"))
        last = [each.scalars() for each in next(self._ends()) if each.scalars().size][-1:]
        return any((each.iterations == UNKNOWN).all() for each in last)

    def marks(self) -> Sequence[Mark]:
        with self._lock:
            if self._marks is None:
                if self.start_iter == 0 or "marks" in self._facts:
                    self._marks = [*map(Mark.of, self._facts.get("marks", ()))]
                elif self._read_head().get("version", layout.VERSION) < 3:
                    self._marks = marks_worked_out(self)
                else:
                    self.outline()
                    self._marks = self._indexed.marks()
            return self._marks

    def chunks(self, start: Place = _START) -> Iterator[tuple[Chunk, Place]]:
        return read_chunks(self._run, self.number, start, self._warn, self._share)

    def outline(self) -> Outline:
        with self._lock:
            if self._outline is None:
                self._indexed.update(self.has_ended)
                self._outline = Outline(self._indexed.series(), self._indexed.clocks())
            return self._outline

    def extents(self, with_blocks: bool = True) -> dict[str, Extent]:
        with self._lock:
            self.outline()
            return self._indexed.extents(with_blocks)

    def sheets(self) -> list["Sheet"]:
        with self._lock:
            self.outline()
            return self._indexed.sheets()

    def bequeath(self, until: int) -> tuple[dict[str, Any], list[tuple[Path, int]]]:
        """For a fork at an iteration: its facts, and the index's segments with their starts."""
        with self._lock:
            self.outline()
            size, segments = self._indexed.share(until := min(until, self._share.until))
        facts = {
            **{key: self._read_head().get(key) for key in ("start_iter", "join")},
            **{"version": self._read_head().get("version", layout.VERSION)},
            **{"only_scores": self.only_scores, "by_steps": self.is_by_steps(), "size": size},
            **{"share": [size, until], "marks": [each.as_data() for each in self.marks()]},
        }
        return facts, segments

    def place_of(self, name: str, step: int) -> tuple[Place, dict[str, Extent]]:
        """A place before the first value of a name from `step` on, and what comes before it."""
        with self._lock:
            self.outline()
            return self._indexed.place_of(name, step)

    def scalars(self, names: Collection[str], in_order: bool, steps: Span = ALL_STEPS) -> Scalars:
        with self._lock:
            self.outline()
            return self._indexed.scalars(names, in_order, steps)

    def media(self) -> list[Media]:
        with self._lock:
            self.outline()
            return self._indexed.media()

    def last_iteration(self) -> int | None:
        if not any(chunk.has_events for chunk, _ in self.chunks()):
            return None
        return next((deque(each, 1)[0].iteration for each in self._ends() if each), None)

    def next_step(self) -> int:
        if self._facts.get("inherited"):
            return self._facts["parent"]["step"]  # the parent may have put nothing just before it
        for chunks in self._ends():
            ends = [int(c.scalars().clocks().max()) for c in chunks if c.scalars().size]
            ends += [
                e.step if e.iteration is None else e.iteration for c in chunks for e in c.media
            ]
            if ends:
                return max(ends) + 1
        return 0

    def _ends(self) -> Iterator[list[Chunk]]:
        """Its last chunks, and then ever more of them."""
        length = _TAIL_BYTES
        while length < 8 * max(self.size, _TAIL_BYTES):
            start, length = Place(max(self.size - length, 0)), 8 * length
            found = read_chunks(self._run, self.number, start, lambda *_: None, self._share)
            yield [each for each, _ in found]

    @cached_property
    def _indexed(self) -> "IndexedFile":
        from writers.record.indexed import IndexedFile  # pyarrow is slow to import

        return IndexedFile(self._run, self.number, self._share, self._may_write, self._warn)

    def _read_head(self) -> dict[str, Any]:
        """The resume point and the label. Since version 3 the facts have them too."""
        if (head := self._head) is None:
            from writers.record import stream

            head = {"start_iter": 0}
            for _, details in frames_of(read_journal(layout.journal_file(self._run, self.number))):
                head = details
            with suppress(FileNotFoundError):
                for sealed, _, details in stream.decode(stream.scan(self._path, self._warn), 0):
                    head = details | {"version": sealed.version}
                    break
            self._head = head
        return head

    def _warn(self, start: int, end: int) -> None:
        self._notices.warn_once(
            start,
            f"{self._path} is damaged in bytes {start:,} to {end:,}: a checksum is wrong. The "
            "events there are left out.",
        )


def read_chunks(
    run: Path,
    number: int,
    start: Place,
    on_damage: Callable[[int, int], None],
    share: Share = WHOLE,
) -> Iterator[tuple[Chunk, Place]]:
    """An attempt's batches and then its journal, each with the place after it."""
    from writers.record import batches, stream

    journal, path = read_journal(layout.journal_file(run, number)), layout.attempt_file(run, number)
    decoder, place = batches.Decoder(path, None, on_damage), start
    with suppress(FileNotFoundError):
        found = stream.scan(path, on_damage, start.offset, share.size)
        for sealed, batch, details in stream.decode(found):
            chunk = decoder.chunk(batch, details)
            end = chunk.number + len(chunk.cuts) if "first" in details else 0
            wanted, place = place.chunk, Place(sealed.offset + len(sealed.data), end)
            if end > wanted or not end:
                yield share.part_of(chunk.from_number(wanted if end else 0)), place
            else:
                place = place._replace(chunk=wanted)
    for scalars, details in frames_of(journal):
        chunk = batches.stored_chunk(scalars, [], details)
        if (end := chunk.number + len(chunk.cuts)) > place.chunk:
            if details["lacks_media"] and is_running(read_facts(run, number)):
                return  # the whole chunk is about to come
            yield (
                share.part_of(chunk.from_number(place.chunk)),
                (place := place._replace(chunk=end)),
            )
