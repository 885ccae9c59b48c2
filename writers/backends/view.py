"""One writer's view of a run: raw cuts in, a `Batch` out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from writers.backends.batch import Batch
from writers.backends.held import Held
from writers.backends.naming import Naming
from writers.backends.reduction import Reducer
from writers.events.cut import Cut
from writers.events.media.base import Media
from writers.events.names import NAMES, Definition, name_id
from writers.events.scalars import Columns, join, read
from writers.notices import Notices

_NEVER = np.iinfo(np.int64).min


class View:
    def __init__(self, window: int, naming: Naming, takes_media: bool) -> None:
        self._takes_media = takes_media
        self._newest_held: tuple[bytes | None, object, np.ndarray] = (None, None, np.empty(0))
        self._naming = naming
        self._reducer = Reducer(window, naming)
        self._columns: list[Columns] = []
        self._is_new: list[np.ndarray | None] = []
        self._media: list[Media] = []
        self._definitions: Mapping[int, Definition] = {}
        self._axes: tuple[object, int, dict[str, list[int]]] = (None, 0, {})
        self._judged: tuple[Cut, np.ndarray] | None = None
        self._last_values = np.empty(0)  # by name id: any scalar may turn out to be an axis
        self._notices = Notices()

    def add(self, cut: Cut, held: Held | None = None) -> None:
        """Take a cut. `held` has, by shown name, the newest step that the back end already has."""
        self._add(cut, self._new_scalars(cut, held) if held else None)
        if self._takes_media:
            self._media += self._new_media(cut, held) if held else cut.media

    def add_shown(self, cut: Cut) -> None:
        """Take a cut for the median's window alone."""
        self._add(cut, np.zeros(cut.columns().size, bool))

    def forget(self, names: list[str], step: int) -> None:
        """Take values that have been superseded out of the median's window."""
        self._reducer.forget([name_id(name) for name in names], step)

    def note_values(self, columns: Columns) -> None:
        """Remember each name's last value, for events that come before their axis is put again."""
        if (missing := len(NAMES) - len(self._last_values)) > 0:
            self._last_values = np.append(self._last_values, np.full(missing, np.nan))
        self._last_values[columns.ids] = columns.values

    def has_news(self, cut: Cut, held: Held) -> bool:
        return bool(self._new_scalars(cut, held).any()) | bool(self._new_media(cut, held))

    def _add(self, cut: Cut, is_new: np.ndarray | None) -> None:
        columns = cut.columns()
        if self._columns and cut.definitions is not self._definitions:
            self._definitions = {**self._definitions, **cut.definitions}
        else:
            self._definitions = cut.definitions
        self._columns.append(columns)
        self._is_new.append(is_new)

    def _new_scalars(self, cut: Cut, held: Held) -> np.ndarray:
        if self._judged and self._judged[0] is cut:
            return self._judged[1]
        columns = cut.columns()
        ids = columns.ids.tobytes()
        if self._newest_held[0] != ids or self._newest_held[1] is not held:
            keys, series = np.unique(columns.ids, return_inverse=True)
            newest = {}
            for key in sorted(keys.tolist(), key=lambda key: cut.definitions[key].order):
                name = self._naming.show(NAMES[key])
                newest[key] = held.get(name, _NEVER) if name else -(_NEVER + 1)
            by_row = np.array([newest[key] for key in keys.tolist()], np.int64)[series]
            self._newest_held = ids, held, by_row
        is_new = columns.steps > self._newest_held[2]
        # Where every value is shown, the back end may have only the first few of its newest step.
        for row in np.flatnonzero(columns.steps == self._newest_held[2]).tolist():
            name = self._naming.show(NAMES[columns.ids[row]])
            if name and cut.definitions[columns.ids[row]].reduce == "all":
                held.counts[name] -= 1
                is_new[row] = held.counts[name] < 0
        self._judged = cut, is_new
        return is_new

    def _new_media(self, cut: Cut, held: Held) -> list[Media]:
        if not self._takes_media:
            return []
        named = [(self._naming.show(event.name, event.kind), event) for event in cut.media]
        return [event for name, event in named if name and event.step > held.get(name, _NEVER)]

    def batch(self) -> Batch:
        """What there is to show of the cuts since the last batch."""
        columns, is_new = self._place_on_axes(join(self._columns)), None
        if any(flags is not None for flags in self._is_new):
            pairs = zip(self._columns, self._is_new, strict=True)
            is_new = np.concatenate([np.ones(c.size, bool) if f is None else f for c, f in pairs])
        self.note_values(columns)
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
            unplaced = np.flatnonzero(~np.isfinite(columns.xs) & np.isin(columns.ids, keys))
            if unplaced.size:
                puts = np.flatnonzero((columns.ids == name_id(axis)) & np.isfinite(columns.values))
                values, xs = columns.values[puts], columns.xs.copy()
                before = self._latest(axis, values[0] if values.size else None)
                xs[unplaced] = np.append(before, values)[np.searchsorted(puts, unplaced)]
                columns = columns._replace(xs=xs)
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

    def _latest(self, axis: str, otherwise: float | None = None) -> float:
        for value in self._last_values[name_id(axis) :][:1].tolist():
            if math.isfinite(value):
                return value
        if otherwise is None:
            self._notices.warn_once(axis, f"The axis {axis!r} has no value yet, so it counts as 0.")
        return otherwise or 0.0
