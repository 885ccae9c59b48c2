"""``metrics.json``: detectron2's file of one JSON object per line.

Its key ``iteration`` is the step. Where a value was put at another iteration, which a resume must
know, that is noted in a hidden file beside it, so that the lines stay detectron2's.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from writers.backends.lines import as_lines
from writers.backends.remote import AtUrl
from writers.delivery.backend import Backend
from writers.delivery.batch import Batch, Point, Row
from writers.files import (
    AppendFile,
    Edit,
    PathLike,
    end_of,
    finish_replacing,
    goes_on_from,
    if_possible,
    revise,
    writable_folder,
)
from writers.notices import logger
from writers.read.sources.metrics_file import (
    PutAt,
    beside,
    note_key,
    notes_file,
    parse_row,
    read_notes,
    step_of,
)
from writers.record.layout import has_our_run
from writers.urls import as_url

_encode = json.JSONEncoder(sort_keys=True, allow_nan=False).encode
_LINES_THAT_TELL, _TORN_BYTES = 100, 1 << 20


def make(json_file: PathLike) -> Backend:
    if not (given := as_url(json_file)):
        return JSONBackend(json_file)
    url, _, name = given.rpartition("/")
    names = "|".join(re.escape(path.name) for path in _with_side_files(Path(name)))
    backend = AtUrl(url, names, lambda folder: JSONBackend(folder / name))
    backend.location = f"{backend.location}/{name}"
    return backend


class JSONBackend(Backend):
    takes_media = False

    def __init__(self, json_file: PathLike) -> None:
        self.location = self._path = Path(json_file).expanduser().absolute()
        writable_folder(self._path.parent)
        if_possible(lambda: self._path.open("ab").close())
        self._file, self._notes = AppendFile(self._path), _Notes(self._path)
        self._start = self._notes_start = 0  # of what `held` and `rewind` take in

    @classmethod
    def files(cls, folder: Path) -> Iterator[Path]:
        """A ``metrics.json`` alone doesn't show who wrote it."""
        for path in (folder / "metrics.json", beside(folder / "metrics.json")):
            if has_our_run(folder) and _is_a_log(path):
                yield from _with_side_files(path)

    def open(self, resuming: bool) -> None:
        self.close(False)
        for path in (self._path, beside(self._path)):
            finish_replacing(path.resolve())
        if not _is_a_log(self._path):
            logger.warning(f"{self._path} isn't a log, so the rows go to {beside(self._path)}.")
            self._path = beside(self._path)
        self._file, self._notes = AppendFile(self._path), _Notes(self._path)
        self.resume_at(None)
        with open(self._path, "a+b") as file:
            file.seek(max(file.seek(0, 2) - 1, 0))
            is_torn = file.read(1) not in (b"", b"\n")
            file.seek(max(file.tell() - _TORN_BYTES, 0))
            whole = file.tell() + (found := file.read().rfind(b"\n")) + 1
        if is_torn:  # a half-written last line would swallow the next row
            self._start = whole if found >= 0 else 0
            self.rewind(())
        self.resume_at(None)

    def write(self, batch: Batch) -> None:
        self._file.prepare()
        offset, data, notes = self._file.size, [], []
        for fields, put_at in as_lines(_in_file_order(batch.rows)):
            data.append(strict_line(fields).encode())
            if put_at:
                notes.append((offset, data[-1], put_at))
            offset += len(data[-1])
        self._notes.add(notes)
        self._file.append(b"".join(data))

    def flush(self) -> None:
        self._notes.sync()
        self._file.sync()

    def close(self, failed: bool) -> None:
        self._file.close()
        self._notes.close()

    def held(self) -> Iterator[Point]:
        for _, row, put_at in self._rows():
            if row and (step := step_of(row)) is not None:
                del row["iteration"]
                yield from [(name, step, put_at.get(name, step)) for name in row]

    def rewind(self, points: Collection[Point]) -> None:
        self.close(False)
        revise(self._path, self._edits(points), _superseded_file(self._path), self._start)
        self._file = AppendFile(self._path)

    def bookmark(self) -> list[list[int]]:
        return [end_of(self._path), end_of(notes_file(self._path))]

    def resume_at(self, bookmark: Any) -> bool:
        paths = self._path, notes_file(self._path)
        is_sound = bool(bookmark) and all(map(goes_on_from, paths, bookmark))
        self._start, self._notes_start = [end[0] for end in bookmark] if is_sound else (0, 0)
        return is_sound

    def _rows(self) -> Iterator[tuple[bytes, dict[str, Any] | None, PutAt]]:
        notes, offset = read_notes(self._path, self._notes_start), self._start
        with open(self._path, "a+b") as file:
            file.seek(offset)
            for line in file:
                yield line, parse_row(line), notes.get(note_key(offset, line), {}) if notes else {}
                offset += len(line)

    def _edits(self, points: Collection[Point]) -> Iterator[Edit]:
        steps, notes = {step for _, step, _ in points}, []
        offset, has_moved = self._start, False
        for line, row, put_at in self._rows():
            kept, removed = line if line.endswith(b"\n") else line + b"\n", b""
            if row is None:
                text = line.decode(errors="replace").strip()
                kept, removed = b"", strict_line({"unreadable": text}).encode() if text else b""
            elif (step := step_of(row)) in steps:
                del row["iteration"]
                names = [name for name in row if (name, step, put_at.get(name, step)) in points]
                if gone := {name: row.pop(name) for name in names}:
                    kept, removed = (
                        strict_line(part | {"iteration": step}).encode() if part else b""
                        for part in (row, gone)
                    )
            has_moved |= kept != line
            if has_moved and kept and put_at:
                notes.append((offset, kept, put_at))
            offset += len(kept)
            yield line, kept, removed
        self._notes.add(notes)  # before the new file takes the old one's place


class _Notes:
    """For a line of the log, known by its offset and checksum: when its values were put.

    A note goes before its line, and none is ever removed, so no kill can part the two.
    """

    def __init__(self, log: Path) -> None:
        self._file = AppendFile(notes_file(log))

    def add(self, notes: list[tuple[int, bytes, PutAt]]) -> None:
        texts = []
        for offset, line, put_at in notes:
            names = defaultdict(list)
            for name, iteration in put_at.items():
                names[iteration].append(name)
            texts.append(json.dumps({"line": note_key(offset, line), "put_at": [*names.items()]}))
        if texts:  # each starts a line of its own, whatever a kill left at the end
            self._file.append("".join(f"\n{text}" for text in texts).encode())

    def sync(self) -> None:
        if self._file.size:
            self._file.sync()

    def close(self) -> None:
        self._file.close()


def _superseded_file(path: Path) -> Path:
    return path.with_name(f"{path.stem}.superseded{path.suffix}")


def _with_side_files(path: Path) -> list[Path]:
    return [notes_file(path), _superseded_file(path), path]


def _is_a_log(path: Path) -> bool:
    """Or nothing yet, or the torn start of one. The user's own results may have the same name."""
    if not path.is_file():
        return True
    with open(path, "rb") as file:
        lines = [line for line in islice(file, _LINES_THAT_TELL) if line.strip(b" \r\n\0")]
    rows = [parse_row(line) for line in lines]
    if len(lines) == 1 and rows[0] is None:
        return b'{"'.startswith(lines[0][:2]) and not lines[0].endswith(b"\n")
    return not lines or any(row and step_of(row) is not None for row in rows)


def _in_file_order(rows: list[Row]) -> list[Row]:
    """detectron2 has one point per name, and orders a write's lines by their first name."""
    if len(rows) > 1 and not any(row.axis or row.sub_run for row in rows):
        names = [name for row in rows for name in row.names]
        if len(set(names)) == len(names):
            first = {row.step: row.order for row in sorted(rows, key=lambda row: -row.order)}
            return sorted(rows, key=lambda row: first[row.step])
    return rows


def strict_line(fields: dict[str, Any]) -> str:
    try:
        return _encode(fields) + "\n"
    except ValueError:
        strict = {key: json.dumps(v) if _is_non_finite(v) else v for key, v in fields.items()}
        return _encode(strict) + "\n"


def _is_non_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
