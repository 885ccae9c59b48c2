"""The end of a run's ``run-<id>.wandb``: LevelDB's log format, after a header of 7 bytes."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from writers.files import find

_BLOCK, _FILE_HEADER = 32768, 7
_PIECE = struct.Struct("<IHB")  # a checksum, the length, and which part of a record it is
_WHOLE, _FIRST, _LAST = 1, 2, 4


class LastRow(NamedTuple):
    step: int = -1
    logged_at: float = 0.0


def last_row(folder: Path) -> LastRow:
    """The last row of history that is whole on disk."""
    for path in find(folder, "run-*.wandb"):
        start, blocks = path.stat().st_size, 2
        while start:
            start, blocks = max(start // _BLOCK - blocks, 0) * _BLOCK, blocks * 4
            if rows := [each.history for each in _records(path, start) if each.HasField("history")]:
                stamps = [i for i in rows[-1].item if "_timestamp" in (i.key, *i.nested_key[:1])]
                return LastRow(rows[-1].step.num, json.loads(stamps[0].value_json) if stamps else 0)
    return LastRow()


def _records(path: Path, start: int) -> Iterator[Any]:
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    record, position = None, 0 if start else _FILE_HEADER
    with open(path, "rb") as file:
        file.seek(start)
        while block := file.read(_BLOCK):
            while position + _PIECE.size <= len(block):
                _, length, part = _PIECE.unpack_from(block, position)
                position += _PIECE.size + length
                record = b"" if part in (_WHOLE, _FIRST) else record
                if record is None or position > len(block):
                    continue  # the end of a record that began earlier, or one that a kill tore
                record += block[position - length : position]
                if part in (_WHOLE, _LAST):
                    try:
                        yield Record.FromString(record)
                    except DecodeError:
                        return
                    record = None
            position = 0
