"""detectron2's ``metrics.json`` as a source, for a run that has no record."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.chunk import Chunk, Cut
from writers.events.names import Series
from writers.events.scalars import Scalars
from writers.notices import logger
from writers.sources.source import Source, Wanted, select

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_CHUNK_VALUES = 20_000

Point = tuple[str, int, float]  # name, step, value


def beside(path: Path) -> Path:
    """Where the rows go if the user's own file, which isn't a log, has the name."""
    return path.with_name(f"{path.stem}.events{path.suffix}")


def in_folder(run: Path) -> Path:
    path = run / "metrics.json"
    return beside(path) if beside(path).is_file() else path


def parse_row(line: bytes) -> dict[str, Any] | None:
    """None if the line isn't a JSON object. Python's parser takes detectron2's bare NaN."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None


def step_of(row: dict[str, Any]) -> int | None:
    step = row.get("iteration")
    return int(step) if isinstance(step, int | float) and abs(step) < 2**62 else None


def read(path: Path) -> Source:
    """The file doesn't mark resumes. One starts wherever a name's step repeats or goes back."""
    attempts: list[list[Point]] = [[]]
    newest: dict[str, int] = {}
    for step, row in _rows(path):
        points = [
            (name, step, float(value))
            for name, value in row.items()
            if name != "iteration" and (isinstance(value, int | float) or value in _NON_FINITE)
        ]
        if any(newest.get(key, -math.inf) >= step for key, _, _ in points):
            attempts.append([])
            newest = {}
        newest.update((key, step) for key, _, _ in points)
        attempts[-1] += points
    return Source([_Attempt(number, points) for number, points in enumerate(attempts) if points])


def _rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    unreadable = []
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            row = parse_row(line)
            if row is None and line.strip():
                unreadable.append(number)
                # After a kill in mid-line, detectron2 glues the next row to the torn one.
                row = parse_row(line[line.rfind(b'{"') :])
            if row is not None and (step := step_of(row)) is not None:
                yield step, row
            elif row:
                unreadable.append(number)
    if unreadable:
        logger.warning(
            f"{path}: {len(set(unreadable)):,} line(s), the first being line {unreadable[0]}, are "
            "not JSON objects with an 'iteration'. What can't be read there is left out."
        )


class _Attempt:
    """The file has one clock, so each value's step stands for its iteration too."""

    knows_iterations = False

    def __init__(self, number: int, points: list[Point]) -> None:
        names, steps, values = zip(*points, strict=True)
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        series = tuple(Series(name, "all", order=place) for name, place in places.items())
        ids, clock = np.array([places[name] for name in names], np.int32), np.array(steps)
        unknown, ones = np.full(len(ids), np.nan), np.ones(len(ids))
        self._scalars = Scalars(series, ids, np.array(values), clock, clock, unknown, ones, unknown)
        self.number, self.size = number, len(ids)
        self.start_iter: int | None = max(min(steps), 0) if number else 0

    def chunks(self, advance: Callable[[int], None] = lambda _: None) -> Iterator[Chunk]:
        for start in range(0, self.size, _CHUNK_VALUES):
            part = self._scalars.take(slice(start, start + _CHUNK_VALUES))
            advance(part.size)
            yield Chunk.stored(part, (), [Cut(part.size, 0, int(part.steps.max()), "close")])

    def scalars(self, is_wanted: Wanted) -> Iterator[Scalars]:
        return select(self.chunks(), is_wanted)

    def has_events(self) -> bool:
        return True

    def last_iteration(self) -> int:
        return int(self._scalars.steps.max())

    def next_step(self) -> int:
        return self.last_iteration() + 1
