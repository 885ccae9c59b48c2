"""One writer's view of a run: raw cuts in, a `Batch` out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from writers.backends.batch import Batch
from writers.backends.naming import Naming
from writers.backends.reduction import Reducer
from writers.events.cut import Cut
from writers.events.media.base import Media
from writers.events.names import NAMES, Definition, name_id
from writers.events.scalars import Columns, join, read
from writers.notices import Notices

_NEVER = np.iinfo(np.int64).min


class View:
    def __init__(self, window: int, naming: Naming) -> None:
        self._naming = naming
        self._reducer = Reducer(window, naming)
        self._columns: list[Columns] = []
        self._is_new: list[np.ndarray | None] = []
        self._media: list[Media] = []
        self._definitions: Mapping[int, Definition] = {}
        self._axes: tuple[object, int, dict[str, list[int]]] = (None, 0, {})
        self._axis_values: dict[str, float] = {}
        self._notices = Notices()

    def add(self, cut: Cut, held: Mapping[str, int] | None = None) -> None:
        """Take a cut. `held` has, by shown name, the newest step that the back end already has."""
        columns = cut.columns()
        if (self._columns or self._media) and cut.definitions is not self._definitions:
            self._definitions = {**self._definitions, **cut.definitions}
        else:
            self._definitions = cut.definitions
        self._columns.append(columns)
        self._is_new.append(columns.steps > self.newest_held(cut, held) if held else None)
        for event in cut.media:
            name = self._naming.show(event.name, event.kind) if held else None
            if not (held and name and event.step <= held.get(name, _NEVER)):
                self._media.append(event)

    def newest_held(self, cut: Cut, held: Mapping[str, int]) -> np.ndarray:
        """For each scalar of a cut, the newest step that is held of its name."""
        keys, series = np.unique(cut.columns().ids, return_inverse=True)
        newest = {}
        for key in sorted(keys.tolist(), key=lambda key: cut.definitions[key].order):
            name = self._naming.show(NAMES[key])
            newest[key] = held.get(name, _NEVER) if name else -(_NEVER + 1)
        return np.array([newest[key] for key in keys.tolist()], np.int64)[series]

    def batch(self) -> Batch:
        """What there is to show of the cuts since the last batch."""
        columns, is_new = self._place_on_axes(join(self._columns)), None
        if any(flags is not None for flags in self._is_new):
            pairs = zip(self._columns, self._is_new, strict=True)
            is_new = np.concatenate([np.ones(c.size, bool) if f is None else f for c, f in pairs])
        media, self._columns, self._is_new, self._media = self._media, [], [], []
        rows = self._reducer.reduce(columns, self._definitions, is_new)
        return Batch(rows, sorted(self._show(media), key=lambda event: event.step))

    def _show(self, media: list[Media]) -> Iterable[Media]:
        for event in media:
            name = self._naming.show(event.name, event.kind)
            if name and event.content.encoded():
                defined = self._definitions[name_id(event.name)]
                axis, x = defined.axis, read(event.x)
                if axis:
                    axis, x = self._naming.axis(axis), x if math.isfinite(x) else self._latest(axis)
                yield replace(event, name=name, x=x, axis=axis, sub_run=defined.sub_run)

    def _place_on_axes(self, columns: Columns) -> Columns:
        """Give an x to values that were put before their axis was defined or had a value."""
        for axis, keys in self._names_by_axis().items():
            values = columns.values[columns.ids == name_id(axis)]
            if (values := values[np.isfinite(values)]).size:
                self._axis_values[axis] = float(values[-1])
            unplaced = ~np.isfinite(columns.xs) & np.isin(columns.ids, keys)
            if unplaced.any():
                x = values[0] if values.size else self._latest(axis)
                columns = columns._replace(xs=np.where(unplaced, x, columns.xs))
        return columns

    def _names_by_axis(self) -> dict[str, list[int]]:
        table = self._definitions
        if self._axes[0] is not table or self._axes[1] != len(table):
            entries = list(table.items())  # at once: the training thread may be adding names
            self._axes = (table, len(entries), {})
            for key, definition in entries:
                if definition.axis:
                    self._axes[2].setdefault(definition.axis, []).append(key)
        return self._axes[2]

    def _latest(self, axis: str) -> float:
        if axis not in self._axis_values:
            self._notices.warn_once(axis, f"The axis {axis!r} has no value yet, so it counts as 0.")
        return self._axis_values.get(axis, 0.0)
