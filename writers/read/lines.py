"""Curves as lines: smoothed and averaged at every value, and only then thinned.

So each point of a line is what a plain computation gives at its x, whatever the zoom.
"""

import functools
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

Span = tuple[float, float]


class Line(NamedTuple):
    """`low` and `high` are None if it goes through every value. `broken` are non-finite ones.

    `gaps` are the xs of the points after which it is interrupted. Of a thinned one, `low_xs` and
    `high_xs` are where those two were.
    """

    xs: np.ndarray
    ys: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None
    broken: np.ndarray
    low_xs: np.ndarray | None = None
    high_xs: np.ndarray | None = None
    gaps: np.ndarray = np.empty(0)

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        return (
            (self.ys, self.ys) if self.low is None or self.high is None else (self.low, self.high)
        )


def whole(xs: np.ndarray, values: np.ndarray, weight: float = 0) -> Line:
    """Every finite value, by x. With a `weight` they are smoothed, and the band has the raw ones.

    The average is TensorBoard's: exponential, and without a bias to the start.
    """
    if not (is_placed := np.isfinite(xs)).all():
        xs, values = xs[is_placed], values[is_placed]
    if (np.diff(xs) < 0).any():
        order = np.argsort(xs, kind="stable")
        xs, values = xs[order], values[order]
    broken = xs[~(is_finite := np.isfinite(values))]
    xs, values = (xs[is_finite], values[is_finite]) if broken.size else (xs, values)
    gaps = xs[:-1][np.diff(np.searchsorted(broken, xs)) > 0] if broken.size else broken
    if not weight:
        return Line(xs, values, None, None, broken, gaps=gaps)
    import pandas as pd

    smoothed = pd.Series(values).ewm(alpha=1 - weight).mean().to_numpy()
    return Line(xs, smoothed, values, values, broken, gaps=gaps)


def thinned(
    line: Line, points: int, span: Span | None = None, log_x: bool = False, is_a_mean: bool = False
) -> Line:
    """Of over `points` in `span`: for each of so many stretches, the point with the median value.

    Its band then reaches from the stretch's least value to its greatest. That of a mean stays the
    point's own.
    """
    xs, broken = line.xs, line.broken[line.broken > 0] if log_x else line.broken
    start = int(np.searchsorted(xs, 0, "right")) if log_x else 0
    first, stop = (0, len(xs)) if span is None else _within(xs, span)
    first = max(first, start)
    broken = broken if span is None else broken[slice(*_within(broken, span))]
    broken = broken[stretches(broken, points // 4)] if len(broken) > points // 4 else broken
    # A neighbour on each side carries the line to the chart's edge, in a stretch of its own.
    is_beyond = stop <= start or first == len(xs)
    line = _taken(line, slice(0) if is_beyond else slice(max(first - 1, start), stop + 1))
    steps_over = np.isin(line.xs[:-1], line.gaps)
    if stop - first < 1 or len(line.xs) <= points:
        return line._replace(broken=broken, gaps=line.xs[:-1][steps_over])
    starts = stretches(line.xs, points, (xs[first], xs[stop - 1]), log_x)
    bounds = list(pairwise([*starts.tolist(), len(line.xs)]))
    chosen = np.array([a + _median_place(line.ys[a:b]) for a, b in bounds])
    scaled = np.log(line.xs) if log_x else line.xs
    is_wide = np.diff(scaled) > np.ptp(scaled[1:-1]) / points  # a narrower one has only its mark
    gaps = line.xs[chosen[:-1]][(steps_over & is_wide)[starts[1:] - 1]]
    thin = _taken(line, chosen)._replace(broken=broken, gaps=gaps)
    if is_a_mean:
        return thin
    low, high = line.band()
    lows = [a + int(low[a:b].argmin()) for a, b in bounds]
    highs = [a + int(high[a:b].argmax()) for a, b in bounds]
    return thin._replace(
        low=low[lows], high=high[highs], low_xs=line.xs[lows], high_xs=line.xs[highs]
    )


def _median_place(values: np.ndarray) -> int:
    """Of the lower median. Among equals, that which is nearest the middle."""
    middle = (len(values) - 1) // 2
    places = np.flatnonzero(values == np.partition(values, middle)[middle])
    return int(places[np.abs(places - middle).argmin()]) if places.size else middle


def _taken(line: Line, rows: np.ndarray | slice) -> Line:
    own = {key: getattr(line, key) for key in ("xs", "ys", "low", "high", "low_xs", "high_xs")}
    return line._replace(**{key: each[rows] for key, each in own.items() if each is not None})


def stretches(
    xs: np.ndarray, count: int, span: Span | None = None, log: bool = False
) -> np.ndarray:
    """Where each of about `count` equal stretches of sorted `xs` starts."""
    first, last = span or (xs[0], xs[-1])
    edges = (np.geomspace if log else np.linspace)(first, last, count, endpoint=False)
    starts = np.unique([0, *np.searchsorted(xs, edges), np.searchsorted(xs, last, "right")])
    return starts[starts < len(xs)]


def _within(xs: np.ndarray, span: Span) -> tuple[int, int]:
    return int(np.searchsorted(xs, span[0])), int(np.searchsorted(xs, span[1], "right"))


def across(lines: Sequence[Line], is_a_group: bool = True) -> Line:
    """At each x, of the lines that reach it: the mean in a band of one standard deviation.

    If they are no group of seeds but a family of names: the median, the least and the greatest.
    """
    broken = np.unique(np.concatenate([line.broken for line in lines]))
    if not (drawn := [line for line in lines if len(line.xs)]):
        return lines[0]._replace(broken=broken)
    xs = max(drawn, key=lambda line: (np.ptp(line.xs), len(line.xs))).xs
    gaps = functools.reduce(np.intersect1d, [line.gaps for line in drawn])
    for line in drawn:
        xs = np.concatenate([line.xs[line.xs < xs[0]], xs, line.xs[line.xs > xs[-1]]])
    ys = np.array([_at(xs, line) for line in drawn])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # one line has no deviation
        least = np.nanmin(ys, 0)
        if not is_a_group:
            return Line(xs, np.nanmedian(ys, 0), least, np.nanmax(ys, 0), broken, gaps=gaps)
        mean = np.nanmean(ys, 0)
        spread = np.nan_to_num(np.nanstd(ys, 0, ddof=1), posinf=0)
    return Line(xs, mean, mean - spread, mean + spread, broken, gaps=gaps)


def split_at_first_end(line: Line, lines: Sequence[Line]) -> tuple[Line, Line | None]:
    """`line`, their mean, as far as all of them reach, and from there on, if some end early."""
    end = min(each.xs[-1] if len(each.xs) else -np.inf for each in lines)
    if (stop := int(np.searchsorted(line.xs, end, "right"))) >= len(line.xs):
        return line, None
    rest = _taken(line, slice(max(stop - 1, 0), None))
    return _taken(line, slice(stop)), rest._replace(broken=np.empty(0))


def _at(xs: np.ndarray, line: Line) -> np.ndarray:
    """Between two of its values, a line is straight."""
    if np.array_equal(xs[: len(line.xs)], line.xs):  # which may have several values at one x
        return np.append(line.ys, np.full(len(xs) - len(line.xs), np.nan))
    return np.interp(xs, line.xs, line.ys, np.nan, np.nan)
