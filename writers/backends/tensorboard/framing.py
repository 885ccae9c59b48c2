"""The frame around each event in a file: its length, and a masked CRC-32C of that and of it."""

import struct
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import google_crc32c

_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


def _checksum(*pieces: bytes) -> bytes:
    crc = reduce(google_crc32c.extend, pieces, 0)
    return _CRC.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(event: bytes) -> bytes:
    return b"".join(framed([event]))


def framed(event: list[bytes]) -> list[bytes]:
    """The same for an event in pieces, none of which is copied."""
    length = _LENGTH.pack(sum(map(len, event)))
    return [length, _checksum(length), *event, _checksum(*event)]


def read_frames(path: Path) -> Iterator[tuple[bytes, bytes | None]]:
    """Each frame and its event. From a torn or damaged one on, the rest comes with None."""
    with open(path, "rb") as file:
        while header := file.read(12):
            is_sound = len(header) == 12 and header[8:] == _checksum(header[:8])
            size = _LENGTH.unpack_from(header)[0] if is_sound else 0
            event, checksum = file.read(size), file.read(4)
            if not is_sound or checksum != _checksum(event):
                yield header + event + checksum + file.read(), None
                return
            yield header + event + checksum, event
