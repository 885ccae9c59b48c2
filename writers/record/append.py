"""Writing one attempt: a run from one start to its end or its kill."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.events.chunk import Chunk, Cut
from writers.events.media.base import Media
from writers.events.scalars import join
from writers.files import AppendFile
from writers.record import batches, layout, stream
from writers.record.index import Stretch
from writers.record.media import MediaFiles

_WORTH_A_SEGMENT = 1 / 16  # of a full one, at the close


class AttemptFile:
    """Touches no file until it is used."""

    def __init__(self, run: Path, number: int, start_iter: int | None) -> None:
        self.run, self.number, self.start_iter = run, number, start_iter
        self._file = AppendFile(layout.attempt_file(run, number))
        self._media = MediaFiles(layout.record_folder(run), number)
        # For each batch: its offset, and the numbers of its first and last chunk.
        self._offsets, self._firsts, self._lasts = array("q"), array("q"), array("q")
        self._last_read: tuple[int, Chunk] | None = None
        self._stretch: Stretch | None = Stretch(0)
        self._decoder = batches.Decoder(layout.record_folder(run))

    @property
    def size(self) -> int:
        return self._file.size

    def create(self) -> None:
        layout.create(self.run)
        self._file.prepare()

    def append(self, chunks: Sequence[Chunk], is_behind: bool = False) -> None:
        """Store chunks with consecutive numbers as one batch. After an error it may be repeated.

        Their media must have been encoded. Those go first, so a batch names only whole ones.
        While the writer `is_behind`, it leaves the index to readers.
        """
        parts = [chunk.scalars() for chunk in chunks]
        cuts, scalars, events = list[Cut](), 0, list[Media]()
        for chunk, part in zip(chunks, parts, strict=True):
            own = chunk.cuts or [Cut(part.size, len(chunk.media), chunk.iteration, chunk.reason)]
            cuts += [Cut(scalars + cut[0], len(events) + cut[1], *cut[2:]) for cut in own]
            scalars += part.size
            events += chunk.media
        batch, definitions = batches.encode_scalars(join(parts))
        pairs = zip(events, self._media.add(events), strict=True)
        details = {
            "start_iter": self.start_iter,
            "cuts": batches.encode_cuts(cuts),
            "definitions": definitions,
            "media": [batches.describe_media(event) | place for event, place in pairs],
        }
        self._file.prepare()
        offset = self._file.size
        self._file.append(stream.encode(batch, details, offset))
        self._offsets.append(offset)
        self._lasts.append(chunks[-1].number)
        self._firsts.append(chunks[0].number)  # last: `has` goes by its length
        self._index(batch, details, range(offset, self._file.size), is_behind)

    def has(self, number: int) -> bool:
        """Whether the chunk of that number is stored. Any thread may ask."""
        place = bisect_right(self._firsts, number) - 1
        return place >= 0 and number <= self._lasts[place]

    def read_back(self, number: int) -> Chunk:
        place = bisect_right(self._firsts, number) - 1
        last = self._last_read
        if last is None or last[0] != place:
            last = self._last_read = place, self._read_batch(self._offsets[place])
        stored, index = last[1], number - self._firsts[place]
        cut = stored.cuts[index]
        piece = stored.between(stored.cuts[index - 1][:2] if index else (0, 0), cut[:2])
        return Chunk.stored(piece.scalars(), piece.media, [cut])

    def _read_batch(self, offset: int) -> Chunk:
        path = self._file.path
        return batches.Decoder(path.parent).chunk(*stream.batch_at(path, offset))

    def _index(self, batch: Any, details: dict[str, Any], span: range, is_behind: bool) -> None:
        """A reader makes what the index lacks, so after any trouble this just stops."""
        stretch, self._stretch = self._stretch, None
        if stretch and stretch.end == span.start:
            with suppress(Exception):
                chunk = self._decoder.chunk(batch, details | {"media": []})  # it keeps the entries
                stretch.add(chunk, details, span, layout.VERSION)
                if stretch.is_full():
                    if not is_behind:
                        stretch.write(self._file.path, layout.cache_folder(self.run))
                    stretch = stretch.following()
                self._stretch = stretch

    def sync(self) -> None:
        self._media.sync()
        self._file.sync()
        layout.create(self.run)  # if the folder was deleted, `sync` has put back all but this

    def discard(self) -> None:
        self._stretch = None
        self.close()
        media = layout.record_folder(self.run).glob(f"media/{self.number:04d}-*")
        segments = layout.cache_folder(self.run).glob(f"{self._file.path.stem}-*")
        for path in [*media, *segments, layout.facts_file(self.run, self.number), self._file.path]:
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._media.close()
        self._file.close()
        stretch, self._stretch = self._stretch, None
        if stretch and stretch.is_full(_WORTH_A_SEGMENT):
            with suppress(Exception):
                stretch.write(self._file.path, layout.cache_folder(self.run))
