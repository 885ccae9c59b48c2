"""One back end's view of a run: raw chunks in, a `Batch` out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from writers.delivery.batch import Batch
from writers.delivery.losses import Losses
from writers.delivery.naming import Naming
from writers.delivery.reduction import Reducer
from writers.events.entries import read
from writers.events.media.base import Media
from writers.events.names import Series
from writers.events.scalars import NO_SCALARS, Scalars, join
from writers.notices import Notices

_MAX_SKIPPED_PARTS = 32


class Batcher:
    def __init__(self, window: int, naming: Naming, losses: Losses) -> None:
        self._window, self._naming, self._losses = window, naming, losses
        self._reducer = Reducer(window, naming)
        self._parts: list[tuple[Scalars, np.ndarray | None]] = []
        self._media: list[Media] = []
        self._skipped: list[Scalars] = []
        self._last_values: dict[str, float] = {}  # any scalar may turn out to be an axis
        self._unread = NO_SCALARS  # newer than `_last_values`
        self._notices = Notices()

    def is_empty(self) -> bool:
        return not self._parts

    def add(self, scalars: Scalars, media: Sequence[Media], is_new: np.ndarray | None) -> None:
        """Scalars that aren't new are in the back end already, and count only in medians."""
        self._parts.append((scalars, is_new))
        self._media += media

    def skip(self, scalars: Scalars) -> None:
        """Take scalars of writes that the back end has, at little cost. Nothing may be waiting."""
        self._skipped.append(self._tail(scalars))
        if len(self._skipped) > _MAX_SKIPPED_PARTS:
            self._skipped = [self._tail(join(self._skipped)).compact()]

    def state(self) -> dict[str, Any]:
        """What `restore` needs to go on from here, fit for JSON. Nothing may be waiting."""
        self._prime()
        self._read_values()
        window = self._reducer.window()
        columns = [column.tolist() for column in (window.ids, window.values, window.steps)]
        return {"last": self._last_values, "series": window.series, "window": columns}

    def restore(self, state: dict[str, Any]) -> None:
        ids, values, steps = map(np.array, state["window"], (np.int32, float, np.int64))
        series, rest = tuple(Series(*each) for each in state["series"]), np.zeros(len(ids))
        scalars = Scalars(series, ids, values, steps, steps, rest, rest, rest)
        self._reducer.reduce(scalars, np.zeros(scalars.size, bool))
        self._last_values = dict(state["last"])

    def batch(self) -> Batch:
        """What there is to show of all that was added since the last batch."""
        self._prime()
        parts, media, self._parts, self._media = self._parts, self._media, [], []
        scalars, is_new = self._place_on_axes(join([part for part, _ in parts])), None
        if any(flags is not None for _, flags in parts):
            is_new = np.concatenate([np.ones(p.size, bool) if f is None else f for p, f in parts])
        self._note_values(scalars)
        rows = self._reducer.reduce(scalars, is_new)
        return Batch(rows, sorted(self._show(media), key=lambda event: event.step))

    def _tail(self, scalars: Scalars) -> Scalars:
        """Each name's values within a window of its last one."""
        last = np.zeros(len(scalars.series), np.int64)
        last[scalars.ids] = scalars.steps
        return scalars.take(np.flatnonzero(scalars.steps > (last - self._window)[scalars.ids]))

    def _prime(self) -> None:
        if self._skipped:
            scalars, self._skipped = join(self._skipped), []
            self._note_values(scalars)
            self._reducer.reduce(scalars, np.zeros(scalars.size, bool))

    def _note_values(self, scalars: Scalars) -> None:
        """A write with the very names of the last one just takes its place."""
        last = self._unread
        if scalars.series != last.series or scalars.ids.tobytes() != last.ids.tobytes():
            self._read_values()
        self._unread = scalars

    def _read_values(self) -> None:
        scalars, self._unread = self._unread, NO_SCALARS
        last = np.zeros(len(scalars.series))
        last[scalars.ids] = scalars.values
        values = last.tolist()
        self._last_values.update({scalars.series[i].name: values[i] for i in scalars.present()})

    def _show(self, media: list[Media]) -> Iterator[Media]:
        for event in media:
            name = self._naming.show(event.name, event.kind)
            if name and self._losses.can_encode(event):
                axis, x = event.axis, read(event.x)
                if axis:
                    axis, x = self._naming.axis(axis), x if math.isfinite(x) else self._latest(axis)
                yield replace(event, name=name, x=x, axis=axis)

    def _place_on_axes(self, scalars: Scalars) -> Scalars:
        """Give an x to values that were put before their axis was defined or had a value."""
        for axis in {series.axis for series in scalars.series if series.axis}:
            is_on_axis = scalars.rows_of(lambda series, axis=axis: series.axis == axis)  # type: ignore[misc]
            unplaced = np.flatnonzero(~np.isfinite(scalars.xs) & is_on_axis)
            if unplaced.size:
                is_axis = scalars.rows_of(lambda series, axis=axis: series.name == axis)  # type: ignore[misc]
                puts = np.flatnonzero(is_axis & np.isfinite(scalars.values))
                values, xs = scalars.values[puts], scalars.xs.copy()
                before = self._latest(axis, values[0] if values.size else None)
                xs[unplaced] = np.append(before, values)[np.searchsorted(puts, unplaced)]
                scalars = scalars._replace(xs=xs)
        return scalars

    def _latest(self, axis: str, otherwise: float | None = None) -> float:
        self._read_values()
        if math.isfinite(value := self._last_values.get(axis, math.nan)):
            return value
        if otherwise is None:
            self._notices.warn_once(axis, f"The axis {axis!r} has no value yet, so it counts as 0.")
        return otherwise or 0.0
