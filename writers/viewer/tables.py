"""Logged tables, as the page takes them: sorted and in pages, or as a matrix."""

import json
import math
from typing import Any, NamedTuple

from writers.events.media.base import Info
from writers.events.media.table import cell_image
from writers.read import configs
from writers.read.stored_run import StoredRun
from writers.viewer import media
from writers.viewer.overview import Json
from writers.viewer.watch import Watch

_ROWS, _ROWS_WITH_IMAGES, _MAX_CLASSES = 200, 16, 40
_FEW_CLASSES = 6
_KEPT_BYTES = 64 << 20
_NOT_FINITE = {"NaN": (math.inf, 1), "Infinity": (math.inf, 0), "-Infinity": (-math.inf, 0)}


class Logged(NamedTuple):
    """`source` is how the page asks for it."""

    source: Json
    step: int
    columns: list[str]
    rows: list[list[Any]]
    info: Info

    def images(self, row: int) -> list[int]:
        return [column for column, cell in enumerate(self.rows[row]) if isinstance(cell, dict)]

    def shown(self, row: int) -> list[Any]:
        """JavaScript would round an integer that is too long."""
        cells: list[Any] = [
            str(c) if type(c) is int and abs(c) > 2**53 else c for c in self.rows[row]
        ]
        for column in self.images(row):
            cells[column] = media.picture(b"", cells[column]) | {"row": row, "column": column}
        return cells


_opened: dict[object, tuple[int, Logged]] = {}


def open_table(run: StoredRun, name: str, place: int) -> Logged:
    """The latest few are kept, since each of a table's images is asked for apart."""
    event = media.event_at(run, name, "table", place)
    source = {"run": run.name, "name": name, "place": place, "version": event.wall_time.hex()}
    if (known := _opened.pop(key := (run.folder, *source.values()), None)) is None:
        data, info = media.read(event)
        table = json.loads(data)
        known = len(data), Logged(source, event.step, table["columns"], table["rows"], info)
    while _opened and sum(size for size, _ in _opened.values()) > _KEPT_BYTES:
        del _opened[next(iter(_opened))]
    _opened[key] = known
    return known[1]


def image(run: StoredRun, name: str, place: int, row: int, column: int) -> bytes:
    return cell_image(open_table(run, name, place).rows[row][column])[0]


def table(watch: Watch, question: Json) -> Json:
    found = open_table(watch.run(question["run"]), question["name"], question["place"])
    order = sorted_rows(found, question["sort"], question["isFalling"])
    size = _ROWS_WITH_IMAGES if any(map(found.images, order)) else _ROWS
    shown, paging = media.page_of(order, size, question["page"])
    return {
        **{"source": found.source, "columns": found.columns, "caption": found.info.get("caption")},
        **paging,
        "matrix": _matrix(found),
        "rows": [*map(found.shown, shown)],
    }


def sorted_rows(found: Logged, column: str | None, is_falling: bool) -> list[int]:
    """NaN is the greatest number. Text follows the numbers, and empty cells are last."""
    if column not in found.columns:
        return list(range(len(found.rows)))
    place = found.columns.index(column)
    numbers, texts, empty = {}, {}, []
    for row, cell in enumerate(each[place] for each in found.rows):
        if cell is None or isinstance(cell, dict):
            empty.append(row)
        elif isinstance(cell, str) and cell not in _NOT_FINITE:
            texts[row] = configs.sort_key(cell)
        else:
            numbers[row] = _NOT_FINITE.get(cell) or (cell, 0)
    parts: list[dict[int, Any]] = [numbers, texts]
    return [
        r for each in parts for r in sorted(each, key=each.__getitem__, reverse=is_falling)
    ] + empty


def _matrix(found: Logged) -> Json | None:
    """Of many classes, those of the largest confusions, which come first in the rows."""
    if (classes := found.info.get("confusion")) is None:
        return None
    kept = set(list(dict.fromkeys(name for row in found.rows for name in row[:2]))[:_MAX_CLASSES])
    totals = dict.fromkeys(classes, 0)
    for real, _, count in found.rows:
        totals[real] += count
    shown = [name for name in classes if name in kept]
    if len(shown) > _FEW_CLASSES:  # so that it is in sight
        shown.sort(key="(nothing)".__ne__)
    cells = {(real, predicted): count for real, predicted, count in found.rows}
    return {
        **{"classes": shown, "count": len(classes), "totals": [totals[name] for name in shown]},
        "cells": [[cells.get((real, predicted), 0) for predicted in shown] for real in shown],
        "shown": [each for each in found.info["shown"] if kept.issuperset(each)],
        "images": f"{found.source['name'].rpartition('/')[0]}/{found.info['images']}",
    }
