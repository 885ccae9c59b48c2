"""What a rank sends to rank 0.

The layout (names, definitions, steps and xs) is apart from the numbers. Ranks nearly always have
the same one, so rank 0 decodes it once and reduces their numbers as one matrix.
"""

import json
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from writers.events.names import NAMES, Definition, name_id
from writers.events.scalars import Columns

_HEADER = struct.Struct("<qB?I")  # the round, the status, whether it has weights, the layout's size
_MAX_ROWS = 100_000  # a store takes values of up to 8 MiB
MORE, ANSWERED, CLOSED = range(3)


class Message(NamedTuple):
    round: int
    status: int
    layout: bytes
    values: np.ndarray
    weights: np.ndarray | None


def encode(
    columns: Columns, definitions: Mapping[int, Definition], round_number: int, status: int
) -> Iterator[bytes]:
    for start in range(0, max(columns.size, 1), _MAX_ROWS):
        part = columns.take(np.arange(start, min(start + _MAX_ROWS, columns.size)))
        keys, firsts, places = np.unique(part.ids, return_index=True, return_inverse=True)
        by_first_put = np.argsort(firsts)
        named = [(NAMES[key], *definitions[key][:-1]) for key in keys[by_first_put].tolist()]
        rows = np.stack([np.argsort(by_first_put)[places], part.steps, part.xs.view(np.int64)])
        layout = zlib.compress(json.dumps(named).encode() + b"\n" + rows.astype("<i8").tobytes(), 1)
        has_weights = bool((part.weights != 1).any())
        numbers = np.stack([part.values, part.weights]) if has_weights else part.values
        is_last = start + _MAX_ROWS >= columns.size
        header = _HEADER.pack(round_number, status if is_last else MORE, has_weights, len(layout))
        yield header + layout + numbers.astype("<f8").tobytes()


def decode(data: bytes) -> Message:
    round_number, status, has_weights, size = _HEADER.unpack_from(data)
    end = _HEADER.size + size
    numbers = np.frombuffer(data, "<f8", offset=end)
    values, weights = np.split(numbers, 2) if has_weights else (numbers, None)
    return Message(round_number, status, data[_HEADER.size : end], values, weights)


def decode_layout(
    layout: bytes,
) -> tuple[dict[int, Definition], np.ndarray, np.ndarray, np.ndarray]:
    """The definitions, and each row's name id, step and x."""
    text, _, rows = zlib.decompress(layout).partition(b"\n")
    definitions = {name_id(name): Definition(*fields) for name, *fields in json.loads(text)}
    places, steps, xs = np.frombuffer(rows, "<i8").reshape(3, -1)
    return definitions, np.array(list(definitions), np.int32)[places], steps, xs.view("<f8")
