"""``metrics.json``: detectron2's file of one JSON object per line."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from writers.backends.background import BackgroundWriter
from writers.backends.batch import Batch, Row, as_records
from writers.backends.held import Held
from writers.backends.remote import RemoteFolder
from writers.backends.resume import Superseded
from writers.files import AppendFile, Edit, PathLike, is_url, revise, writable_folder
from writers.ranks import get_rank
from writers.record.metrics_file import parse_row, step_of
from writers.rules import Rules

_encode = json.JSONEncoder(sort_keys=True, allow_nan=False).encode


class JSONWriter(BackgroundWriter):
    """Appends scalars to a file of JSON lines, on disk or at an fsspec URL::

        $ jq -c '{iteration, total_loss}' metrics.json
        {"iteration":19,"total_loss":1.92}

    Non-finite values are the strings ``"NaN"``, ``"Infinity"`` and ``"-Infinity"``.
    """

    _takes_media = False
    _outages = (OSError,)
    _is_local = True
    _sync_name = "json"

    def __init__(
        self, json_file: PathLike, window_size: int = 20, rules: Rules | None = None
    ) -> None:
        if is_url(json_file) and get_rank() == 0:
            url, _, name = str(json_file).rpartition("/")
            self._remote = RemoteFolder(url, [name, _superseded_file(Path(name)).name])
            json_file = self._remote.local / name
        self._path = Path(json_file).expanduser().absolute()
        self._destination = self._path
        self._file: AppendFile | None = None
        if get_rank() == 0:
            writable_folder(self._path.parent)
            self._path.open("ab").close()
        super().__init__(window_size, rules)

    def write_batch(self, batch: Batch) -> None:
        if self._file is None:
            self._file = AppendFile(self._path)
        records = as_records(_in_file_order(batch.rows))
        self._file.append("".join([strict_line(record) for record in records]).encode())

    def _open_destination(self, resuming: bool) -> None:
        """A half-written last line would swallow the next row."""
        self._close_destination(False)
        with open(self._path, "a+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            is_torn = file.read(1) not in (b"", b"\n")
        if is_torn and not resuming:
            self._rewind(None)

    def _rewind(self, superseded: Superseded | None) -> Held:
        self._close_destination(False)
        held = Held()
        revise(self._path, _edits(self._path, superseded, held), _superseded_file(self._path))
        return held

    def _sync_destination(self) -> None:
        if self._file:
            self._file.sync()

    def _close_destination(self, failed: bool) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _superseded_file(path: Path) -> Path:
    return path.with_name(f"{path.stem}.superseded{path.suffix}")


def _edits(path: Path, superseded: Superseded | None, held: Held) -> Iterator[Edit]:
    """Fills `held` with the newest step of each name that stays."""
    with open(path, "rb") as file:
        for line in file:
            row = parse_row(line)
            if row is None:
                text = line.decode(errors="replace").strip()
                yield line, b"", strict_line({"unreadable": text}).encode() if text else b""
                continue
            kept, removed = line if line.endswith(b"\n") else line + b"\n", b""
            if (step := step_of(row)) is not None:
                del row["iteration"]
                if superseded and step >= superseded.step:
                    gone = {key: row.pop(key) for key in list(row) if superseded.covers(key, step)}
                    if gone:
                        kept, removed = (
                            strict_line(part | {"iteration": step}).encode() if part else b""
                            for part in (row, gone)
                        )
                for name in row:
                    held.note(name, step)
            yield line, kept, removed


def _in_file_order(rows: list[Row]) -> list[Row]:
    """detectron2 has one point per name, and orders a write's lines by their first name."""
    if len(rows) > 1 and not any(row.axis or row.sub_run for row in rows):
        names = [name for row in rows for name in row.names]
        if len(set(names)) == len(names):
            return sorted(rows, key=lambda row: row.order)
    return rows


def strict_line(record: dict[str, Any]) -> str:
    try:
        return _encode(record) + "\n"
    except ValueError:
        strict = {key: json.dumps(v) if _is_non_finite(v) else v for key, v in record.items()}
        return _encode(strict) + "\n"


def _is_non_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
