"""The frame around each event in TensorBoard's files: its length, and two masked CRC-32Cs."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import IO

import google_crc32c

OWN_WRITER = "event-writers"  # as the first event of each of our files names it
TEXT_SUFFIX = "/text_summary"  # torch adds it to a text's tag

_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


class NoFrame(Exception):
    """No later frame can be found either. It is of no built-in kind, so no failed read is one."""


class TornFrame(NoFrame):
    """The file ends within the frame."""


def _checksum(*pieces: bytes) -> bytes:
    crc = reduce(google_crc32c.extend, pieces, 0)
    return _CRC.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(event: bytes) -> bytes:
    return b"".join(framed([event]))


def framed(event: list[bytes]) -> list[bytes]:
    """The same for an event in pieces, none of which is copied."""
    length = _LENGTH.pack(sum(map(len, event)))
    return [length, _checksum(length), *event, _checksum(*event)]


def read_frames(path: Path, start: int = 0) -> Iterator[tuple[bytes, bytes | None]]:
    """Each frame and its event. From a torn or damaged one on, the rest comes with None."""
    with open(path, "rb") as file:
        file.seek(start)
        while file.peek(1):
            start, event = file.tell(), None
            with suppress(NoFrame):
                event = read_event(file)
            size = -1 if event is None else file.tell() - start
            file.seek(start)
            yield file.read(size), event


def read_event(file: IO[bytes]) -> bytes | None:
    """The event of the frame at the file's position, or None if it is damaged.

    Raises:
        NoFrame: it is torn, or its length is damaged.
    """
    if len(header := file.read(12)) < 12:
        raise TornFrame("the file ends within an event")
    if header[8:] != _checksum(header[:8]) or (size := _LENGTH.unpack_from(header)[0]) >> 31:
        raise NoFrame("it is not a frame of an event file")
    event, checksum = file.read(size), file.read(4)
    if len(checksum) < 4:
        raise TornFrame("the file ends within an event")
    return event if checksum == _checksum(event) else None
