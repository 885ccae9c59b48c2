"""A table, encoded as JSON with ``columns`` and ``rows``."""

from collections.abc import Mapping
from typing import Any

from writers.events.media.base import Content, Info
from writers.events.media.text import read_cell, take_cell, to_json
from writers.events.snapshots import Snapshot, check_size, is_a

MAX_CELLS = 1_000_000


class Table(Content):
    kind, suffix = "table", ".json"

    def __init__(self, table: Any) -> None:
        self._frame = None
        self._rows: list[list[Any]] = []
        if is_a(table, "pandas", "DataFrame"):
            _check_cells(table.size)
            self._frame = _copy_frame(table)
            self._columns = [str(column) for column in self._frame.columns]
            is_text = [dtype.kind == "O" for dtype in self._frame.dtypes]
            nbytes, cells = 64 * table.size, self._frame.loc[:, is_text].to_numpy().flat
        elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
            keys = dict.fromkeys(key for row in table for key in row)
            _check_cells(len(keys) * len(table))
            self._columns = [str(key) for key in keys]
            self._rows = [[take_cell(row.get(key)) for key in keys] for row in table]
            nbytes, cells = 64 * len(keys) * len(table), [c for row in self._rows for c in row]
        else:
            raise TypeError(f"needs a DataFrame or a list of dicts, not {table!r:.40}")
        kept = list(cells)
        check_size(nbytes := nbytes + sum(len(cell) for cell in kept if isinstance(cell, str)))
        super().__init__(*[cell for cell in kept if isinstance(cell, Snapshot)], nbytes=nbytes)

    def encode(self) -> tuple[bytes, Info] | None:
        rows, frame, self._rows, self._frame = self._rows, self._frame, [], None
        if frame is not None:
            cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
            rows = [[c if isinstance(c, Snapshot) else take_cell(c) for c in row] for row in cells]
        if not self._columns:
            return None
        rows = [[read_cell(cell) for cell in row] for row in rows]
        return to_json({"columns": self._columns, "rows": rows}), {}


def as_table(columns: list[str] | None, rows: Any) -> list[dict[Any, Any]]:
    """From the form that W&B's loggers take."""
    return [dict(zip(columns or range(len(row)), row, strict=True)) for row in rows or ()]


def _copy_frame(frame: Any) -> Any:
    """An index that says something becomes a column. Objects in cells are copied too."""
    is_counter = frame.index.name is None and frame.index.dtype.kind == "i"
    copy = frame.copy() if is_counter else frame.reset_index(allow_duplicates=True).copy()
    for place, dtype in enumerate(copy.dtypes):
        if dtype == "O":
            copy.isetitem(place, copy.iloc[:, place].map(take_cell, na_action="ignore"))
    return copy


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"{count:,} cells are over the limit of {MAX_CELLS:,}")
