"""From the raw values of one write to the points that a dashboard shows.

Most writes have the shape of the one before: the same names, at the same distances in steps. So
the work is split into a `Plan`, which depends on the shape alone and is kept, and its use on the
values, which is a few NumPy calls however many names there are.
"""

from collections.abc import Callable, Mapping

import numpy as np

from writers.backends.batch import Row
from writers.backends.naming import Naming
from writers.events.names import NAMES, REDUCTIONS, Definition
from writers.events.scalars import NO_COLUMNS, Columns, join, place_in_run, runs

_MEDIAN, _LAST, _ALL = (REDUCTIONS.index(name) for name in ("median", "last", "all"))
_MAX_WINDOW_VALUES = 10_000  # per name, for a loop that never moves its iteration on
_MAX_IDLE_VALUES = 100_000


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


class Plan:
    """Which values make which point, which points make which row, and what the window keeps."""

    def __init__(
        self,
        columns: Columns,
        is_new: np.ndarray,
        definitions: Mapping[int, Definition],
        window: int,
        naming: Naming,
    ) -> None:
        order = np.lexsort((columns.steps, columns.ids))
        ids, steps, is_new = columns.ids[order], columns.steps[order], is_new[order]
        starts, place = runs(ids), np.arange(len(ids))
        sizes = np.diff(starts, append=len(ids))
        series = np.repeat(np.arange(len(starts)), sizes)
        keys = ids[starts].tolist()
        defined = [definitions[key] for key in keys]
        names: list[str | None] = [None] * len(keys)
        for i in sorted(range(len(keys)), key=lambda i: defined[i].order):
            names[i] = naming.show(NAMES[keys[i]])
        is_kept = np.array([name is not None for name in names])[series]
        code = np.array([REDUCTIONS.index(each.reduce) for each in defined])[series]

        end = (starts + sizes - 1)[series]
        recent = (steps > steps[end] - window) & (place > end - _MAX_WINDOW_VALUES)
        self.window_rows = order[is_kept & (code == _MEDIAN) & recent]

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

        shown = self._lay_out(columns, order[anchors], series[anchors], defined, names, naming)
        first, counts, code = first[shown], counts[shown], code[anchors][shown]
        self._buckets = []
        bucket = counts * len(REDUCTIONS) + code
        for key in np.unique(bucket).tolist():
            count, reduction = divmod(key, len(REDUCTIONS))
            points = np.flatnonzero(bucket == key)
            sources = order[members[first[points, None] + np.arange(count)]]
            self._buckets.append((REDUCTIONS[reduction], points, sources))

    def _lay_out(
        self,
        columns: Columns,
        anchors: np.ndarray,
        series: np.ndarray,
        defined: list[Definition],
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
        steps = columns.steps[anchors]
        xs = np.where(has_axis, columns.xs[anchors], 0)
        repeat = place_in_run(runs(series, steps), len(series))
        shown = np.lexsort((rank, xs, lane, repeat, steps))
        self._anchors = anchors[shown]
        self._starts = runs(steps[shown], repeat[shown], lane[shown], xs[shown])
        bounds = [*self._starts.tolist(), len(shown)]
        in_order, row_xs = series[shown].tolist(), xs[shown][self._starts].tolist()
        self._rows = []
        known: dict[tuple[int, ...], tuple[str, ...]] = {}
        for start, stop, x in zip(bounds, bounds[1:], row_xs, strict=False):
            row = tuple(in_order[start:stop])
            if row not in known:
                known[row] = tuple(str(names[i]) for i in row)
            head = defined[row[0]]
            axis = head.axis and naming.axis(head.axis)
            self._rows.append((start, stop, known[row], axis, x, head.sub_run, head.order))
        return shown

    def apply(self, columns: Columns) -> list[Row]:
        if not self._rows:
            return []
        points = np.empty(len(self._anchors))
        with np.errstate(all="ignore"):
            for reduction, targets, sources in self._buckets:
                weights = columns.weights[sources] if reduction == "mean" else sources
                points[targets] = _REDUCE[reduction](columns.values[sources], weights)
        values, heads = points.tolist(), self._anchors[self._starts]
        return [
            Row(step, time, names, values[start:stop], axis, x, sub_run, order)
            for step, time, (start, stop, names, axis, x, sub_run, order) in zip(
                columns.steps[heads].tolist(),
                columns.times[heads].tolist(),
                self._rows,
                strict=True,
            )
        ]


class Reducer:
    """Reduces one writer's writes in turn, and keeps the values that its median window needs."""

    def __init__(self, window: int, naming: Naming) -> None:
        self._window = window
        self._naming = naming
        self._active = self._idle = NO_COLUMNS  # the window: names in the last write, and others
        self._last_ids = b""
        self._last: tuple[tuple[bytes, ...], Mapping[int, Definition], Plan] | None = None

    def reduce(
        self,
        columns: Columns,
        definitions: Mapping[int, Definition],
        is_new: np.ndarray | None = None,
    ) -> list[Row]:
        """Values that aren't new have been shown before, and count only in a median's window."""
        if not columns.size:
            return []
        self._select_window(columns)
        flags = np.zeros(self._active.size + columns.size, bool)
        flags[self._active.size :] = True if is_new is None else is_new
        columns = join([self._active, columns])
        parts = (columns.ids, columns.steps - columns.steps[-1], flags, columns.xs)
        shape = tuple(part.tobytes() for part in parts)
        last = self._last
        if last and last[0] == shape and (last[1] is definitions or last[1] == definitions):
            plan = last[2]
        else:
            plan = Plan(columns, flags, definitions, self._window, self._naming)
            self._last = shape, definitions, plan
        self._active = columns.take(plan.window_rows)
        return plan.apply(columns)

    def forget(self, ids: list[int], step: int) -> None:
        self._active, self._idle = (
            part.take((part.steps != step) | ~np.isin(part.ids, ids))
            for part in (self._active, self._idle)
        )

    def _select_window(self, new: Columns) -> None:
        ids = new.ids.tobytes()
        if ids != self._last_ids:
            self._last_ids = ids
            kept = join([self._idle, self._active])
            is_active = np.isin(kept.ids, new.ids)
            self._active, self._idle = kept.take(is_active), kept.take(~is_active)
            if self._idle.size > _MAX_IDLE_VALUES:
                self._idle = self._idle.take(self._idle.steps > new.steps.max() - self._window)
