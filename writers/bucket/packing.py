"""From a folder's files to pieces, and back."""

import os
import re
import shutil
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from writers.bucket.contents import Found, Kind, kind_of
from writers.bucket.pieces import SMALL_BYTES, Draft, Entry, Extent, Pieces
from writers.bucket.plain import Unsettled
from writers.files import fingerprint
from writers.record import layout

ATTEMPT = re.compile(r"record/(?:attempt-|media/|cache/attempt-)(\d+)[.-].*")
# What every reader wants first. A close puts it into the last piece's front.
WANTED = re.compile(
    r"\.config\.yaml|record/((manifest|labels)\.json|attempt-\d+\.(json|journal|lost))"
)

_PIECE_BYTES, _MAX_TAIL_BYTES = 32 << 20, 1 << 20
_SETTLED_NS = 10 * 10**9


class Change(NamedTuple):
    found: Found
    keep: int  # so many of its bytes are in the bucket already
    data: bytes | None = None  # all of a file that may be another by the time that it is packed


class Packer:
    """`passed` has the media files that are whole, and in the bucket."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces, self.passed = pieces, set[str]()
        self._last: dict[str, bytes] = {}  # the contents of files that are rewritten

    def change_of(self, found: Found, data: bytes | None = None) -> Change | None:
        entry = self._pieces.entries.get(found.name, Entry())
        is_as_noted = (entry.size, entry.time) == (found.size, found.time)
        with suppress(FileNotFoundError):
            if found.kind in (Kind.REWRITTEN, Kind.NOTE):
                if data is None and is_as_noted and found.size > SMALL_BYTES:
                    return None
                return self._rewritten(
                    found, entry, found.path.read_bytes() if data is None else data
                )
            if is_as_noted:
                is_whole = found.path.parent.name == "media" and found.path.suffix != ".pack"
                if is_whole and found.time < time.time_ns() - _SETTLED_NS:
                    self.passed.add(found.name)
                return None
            with open(found.path, "rb") as file:
                has_grown = 0 <= entry.size <= found.size and entry.mark == fingerprint(
                    file, entry.size
                )
            if not (has_grown and entry.size == found.size):
                return Change(found, entry.size * has_grown)
        return None

    def _rewritten(self, found: Found, entry: Entry, data: bytes) -> Change | None:
        """Facts and output change at their ends."""
        last, self._last[found.name] = self._last.get(found.name, b""), data
        if (entry.size, entry.mark) == (len(data), zlib.crc32(data)):
            return None
        last = last if (entry.size, entry.mark) == (len(last), zlib.crc32(last)) else b""
        same = next(
            (n for n in range(0, len(last), 512) if last[n : n + 512] != data[n : n + 512]), 0
        )
        return Change(found, same, data)

    def pack(self, changes: Iterable[Change], draft: Draft) -> Iterator[Draft]:
        """Yields each draft that is full, to be added before this goes on. The last is `draft`.

        What a file depends on comes before it, so each piece leaves a whole record.
        """
        in_order, segments = sorted(changes, key=lambda each: _order(each.found.name)), []
        for found, keep, data in in_order:
            if found.kind is Kind.INDEX:
                segments.append(found)
            elif data is not None:
                draft.put(found.name, data, keep, found.time)
            else:
                yield from _append(draft, found, keep)
        yield from _lay_out(draft, segments)

    def pack_for_readers(self, files: Iterable[Found], draft: Draft) -> Iterator[Draft]:
        """So that a reader needs one request for the run, and one for a name."""
        own = [each for each in files if not each.name.startswith("previous/")]
        loose = [e for e in own if not draft.entries.get(e.name, Entry()).is_packed]
        yield from _lay_out(draft, [each for each in loose if each.kind is Kind.INDEX], True)
        for found in own:
            entry = draft.entries.get(found.name, Entry())
            is_a_stream = found.path.suffix == ".arrows" and not entry.is_packed
            start = indexed_bytes(draft.entries, found.name) if is_a_stream else 0
            if (
                is_a_stream or WANTED.fullmatch(found.name)
            ) and 0 < entry.size - start < _MAX_TAIL_BYTES:
                with suppress(FileNotFoundError), open(found.path, "rb") as file:
                    file.seek(start)
                    data = file.read(entry.size - start)
                    mark = fingerprint(file, entry.size) if is_a_stream else zlib.crc32(data)
                    if mark == entry.mark:
                        as_it_was = {"born": entry.born, "by": entry.by, "is_packed": True}
                        draft.write(found.name, start, [draft.hold(data, True)], **as_it_was)


def indexed_bytes(entries: Mapping[str, Entry], stream: str) -> int:
    """How much of an attempt's file its index covers."""
    folder, _, name = stream.rpartition("/")
    end = 0
    while segment := entries.get(f"{folder}/cache/{name[:-7]}-{end:012x}.index"):
        if segment.size < 0 or segment.index[1] <= end:
            break
        end = segment.index[1]
    return end


def _order(name: str) -> int:
    return 0 if "record/media/" in name else 1 if name.endswith(".arrows") else 2


def _append(draft: Draft, found: Found, keep: int) -> Iterator[Draft]:
    with suppress(FileNotFoundError), open(found.path, "rb") as file:
        while True:
            file.seek(keep)
            if len(data := file.read(size := min(found.size - keep, _PIECE_BYTES))) < size:
                raise Unsettled(f"{found.path} has been cut short")
            fields = {
                "mark": fingerprint(file, keep + size),
                "time": found.time,
                "is_packed": False,
            }
            draft.write(found.name, keep, [draft.hold(data)], **fields)
            if len(draft.body) >= _PIECE_BYTES:
                yield draft
            if (keep := keep + size) == found.size:
                return


def _lay_out(draft: Draft, files: list[Found], is_packed: bool = False) -> Iterator[Draft]:
    """Segments of the index: their heads in the front, and each name's values side by side."""
    while files:
        blobs: dict[str, list[tuple[str, int, bytes]]] = defaultdict(list)
        extents, fields, size = dict[str, dict[int, Extent]](), dict[str, Any](), 0
        while files and size < _PIECE_BYTES:
            found, *files = files
            if not (opened := _sound_segment(found)):
                continue
            segment, data, mark = opened
            for name in (*segment.series, ""):
                start, stop = segment.span(name)
                blobs[name].append((found.name, start, data[start:stop]))
            extents[found.name] = {-1: draft.hold(data[: segment.head_size], True)}
            index = [segment.head_size, segment.following().start]
            fields[found.name] = {"mark": mark, "time": found.time, "index": index}
            size += len(data)
        for name, start, blob in (each for own in blobs.values() for each in own if each[2]):
            extents[name][start] = draft.hold(blob)
        for name, own in extents.items():
            draft.write(
                name, 0, map(own.__getitem__, sorted(own)), **fields[name], is_packed=is_packed
            )
        if files:
            yield draft


def _sound_segment(found: Found) -> tuple[Any, bytes, int] | None:
    from writers.record.index import find_segment  # pyarrow is slow to import

    stream = found.path.parents[1] / f"{found.path.stem.rpartition('-')[0]}.arrows"
    with suppress(FileNotFoundError), open(stream, "rb") as source, open(found.path, "rb") as file:
        if segment := find_segment(found.path, source):
            return segment, (data := file.read()), fingerprint(file, len(data))
    return None


def unpack(pieces: Pieces, entries: Mapping[str, Entry], run: Path, since: int) -> None:
    """Make these files as the table has them. The folder was level with the piece `since`."""
    drafts, starts = dict[str, Path](), dict[str, int]()
    extents, places = list[Extent](), list[tuple[Path, int]]()
    for name, entry in entries.items():
        if entry.size < 0:
            (run / name).unlink(missing_ok=True)
        elif (start := _bytes_in_place(run / name, kind_of(name), entry, since)) is not None:
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            drafts[name], starts[name] = (run / name).with_name(f".{Path(name).name}.draft"), start
            drafts[name].write_bytes(b"")
            offset = 0
            for each in entry.between(start, entry.size):
                extents.append(each)
                places.append((drafts[name], offset))
                offset += each.length

    def take(place: int, data: bytes) -> None:
        with open(places[place][0], "r+b") as file:
            file.seek(places[place][1])
            file.write(data)

    pieces.fetch(extents, take)
    for name in sorted(drafts, key=_order):
        if starts[name]:
            with open(drafts[name], "rb") as source, open(run / name, "ab") as target:
                shutil.copyfileobj(source, target)
            drafts[name].unlink()
        else:
            drafts[name].replace(run / name)
        os.utime(run / name, ns=(entries[name].time, entries[name].time))
    if drafts:
        layout.refuse_newer(run)


def _bytes_in_place(path: Path, kind: Kind | None, entry: Entry, since: int) -> int | None:
    """None if it has them all."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        if kind in (Kind.GROWING, Kind.INDEX):
            if size == entry.size and fingerprint(file, size) == entry.mark:
                return None
            is_only_theirs = ATTEMPT.search(path.as_posix()) and entry.born <= since
            return size if is_only_theirs and size < entry.size else 0
    return 0
