"""What a back end holds."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from writers.delivery.batch import Batch
from writers.delivery.naming import Naming
from writers.events.media.base import Media
from writers.events.scalars import UNKNOWN, Scalars, place_in_run, runs
from writers.record.marks import LAST, Mark

_MAX_ROW_SHAPES = 256


class _Points:
    """One name's, by step. `unmatched` counts those that no event has been found for yet."""

    def __init__(self, steps: "array[int]", iterations: "array[int]", first: int) -> None:
        order = np.argsort(steps, kind="stable")
        self.steps, self.iterations = np.asarray(steps)[order], np.asarray(iterations)[order]
        self.distinct, places = np.unique(self.steps, return_inverse=True)
        is_open = (self.iterations >= first) | (self.iterations == UNKNOWN)
        self.unmatched = np.bincount(places[is_open], minlength=len(self.distinct))
        self.highest = int(self.steps[-1])
        self.latest = LAST if self.iterations[-1] == UNKNOWN else int(self.iterations.max())

    def lacks(self, steps: np.ndarray) -> np.ndarray:
        order = np.argsort(steps, kind="stable")
        places = np.searchsorted(self.distinct, steps[order]).clip(max=len(self.distinct) - 1)
        is_held = self.distinct[places] == steps[order]
        is_held &= place_in_run(runs(steps[order]), len(order)) < self.unmatched[places]
        np.subtract.at(self.unmatched, places[is_held], 1)
        return ~is_held[np.argsort(order)]


class Held:
    """Where every value is shown, each is looked up. Any other point stands for all of its name's
    values up to itself, so the back end lacks those after its newest.

    No event will be looked up for the points from before the iteration `first`.
    """

    def __init__(self, naming: Naming, first: int = -LAST) -> None:
        self._naming, self._first = naming, first
        self._noted: dict[str | None, tuple[array[int], array[int]]] = {}
        self._points: dict[str | None, _Points] = {}
        self._bounds: tuple[object, np.ndarray] = (None, np.empty(0))

    def __bool__(self) -> bool:
        return bool(self._noted or self._points)

    def note(self, name: str, step: int, iteration: int | None) -> None:
        if name not in self._noted:
            self._noted[name] = array("q"), array("q")
        steps, iterations = self._noted[name]
        steps.append(step)
        iterations.append(UNKNOWN if iteration is None else iteration)

    def _of(self, name: str | None) -> _Points | None:
        if name in self._noted:
            self._points[name] = _Points(*self._noted.pop(name), self._first)
        return self._points.get(name)

    def new_scalars(self, scalars: Scalars, by_step: bool = False) -> np.ndarray:
        """For each value, whether the back end lacks it. Ask once for each, in their order."""
        if self._bounds[0] != scalars.series:
            found = [self._of(self._naming.show(series.name)) for series in scalars.series]
            bounds = [(each.highest, each.latest) if each else (-LAST - 1, LAST) for each in found]
            self._bounds = scalars.series, np.array(bounds, np.int64).reshape(-1, 2).T
        highest, latest = self._bounds[1][:, scalars.ids]
        is_new = scalars.steps > highest
        if is_new.all():
            return is_new
        is_each = scalars.rows_of(lambda series: series.reduce == "all")
        rows = np.flatnonzero(is_each & ~is_new)
        is_new |= (scalars.iterations > latest) & ~is_each & (not by_step)
        rows = rows[np.argsort(scalars.ids[rows], kind="stable")]
        for own in np.split(rows, runs(scalars.ids[rows])[1:]) if rows.size else ():
            if points := self._of(self._naming.show(scalars.series[scalars.ids[own[0]]].name)):
                is_new[own] = points.lacks(scalars.steps[own])
        return is_new

    def new_media(self, media: Sequence[Media], by_step: bool = False) -> list[bool]:
        """They aren't counted, since a back end may show those of one step as one."""
        return [self._is_new(event, by_step) for event in media]

    def _is_new(self, event: Media, by_step: bool) -> bool:
        if (points := self._of(self._naming.show(event.name, event.kind))) is None:
            return True
        first, stop = np.searchsorted(points.steps, [event.step, event.step + 1])
        there = points.iterations[first:stop]
        if by_step or event.iteration is None or not there.size:
            return not there.size
        return bool(UNKNOWN not in there and event.iteration > there.max())


class Reach:
    """How far each name goes in a back end: enough to tell that a mark hides nothing there.

    A name has its highest step, its latest iteration, and its highest step with no iteration.
    """

    def __init__(self, names: dict[str, list[int]] | None = None) -> None:
        self._names = names or {}
        self._rows: dict[tuple[str, ...], list[int]] = {}

    def note(self, name: str, step: int, iteration: int | None) -> None:
        _extend(self._names, name, step, iteration)

    def note_batch(self, batch: Batch) -> None:
        for row in batch.rows:
            _extend(self._rows, row.names, row.step, row.iteration)
        for event in batch.media:
            _extend(self._names, event.name, event.step, event.iteration)
        if len(self._rows) > _MAX_ROW_SHAPES:
            self.names()

    def names(self) -> dict[str, list[int]]:
        for names, ends in self._rows.items():
            for name in names:
                self._names[name] = list(map(max, ends, self._names.get(name, ends)))
        self._rows = {}
        return self._names

    def may_lose_to(self, mark: Mark) -> bool:
        """The mark's keys are the back end's names."""
        names, point = self.names(), -LAST if mark.point is None else mark.point
        if mark.trains and any(min(ends[:2]) > point for ends in names.values()):
            return True
        if any(min(names[name][:2]) >= point for name in mark.again if name in names):
            return True
        for name, spans in mark.spans.items():
            step, iteration, unclocked = names.get(name, (-LAST - 1,) * 3)
            if min(spans)[0] <= (step if iteration >= point else unclocked):
                return True
        return False


def _extend(table: dict[Any, list[int]], key: Any, step: int, iteration: int | None) -> None:
    ends = table.get(key) or table.setdefault(key, [-LAST, -LAST, -LAST - 1])
    if step > ends[0]:
        ends[0] = step
    if iteration is None:
        ends[2] = max(ends[2], step)
    elif iteration > ends[1]:
        ends[1] = iteration
