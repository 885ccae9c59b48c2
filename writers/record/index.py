"""An attempt's scalars again, sorted by name, so that one name is read without the others.

This is derived data. A reader makes it as it scans, one segment for each stretch of the attempt's
file, and does without any segment that is missing, damaged or of another file.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from writers.events.names import Series
from writers.events.scalars import NO_SCALARS, Scalars, join
from writers.files import replacing
from writers.record import layout

SEGMENT_VALUES, SEGMENT_BATCHES = 1 << 16, 512  # a segment ends at whichever comes first

_CODEC = pa.Codec("zstd", 1)
_FINGERPRINT_BYTES = 4096
_SMALL_BYTES = 1 << 19
_COUNTERS = 4  # the first columns count up, so they are stored as differences
_COLUMNS = 7


class Segment(NamedTuple):
    scalars: Scalars  # of the names that were wanted
    end: int  # the offset in the attempt's file
    iteration: int  # of the last cut before it


class Index:
    def __init__(self, run: Path, attempt: int) -> None:
        self._source = layout.attempt_file(run, attempt)
        self._folder = layout.cache_folder(run)

    def read(self, start: int, is_wanted: Callable[[str], bool]) -> Segment | None:
        """The segment that starts at an offset of the attempt's file, if there is a sound one."""
        with (
            suppress(OSError, ValueError, LookupError, TypeError, pa.ArrowException),
            open(self._path(start), "rb") as file,
        ):
            checksum, _, line = file.readline().partition(b" ")
            header = json.loads(_checked(line, int(checksum)))
            if header["source"] == self._fingerprint(header["end"]):
                return Segment(
                    _read_names(file, header, is_wanted), header["end"], header["iteration"]
                )
        return None

    def is_worth_making(self) -> bool:
        """Making it costs a few scans, so it waits until a large attempt is read again."""
        mark = self._folder / f"{self._source.stem}.read"
        with suppress(OSError):
            if mark.exists():
                return True
            if self._source.stat().st_size > _SMALL_BYTES:
                self._folder.mkdir(exist_ok=True)
                mark.touch()
        return False

    def write(self, start: int, end: int, iteration: int, parts: Sequence[Scalars]) -> bool:
        """Says whether it could. The run may be read-only."""
        names, blobs, offset = [], [], 0
        for series, columns in _by_name(join(parts)):
            blobs.append(_CODEC.compress(columns, asbytes=True))
            size, checksum = len(blobs[-1]), google_crc32c.value(blobs[-1])
            names.append([series, columns.shape[1], offset, size, checksum])
            offset += size
        try:
            header = {"source": self._fingerprint(end), "end": end, "iteration": iteration}
            line = json.dumps(header | {"names": names}).encode() + b"\n"
            self._folder.mkdir(exist_ok=True)
            with replacing(self._path(start), durable=False) as file:
                file.writelines([b"%d " % google_crc32c.value(line), line, *blobs])
        except OSError:
            return False
        return True

    def _path(self, start: int) -> Path:
        return self._folder / f"{self._source.stem}-{start:012x}.index"

    def _fingerprint(self, end: int) -> int:
        with open(self._source, "rb") as file:
            start = file.seek(max(end - _FINGERPRINT_BYTES, 0))
            return zlib.crc32(file.read(end - start))


def _by_name(scalars: Scalars) -> list[tuple[Series, np.ndarray]]:
    """Each name's columns, as the rows of one matrix of 64-bit words."""
    is_few = len(scalars.series) < 1 << 16  # NumPy sorts short integers in linear time
    order = np.argsort(scalars.ids.astype(np.uint16) if is_few else scalars.ids, kind="stable")
    milliseconds = np.rint(scalars.times * 1000).astype(np.int64)
    counters = (np.arange(scalars.size), scalars.steps, scalars.iterations, milliseconds)
    floats = [column.view(np.int64) for column in (scalars.values, scalars.weights, scalars.xs)]
    matrix = np.empty((_COLUMNS, scalars.size), np.int64)
    for row, column in zip(matrix, (*counters, *floats), strict=True):
        column.take(order, out=row, mode="clip")
    stops = np.cumsum(np.bincount(scalars.ids, minlength=len(scalars.series))).tolist()
    found = []
    for series, start, stop in zip(scalars.series, [0, *stops], stops, strict=False):
        if start < stop:
            columns = matrix[:, start:stop].copy()
            columns[:_COUNTERS, 1:] -= matrix[:_COUNTERS, start : stop - 1]
            found.append((series, columns))
    return found


def _read_names(file: IO[bytes], header: Any, is_wanted: Callable[[str], bool]) -> Scalars:
    start, series, parts = file.tell(), [], []
    for fields, count, offset, size, checksum in header["names"]:
        if is_wanted(fields[0]):
            file.seek(start + offset)
            data = _CODEC.decompress(_checked(file.read(size), checksum), 8 * _COLUMNS * count)
            columns = np.frombuffer(data, np.int64).reshape(_COLUMNS, count).copy()
            columns[:_COUNTERS].cumsum(axis=1, out=columns[:_COUNTERS])
            series.append(Series(*fields))
            parts.append(columns)
    if not parts:
        return NO_SCALARS
    matrix = np.concatenate(parts, axis=1)
    order = np.argsort(matrix[0], kind="stable")  # that of the puts
    ids = np.repeat(np.arange(len(parts), dtype=np.int32), [part.shape[1] for part in parts])
    steps, iterations, milliseconds = (row[order] for row in matrix[1:_COUNTERS])
    values, weights, xs = (row[order].view(np.float64) for row in matrix[_COUNTERS:])
    times = milliseconds / 1000
    return Scalars(tuple(series), ids[order], values, steps, iterations, times, weights, xs)


def _checked(data: bytes, checksum: int) -> bytes:
    if google_crc32c.value(data) != checksum:
        raise ValueError("the index is damaged")
    return data
