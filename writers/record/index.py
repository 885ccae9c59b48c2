"""An attempt's events again, sorted by name, so that one name is read without the others.

This is derived data: one segment for each stretch of the attempt's file. The writer makes segments
as it goes, and a reader makes any that is missing, damaged or of another file.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np
import orjson
import pyarrow as pa

from writers.events.chunk import Chunk
from writers.events.media.overlays import layers_of
from writers.events.names import Series
from writers.events.scalars import NO_SCALARS, Scalars, join
from writers.files import replacing
from writers.record import layout
from writers.record.batches import definition_of

SEGMENT_VALUES, SEGMENT_BATCHES = 1 << 16, 512  # a segment ends at whichever comes first
UNSOUND = (OSError, ValueError, LookupError, TypeError, pa.ArrowException)

_VALUES_A_NAME, _MAX_VALUES = 32, 1 << 19  # with many names, a segment is larger
_CODEC = pa.Codec("zstd", 1)
_FINGERPRINT_BYTES = 4096

# A name's values are the rows of one matrix of 64-bit words. The first four count up, so they are
# stored as differences. A row that has only its usual value is left out.
_PLACE, _STEP, _LAG, _TIME, _VALUE, _WEIGHT, _X = range(7)
_USUAL = dict(zip((_LAG, _WEIGHT, _X), np.array([0, 1, np.nan]).view(np.int64), strict=True))


class Stretch:
    """The batches from an offset of an attempt's file on, until they are a segment."""

    def __init__(self, start: int, first_row: int = 0, iteration: int | None = None) -> None:
        self.start = self.end = start
        self.first_row, self.iteration = first_row, iteration
        self.count = self.batches = 0
        self.head: tuple[int | None, int] = (0, layout.VERSION)  # start_iter, and the version
        self.media: list[dict[str, Any]] = []
        self.damage: list[tuple[int, int]] = []
        self._parts: list[Scalars] = []
        self._names = 0

    def add(self, chunk: Chunk, details: dict[str, Any], span: range, version: int) -> None:
        """`span` is where the batch is in the file. An image's layers stay there."""
        self._parts.append(scalars := chunk.scalars())
        self.count, self.batches = self.count + scalars.size, self.batches + 1
        self._names = max(self._names, len(scalars.series))
        self.end, self.iteration = span.stop, chunk.iteration
        self.head = details["start_iter"], version
        self.media += [
            entry | {"info": None, "batch": [span.start, place]}
            if layers_of(entry["info"])
            else entry
            for place, entry in enumerate(details["media"])
        ]

    def is_full(self, share: float = 1) -> bool:
        values = min(max(SEGMENT_VALUES, _VALUES_A_NAME * self._names), _MAX_VALUES)
        size = self.count + 4 * len(self.media)
        return size >= share * values or self.batches >= share * SEGMENT_BATCHES

    def scalars(self) -> Scalars:
        self._parts = [join(self._parts)]
        return self._parts[0]

    def clocks(self) -> list[int]:
        """The first and the last iteration of its events, if it has any."""
        clocks = self.scalars().clocks()
        found = [int(clocks.min()), int(clocks.max())] if clocks.size else []
        found += [e["step"] if e["iteration"] is None else e["iteration"] for e in self.media]
        return [min(found), max(found)] if found else []

    def following(self) -> "Stretch":
        return Stretch(self.end, self.first_row + self.count, self.iteration)

    def write(self, source: Path, folder: Path) -> None:
        """Store it as a segment of the attempt's file `source`."""
        blobs: list[bytes] = []
        offset = 0

        def place(data: Any) -> list[int]:
            nonlocal offset
            blobs.append(blob := _CODEC.compress(data, asbytes=True))
            offset += len(blob)
            return [offset - len(blob), len(blob), google_crc32c.value(blob), data.nbytes]

        names = {
            series.name: [definition_of(series), rows, place(matrix)]
            for series, rows, matrix in _by_name(self.scalars(), self.first_row)
        }
        with open(source, "rb") as file:
            mark = fingerprint(file, self.end)
        header = {
            **{"source": mark, "end": self.end, "iteration": self.iteration, "head": self.head},
            **{"rows": self.first_row + self.count, "clocks": self.clocks(), "names": names},
            "damage": self.damage,
            "media": place(memoryview(json.dumps(self.media).encode())) if self.media else None,
        }
        line = orjson.dumps(header) + b"\n"
        folder.mkdir(exist_ok=True)
        with replacing(segment_path(source, folder, self.start), durable=False) as out:
            out.write(b"".join([b"%d " % google_crc32c.value(line), line, *blobs]))


class Segment:
    """A stored stretch. Each method raises one of `UNSOUND` if its file has been harmed."""

    def __init__(self, path: Path, source: IO[bytes]) -> None:
        with open(path, "rb") as file:
            checksum, _, line = file.readline().partition(b" ")
            header = orjson.loads(_checked(line, int(checksum)))
            self._body = file.tell()
        if header["source"] != fingerprint(source, header["end"]):
            raise ValueError("the index is of another file")
        self.path, self._media = path, header["media"]
        self.names: dict[str, list[Any]] = header["names"]
        self.head, self.clocks, self.damage = header["head"], header["clocks"], header["damage"]
        self._next = header["end"], header["rows"], header["iteration"]

    def following(self) -> Stretch:
        return Stretch(*self._next)

    def count(self, name: str) -> int:
        """Of a name's values."""
        if name not in self.names:
            return 0
        _, rows, place = self.names[name]
        return place[-1] // 8 // len(rows)

    def read_into(self, matrices: Mapping[str, np.ndarray]) -> None:
        """Each has room for its name's values."""
        with open(self.path, "rb", buffering=0) as file:
            for name, matrix in matrices.items():
                _, rows, place = self.names[name]
                stored = np.frombuffer(self._blob(file, *place), np.int64).reshape(len(rows), -1)
                for row, usual in _USUAL.items():
                    matrix[row] = usual
                for row, words in zip(rows, stored, strict=True):
                    if row <= _TIME:
                        words.cumsum(out=matrix[row])
                    else:
                        matrix[row] = words

    def media(self) -> list[dict[str, Any]]:
        if not self._media:
            return []
        with open(self.path, "rb") as file:
            return json.loads(self._blob(file, *self._media).to_pybytes())

    def _blob(self, file: IO[bytes], offset: int, size: int, checksum: int, length: int) -> Any:
        file.seek(self._body + offset)
        return _CODEC.decompress(_checked(file.read(size), checksum), length)


def segment_path(source: Path, folder: Path, start: int) -> Path:
    return folder / f"{source.stem}-{start:012x}.index"


def find_segment(path: Path, source: IO[bytes]) -> Segment | None:
    with suppress(*UNSOUND):
        return Segment(path, source)
    return None


def fingerprint(file: IO[bytes], end: int) -> int:
    start = file.seek(max(end - _FINGERPRINT_BYTES, 0))
    return zlib.crc32(file.read(end - start))


def empty_matrix(values: int) -> np.ndarray:
    return np.empty((7, values), np.int64)


def to_scalars(
    series: list[Series], counts: list[int], matrix: np.ndarray, in_order: bool
) -> Scalars:
    """Of names' matrices, side by side. `in_order` mixes the names again, as they were put."""
    if not series:
        return NO_SCALARS
    ids = np.repeat(np.arange(len(series), dtype=np.int32), counts)
    if in_order and len(series) > 1:
        order = np.argsort(matrix[_PLACE], kind="stable")
        ids, matrix = ids[order], matrix.take(order, axis=1)
    values, weights, xs = matrix[_VALUE:].view(np.float64)
    steps, times = matrix[_STEP], matrix[_TIME] / 1000
    return Scalars(tuple(series), ids, values, steps, steps - matrix[_LAG], times, weights, xs)


def _by_name(scalars: Scalars, first_row: int) -> Iterator[tuple[Series, list[int], np.ndarray]]:
    """In the order of their first puts: each name, which rows of its matrix are kept, and those."""
    is_few = len(scalars.series) < 1 << 16  # NumPy sorts short integers in linear time
    order = np.argsort(scalars.ids.astype(np.uint16) if is_few else scalars.ids, kind="stable")
    columns = [
        np.arange(first_row, first_row + scalars.size),
        scalars.steps,
        scalars.steps - scalars.iterations,
        np.rint(scalars.times * 1000).astype(np.int64),
        *[column.view(np.int64) for column in (scalars.values, scalars.weights, scalars.xs)],
    ]
    rows = [row for row in range(7) if row not in _USUAL or (columns[row] != _USUAL[row]).any()]
    counters = sum(row <= _TIME for row in rows)
    matrix = np.empty((len(rows), scalars.size), np.int64)
    for words, row in zip(matrix, rows, strict=True):
        columns[row].take(order, out=words, mode="clip")
    stops = np.cumsum(np.bincount(scalars.ids, minlength=len(scalars.series))).tolist()
    spans = zip([0, *stops], stops, scalars.series, strict=False)
    for start, stop, series in sorted((s for s in spans if s[0] < s[1]), key=lambda s: order[s[0]]):
        own = matrix[:, start:stop].copy()
        own[:counters, 1:] -= matrix[:counters, start : stop - 1]
        yield series, rows, own


def _checked(data: bytes, checksum: int) -> bytes:
    if google_crc32c.value(data) != checksum:
        raise ValueError("the index is damaged")
    return data
