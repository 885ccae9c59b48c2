"""Reading one attempt by name, through its index. A second read costs only what is new."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from writers.events.chunk import Chunk
from writers.events.media.base import Media
from writers.events.names import Series
from writers.events.scalars import Scalars, join
from writers.files import fingerprint
from writers.hollow import open_file, origin_of
from writers.record import batches, index, layout, stream
from writers.record.blocks import Layout, Layouts, Sheet
from writers.record.index import Segment, Stretch
from writers.record.inherited import Share
from writers.record.journal import frames_of, read_journal
from writers.record.marks import ALL_STEPS, LAST, Mark, Span
from writers.record.media import scratch
from writers.record.source import NO_EXTENT, Extent, Place, extents_of

T = TypeVar("T")


class IndexedFile:
    """An attempt's file, as segments and the batches after the last of them.

    Segments that it has to make go to the record's cache or, if that may not or can't be written,
    to a temporary folder. Failing that too, the batches stay in memory.
    """

    def __init__(
        self,
        run: Path,
        number: int,
        share: Share,
        may_write: bool,
        on_damage: Callable[[int, int], None],
    ) -> None:
        self._share = share
        self._path, self._cache = layout.attempt_file(run, number), layout.cache_folder(run)
        self._journal_path = layout.journal_file(run, number)
        self._may_write, self._on_damage = may_write and not origin_of(self._path), on_damage
        self._scratch: Path | None = None
        self._has_room = True
        self._distrusted: set[Path] = set()
        self._forget()

    def _forget(self) -> None:
        self._segments: list[Segment] = []
        self._series: dict[str, Series] = {}
        self._tail, self._mark = Stretch(0), 0
        self._seen: tuple[int, int] | None = None
        self._is_live = False
        self._journal: list[Chunk] = []
        self._newest: Scalars | None = None  # of the tail and the journal
        # Of a live attempt, for each name that was asked for: how many segments, and their values.
        self._kept: dict[str, tuple[int, np.ndarray]] = {}
        self._listed: dict[str, tuple[int, list[dict[str, Any]]]] = {}  # likewise, by their kind
        self._layouts = Layouts(self._path, self._on_damage)
        self._sheets: list[Sheet] | None = None
        self._events: list[Media] = []  # made of the first of those, and of the tail's

    def update(self, has_ended: bool = False) -> None:
        journal = read_journal(self._journal_path)
        try:
            self._update(has_ended)
        except FileNotFoundError:  # a new start has moved it aside
            self._forget()
        chunks = [batches.stored_chunk(each, [], details) for each, details in frames_of(journal)]
        first = self._tail.next_chunk
        self._journal = [c.from_number(first) for c in chunks if c.number + len(c.cuts) > first]
        self._journal = [*map(self._share.part_of, self._journal)]
        self._newest = self._sheets = None

    def _update(self, has_ended: bool) -> None:
        status = os.stat(self._path)
        if self._seen == (state := (status.st_size, status.st_mtime_ns)):
            return
        with open_file(self._path, 0) as file:
            if self._mark != fingerprint(file, self._tail.end):
                self._forget()
            self._is_live = self._seen is not None
            while self._tail.end < min(status.st_size, self._share.size) and (
                self._adopt(file, self._cache) or self._scan(file)
            ):
                pass
            if has_ended and self._has_room and self._tail.is_full(has_ended):
                self._store_the_tail(file)
            self._seen, self._mark = state, fingerprint(file, self._tail.end)

    def _unindexed(self) -> Scalars:
        if self._newest is None:
            self._newest = join([self._tail.scalars(), *(each.scalars() for each in self._journal)])
        return self._newest

    def marks(self) -> list[Mark]:
        stored = [each for part in (*self._segments, self._tail) for each in part.marks]  # type: ignore[attr-defined]
        found = [*map(Mark.of, stored), *(mark for each in self._journal for mark in each.marks)]
        return list({mark.time: mark for mark in found}.values())  # a frame may overlap a batch

    def series(self) -> dict[str, Series]:
        found = self._series | {each.name: each for each in self._unindexed().compact().series}
        for each, _ in self._in_blocks([*self._segments, self._tail]):
            found |= each.by_name
        return found

    def _in_blocks(self, parts: Sequence[Any]) -> Iterator[tuple[Layout, Extent]]:
        """The layouts of some segments, or of the tail, each with the extent of its names."""
        for block, extent in index.by_layout(pair for each in parts for pair in each.layouts):
            if found := self._layouts.of(block):
                yield found, extent

    def sheets(self) -> list[Sheet]:
        if self._sheets is None:
            groups = defaultdict(list)
            for block in [*self._entries("blocks"), *self._tail.blocks]:
                groups[block["names"][0]].append(block)
            self._sheets = [
                Sheet(self._path, found, own, self._share.until, self._on_damage)
                for own in groups.values()
                if (found := self._layouts.of(own[-1]))
            ]
        return self._sheets

    def share(self, until: int) -> tuple[int, list[tuple[Path, int]]]:
        """How many bytes hold all that was put before an iteration.

        Also the segments that have nothing else, and so serve a fork too, each with its start.
        """
        size, start, whole = 0, 0, list[tuple[Path, int]]()
        for place, segment in enumerate(self._segments):
            clocks, end = segment.clocks, segment.following().start
            size = end if clocks and clocks[0] < until else size
            if len(whole) == place and clocks and clocks[1] < until:
                whole.append((segment.path, start))
            start = end
        is_needed = self._tail.clocks() and self._tail.clocks()[0] < until
        return self._tail.end if is_needed else size, whole

    def clocks(self) -> list[int]:
        found = [clock for each in self._segments for clock in each.clocks] + self._tail.clocks()
        for clocks in [each.scalars().clocks() for each in self._journal if each.has_events]:
            found += [int(clocks.min()), int(clocks.max())]
        return [min(found), max(found)] if found else []

    def extents(self, with_blocks: bool) -> dict[str, Extent]:
        found = _extents(self._segments)
        for name, extent in extents_of(self._unindexed()).items():
            found[name] = found.get(name, NO_EXTENT) | extent
        return self._with_blocks(found, [*self._segments, self._tail]) if with_blocks else found

    def _with_blocks(self, found: dict[str, Extent], parts: Sequence[Any]) -> dict[str, Extent]:
        for each, extent in self._in_blocks(parts):
            both = {name: found[name] | extent for name in each.by_name.keys() & found.keys()}
            found |= dict.fromkeys(each.by_name, extent) | both
        return found

    def place_of(self, name: str, step: int) -> tuple[Place, dict[str, Extent]]:
        def is_before(segment: Segment) -> bool:
            ends = [e.highest for own, e in self._in_blocks([segment]) if name in own.by_name]
            return not segment.reaches(name, step, LAST) and all(end < step for end in ends)

        before = list(takewhile(is_before, self._segments))
        start = before[-1].following().start if before else 0
        return Place(start), self._with_blocks(_extents(before), before)

    def scalars(self, names: Collection[str], in_order: bool, steps: Span) -> Scalars:
        indexed = [name for name in names if name in self._series]
        tail = self._unindexed()
        self._expect(indexed)
        try:
            counts, matrix = self._matrix(indexed, steps)
        except _Unsound:
            return self.scalars(names, in_order, steps)
        stored, places = index.to_scalars([self._series[name] for name in indexed], counts, matrix)
        wide = self._of_blocks(names, steps)
        if in_order and len(indexed) > 1 and not wide:
            stored = stored.take(np.argsort(places, kind="stable"))
        rows = np.flatnonzero(tail.rows_of(lambda each: each.name in names))
        if not wide:
            return join([stored, tail.take(rows).compact()]) if rows.size else stored
        later = np.append(self._tail.places(), np.full(tail.size, LAST))[rows]
        parts = [(stored, places), *wide, (tail.take(rows).compact(), later)]
        found = join([each for each, _ in parts])
        if not in_order and sum(bool(each.size) for each, _ in parts) < 2:
            return found
        return found.take(np.argsort(np.concatenate([e for _, e in parts]), kind="stable"))

    def _expect(self, names: Collection[str]) -> None:
        if origin := origin_of(self._path):
            origin.expect(names)

    def _of_blocks(self, names: Collection[str], steps: Span) -> list[tuple[Scalars, np.ndarray]]:
        layouts = self._in_blocks([*self._segments, self._tail])
        series = {each: found for each, _ in layouts if (found := each.among(names))}
        parts = []
        for sheet in [each for each in self.sheets() if each.layout in series] if series else ():
            is_wanted = (
                sheet.is_kept & (sheet.puts.steps >= steps[0]) & (sheet.puts.steps <= steps[1])
            )
            parts.append(sheet.scalars(is_wanted, series[sheet.layout]))
        return parts

    def _entries(self, kind: str) -> list[dict[str, Any]]:
        """Those of the segments' ``media`` or ``blocks``."""
        count, entries = self._listed.get(kind, (0, []))
        self._expect([""])
        try:
            read = [self._read(e, partial(e.entries, kind)) for e in self._segments[count:]]
        except _Unsound:
            return self._entries(kind)
        entries = [*entries, *chain(*read)] if read else entries
        self._listed[kind] = len(self._segments), entries
        return entries

    def media(self) -> list[Media]:
        entries = self._entries("media")
        folder = self._path.parent
        self._events += [
            batches.stored_media(folder, entry, partial(self._info, entry))
            for entry in [*entries, *self._tail.media][len(self._events) :]
        ]
        return [
            each for each in self._events if self._share.has(each.kind, each.step, each.iteration)
        ]

    def _info(self, entry: dict[str, Any]) -> dict[str, Any]:
        if entry["info"] is not None:
            return entry["info"]
        offset, place = entry["batch"]
        return stream.batch_at(self._path, offset)[1]["media"][place]["info"]

    def _matrix(self, names: list[str], steps: Span) -> tuple[list[int], np.ndarray]:
        """How many values each name has, and all of them. They are read straight into place."""
        is_all, segments = steps == ALL_STEPS, self._segments
        sizes = [
            [e.extent(name).size if is_all or e.reaches(name, *steps) else 0 for e in segments]
            for name in names
        ]
        counts = list(map(sum, sizes))
        matrix, start = index.empty_matrix(sum(counts)), 0
        wanted: dict[Segment, dict[str, np.ndarray]] = defaultdict(dict)
        for name, own in zip(names, sizes, strict=True):
            first, kept = (is_all and self._kept.get(name)) or (0, matrix[:, :0])
            matrix[:, start : (start := start + kept.shape[1])] = kept
            for segment, size in zip(self._segments[first:], own[first:], strict=True):
                if size:
                    wanted[segment][name] = matrix[:, start : (start := start + size)]
        for segment, places in wanted.items():
            self._read(segment, partial(segment.read_into, places))
        if self._is_live and is_all:
            for name, part in zip(names, np.split(matrix, np.cumsum(counts), axis=1), strict=False):
                if self._kept.get(name, (0,))[0] < len(self._segments):
                    self._kept[name] = len(self._segments), part.copy()
        return counts, matrix

    def _read(self, segment: Segment, read: Callable[[], T]) -> T:
        """After harm to a segment, it is made again, and the caller must start anew."""
        try:
            return read()
        except index.UNSOUND:
            self._distrusted.add(segment.path)
            self._forget()
            self.update()
            raise _Unsound from None

    def _adopt(self, file: IO[bytes], folder: Path) -> bool:
        """Go on after the segment that starts where the tail does, if there is one."""
        path = index.segment_path(self._path, folder, self._tail.start)
        if path in self._distrusted or not (segment := index.find_segment(path, file)):
            return False
        self._segments.append(segment)
        self._events = []
        self._series |= segment.series
        self._tail = segment.following()
        for span in segment.damage:
            self._on_damage(*span)
        return True

    def _scan(self, file: IO[bytes]) -> bool:
        """To the end of the file, or else of a segment. Whether there may be more."""
        damage: list[tuple[int, int]] = []

        def note(start: int, end: int) -> None:
            damage.append((start, end))
            self._on_damage(start, end)

        decoder = batches.Decoder(self._path, self._tail.iteration)
        found = stream.scan(self._path, note, self._tail.end, self._share.size)
        for sealed, batch, details in stream.decode(found):
            self._tail.damage += [each for each in damage if each[1] == sealed.offset]
            chunk = decoder.chunk(batch, details, with_blocks=False)
            self._tail.add(chunk, details, sealed, self._share)
            if self._has_room and self._tail.is_full():
                self._store_the_tail(file)
                return True
        return False

    def _store_the_tail(self, file: IO[bytes]) -> None:
        """A damaged stretch isn't cached, since the file may yet be restored from a copy."""
        path = index.segment_path(self._path, self._cache, self._tail.start)
        if self._may_write and not self._tail.damage:
            with suppress(OSError):
                self._tail.write(self._path, self._cache)
                if self._adopt(file, self._cache):
                    return
        if path not in self._distrusted and self._adopt(file, self._cache):
            return
        try:
            self._scratch = self._scratch or Path(tempfile.mkdtemp(dir=scratch()))
            self._tail.write(self._path, self._scratch)
        except OSError:
            self._has_room = False
            return
        self._distrusted.discard(index.segment_path(self._path, self._scratch, self._tail.start))
        if not self._adopt(file, self._scratch):
            raise FileNotFoundError(f"{self._path} was replaced while it was being read")


def _extents(segments: list[Segment]) -> dict[str, Extent]:
    found: dict[str, Extent] = {}
    for segment in segments:
        for name in segment.series:
            found[name] = found.get(name, NO_EXTENT) | segment.extent(name)
    return found


class _Unsound(Exception):
    pass
