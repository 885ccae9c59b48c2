"""A table, encoded as JSON with ``columns`` and ``rows``. A cell may be an image."""

import base64
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from writers.events.media import pixels
from writers.events.media.base import Content, Info
from writers.events.media.image import MAX_BATCH, Image
from writers.events.media.text import read_cell, take_cell, to_json
from writers.events.snapshots import Snapshot, check_size, is_a

MAX_CELLS = 1_000_000

_OF_AN_IMAGE = set(inspect.signature(Image).parameters)
_LEAST_SIDE = 8  # of an array that is taken for an image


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
            self._rows = [[_take(row.get(key)) for key in keys] for row in table]
            nbytes, cells = 64 * len(keys) * len(table), [c for row in self._rows for c in row]
        else:
            raise TypeError(f"needs a DataFrame or a list of dicts, not {table!r:.40}")
        kept = list(cells)
        self._images = [cell for cell in kept if isinstance(cell, Image)]
        if (count := len(self._images)) > MAX_BATCH:
            raise ValueError(f"{count:,} images are over the limit of {MAX_BATCH:,} for one table")
        snapshots = [cell for cell in kept if isinstance(cell, Snapshot)]
        snapshots += [each for image in self._images for each in image.snapshots]
        nbytes += sum(len(cell) for cell in kept if isinstance(cell, str))
        super().__init__(*snapshots, nbytes=nbytes)
        check_size(self.nbytes)

    def encode(self) -> tuple[bytes, Info] | None:
        rows, frame, self._rows, self._frame = self._rows, self._frame, [], None
        if frame is not None:
            cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
            rows = [
                [c if isinstance(c, Snapshot | Image) else take_cell(c) for c in r] for r in cells
            ]
        while self._images:
            image = self._images.pop()
            image.name, image.notices = self.name, self.notices
        return (encode_rows(self._columns, rows), {}) if self._columns else None


def encode_rows(columns: list[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """A cell is what `take_cell` or `image_cell` gives, or an image's content."""

    def read(cell: Any) -> Any:
        made = cell.encode() if isinstance(cell, Content) else None
        return image_cell(*made) if made else read_cell(cell)

    return to_json({"columns": columns, "rows": [[*map(read, row)] for row in rows]})


def image_cell(data: bytes, info: Info) -> Info:
    """`data` is a PNG or a JPEG."""
    return {"image": base64.b64encode(data).decode(), **info}


def cell_image(cell: Info) -> tuple[bytes, Info]:
    """The reverse of `image_cell`. Of the cells of a stored table, only images are dicts."""
    return base64.b64decode(cell["image"]), {k: v for k, v in cell.items() if k != "image"}


def _take(value: Any) -> Any:
    if (
        isinstance(value, Mapping)
        and value.keys() <= _OF_AN_IMAGE
        and _is_a_picture(value.get("image"), (2, 3))
    ):
        return Image(**value)
    return Image(value) if _is_a_picture(value, (3,)) else take_cell(value)


def _is_a_picture(value: Any, dimensions: tuple[int, ...]) -> bool:
    shape: Any = getattr(value, "shape", ())
    if len(shape) not in dimensions:
        return not isinstance(value, str | int | float) and pixels.is_pil(value)
    is_named, (least, *sides) = 2 in dimensions, sorted(shape)
    return is_named or (least in {1, 3, 4} & {shape[0], shape[2]} and min(sides) >= _LEAST_SIDE)


def as_table(columns: list[str] | None, rows: Any) -> list[dict[Any, Any]]:
    """From the form that W&B's loggers take."""
    return [dict(zip(columns or range(len(row)), row, strict=True)) for row in rows or ()]


def _copy_frame(frame: Any) -> Any:
    """An index that says something becomes a column. Objects in cells are copied too."""
    is_counter = frame.index.name is None and frame.index.dtype.kind == "i"
    copy = frame.copy() if is_counter else frame.reset_index(allow_duplicates=True).copy()
    for place, dtype in enumerate(copy.dtypes):
        if dtype == "O":
            copy.isetitem(place, copy.iloc[:, place].map(_take, na_action="ignore"))
    return copy


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"{count:,} cells are over the limit of {MAX_CELLS:,}")
