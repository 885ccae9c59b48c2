"""``metrics.json``: detectron2's file of one JSON object per line."""

import json
import math
from pathlib import Path

from writers.backends.background import BackgroundWriter
from writers.backends.batch import Batch, Row, as_records
from writers.files import AppendFile, PathLike, writable_folder
from writers.ranks import get_rank
from writers.rules import Rules

_encode = json.JSONEncoder(sort_keys=True, allow_nan=False).encode


class JSONWriter(BackgroundWriter):
    """Appends scalars to a file of JSON lines::

        $ jq -c '{iteration, total_loss}' metrics.json
        {"iteration":19,"total_loss":1.92}

    Non-finite values are the strings ``"NaN"``, ``"Infinity"`` and ``"-Infinity"``.
    """

    _takes_media = False
    _outages = (OSError,)
    _is_local = True

    def __init__(
        self, json_file: PathLike, window_size: int = 20, rules: Rules | None = None
    ) -> None:
        self._path = Path(json_file).expanduser().absolute()
        self._file: AppendFile | None = None
        if get_rank() == 0:
            writable_folder(self._path.parent)
            self._path.open("ab").close()
        super().__init__(window_size, rules)

    def write_batch(self, batch: Batch) -> None:
        if self._file is None:
            self._file = AppendFile(self._path)
        records = as_records(_in_file_order(batch.rows))
        self._file.append("".join([_line(record) for record in records]).encode())

    def _sync_destination(self) -> None:
        if self._file:
            self._file.sync()

    def _release(self, failed: bool) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _in_file_order(rows: list[Row]) -> list[Row]:
    """detectron2 has one point per name, and orders a write's lines by their first name."""
    if len(rows) > 1 and not any(row.axis or row.sub_run for row in rows):
        names = [name for row in rows for name in row.names]
        if len(set(names)) == len(names):
            return sorted(rows, key=lambda row: row.order)
    return rows


def _line(record: dict[str, float]) -> str:
    try:
        return _encode(record) + "\n"
    except ValueError:
        strict = {key: v if math.isfinite(v) else json.dumps(v) for key, v in record.items()}
        return _encode(strict) + "\n"
