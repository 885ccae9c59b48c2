"""An Arrow IPC stream whose batches each carry a checksum of their own bytes.

Arrow doesn't notice a flipped byte, and takes a flipped length for the end of the file. So each
batch's metadata has a seal with its offset, size and CRC-32C. A reader finds batches by their
seals, and gives Arrow only bytes that have been checked. A batch brings its own dictionary, so a
damaged one costs no other.
"""

import json
import mmap
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import google_crc32c
import pyarrow as pa

from writers.hollow import HollowFile, open_file
from writers.record.layout import RecordError

_FIELDS = [
    ("name", pa.dictionary(pa.int32(), pa.string())),
    ("step", pa.int64()),
    ("value", pa.float64()),
    ("wall_time", pa.timestamp("ms", "UTC")),
    ("weight", pa.float64()),
    ("x", pa.float64()),
]
SCHEMA = pa.schema([*_FIELDS, ("iteration", pa.int64())])
_SCHEMA_MESSAGES = {1: pa.schema(_FIELDS).serialize(), 2: SCHEMA.serialize()}
_SCHEMA_MESSAGES[3] = _SCHEMA_MESSAGES[2]
_WRITE = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_READ = pa.ipc.IpcReadOptions(use_threads=False)
_GROUP_BYTES, _MAX_FETCHED_BYTES = 1 << 18, 1 << 25
_SEAL = re.compile(rb"crc32c=([0-9a-f]{8}) size=([0-9a-f]{8}) offset=([0-9a-f]{12})(?: v([23]))?")
# Private, since a FUSE mount may refuse a shared one. Read-only, so that it reserves no memory.
_MAPPING: dict[str, Any] = (
    {"access": mmap.ACCESS_READ}
    if sys.platform == "win32"
    else {"flags": mmap.MAP_PRIVATE, "prot": mmap.PROT_READ}
)
_CONTINUATION = b"\xff" * 4  # starts every Arrow message


class Sealed(NamedTuple):
    """A whole batch whose checksum is right."""

    data: bytes
    offset: int
    version: int


def _seal(crc: int, size: int, offset: int) -> bytes:
    return b"crc32c=%08x size=%08x offset=%012x v3" % (crc, size, offset)


def encode(
    batch: pa.RecordBatch, details: dict[str, Any], offset: int, metadata: dict[bytes, bytes]
) -> bytes:
    """The bytes to append at `offset`. Those at 0 start with the schema."""
    blank = _seal(0, 0, offset)
    # The escape keeps a user's text from looking like a seal.
    text = json.dumps(details, separators=(",", ":")).replace("crc32c=", "crc32c\\u003d")
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA, options=_WRITE) as stream:
        stream.write_batch(batch, {b"seal": blank, b"details": text.encode()} | metadata)
    data = sink.getvalue().to_pybytes()[:-8]  # less the end-of-stream mark
    if offset:
        data = data[8 + int.from_bytes(data[4:8], "little") :]
    before, _, after = data.rpartition(blank)
    crc = google_crc32c.value(before + _seal(0, len(data), offset) + after)
    return before + _seal(crc, len(data), offset) + after


def decode(
    found: Iterable[Sealed], group_bytes: int = _GROUP_BYTES
) -> Iterator[tuple[Sealed, pa.RecordBatch, dict[str, Any]]]:
    """What `scan` found, with its batches and their details, which gain any blocks' bytes."""
    for group in _groups(found, group_bytes):
        start = [_SCHEMA_MESSAGES[group[0].version]] if group[0].offset else []
        data = pa.py_buffer(b"".join([*start, *(sealed.data for sealed in group)]))
        stream = pa.ipc.open_stream(data, options=_READ)
        for sealed in group:
            batch, metadata = stream.read_next_batch_with_custom_metadata()
            details = json.loads(metadata[b"details"])
            if "blocks" in details:
                details["metadata"] = dict(metadata)
            yield sealed, batch, details


def batch_at(path: Path, offset: int) -> tuple[pa.RecordBatch, dict[str, Any]]:
    """The batch that starts at an offset, and its details."""
    for sealed, batch, details in decode(islice(scan(path, lambda *_: None, offset), 1)):
        if sealed.offset == offset:
            return batch, details
    raise RecordError(f"{path} is damaged at byte {offset:,}")


def _groups(found: Iterable[Sealed], nbytes: int) -> Iterator[list[Sealed]]:
    """One Arrow reader for many small batches is faster."""
    group: list[Sealed] = []
    for sealed in found:
        group.append(sealed)
        if sealed.offset + len(sealed.data) - group[0].offset >= nbytes:
            yield group
            group = []
    if group:
        yield group


def scan(
    path: Path, on_damage: Callable[[int, int], None], start: int = 0, stop: int = 2**62
) -> Iterator[Sealed]:
    """Each whole batch from `start` on. An end that a kill cut short isn't damage."""
    with open_file(path) as file:
        if (stop := min(file.seek(0, 2), stop)) <= start:
            return
        with _view(file, start, stop) as (view, limits):
            end = searched = start  # `end` is that of the last good batch
            saw_whole_seal = False
            for limit in limits:
                while seal := _SEAL.search(view, searched, limit):
                    crc, size, offset = (int(field, 16) for field in seal.group(1, 2, 3))
                    if limit < min(offset + size, stop):
                        break
                    (crc_start, crc_end), searched = seal.span(1), seal.end()
                    if not end <= offset <= seal.start() < offset + size <= stop:
                        continue
                    blanked = view[offset:crc_start] + b"0" * 8 + view[crc_end : offset + size]
                    saw_whole_seal = google_crc32c.value(blanked) != crc
                    if not saw_whole_seal:
                        if offset > end:
                            on_damage(end, offset)
                        yield Sealed(view[offset : offset + size], offset, int(seal[4] or 1))
                        end = searched = offset + size
                        if hasattr(mmap, "MADV_DONTNEED") and end >> 22 != offset >> 22:
                            view.madvise(mmap.MADV_DONTNEED)  # or all that was read stays resident
            if saw_whole_seal or not _is_start_of_a_batch(view[end:]):
                on_damage(end, stop)


@contextmanager
def _view(file: IO[bytes], start: int, stop: int) -> Iterator[tuple[mmap.mmap, Iterable[int]]]:
    """With ever higher limits, up to which it has the file's bytes from `start` on."""
    if not isinstance(file, HollowFile):
        with mmap.mmap(file.fileno(), stop, **_MAPPING) as view:
            yield view, [stop]
        return

    def fill() -> Iterator[int]:
        end, size = copy.seek(file.seek(start)), _GROUP_BYTES
        while end < stop and (data := file.read(min(size, stop - end))):
            end, size = end + copy.write(data), min(4 * size, _MAX_FETCHED_BYTES)
            copy.flush()
            yield end

    with tempfile.TemporaryFile() as copy:
        copy.truncate(stop)
        with mmap.mmap(copy.fileno(), stop, access=mmap.ACCESS_READ) as view:
            yield view, fill()


def _is_start_of_a_batch(data: bytes) -> bool:
    """A kill leaves that. A power cut may leave zeros, and damage a batch with no seal."""
    if not _CONTINUATION.startswith(data[:4]) or data.endswith(bytes(256)):
        return False
    try:
        messages = pa.ipc.MessageReader.open_stream(data)
        return not any(message.type == "record batch" for message in messages)
    except (pa.ArrowException, OSError):
        return True
