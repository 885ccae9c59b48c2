"""An attempt's events again, sorted by name, so that one name is read without the others.

This is derived data: one segment for each stretch of the attempt's file. The writer makes segments
as it goes, and a reader makes any that is missing, damaged or of another file. Of blocks, a segment
has only where they are.
"""

import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np
import orjson
import pyarrow as pa

from writers.events.chunk import Chunk
from writers.events.media.overlays import layers_of
from writers.events.names import Series
from writers.events.scalars import NO_SCALARS, Scalars, join, runs
from writers.files import fingerprint, replacing
from writers.hollow import HollowFile, open_file
from writers.record import blocks
from writers.record.blocks import Block
from writers.record.definitions import definition_of
from writers.record.inherited import WHOLE, Share
from writers.record.source import NO_EXTENT, Extent
from writers.record.stream import Sealed

SEGMENT_VALUES, SEGMENT_BATCHES = 1 << 16, 512  # a segment ends at whichever comes first
UNSOUND = (OSError, ValueError, LookupError, TypeError, pa.ArrowException)

_VALUES_A_NAME, _MAX_VALUES = 32, 1 << 19  # with many names, a segment is larger
_MAX_BLOCK_VALUES = 1 << 22
_WORTH_A_SEGMENT = 1 / 16  # of a full one, at the close
_CODEC = pa.Codec("zstd", 1)

# A name's values are the rows of one matrix of 64-bit words. The first four count up, so they are
# stored as differences. Each row is stored as narrow as it can be, if it says anything.
_PLACE, _STEP, _LAG, _TIME, _VALUE, _WEIGHT, _X = range(7)
_USUAL = np.array([0, 1, np.nan]).view(np.int64)  # of the last three
_TYPES = [{width: np.dtype(f"i{width}") for width in (1, 2, 4, 8)}] * _VALUE
_TYPES += [{width: np.dtype(f"f{width}") for width in (4, 8)}] * len(_USUAL)
# For each name: its blob, its extent, the first words of the rows that count, and each row's width.
_ENTRY = struct.Struct("<3q3q4q7B")


class Stretch:
    """The batches from an offset of an attempt's file on, until they are a segment."""

    def __init__(
        self, start: int, first_row: int = 0, iteration: int | None = None, next_chunk: int = 0
    ) -> None:
        self.start = self.end = start
        self.first_row, self.iteration = first_row, iteration
        self.count = self.batches = 0  # of all rows, with those of blocks
        self.blocks: list[Block] = []
        self.layouts: list[tuple[Block, Extent]] = []  # for each block: its names, and their extent
        self.next_chunk = next_chunk
        self.marks: list[dict[str, Any]] = []
        self.media: list[dict[str, Any]] = []
        self.damage: list[tuple[int, int]] = []
        self._parts: list[Scalars] = []
        self._places = [np.empty(0, np.int64)]
        self._block_clocks: list[int] = []
        self._names = self._size = 0

    def add(
        self, chunk: Chunk, details: dict[str, Any], sealed: Sealed, share: Share = WHOLE
    ) -> None:
        """The chunk is without the batch's blocks. An image's layers stay in the file."""
        scalars, own, first = (
            chunk.scalars(),
            details.get("blocks", ()),
            self.first_row + self.count,
        )
        span = range(sealed.offset, sealed.offset + len(sealed.data))
        places = first + blocks.other_rows(own, scalars.size)
        self.count += scalars.size + blocks.count_values(own)
        if share != WHOLE:
            is_kept = scalars.clocks() < share.until
            scalars, places = scalars.take(is_kept), places[is_kept]
        self._parts.append(scalars)
        self._places.append(places)
        self._size, self.batches = self._size + scalars.size, self.batches + 1
        if own:
            at = span.start + sealed.data.find(details["metadata"][blocks.TILES][:4096])
            for block in own:
                self._add_block(block | {"at": at + block["at"], "first_row": first}, share.until)
        self._names = max(self._names, len(scalars.series))
        self.end, self.iteration = span.stop, chunk.iteration
        self.next_chunk = chunk.number + len(chunk.cuts)
        self.marks += details.get("marks", ())
        self.media += [
            entry | {"info": None, "batch": [span.start, place]}
            if layers_of(entry["info"])
            else entry
            for place, entry in enumerate(details["media"])
            if share.has("", entry["step"], entry["iteration"])
        ]

    def _add_block(self, block: Block, until: int) -> None:
        puts = [(step, step if when is None else when) for _, step, when, *_ in block["puts"]]
        if kept := [put for put in puts if put[1] < until]:
            steps, clocks = zip(*kept, strict=True)
            self.blocks.append(block)
            self.layouts.append((block, Extent(len(steps), min(steps), max(steps))))
            self._block_clocks += [min(clocks), max(clocks)]

    def is_full(self, has_ended: bool = False) -> bool:
        share = _WORTH_A_SEGMENT if has_ended else 1
        values = min(max(SEGMENT_VALUES, _VALUES_A_NAME * self._names), _MAX_VALUES)
        size = self._size + 4 * len(self.media)
        are_many = (
            self.batches >= share * SEGMENT_BATCHES or self.count >= share * _MAX_BLOCK_VALUES
        )
        return size >= share * values or are_many

    def places(self) -> np.ndarray:
        """Of its `scalars`, among all of the attempt's values."""
        self._places = [np.concatenate(self._places)]
        return self._places[0]

    def scalars(self) -> Scalars:
        self._parts = [join(self._parts)]
        return self._parts[0]

    def clocks(self) -> list[int]:
        """The first and the last iteration of its events, if it has any."""
        clocks = self.scalars().clocks()
        found = [int(clocks.min()), int(clocks.max())] if clocks.size else []
        found += [e["step"] if e["iteration"] is None else e["iteration"] for e in self.media]
        found += self._block_clocks
        return [min(found), max(found)] if found else []

    def following(self) -> "Stretch":
        return Stretch(self.end, self.first_row + self.count, self.iteration, self.next_chunk)

    def write(self, source: Path, folder: Path) -> None:
        """Store it as a segment of the attempt's file `source`."""
        blobs: list[bytes] = []
        offset = 0

        def place(data: bytes) -> tuple[int, int, int]:
            nonlocal offset
            blobs.append(blob := _CODEC.compress(data, asbytes=True))
            offset += len(blob)
            return offset - len(blob), len(blob), google_crc32c.value(blob)

        definitions, entries = {}, []
        for series, data, numbers in _by_name(self.scalars(), self.places()):
            definitions[series.name] = definition_of(series)
            entries.append(_ENTRY.pack(*place(data), *numbers))
        lists = {
            "media": json.dumps(self.media).encode(),
            "blocks": json.dumps(self.blocks).encode(),
        }
        with open_file(source) as file:
            mark = fingerprint(file, self.end)
        header = {
            **{"source": mark, "end": self.end, "iteration": self.iteration, "marks": self.marks},
            **{"rows": self.first_row + self.count, "clocks": self.clocks()},
            "damage": self.damage,
            "next_chunk": self.next_chunk,
            **{key: [*place(text), len(text)] for key, text in lists.items() if text != b"[]"},
            "layouts": [
                [{key: block[key] for key in ("names", "names_in")}, [*extent]]
                for block, extent in by_layout(self.layouts)
            ],
        }
        head = b"\n".join([orjson.dumps(header), orjson.dumps(definitions), b"".join(entries)])
        folder.mkdir(exist_ok=True)
        with replacing(segment_path(source, folder, self.start), durable=False) as out:
            out.write(b"".join([b"%d %d\n" % (google_crc32c.value(head), len(head)), head, *blobs]))


def by_layout(found: Iterable[tuple[Block, Extent]]) -> list[tuple[Block, Extent]]:
    """One pair for each layout, that which was used last at the end."""
    merged: dict[int, tuple[Block, Extent]] = {}
    for block, extent in found:
        _, before = merged.pop(block["names"][0], (None, NO_EXTENT))
        merged[block["names"][0]] = block, before | extent
    return [*merged.values()]


@lru_cache(maxsize=16)
def _names_in(line: bytes) -> tuple[dict[str, Series], dict[str, int]]:
    """Each name's series and its place. Most segments of a sweep have the same line."""
    series = {name: Series(name, **fields) for name, fields in orjson.loads(line).items()}
    return series, {name: place for place, name in enumerate(series)}


class Segment:
    """A stored stretch. Each method raises one of `UNSOUND` if its file has been harmed."""

    def __init__(self, path: Path, source: IO[bytes]) -> None:
        with open_file(path) as file:
            is_vouched_for = isinstance(file, HollowFile)  # by the process that has sent it
            checksum, size = map(int, file.readline(40).split())
            head, self.head_size = _checked(file.read(min(size, 1 << 30)), checksum), file.tell()
        line, names, self._entries = head.split(b"\n", 2)
        header = orjson.loads(line)
        if not is_vouched_for and header["source"] != fingerprint(source, header["end"]):
            raise ValueError("the index is of another file")
        self.path, self._lists = path, {key: header.get(key) for key in ("media", "blocks")}
        self.layouts = [(block, Extent(*extent)) for block, extent in header.get("layouts", ())]
        self.series, self._places = _names_in(names)
        self.marks, self.clocks, self.damage = header["marks"], header["clocks"], header["damage"]
        self._next = header["end"], header["rows"], header["iteration"], header["next_chunk"]

    def following(self) -> Stretch:
        return Stretch(*self._next)

    def _entry(self, name: str) -> tuple[int, ...]:
        return _ENTRY.unpack_from(self._entries, _ENTRY.size * self._places[name])

    def span(self, name: str) -> tuple[int, int]:
        """Where a name's values are in the file. The empty name stands for its `entries`."""
        if name in self._places:
            places = [self._entry(name)]
        else:
            places = [] if name else [each for each in self._lists.values() if each]
        start = self.head_size + (places[0][0] if places else 0)
        return start, start + sum(each[1] for each in places)

    def extent(self, name: str) -> Extent:
        return Extent(*self._entry(name)[3:6]) if name in self._places else NO_EXTENT

    def reaches(self, name: str, first: int, last: int) -> bool:
        """Whether a name may have values between two steps."""
        size, lowest, highest = self.extent(name)
        return size > 0 and highest >= first and lowest <= last

    def read_into(self, matrices: Mapping[str, np.ndarray]) -> None:
        """Each has room for its name's values."""
        with open_file(self.path, 0) as file:
            for name, matrix in matrices.items():
                offset, size, checksum, count, _, _, *rest = self._entry(name)
                firsts, widths, start = rest[:_VALUE], rest[_VALUE:], 0
                data = self._blob(file, offset, size, checksum, count * sum(widths))
                for row, (words, width) in enumerate(zip(matrix, widths, strict=True)):
                    if not width:
                        words.fill(firsts[row] if row < _VALUE else _USUAL[row - _VALUE])
                        continue
                    stored = np.frombuffer(data, _TYPES[row][width], count, start)
                    start += count * width
                    if row < _VALUE:
                        words[:], words[0] = stored, firsts[row]
                        np.add.accumulate(words, out=words)
                    else:
                        words.view(np.float64)[:] = stored

    def entries(self, kind: str) -> list[dict[str, Any]]:
        """Of its ``media`` or its ``blocks``."""
        if not (place := self._lists[kind]):
            return []
        with open_file(self.path) as file:
            return json.loads(self._blob(file, *place).to_pybytes())

    def _blob(self, file: IO[bytes], offset: int, size: int, checksum: int, length: int) -> Any:
        file.seek(self.head_size + offset)
        return _CODEC.decompress(_checked(file.read(size), checksum), length)


def segment_path(source: Path, folder: Path, start: int) -> Path:
    return folder / f"{source.stem}-{start:012x}.index"


def find_segment(path: Path, source: IO[bytes]) -> Segment | None:
    with suppress(*UNSOUND):
        return Segment(path, source)
    return None


def empty_matrix(values: int) -> np.ndarray:
    return np.empty((7, values), np.int64)


def to_scalars(
    series: list[Series], counts: list[int], matrix: np.ndarray
) -> tuple[Scalars, np.ndarray]:
    """Of names' matrices, side by side. With each value's place among all of the attempt's."""
    if not series:
        return NO_SCALARS, matrix[_PLACE]
    ids = np.repeat(np.arange(len(series), dtype=np.int32), counts)
    values, weights, xs = matrix[_VALUE:].view(np.float64)
    steps, times = matrix[_STEP], matrix[_TIME] / 1000
    scalars = Scalars(tuple(series), ids, values, steps, steps - matrix[_LAG], times, weights, xs)
    return scalars, matrix[_PLACE]


def _by_name(scalars: Scalars, places: np.ndarray) -> Iterator[tuple[Series, bytes, list[int]]]:
    """In the order of their first puts: each name, its rows, and the rest of its entry."""
    if not scalars.size:
        return
    order = scalars.order_by_series()
    starts, steps = runs(scalars.ids[order]), scalars.steps[order]
    times = np.rint(scalars.times[order] * 1000).astype(np.int64)
    counters = [places[order], steps, steps - scalars.iterations[order], times]
    floats = [each[order] for each in (scalars.values, scalars.weights, scalars.xs)]
    rows, widths = zip(
        *[_differences(each, starts) for each in counters],
        *[_floats(each, usual, starts) for each, usual in zip(floats, _USUAL, strict=True)],
        strict=True,
    )
    extents = [np.diff(starts, append=scalars.size)]
    extents += [end.reduceat(steps, starts) for end in (np.minimum, np.maximum)]
    table = np.array([starts, *extents, *(each[starts] for each in counters), *widths]).T
    for start, *numbers in table[np.argsort(order[starts])].tolist():
        own = slice(start, start + numbers[0])
        kept = [(row, width) for row, width in enumerate(numbers[7:]) if width]
        data = b"".join([rows[row][own].astype(_TYPES[row][width]) for row, width in kept])
        yield scalars.series[scalars.ids[order[start]]], data, numbers


def _differences(words: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the width in bytes that each name's need."""
    gaps = np.diff(words, prepend=0)
    gaps[starts] = 0
    largest = np.maximum.reduceat(np.abs(gaps).view(np.uint64), starts)
    limits = np.array([1, 1 << 7, 1 << 15, 1 << 31], np.uint64)
    return gaps, np.array([0, 1, 2, 4, 8])[np.searchsorted(limits, largest, "right")]


def _floats(values: np.ndarray, usual: int, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Likewise."""
    words = values.view(np.int64)
    is_unusual = np.logical_or.reduceat(words != usual, starts)
    with np.errstate(all="ignore"):
        is_wide = values.astype(np.float32).astype(np.float64).view(np.int64) != words
    return values, is_unusual * np.where(np.logical_or.reduceat(is_wide, starts), 8, 4)


def _checked(data: bytes, checksum: int) -> bytes:
    if google_crc32c.value(data) != checksum:
        raise ValueError("the index is damaged")
    return data
