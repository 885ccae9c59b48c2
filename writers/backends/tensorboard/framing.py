"""The frame around each event in a file: its length, and a masked CRC-32C of that and of it."""

import struct

import google_crc32c

_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return _CRC.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(event: bytes) -> bytes:
    length = _LENGTH.pack(len(event))
    return b"".join((length, _checksum(length), event, _checksum(event)))
