"""The frame around each event in a file: its length, and a masked CRC-32C of that and of it."""

import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return _CRC.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(event: bytes) -> bytes:
    length = _LENGTH.pack(len(event))
    return b"".join((length, _checksum(length), event, _checksum(event)))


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
