"""The one test of whether a value is unusual. Alerts, `explain`, `show` and the page all use it.

A value is held against its own series' 100 values that end 10 before it. The median of their newer
half is the usual value, and their reach is how far the highest stands above that. If the series is
falling, the older half is first scaled down to the newer. Losses and norms have heavy tails, so a
bound in standard deviations would ring all day. The gap of 10 keeps a quick rise from becoming
usual as it goes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from writers.events.grids import Grid
from writers.events.names import Series
from writers.events.scalars import runs

WINDOW, LAG = 100, 10
_KEPT, _HALF = WINDOW + LAG, WINDOW // 2
_LEAST = 10  # values in a window
_MIN_REACH = 0.1  # of the usual value
_MIN_FALL = 3.0  # the reach downwards, which is a ratio
_LARGEST = float(np.finfo(np.float32).max)
_AT_ONCE = 1 << 15  # windows


@dataclass(slots=True)
class Departure:
    """Values in a row that are unusual, by the first of them.

    Attributes:
        way: ``up``, which is away from 0 on either side; ``down`` towards 0; ``broken`` for a value
            that isn't finite; or ``slow``, for a rank.
        size: how many reaches the furthest of them is from `usual`. It and `count` may yet grow.
    """

    series: Series
    step: int
    clock: int
    value: float
    usual: float
    way: str
    size: float = math.inf
    count: int = 1
    peak: float = math.nan  # the furthest value
    known: int = WINDOW  # how many values it was held against
    was_flat: bool = False  # those were all the same


class Detector:
    """Finds values that are `factor` reaches from the usual one, in grids of any length."""

    def __init__(self, factor: float, share_of: Callable[[Series], float] = lambda _: 1) -> None:
        """For some series, a share of the factor may do."""
        self._factor, self._share_of = factor, share_of
        self._factors = np.empty(0)
        self._columns: dict[str, int] = {}
        self._recent = np.empty((_KEPT, 0), np.float32)  # NaN where there is no finite value
        self._counts, self._is_broken = np.empty(0, np.int64), np.empty(0, bool)
        self._open: dict[int, tuple[int, Departure]] = {}  # with the count at which it would go on
        self._last: tuple[object, np.ndarray] = None, np.empty(0, int)

    def feed(self, grid: Grid) -> list[Departure]:
        """Those that start in this grid, or go on in it."""
        columns, size = self._columns_of(grid.series), len(grid.values)
        is_a_stretch = (np.diff(columns) == 1).all()
        own = slice(columns[0], columns[-1] + 1) if is_a_stretch else columns
        values = np.empty((_KEPT + size + -size % LAG, len(columns)), np.float32)
        values[:_KEPT], values[_KEPT + size :] = self._recent[:, own], np.nan
        is_finite, new = np.isfinite(grid.values), values[_KEPT : _KEPT + size]
        with np.errstate(all="ignore"):
            is_single = grid.values.dtype == np.float32
            new[:] = grid.values if is_single else np.clip(grid.values, -_LARGEST, _LARGEST)
            found = []
            if not is_finite.all():
                new[~is_finite] = np.nan
                found += _broken(grid, values, is_finite, self._is_broken[own])
            if self._factor < math.inf:
                found += self._far_out(grid, values, columns)
        self._recent[:, own], self._is_broken[own] = values[size : size + _KEPT], ~is_finite[-1]
        self._counts[own] += size
        return found

    def _columns_of(self, series: tuple[Series, ...]) -> np.ndarray:
        if series is not self._last[0]:
            known = self._columns
            self._last = series, np.array([known.setdefault(e.name, len(known)) for e in series])
            self._factors = np.maximum(self._factor * np.array([*map(self._share_of, series)]), 1)
            if (lacking := len(known) - len(self._counts)) > 0:
                more = max(lacking, len(self._counts) // 4)
                self._recent = np.hstack([self._recent, np.full((_KEPT, more), np.nan, np.float32)])
                self._counts = np.append(self._counts, np.zeros(more, np.int64))
                self._is_broken = np.append(self._is_broken, np.zeros(more, bool))
        return self._last[1]

    def _far_out(self, grid: Grid, values: np.ndarray, columns: np.ndarray) -> list[Departure]:
        rows, places = _candidates(values, self._factors)
        if not rows.size:
            return []
        usual, sizes, known, is_flat = _measured(values, rows, places)
        is_out = np.abs(sizes) >= self._factors[places]
        rows, places, usual, sizes, known, is_flat = (
            each[is_out] for each in (rows - _KEPT, places, usual, sizes, known, is_flat)
        )
        if not rows.size:
            return []
        starts = runs(places, rows - np.arange(len(rows)), sizes > 0)
        counts, found = np.diff(starts, append=len(rows)), []
        furthest = np.lexsort((-np.abs(sizes), np.repeat(starts, counts)))[starts]
        row, place = rows[starts], places[starts]
        fields = [place, columns[place], self._counts[columns[place]] + row, counts]
        fields += [grid.steps[row], grid.clocks[row], grid.values[row, place], usual[starts]]
        fields += [
            sizes[furthest],
            grid.values[rows[furthest], place],
            known[starts],
            is_flat[starts],
        ]
        for at, column, first, count, step, clock, value, middle, size, peak, *before in zip(
            *[e.tolist() for e in fields], strict=True
        ):
            way, (expected, each) = "up" if size > 0 else "down", self._open.get(column, (-1, None))
            if each is None or expected != first or each.way != way:
                each = Departure(
                    grid.series[at], step, clock, value, middle, way, 0, 0, peak, *before
                )
            if abs(size) > each.size:
                each.size, each.peak = abs(size), peak
            each.count += count
            self._open[column] = first + count, each
            found.append(each)
        return found


def _broken(
    grid: Grid, values: np.ndarray, is_finite: np.ndarray, was_broken: np.ndarray
) -> list[Departure]:
    """Where a series stops being finite, or starts out so."""
    rows, places = np.nonzero(~is_finite & np.vstack([~was_broken, is_finite[:-1]]))
    usual, *_ = _measured(values, rows + _KEPT, places)
    usual = np.where(np.isnan(usual), values[rows + _KEPT - 1, places], usual)
    fields = places, grid.steps[rows], grid.clocks[rows], grid.values[rows, places], usual
    return [
        Departure(grid.series[place], step, clock, value, before, "broken", peak=value)
        for place, step, clock, value, before in zip(*[e.tolist() for e in fields], strict=True)
    ]


def _candidates(values: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of all values that may be unusual, by column and then by row.

    The extremes of four blocks of ten, in the newer half of a value's window, rule out nearly all.
    """
    blocks = values.reshape(-1, LAG, values.shape[1])
    first, count = _KEPT // LAG, len(blocks) - _KEPT // LAG
    highs, lows = np.fmax.reduce(blocks, axis=1), np.fmin.reduce(blocks, axis=1)
    high, low = (each[first - 2 : first - 2 + count].copy() for each in (highs, lows))
    for start in range(first - _HALF // LAG, first - 2):
        np.fmax(high, highs[start : start + count], out=high)
        np.fmin(low, lows[start : start + count], out=low)
    margin = (0.999 * (factors - 1) * _MIN_REACH / (1 + _MIN_REACH)).astype(np.float32)
    fall = (1.001 * _MIN_FALL ** (1 - np.minimum(factors, 20))).astype(np.float32)
    high += np.abs(high) * margin
    low *= np.where(low > 0, fall, 1 + margin)
    places, numbers = np.nonzero(((highs[first:] > high) | (lows[first:] < low)).T)
    own = blocks[first + numbers, :, places]
    cells, rows = np.nonzero(
        (own > high[numbers, places, None]) | (own < low[numbers, places, None])
    )
    return (first + numbers[cells]) * LAG + rows, places[cells]


def _measured(values: np.ndarray, rows: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
    """The `usual`, `size`, `known` and `was_flat` of each. The size is negative towards 0."""
    usual, sizes, known = np.empty(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), int)
    is_flat = np.zeros(len(rows), bool)
    windows = np.lib.stride_tricks.sliding_window_view(values, WINDOW, axis=0)
    for start in range(0, len(rows), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        halves = np.sort(windows[rows[part] - _KEPT, places[part]].reshape(-1, _HALF))  # NaN last
        counts, each = _HALF - np.isnan(halves).sum(1), np.arange(len(halves))
        ends = halves[each, [counts * 0, (counts - 1) // 2, counts - 1]].astype(float)
        (old_low, old_middle, old_high), (low, middle, high) = ends[:, ::2], ends[:, 1::2]
        scale = np.where((middle > 0) & (middle < old_middle), middle / old_middle, 1)
        low, high = np.fmin(low, old_low), np.fmax(high, old_high * scale)
        known[part] = counts = counts[::2] + counts[1::2]
        value = values[rows[part], places[part]].astype(float)
        widening = np.sqrt(WINDOW / counts)  # few values have yet to show how far they go
        reach = np.maximum(high - middle, _MIN_REACH * np.abs(middle)) * widening
        fall = np.log(np.maximum(middle / low, _MIN_FALL)) * widening
        above = np.where(reach > 0, (value - middle) / reach, 0)
        below = np.where(low > 0, np.log(np.maximum(value, 1e-300) / middle) / fall, 0)
        reach = np.maximum(middle - low, _MIN_REACH * np.abs(middle)) * widening
        below = np.where((value < 0) & (reach > 0), (middle - value) / reach, below)
        usual[part], is_flat[part] = middle, ends[0, 1::2] == ends[2, 1::2]
        sizes[part] = np.where(counts < _LEAST, 0, np.where(value > middle, above, below))
    return usual, sizes, known, is_flat


def spikes_in(series: Series, values: np.ndarray, factor: float) -> list[int]:
    """The places at which one series goes far out, either way, and soon comes back."""
    places = np.arange(len(values))
    both = (series, series._replace(name=f"-{series.name}")), np.stack([values, -values], 1)
    early = slice(_KEPT + _LEAST + LAG, None, -1)  # backwards, since they have too few before them
    found = Detector(factor).feed(Grid(both[0], places, places, both[1]))
    backwards = Detector(factor).feed(Grid(both[0], places[early], places[early], both[1][early]))
    found += [each for each in backwards if each.count <= each.step < _LEAST + LAG]
    return [each.step for each in found if each.way == "up" and each.count < LAG // 2]
