"""The rows of a log of text, held as they were logged. No column means anything yet."""

import math
import re
from array import array
from functools import lru_cache
from typing import Any

import numpy as np

from writers.read.sources import cells
from writers.read.sources.imported import as_number
from writers.read.sources.tools import COCO_STATS

TIMES = ("timestamp", "walltime", "time", "datetime", "date")
_MAX_LISTED = 32


@lru_cache(maxsize=1 << 12)
def word(name: str) -> str:
    """A column's name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


class Table:
    """
    Attributes:
        names: the id of each column that has numbers.
        texts: for each column that has text, that text by row.
    """

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.texts: dict[str, dict[int, str]] = {}
        self._known: set[str] = set()
        self._of_time: list[str] = []
        self._ids, self._values = array("i"), array("d")
        self._widths, self._times = array("i"), array("d")

    def __len__(self) -> int:
        return len(self._widths)

    def add(self, row: dict[str, Any]) -> None:
        """Its values are as JSON has them."""
        values, texts = {}, dict[str, str]()
        for name, value in row.items():
            if type(value) is float:
                values[name] = value
            else:
                _sort(name, value, values, texts)
        if not (self._known.issuperset(values) and self._known.issuperset(texts)):
            new = [name for name in (*values, *texts) if name not in self._known]
            self._known.update(new)
            self._of_time += [name for name in new if word(name) in TIMES]
        self._times.append(self._time_of(values, texts))
        for name, text in texts.items():
            self.texts.setdefault(name, {})[len(self)] = text
        if not values.keys() <= self.names.keys():
            for name in values:
                self.names.setdefault(name, len(self.names))
        self._ids.extend(map(self.names.__getitem__, values))
        self._values.extend(values.values())
        self._widths.append(len(values))

    def _time_of(self, values: dict[str, float], texts: dict[str, str]) -> float:
        found = math.nan
        for name in reversed(self._of_time):
            if not math.isnan(when := cells.moment(values.get(name, texts.get(name, "")))):
                found = when
                values.pop(name, None)
                texts.pop(name, None)
        return found

    def numbers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each, in their order: its row, its column's id and its value."""
        rows = np.repeat(np.arange(len(self)), np.array(self._widths))
        return rows, np.array(self._ids), np.array(self._values)

    def times(self) -> np.ndarray:
        return np.array(self._times)


def _sort(name: str, value: Any, values: dict[str, float], texts: dict[str, str]) -> None:
    if isinstance(value, dict):
        for key, each in value.items():
            _sort(f"{name}/{key}", each, values, texts)
    elif isinstance(value, list) and len(value) <= _MAX_LISTED:
        keys = COCO_STATS if "coco" in name and len(value) == len(COCO_STATS) else range(len(value))
        inner = value[0] if len(value) == 1 else dict(zip(keys, value, strict=True))
        _sort(name, inner, values, texts)
    elif (number := (cells.number if isinstance(value, str) else as_number)(value)) is not None:
        values[name] = number
    elif not (value is None or (isinstance(value, str) and cells.is_blank(value))):
        texts[name] = value.strip() if isinstance(value, str) else "a long list"
