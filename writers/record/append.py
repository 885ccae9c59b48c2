"""Writing one attempt: a process's part in a run, from its start to its end or its kill."""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.events.chunk import Chunk, Cut
from writers.events.media.base import Media
from writers.events.names import Series
from writers.events.scalars import join, remembered, share
from writers.files import AppendFile
from writers.record import batches, layout, stream
from writers.record.blocks import BlockWriter
from writers.record.index import Stretch
from writers.record.journal import Frame, Journal
from writers.record.media import MediaFiles

_MAX_BATCH_BYTES = 4 << 20  # of chunks in memory
_MAX_COMPARED = 4
_MAX_STALE_BYTES = 1 << 20  # in the journal


class AttemptFile:
    """Touches no file until it is used. After an error, any call may be repeated."""

    def __init__(
        self, run: Path, number: int, start_iter: int | None, join: str | None = None
    ) -> None:
        self.run, self.number = run, number
        self._head: dict[str, Any] = {"start_iter": start_iter} | ({"join": join} if join else {})
        self._file = AppendFile(layout.attempt_file(run, number))
        self._journal = Journal(layout.journal_file(run, number))
        self._media = MediaFiles(layout.record_folder(run), number)
        self._offsets, self._lasts = array("q"), array("q")  # of each batch, and its last chunk
        self._stretch: Stretch | None = Stretch(0)
        self._decoder = batches.Decoder(self._file.path)
        self._blocks = BlockWriter()

    @property
    def size(self) -> int:
        return self._file.size

    def create(self) -> None:
        layout.create(self.run)
        self._file.prepare()

    def has_moved(self) -> bool:
        """Whether the run has been moved aside, with this file in it."""
        with suppress(OSError):
            if (own := os.fstat(self._file.prepare().fileno())).st_nlink:
                path = self._file.path
                return not (path.exists() and os.path.samestat(own, path.stat()))
        return False

    def moved_to(self) -> Path | None:
        """The earlier run that has this file now."""
        own = os.fstat(self._file.prepare().fileno())
        found = self.run.glob(f"previous/[0-9]*/record/{self._file.path.name}")
        return next((path.parents[1] for path in found if os.path.samestat(own, path.stat())), None)

    def note(self, chunks: Sequence[Chunk]) -> None:
        """Put the scalars of a group of chunks in the journal."""
        self._journal.append(self._frame(chunks))

    def append(self, chunks: Sequence[Chunk]) -> None:
        """Store a group of chunks as one batch.

        Their media must have been encoded. Those go first, so a batch names only whole ones.
        """
        events = [event for chunk in chunks for event in chunk.media]
        pairs = zip(events, self._media.add(events), strict=True)
        self._file.prepare()
        offset = self._file.size
        split = self._blocks.split(join([chunk.scalars() for chunk in chunks]), offset)
        batch, definitions = batches.encode_scalars(split.rest)
        details = self._details(chunks) | {
            "definitions": definitions,
            "media": [batches.describe_media(event) | place for event, place in pairs],
        }
        details |= {"blocks": split.blocks} if split.blocks else {}
        self._file.append(data := stream.encode(batch, details, offset, split.metadata))
        self._blocks.note(split)
        self._offsets.append(offset)
        self._lasts.append(chunks[-1].number)  # last: `offset_of` goes by its length
        sealed = stream.Sealed(data, offset, layout.VERSION)
        self._index(batch, details | {"metadata": split.metadata}, sealed)

    def tidy_journal(self, needed: Sequence[Chunk]) -> None:
        """After an `append`. `needed` are the chunks that only the journal has."""
        if not needed or self._journal.size > _MAX_STALE_BYTES:
            self._journal.start_again([self._frame(group) for group in groups(needed)])

    def offset_of(self, number: int) -> int:
        """Where to start reading for the chunks from `number` on. Any thread may ask."""
        size, place = self._file.size, bisect_left(self._lasts, number)
        return self._offsets[place] if place < len(self._lasts) else size

    def _frame(self, chunks: Sequence[Chunk]) -> Frame:
        details = self._details([chunk.without_media() for chunk in chunks])
        details["lacks_media"] = any(chunk.media for chunk in chunks)
        return join([chunk.scalars() for chunk in chunks]), details

    def _details(self, chunks: Sequence[Chunk]) -> dict[str, Any]:
        cuts, scalars, media = list[Cut](), 0, list[Media]()
        for chunk in chunks:
            size = chunk.scalars().size
            own = chunk.cuts or [Cut(size, len(chunk.media), chunk.iteration, chunk.reason)]
            cuts += [Cut(scalars + cut[0], len(media) + cut[1], *cut[2:]) for cut in own]
            scalars += size
            media += chunk.media
        details = self._head | {"first": chunks[0].number, "cuts": batches.encode_cuts(cuts)}
        marks = [mark.as_data() for chunk in chunks for mark in chunk.marks]
        return details | {"marks": marks} if marks else details

    def _index(self, batch: Any, details: dict[str, Any], sealed: stream.Sealed) -> None:
        """A reader makes what the index lacks, so after any trouble this just stops."""
        stretch, self._stretch = self._stretch, None
        if (
            stretch
            and stretch.end == sealed.offset
            and self._file.size == sealed.offset + len(sealed.data)
        ):
            with suppress(Exception):
                chunk = self._decoder.chunk(batch, details | {"media": []}, with_blocks=False)
                stretch.add(chunk, details, sealed)
                if stretch.is_full():
                    stretch.write(self._file.path, layout.cache_folder(self.run))
                    stretch = stretch.following()
                self._stretch = stretch

    def sync(self) -> None:
        self._media.sync()
        self._file.sync()
        layout.create(self.run)  # if the folder was deleted, `sync` has put back all but this

    def discard(self) -> None:
        self.let_go()
        layout.remove_attempt(self.run, self.number)

    def let_go(self) -> None:
        """Close the files, and change nothing in the folder."""
        self._stretch = None
        for each in (self._media, self._file, self._journal):
            each.close()

    def close(self) -> None:
        stretch, is_needed = self._stretch, self._journal.size > 0
        self.let_go()
        with suppress(Exception):
            if not is_needed:
                layout.journal_file(self.run, self.number).unlink(missing_ok=True)
            if stretch and stretch.is_full(has_ended=True):
                stretch.write(self._file.path, layout.cache_folder(self.run))


def groups(chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
    """A batch or a frame has chunks that follow each other, and one definition for each name."""
    group: list[Chunk] = []
    known: dict[int, tuple[Series, ...]] = {}
    nbytes = 0
    for chunk in chunks:
        series = chunk.scalars().series
        is_redefined = id(series) not in known and not all(
            _agree(e, series) for e in known.values()
        )
        is_full = nbytes > _MAX_BATCH_BYTES
        if group and (is_redefined or is_full or chunk.number != group[-1].number + 1):
            yield group
            group, known, nbytes = [], {}, 0
        known[id(series)] = series
        if len(known) > _MAX_COMPARED:
            known = {0: share(*known.values())[0]}
        group.append(chunk)
        nbytes += chunk.nbytes
    if group:
        yield group


@remembered
def _agree(one: tuple[Series, ...], other: tuple[Series, ...]) -> bool:
    known = {each.name: each for each in min(one, other, key=len)}
    return all(known.get(each.name, each) == each for each in max(other, one, key=len))
