"""An attempt's newest scalars, which are too few for a batch of its Arrow file.

A frame costs far less to write than a batch, so one can follow every few steps. The journal is
emptied whenever the Arrow file has taken its chunks.
"""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from writers.events.names import Series
from writers.events.scalars import Scalars
from writers.files import AppendFile, replacing

Frame = tuple[Scalars, dict[str, Any]]  # with the details that a batch would have

_HEAD = struct.Struct("<II")  # the size of the rest of the frame, and its CRC-32C
_DTYPES = ("<i4", "<f8", "<i8", "<i8", "<f8", "<f8", "<f8")
_FIELDS = ("name", "reduce", "axis", "sub_run", "order", "best", "family", "dashboards")


class Journal:
    def __init__(self, path: Path) -> None:
        self._file = AppendFile(path)
        self._series: tuple[Series, ...] | None = None  # of the last frame

    @property
    def size(self) -> int:
        return self._file.size

    def append(self, frame: Frame) -> None:
        """After an error it may be repeated."""
        self._file.append(_encode(*frame, self._series))
        self._series = frame[0].series

    def start_again(self, frames: list[Frame]) -> None:
        """With these frames alone, which no kill can lose."""
        self._series = None
        if frames:
            with replacing(self._file.path, durable=False) as file:
                file.write(b"".join(_encode(*frame, None) for frame in frames))
            self._file.close()
            self._file = AppendFile(self._file.path)
            self._file.prepare()
        elif self._file.size:
            self._file.clear()

    def close(self) -> None:
        self._file.close()


def _encode(scalars: Scalars, details: dict[str, Any], known: tuple[Series, ...] | None) -> bytes:
    if scalars.series != known:
        listed = [[getattr(series, field) for field in _FIELDS] for series in scalars.series]
        details = details | {"series": listed}
    pairs = zip(scalars.columns, _DTYPES, strict=True)
    columns = [np.asarray(column, dtype).tobytes() for column, dtype in pairs]
    body = b"".join([json.dumps(details).encode(), b"\n", *columns])
    return _HEAD.pack(len(body), google_crc32c.value(body)) + body


def read_journal(path: Path) -> bytes:
    """Read it before the Arrow file: what leaves the one is in the other by then."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def frames_of(data: bytes) -> Iterator[Frame]:
    """Up to the first that isn't whole."""
    offset, series = 0, tuple[Series, ...]()
    while offset + _HEAD.size < len(data):
        size, checksum = _HEAD.unpack_from(data, offset)
        body, offset = data[offset + _HEAD.size :][:size], offset + _HEAD.size + size
        if not size or google_crc32c.value(body) != checksum:
            return
        text, _, rest = body.partition(b"\n")
        if "series" in (details := json.loads(text)):
            series = tuple(Series(**dict(zip(_FIELDS, e, strict=False))) for e in details["series"])
        count, start, columns = len(rest) // 52, 0, []
        for dtype in _DTYPES:
            columns.append(np.frombuffer(rest, dtype, count, start))
            start += columns[-1].nbytes
        scalars = Scalars(series, *columns)  # type: ignore[arg-type]
        yield scalars._replace(times=np.floor(scalars.times * 1000) / 1000), details
