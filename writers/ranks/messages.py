"""What a rank sends to rank 0.

The layout (series, steps, iterations and xs) is apart from the numbers. Ranks nearly always have
the same one, so rank 0 decodes it once and reduces their numbers as one matrix.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from writers.events.names import Series
from writers.events.scalars import Scalars, remembered

_HEADER = struct.Struct("<qB?I")  # the round, the status, whether it has weights, the layout's size
_SIZE = struct.Struct("<I")
_MAX_ROWS = 100_000  # a store takes values of up to 8 MiB
MORE, ANSWERED, CLOSED = range(3)


class Message(NamedTuple):
    round: int
    status: int
    layout: bytes
    values: np.ndarray
    weights: np.ndarray | None
    rank: int


def encode(scalars: Scalars, round_number: int, status: int) -> Iterator[bytes]:
    for start in range(0, max(scalars.size, 1), _MAX_ROWS):
        part = scalars.take(slice(start, start + _MAX_ROWS)).compact()
        rows = np.stack([part.ids, part.steps, part.iterations, part.xs.view(np.int64)])
        named = _packed(part.series)
        layout = _SIZE.pack(len(named)) + named + zlib.compress(rows.astype("<i8").tobytes(), 1)
        has_weights = bool((part.weights != 1).any())
        numbers = np.stack([part.values, part.weights]) if has_weights else part.values
        is_last = start + _MAX_ROWS >= scalars.size
        header = _HEADER.pack(round_number, status if is_last else MORE, has_weights, len(layout))
        yield header + layout + numbers.astype("<f8").tobytes()


@remembered
def _packed(series: tuple[Series, ...]) -> bytes:
    return zlib.compress(json.dumps(series).encode(), 1)


@lru_cache(maxsize=16)
def _unpacked(data: bytes) -> tuple[Series, ...]:
    return tuple(Series(*fields) for fields in json.loads(zlib.decompress(data)))


def decode(data: bytes, rank: int) -> Message:
    round_number, status, has_weights, size = _HEADER.unpack_from(data)
    end = _HEADER.size + size
    numbers = np.frombuffer(data, "<f8", offset=end)
    values, weights = np.split(numbers, 2) if has_weights else (numbers, None)
    return Message(round_number, status, data[_HEADER.size : end], values, weights, rank)


def decode_layout(layout: bytes) -> Scalars:
    """The rows, with every value, weight and time as 1."""
    end = _SIZE.size + _SIZE.unpack_from(layout)[0]
    series, rows = _unpacked(layout[_SIZE.size : end]), zlib.decompress(layout[end:])
    ids, steps, iterations, xs = np.frombuffer(rows, "<i8").reshape(4, -1)
    ones = np.ones(len(ids))
    return Scalars(series, ids, ones, steps, iterations, ones, ones, xs.view("<f8"))
