"""Another tool's events, held as the attempts of a source."""

import math
import re
from array import array
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from writers.events.chunk import Chunk, Cut
from writers.events.media.base import Content, Info, Media
from writers.events.names import Series
from writers.events.scalars import Scalars
from writers.record import source
from writers.record.marks import Mark
from writers.record.media import temporary_file
from writers.record.source import Outline

Load = Callable[[], tuple[bytes, Info] | None]

MAX_STEP = 2**62
_CHUNK_VALUES, _CHUNK_MEDIA = 20_000, 50
_START = source.Place()
_OF_BATCHES = re.compile(r"(val|test)\w*[_/].*_step(/\w+)?")  # Lightning counts them apart
_NON_FINITE = ("NaN", "Infinity", "-Infinity")


def as_number(value: Any) -> float | None:
    """Of a value in JSON. A whole number past the range of floats is infinite."""
    if not (isinstance(value, int | float) or value in _NON_FINITE):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def as_step(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and abs(value) < MAX_STEP else None


def as_name(text: str) -> str:
    """Valid text that isn't empty, as every back end needs."""
    return text.encode(errors="replace").decode() or "?"


class Place(NamedTuple):
    """Where a row of a log stands. Most logs have one clock, which is both step and iteration."""

    step: int
    iteration: int
    wall_time: float = math.nan


class Found(NamedTuple):
    """A media event. Its bytes stay in the log until `load` is called."""

    name: str
    kind: str
    suffix: str
    load: Load


class Part:
    """The events of one start of a run, as a log's reader meets them."""

    def __init__(self, start_iter: int | None = None) -> None:
        self.start_iter = start_iter
        self.goes_on = False  # if its steps count from 0, they follow those of the part before
        self.series: list[Series] = []
        self.found: list[tuple[int, Place, Found]] = []  # each after that many scalars
        self._ids: dict[str, int] = {}
        self._columns: list[array[Any]] = [array(code) for code in "idqqdd"]

    def __len__(self) -> int:
        return len(self._columns[0]) + len(self.found)

    def add(self, place: Place, values: dict[str, float], x: float = math.nan) -> None:
        if not values.keys() <= self._ids.keys():
            for name in values:
                self.define(name)
        ids, numbers, *rest = self._columns
        ids.extend(map(self._ids.__getitem__, values))
        numbers.extend(values.values())
        for column, value in zip(rest, (*place, x), strict=True):
            column.extend([value] * len(values))

    def define(self, name: str, **fields: Any) -> None:
        if name not in self._ids:
            self._ids[name] = len(self.series)
            self.series.append(Series(as_name(name), "all", order=len(self.series)))
        if fields:
            self.series[self._ids[name]] = self.series[self._ids[name]]._replace(**fields)

    def add_media(self, place: Place, found: Found) -> None:
        self.found.append((len(self._columns[0]), place, found._replace(name=as_name(found.name))))

    def scalars(self) -> Scalars:
        """A copy of what it has so far."""
        ids, values, steps, iterations, times, xs = map(np.array, self._columns)
        weights = np.broadcast_to(1.0, len(ids))
        return Scalars(tuple(self.series), ids, values, steps, iterations, times, weights, xs)


class _Loaded(Content):
    def __init__(self, found: Found) -> None:
        super().__init__()
        self.name, self.kind, self.suffix, self._load = found

    def encode(self) -> tuple[bytes, Info] | None:
        return self._load()

    def as_file(self, data: bytes, cache: Path) -> Path:
        """Another tool's folder is left as it is."""
        return temporary_file(data, self.suffix)


class ImportedAttempt:
    """`found` are its media events, each with the number of scalars that come before it."""

    knows_iterations = only_scores = False
    join = None
    decided: list[Mark] | None = None  # its marks, if its log doesn't say where it starts

    def __init__(
        self,
        number: int,
        start_iter: int | None,
        scalars: Scalars,
        found: Collection[tuple[int, Place, Found]] = (),
    ) -> None:
        self.number, self.start_iter, self.values = number, start_iter, scalars.compact()
        self.found, self.size = list(found), scalars.size
        clocks = [place.iteration for _, place, _ in self.found]
        own = scalars.clocks()[~scalars.rows_of(lambda each: _OF_BATCHES.fullmatch(each.name))]
        own = own if own.size else scalars.clocks()
        clocks += [int(end(own)) for end in (np.min, np.max) if own.size]
        series = {each.name: each for each in self.values.series}
        self._outline = Outline(series, [min(clocks), max(clocks)] if clocks else [])

    def marks(self) -> list[Mark]:
        return self._marks if self.decided is None else self.decided

    @cached_property
    def _marks(self) -> list[Mark]:
        return source.marks_worked_out(self)

    def chunks(self, start: source.Place = _START) -> Iterator[tuple[Chunk, source.Place]]:
        """A place is a count of scalars, and one of media."""
        before = [count for count, _, _ in self.found]
        row, first = start
        while row < self.values.size or first < len(before):
            stop = min(row + _CHUNK_VALUES, self.values.size, *before[first + _CHUNK_MEDIA :][:1])
            last = min(int(np.searchsorted(before, stop, "right")), first + _CHUNK_MEDIA)
            part = self.values.take(slice(row, stop))
            part = part._replace(weights=np.ones(part.size))
            media = [_as_media(*each[1:]) for each in self.found[first:last]]
            clock = max([*part.clocks().tolist(), *(event.step for event in media)])
            row, first, cut = stop, last, Cut(part.size, len(media), clock, "close")
            yield Chunk.stored(part, media, [cut]), source.Place(row, first)

    def outline(self) -> Outline:
        return self._outline

    def extents(self) -> dict[str, source.Extent]:
        return self._extents

    @cached_property
    def _extents(self) -> dict[str, source.Extent]:
        return source.extents_of(self.values)

    def scalars(self, names: Collection[str], in_order: bool, steps: object = None) -> Scalars:
        parts = [self._rows[name] for name in names if name in self._rows]
        rows = np.concatenate([np.empty(0, int), *parts])
        return self.values.take(np.sort(rows) if in_order else rows).compact()

    @cached_property
    def _rows(self) -> dict[str, np.ndarray]:
        """Of each name, so that reading one costs only its own values."""
        ends = np.cumsum(np.bincount(self.values.ids))
        parts = np.split(np.argsort(self.values.ids, kind="stable"), ends[:-1])
        return dict(zip([each.name for each in self.values.series], parts, strict=False))

    def media(self) -> list[Media]:
        return [_as_media(place, found) for _, place, found in self.found]

    def last_iteration(self) -> int:
        return max(self._outline.clocks, default=0)

    def next_step(self) -> int:
        return self.last_iteration() + 1 if self._outline.clocks else 0


def _as_media(place: Place, found: Found) -> Media:
    return Media(found.name, *place, math.nan, _Loaded(found))
