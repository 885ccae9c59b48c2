"""From the raw values of one write to the points that a dashboard shows.

Most writes have the shape of the one before: the same names, at the same distances in steps. So
the work is split into a `Plan`, which depends on the shape alone and is kept, and its use on the
values, which is a few NumPy calls however many names there are.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from writers.delivery.batch import Row
from writers.delivery.naming import Naming
from writers.events.names import REDUCTIONS, Series
from writers.events.scalars import NO_SCALARS, UNKNOWN, Scalars, join, place_in_run, runs

_MEDIAN, _LAST, _ALL = (REDUCTIONS.index(name) for name in ("median", "last", "all"))
_MAX_WINDOW_VALUES = 10_000  # per name, for a loop that never moves its iteration on
_MAX_IDLE_NAMES = 20_000
_MAX_LAZY_VALUES = 100_000
_ONE_MOMENT_S = 3600


def _median(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    values.sort(axis=1)
    size = values.shape[1]
    middle = values[:, size // 2]
    if size % 2 == 0:
        middle = (values[:, size // 2 - 1] + middle) / 2
    return np.where(np.isnan(values[:, -1]), np.nan, middle)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.where(weights > 0, values * weights, 0).sum(axis=1) / weights.sum(axis=1)


# Each takes a matrix with one row per point.
_REDUCE: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "median": _median,
    "last": lambda values, _: values[:, 0],
    "mean": _mean,
    "sum": lambda values, _: values.sum(axis=1),
    "min": lambda values, _: values.min(axis=1),
    "max": lambda values, _: values.max(axis=1),
    "all": lambda values, _: values[:, 0],
}


def _are_far_apart(times: np.ndarray) -> bool:
    """As where a put was given a `walltime`. A row has one time, so such values can't share one."""
    return bool(times.max() - times.min() > _ONE_MOMENT_S)


class _Window(NamedTuple):
    """The shape of the values that medians still need. Steps count from the last one put."""

    scalars: Scalars
    key: bytes

    @classmethod
    def of(cls, scalars: Scalars, last_step: int) -> "_Window":
        steps = scalars.steps - last_step
        return cls(scalars._replace(steps=steps), scalars.ids.tobytes() + steps.tobytes())


class Plan:
    """Which values make which point, which points make which row, and what the window keeps.

    The first `kept` of `scalars` are the window from earlier writes, and the rest is the write.
    """

    def __init__(
        self,
        scalars: Scalars,
        kept: int,
        is_new: np.ndarray,
        window: int,
        naming: Naming,
    ) -> None:
        order = np.lexsort((scalars.steps, scalars.ids))
        ids, steps, is_new = scalars.ids[order], scalars.steps[order], is_new[order]
        starts, place = runs(ids), np.arange(len(ids))
        sizes = np.diff(starts, append=len(ids))
        series = np.repeat(np.arange(len(starts)), sizes)
        defined = [scalars.series[key] for key in ids[starts].tolist()]
        names: list[str | None] = [None] * len(defined)
        for i in sorted(range(len(defined)), key=lambda i: defined[i].order):
            names[i] = naming.show(defined[i].name)
        is_kept = np.array([name is not None for name in names])[series]
        code = np.array([REDUCTIONS.index(each.reduce) for each in defined])[series]

        end = (starts + sizes - 1)[series]
        recent = (steps > steps[end] - window) & (place > end - _MAX_WINDOW_VALUES)
        self.window_rows = order[is_kept & (code == _MEDIAN) & recent]
        self.window = _Window.of(scalars.take(self.window_rows), int(scalars.steps[-1]))
        self._kept = kept

        # A point stands at its anchor: the name's latest new value or, for "all", each new value.
        latest = np.maximum.reduceat(np.where(is_new, place, -1), starts)[series]
        in_window = (place <= latest) & (steps > steps[latest] - window)
        is_member = np.select(
            [code == _MEDIAN, code == _LAST], [in_window, place == latest], is_new
        )
        members = np.flatnonzero(is_member & is_kept)
        anchor_of_member = np.where(code == _ALL, place, latest)[members]
        first = runs(anchor_of_member)
        anchors, counts = anchor_of_member[first], np.diff(first, append=len(members))

        # A point stands for all of its name's new values, so it has the iteration of the last.
        iterations = np.where(is_new, scalars.iterations[order], UNKNOWN)
        is_last = is_new & (iterations == np.maximum.reduceat(iterations, starts)[series])
        last = np.maximum.reduceat(np.where(is_last, place, -1), starts)[series]
        clocks = order[np.where(code == _ALL, place, last)[anchors]]

        shown = self._lay_out(
            scalars, order[anchors], clocks, series[anchors], defined, names, naming
        )
        first, counts, code = first[shown], counts[shown], code[anchors][shown]
        self._buckets = []
        bucket = counts * len(REDUCTIONS) + code
        for key in np.unique(bucket).tolist():
            count, reduction = divmod(key, len(REDUCTIONS))
            points = np.flatnonzero(bucket == key)
            sources = order[members[first[points, None] + np.arange(count)]]
            self._buckets.append((REDUCTIONS[reduction], points, sources))
        # It doesn't where the period is as long as the window, which saves a copy at each write.
        used = [self.window_rows, *(sources for *_, sources in self._buckets)]
        self.needs_window = any(rows.size and rows.min() < kept for rows in used)
        self._first = kept * self.needs_window  # the place of the write's first value
        if not self.needs_window:
            for rows in used:
                rows -= kept

    def _lay_out(
        self,
        scalars: Scalars,
        anchors: np.ndarray,
        clocks: np.ndarray,
        series: np.ndarray,
        defined: list[Series],
        names: list[str | None],
        naming: Naming,
    ) -> np.ndarray:
        """Group the points into rows, and return the order in which they are shown."""
        lanes: dict[tuple[str | None, bool], int] = {(None, False): 0}
        lane = np.array([lanes.setdefault((d.axis, d.sub_run), len(lanes)) for d in defined])[
            series
        ]
        has_axis = np.array([each.axis is not None for each in defined])[series]
        rank = np.array([each.order for each in defined])[series]
        steps = scalars.steps[anchors]
        xs = np.where(has_axis, scalars.xs[anchors], 0)
        repeat = place_in_run(runs(series, steps), len(series))
        keys = [scalars.iterations[clocks], xs, lane, repeat, steps]
        if _are_far_apart(scalars.times[self._kept :]):
            keys.insert(0, scalars.times[anchors] // _ONE_MOMENT_S)
        shown = np.lexsort((rank, *keys))
        starts = runs(*[key[shown] for key in keys])
        self._size = len(shown)
        self._heads, self._clocks = (rows[shown][starts] - self._kept for rows in (anchors, clocks))
        bounds = [*starts.tolist(), len(shown)]
        in_order, row_xs = series[shown].tolist(), xs[shown][starts].tolist()
        self._rows: list[tuple[Any, ...]] = []
        known: dict[tuple[int, ...], tuple[str, ...]] = {}
        for start, stop, x in zip(bounds, bounds[1:], row_xs, strict=False):
            row = tuple(in_order[start:stop])
            if row not in known:
                known[row] = tuple(str(names[i]) for i in row)
            head = defined[row[0]]
            axis = head.axis and naming.axis(head.axis)
            self._rows.append((start, stop, known[row], axis, x, head.sub_run, head.order))
        return shown

    def apply(self, all_values: np.ndarray, scalars: Scalars) -> list[Row]:
        """`all_values` are the window's, if it `needs_window`, and then those of `scalars`."""
        if not self._rows:
            return []
        points = np.empty(self._size)
        with np.errstate(all="ignore"):
            for reduction, targets, sources in self._buckets:
                weights = scalars.weights[sources - self._first] if reduction == "mean" else sources
                points[targets] = _REDUCE[reduction](all_values[sources], weights)
        values = points.tolist()
        return [
            Row(step, None if when == UNKNOWN else when, time, names, values[start:stop], *rest)
            for step, when, time, (start, stop, names, *rest) in zip(
                scalars.steps[self._heads].tolist(),
                scalars.iterations[self._clocks].tolist(),
                scalars.times[self._heads].tolist(),
                self._rows,
                strict=True,
            )
        ]


class Reducer:
    """Reduces one back end's writes in turn, and keeps the values that its medians need."""

    _window: _Window  # of the names in the last write
    _values: Callable[[], np.ndarray]  # the window's, picked only if a later write needs them
    _last_step: int

    def __init__(self, window: int, naming: Naming) -> None:
        self._size, self._naming = window, naming
        self._idle: dict[str, Scalars] = {}  # for each other name, a table that has its window
        self._last: tuple[tuple[object, ...], Plan] | None = None
        self._set_active(NO_SCALARS)

    def reduce(self, scalars: Scalars, is_new: np.ndarray | None = None) -> list[Row]:
        """Values that aren't new have been shown before, and count only in a median's window."""
        if not scalars.size:
            return []
        if scalars.series != self._window.scalars.series:
            self._switch_window({series.name for series in scalars.series})
        last_step = int(scalars.steps[-1])
        columns = [scalars.ids, scalars.steps - last_step, scalars.xs]
        columns += [scalars.iterations - scalars.iterations[-1]]
        columns += [] if is_new is None else [is_new]
        columns += [scalars.times] if _are_far_apart(scalars.times) else []
        distance = last_step - self._last_step if self._window.key else 0
        window = self._window.scalars.series, self._window.key, distance
        shape = (scalars.series, *window, *[column.tobytes() for column in columns])
        if self._last is None or self._last[0] != shape:
            kept = self._window.scalars.size
            flags = np.zeros(kept + scalars.size, bool)
            flags[kept:] = True if is_new is None else is_new
            together = join([self._active(), scalars])
            self._last = shape, Plan(together, kept, flags, self._size, self._naming)
        plan = self._last[1]
        values = scalars.values
        if plan.needs_window:
            values = np.concatenate([self._values(), values])
        self._window, self._last_step = plan.window, last_step
        self._values = partial(values.take, plan.window_rows)
        if len(values) > _MAX_LAZY_VALUES:
            self._values = self._values().view
        return plan.apply(values, scalars)

    def window(self) -> Scalars:
        """The values that the medians of all names still need."""
        tables = {id(table): table for table in self._idle.values()}.values()
        idle = [_only(each, lambda name, own=each: self._idle.get(name) is own) for each in tables]  # type: ignore[misc]
        return join([*idle, self._active()]).compact()

    def _active(self) -> Scalars:
        """The window of the names in the last write."""
        shape = self._window.scalars
        return shape._replace(values=self._values(), steps=shape.steps + self._last_step)

    def _set_active(self, scalars: Scalars) -> None:
        self._last_step = int(scalars.steps[-1]) if scalars.size else 0
        self._window, self._values = _Window.of(scalars, self._last_step), scalars.values.view

    def _switch_window(self, names: set[str]) -> None:
        """At a cost that grows with the names of two writes, not with all that there have been."""
        active = self._active()
        leaving = _only(active, lambda name: name not in names)
        self._idle.update((series.name, leaving) for series in leaving.series)
        tables: dict[int, Scalars] = {}
        returning = defaultdict(set)
        for name in names:
            if (table := self._idle.pop(name, None)) is not None:
                tables[id(table)] = table
                returning[id(table)].add(name)
        parts = [_only(table, returning[key].__contains__) for key, table in tables.items()]
        self._set_active(join([*parts, _only(active, names.__contains__)]))
        if len(self._idle) > 2 * _MAX_IDLE_NAMES:
            self._idle = dict(islice(self._idle.items(), len(self._idle) - _MAX_IDLE_NAMES, None))


def _only(scalars: Scalars, is_kept: Callable[[str], bool]) -> Scalars:
    return scalars.take(scalars.rows_of(lambda series: is_kept(series.name))).compact()
