"""One metric of one run as a curve, and its last and best value."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from writers.analysis.names import direction, is_evaluation
from writers.events.names import Series
from writers.events.scalars import Scalars, runs

_MIN_NOISY, _MAX_EVALUATIONS = 20, 1000  # points
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


class Curve(NamedTuple):
    """In step order. `xs` are on the series' axis or, if it has none, the steps."""

    series: Series
    steps: np.ndarray
    xs: np.ndarray
    values: np.ndarray
    times: np.ndarray
    clocks: np.ndarray  # the iterations, at which resumes are


class Point(NamedTuple):
    value: float
    step: int
    x: float
    is_smoothed: bool = False


class Score(NamedTuple):
    last: Point
    best: Point | None


def by_name(scalars: Scalars) -> Iterator[tuple[str, Scalars]]:
    if (np.diff(scalars.ids) < 0).any():
        scalars = scalars.take(np.argsort(scalars.ids, kind="stable"))
    bounds = [*runs(scalars.ids).tolist(), scalars.size]
    for start, stop in pairwise(bounds):
        yield scalars.series[scalars.ids[start]].name, scalars.take(slice(start, stop))


def as_curve(series: Series, scalars: Scalars, axis: Curve | None = None) -> Curve:
    """Of one name's values. `axis` places those that were put before it had a value."""
    if (np.diff(scalars.steps) < 0).any():
        scalars = scalars.take(np.argsort(scalars.steps, kind="stable"))
    steps, xs, values = scalars.steps, scalars.xs, scalars.values
    if series.axis and axis is not None and (unplaced := np.isnan(xs)).any():
        before = np.searchsorted(axis.steps, steps, "right") - 1
        xs = np.where(unplaced, axis.values[np.maximum(before, 0)], xs)
    if not series.axis or not np.isfinite(xs).any():
        series, xs = series._replace(axis=None), steps.astype(float)
    columns = [steps, xs, scalars.times, scalars.clocks()]
    if series.reduce != "all" and len(starts := runs(steps, xs)) < len(steps):
        ends = np.append(starts[1:], len(steps)) - 1
        with np.errstate(all="ignore"):
            values = _combine(series.reduce, scalars, starts, ends)
        columns = [column[ends] for column in columns]
    steps, xs, times, clocks = columns
    return Curve(series, steps, xs, values, times, clocks)


def _combine(reduce: str, scalars: Scalars, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    values, weights = scalars.values, scalars.weights
    if reduce in _UFUNCS:
        return _UFUNCS[reduce].reduceat(values, starts)
    if reduce == "mean":
        weighted = np.where(weights > 0, values * weights, 0)
        return np.add.reduceat(weighted, starts) / np.add.reduceat(weights, starts)
    if reduce == "median":
        values = values[np.lexsort((values, np.repeat(starts, ends - starts + 1)))]
        middles = values[(starts + ends) // 2] / 2 + values[(starts + ends + 1) // 2] / 2
        return np.where(np.isnan(values[ends]), np.nan, middles)
    return values[ends]


def score(curve: Curve) -> Score:
    def point(place: int, value: float, is_smoothed: bool = False) -> Point:
        return Point(float(value), int(curve.steps[place]), float(curve.xs[place]), is_smoothed)

    last, end = point(-1, curve.values[-1]), direction(curve.series)
    places = np.flatnonzero(np.isfinite(curve.values))
    if end is None or not places.size:
        return Score(last, None)
    values = curve.values[places]
    choose = np.argmin if end == "min" else np.argmax
    if not _is_noisy(curve.series, values, best := int(choose(values))):
        return Score(last, point(places[best], values[best]))
    size = max(3, min(len(values) // 20, 20), len(values) // 200) | 1
    first = len(values) % size  # so that the last stretch ends with the curve
    medians = np.partition(values[first:].reshape(-1, size), size // 2)[:, size // 2]
    best = int(choose(medians))
    return Score(last, point(places[first + best * size + size // 2], medians[best], True))


def _is_noisy(series: Series, values: np.ndarray, best: int) -> bool:
    """Whether its best value may be one lucky batch."""
    if len(values) < _MIN_NOISY or series.reduce == "last":
        return False
    if len(values) <= _MAX_EVALUATIONS and (series.best or is_evaluation(series.name)):
        return False
    with np.errstate(all="ignore"):
        signs = np.sign(np.diff(values))
        turns = np.count_nonzero(np.diff(signs[signs != 0]))
        is_a_spike = np.ptp(values[max(best - 1, 0) : best + 2]) > np.ptp(values) / 2
    return bool(turns > len(values) / 10 or is_a_spike)
