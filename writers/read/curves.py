"""One metric of one run as a curve, and its last and best value."""

import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from writers.events.names import Series
from writers.events.scalars import Scalars, runs
from writers.read.names import direction, is_a_mean_return, is_evaluation

_STRETCH, _MIN_NOISY, _MAX_EVALUATIONS = 11, 22, 1000  # points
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
    """`min` and `max` are the best, if the one or the other is better."""

    last: Point
    best: Point | None
    min: Point | None = None
    max: Point | None = None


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


def mean_of(name: str, curves: list[Curve]) -> Curve | None:
    """At the steps that all of them have, if there are any."""
    if (
        not curves
        or not (steps := functools.reduce(np.intersect1d, [each.steps for each in curves])).size
    ):
        return None
    rows = [np.searchsorted(each.steps, steps, "right") - 1 for each in curves]
    values = np.mean([each.values[own] for each, own in zip(curves, rows, strict=True)], axis=0)
    series, *columns = curves[-1]
    last = Curve(series._replace(name=name), *(column[rows[-1]] for column in columns))
    return last._replace(values=values)


def score(curve: Curve) -> Score:
    def point(place: int, value: float, is_smoothed: bool = False) -> Point:
        return Point(float(value), int(curve.steps[place]), float(curve.xs[place]), is_smoothed)

    last, places = point(-1, curve.values[-1]), np.flatnonzero(np.isfinite(curve.values))
    if not places.size:
        return Score(last, None)
    values = curve.values[places]
    firsts = np.minimum(np.arange(0, len(values), _STRETCH), len(values) - _STRETCH)
    extremes = [int(values.argmin()), int(values.argmax())]
    are_lucky = _may_be_lucky(curve.series, values, extremes)
    if any(are_lucky):
        medians = np.sort(values[firsts[:, None] + np.arange(_STRETCH)])[:, _STRETCH // 2]
    ends = {}
    for end, place, is_lucky in zip(("min", "max"), extremes, are_lucky, strict=True):
        if is_lucky:
            best = int(medians.argmin() if end == "min" else medians.argmax())
            ends[end] = point(places[firsts[best] + _STRETCH // 2], medians[best], True)
        else:
            ends[end] = point(places[place], values[place])
    return Score(last, ends.get(direction(curve.series) or ""), **ends)


def at_the_time_of(curve: Curve, other: Curve, point: Point) -> Point | None:
    """Its last value up to the moment of a point of another curve."""
    moment = other.clocks[np.searchsorted(other.steps, point.step, "right") - 1]
    if not (places := np.flatnonzero(curve.clocks <= moment)).size:
        return None
    place = places[-1]
    return Point(float(curve.values[place]), int(curve.steps[place]), float(curve.xs[place]))


def _may_be_lucky(series: Series, values: np.ndarray, places: list[int]) -> list[bool]:
    """For each place, whether its value may be that of one lucky batch."""
    is_exact = len(values) <= _MAX_EVALUATIONS and (series.best or is_evaluation(series.name))
    if (
        is_exact
        or len(values) < _MIN_NOISY
        or series.reduce == "last"
        or is_a_mean_return(series.name)
    ):
        return [False] * len(places)
    with np.errstate(all="ignore"):
        signs = np.sign(np.diff(values))
        is_noisy = np.count_nonzero(np.diff(signs[signs != 0])) > len(values) / 10
        around = [values[max(place - 1, 0) : place + 2] for place in places]
        return [bool(is_noisy or np.ptp(each) > np.ptp(values) / 2) for each in around]
