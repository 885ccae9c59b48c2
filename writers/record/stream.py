"""An Arrow IPC stream whose batches each carry a checksum of their own bytes.

Arrow doesn't notice a flipped byte, and takes a flipped length for the end of the file. So each
batch's metadata has a seal with its offset, size and CRC-32C. A reader finds batches by their
seals, and gives Arrow only bytes that have been checked. A batch brings its own dictionary, so a
damaged one costs no other.
"""

import json
import mmap
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import google_crc32c
import pyarrow as pa

SCHEMA = pa.schema(
    [
        ("name", pa.dictionary(pa.int32(), pa.string())),
        ("step", pa.int64()),
        ("value", pa.float64()),
        ("wall_time", pa.timestamp("ms", "UTC")),
        ("weight", pa.float64()),
        ("x", pa.float64()),
    ]
)
_SCHEMA_MESSAGE = SCHEMA.serialize().to_pybytes()
_WRITE = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_READ = pa.ipc.IpcReadOptions(use_threads=False)
_GROUP = 32
_SEAL = re.compile(rb"crc32c=([0-9a-f]{8}) size=([0-9a-f]{8}) offset=([0-9a-f]{12})")


def _seal(crc: int, size: int, offset: int) -> bytes:
    return b"crc32c=%08x size=%08x offset=%012x" % (crc, size, offset)


def encode(batch: pa.RecordBatch, details: dict[str, Any], offset: int) -> bytes:
    """The bytes to append at `offset`. Those at 0 start with the schema."""
    blank = _seal(0, 0, offset)
    # The escape keeps a user's text from looking like a seal.
    text = json.dumps(details, separators=(",", ":")).replace("crc32c=", "crc32c\\u003d")
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA, options=_WRITE) as stream:
        stream.write_batch(batch, {"seal": blank, "details": text})
    data = sink.getvalue().to_pybytes()[:-8]  # less the end-of-stream mark
    if offset:
        data = data[8 + int.from_bytes(data[4:8], "little") :]
    before, _, after = data.rpartition(blank)
    crc = google_crc32c.value(before + _seal(0, len(data), offset) + after)
    return before + _seal(crc, len(data), offset) + after


def decode(found: Iterable[tuple[bytes, int]]) -> Iterator[tuple[pa.RecordBatch, dict[str, Any]]]:
    """What `scan` found, as batches and their details. One reader for many is faster."""
    found = iter(found)
    while group := list(islice(found, _GROUP)):
        start = [_SCHEMA_MESSAGE] if group[0][1] else []
        data = pa.py_buffer(b"".join([*start, *(data for data, _ in group)]))
        stream = pa.ipc.open_stream(data, options=_READ)
        for _ in group:
            batch, metadata = stream.read_next_batch_with_custom_metadata()
            yield batch, json.loads(metadata[b"details"])


def scan(
    path: Path, on_damage: Callable[[int, int], None], start: int = 0
) -> Iterator[tuple[bytes, int]]:
    """Each whole, checked batch and its offset. An end that a kill cut short isn't damage."""
    with open(path, "rb") as file:
        if file.seek(0, 2) <= start:
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            end = searched = start  # `end` is that of the last good batch
            saw_whole_seal = False
            while seal := _SEAL.search(view, searched):
                crc, size, offset = (int(field, 16) for field in seal.groups())
                (crc_start, crc_end), searched = seal.span(1), seal.end()
                if not end <= offset <= seal.start() < offset + size <= len(view):
                    continue
                blanked = view[offset:crc_start] + b"0" * 8 + view[crc_end : offset + size]
                saw_whole_seal = google_crc32c.value(blanked) != crc
                if not saw_whole_seal:
                    if offset > end:
                        on_damage(end, offset)
                    yield view[offset : offset + size], offset
                    end = searched = offset + size
                    if hasattr(mmap, "MADV_DONTNEED") and end >> 24 != offset >> 24:
                        view.madvise(mmap.MADV_DONTNEED)  # or all that was read stays resident
            if saw_whole_seal or _holds_a_batch(view[end:]):
                on_damage(end, len(view))


def _holds_a_batch(data: bytes) -> bool:
    try:
        messages = pa.ipc.MessageReader.open_stream(data)
        return any(message.type == "record batch" for message in messages)
    except (pa.ArrowException, OSError):
        return False
