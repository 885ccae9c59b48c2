"""The records in a ``run-<id>.wandb``: LevelDB's log format, after a header of 7 bytes."""

import struct
import zlib
from collections.abc import Iterator
from typing import IO

BLOCK, MAGIC = 32768, b":W&B"

_FILE_HEADER = 7
_PIECE = struct.Struct("<IHB")  # a checksum, the length, and which part of a record it is
_WHOLE, _FIRST, _LAST = 1, 2, 4


def read_records(file: IO[bytes]) -> Iterator[tuple[bytes | None, int]]:
    """Each whole record from the file's position on, and where it ends.

    Damage gives None, and costs the rest of its block. A torn end gives nothing.
    """
    start = file.seek(max(file.tell(), _FILE_HEADER))
    record: list[bytes] | None = None
    while block := file.read(BLOCK - start % BLOCK):
        position, is_last = 0, (start + len(block)) % BLOCK != 0
        while position + _PIECE.size <= len(block):
            checksum, length, part = _PIECE.unpack_from(block, position)
            position += _PIECE.size + length
            piece = block[position - length : position]
            if position > len(block) and is_last:
                return
            if zlib.crc32(piece, zlib.crc32(bytes([part]))) != checksum:
                record = None
                if part or checksum:  # or else it is padding
                    yield None, start + len(block)
                break
            record = [] if part in (_WHOLE, _FIRST) else record
            if record is not None:  # or else it began before the first block that was read
                record.append(piece)
                if part in (_WHOLE, _LAST):
                    yield b"".join(record), start + position
                    record = None
        start += len(block)
