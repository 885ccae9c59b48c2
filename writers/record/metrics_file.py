"""detectron2's ``metrics.json`` as attempts, for a run that has no record."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.cut import Cut
from writers.events.names import Definition, name_id
from writers.events.scalars import Columns
from writers.notices import logger
from writers.record.replay import Attempt, Restart

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_CUT_VALUES = 20_000

Point = tuple[int, int, float]  # name id, step, value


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


def read_attempts(path: Path) -> list[Attempt]:
    """The file doesn't mark resumes. One starts wherever a name's step repeats or goes back."""
    attempts: list[list[Point]] = [[]]
    newest: dict[int, int] = {}
    for step, row in _rows(path):
        points = [
            (name_id(name), step, float(value))
            for name, value in row.items()
            if name != "iteration" and (isinstance(value, int | float) or value in _NON_FINITE)
        ]
        if any(newest.get(key, -math.inf) >= step for key, _, _ in points):
            attempts.append([])
            newest = {}
        newest.update((key, step) for key, _, _ in points)
        attempts[-1] += points
    return [_attempt(number, points) for number, points in enumerate(attempts) if points]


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


def _attempt(number: int, points: list[Point]) -> Attempt:
    order = dict.fromkeys(key for key, _, _ in points)
    definitions = {key: Definition("all", order=place) for place, key in enumerate(order)}
    ids, steps, values = (np.array(column) for column in zip(*points, strict=True))
    unknown = np.full(len(ids), np.nan)
    columns = Columns(ids.astype(np.int32), values, steps, unknown, np.ones(len(ids)), unknown)

    def read(advance: Callable[[int], None]) -> Iterator[Cut]:
        for start in range(0, columns.size, _CUT_VALUES):
            rows = np.arange(start, min(start + _CUT_VALUES, columns.size))
            advance(len(rows))
            yield Cut(partial(columns.take, rows), (), definitions, int(steps[rows].max()), "close")

    first = int(steps.min())
    restart = Restart.of(first, read(lambda _: None)) if number else Restart(0, frozenset())
    return Attempt(number, restart, columns.size, read)
