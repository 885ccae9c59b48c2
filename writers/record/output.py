"""``attempt-<n>.output``: what a command has printed, as a terminal would show it."""

import re
from contextlib import suppress
from pathlib import Path

from writers.hollow import open_file
from writers.record import layout

HEAD_BYTES, TAIL_BYTES = 1 << 20, 4 << 20  # what is kept at least. In all it is at most 9 MB
_GAP = re.compile(rb"^\[([\d,]+) lines are left out here\.\]\n", re.M)


def shortened(data: bytes) -> bytes:
    """With its start and its end, and a line between them that counts the rest."""
    start = data.find(b"\n", HEAD_BYTES) + 1
    gap = _GAP.match(data, start)
    first, stop = gap.end() if gap else start, data.rfind(b"\n", 0, -TAIL_BYTES) + 1
    if not start or stop <= first:
        return data
    count = data.count(b"\n", first, stop) + _count(gap)
    return data[:start] + f"[{count:,} lines are left out here.]\n".encode() + data[stop:]


def _count(gap: re.Match[bytes] | None) -> int:
    return int(gap[1].replace(b",", b"")) if gap else 0


def after(data: bytes, lines: int) -> tuple[bytes, int]:
    """What follows so many of the lines that were printed, and how many whole ones there are."""
    start = data.find(b"\n", HEAD_BYTES) + 1
    extra = max(_count(_GAP.match(data, start) if start else None) - 1, 0)
    head = data.count(b"\n", 0, start)
    *skipped, rest = data.split(b"\n", lines if lines <= head else max(lines - extra, head))
    return rest, len(skipped) + rest.count(b"\n") + extra


def read(run: Path, number: int, last_bytes: int | None = None) -> bytes:
    """Empty if none was kept. The end of it starts with a whole line."""
    with suppress(FileNotFoundError), open_file(layout.side_file(run, number, "output")) as file:
        is_cut = last_bytes and file.seek(max(file.seek(0, 2) - last_bytes, 0))
        return file.read().partition(b"\n")[2] if is_cut else file.read()
    return b""
