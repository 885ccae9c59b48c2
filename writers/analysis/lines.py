"""A curve as a line of bounded size, with a band that hides no value."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Span = tuple[float, float]

_MAX_SAMPLE = 501  # values of a stretch that its median is taken of


class Line(NamedTuple):
    """`low` and `high` are None if it goes through every value. `broken` are non-finite ones."""

    xs: np.ndarray
    ys: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None
    broken: np.ndarray

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        return (
            (self.ys, self.ys) if self.low is None or self.high is None else (self.low, self.high)
        )


def as_line(
    xs: np.ndarray, values: np.ndarray, points: int, span: Span | None = None, log_x: bool = False
) -> Line:
    """Of over `points` values in `span`: the median, least and greatest of so many stretches."""
    if not (is_placed := np.isfinite(xs) & (xs > 0 if log_x else True)).all():
        xs, values = xs[is_placed], values[is_placed]
    if (np.diff(xs) < 0).any():
        order = np.argsort(xs, kind="stable")
        xs, values = xs[order], values[order]
    first, stop = (0, len(xs)) if span is None else _within(xs, span)
    # A neighbour on each side carries the line to the chart's edge, in a stretch of its own.
    around = slice(max(first - 1, 0), stop + 1)
    inside = (xs[first], xs[stop - 1]) if first < stop else None
    xs, values, broken = xs[around], values[around], np.empty(0)
    if not (is_finite := np.isfinite(values)).all():
        broken, xs, values = xs[~is_finite], xs[is_finite], values[is_finite]
        broken = broken[stretches(broken, points // 4)] if len(broken) > points // 4 else broken
    if inside is None or len(xs) <= points:
        return Line(xs, values, None, None, broken)
    starts = stretches(xs, points, inside, log_x)
    sizes = np.diff(starts, append=len(xs))
    count = min(int(sizes.max()), _MAX_SAMPLE) | 1
    sample = values[starts[:, None] + (np.arange(1, 2 * count, 2) * sizes[:, None]) // (2 * count)]
    return Line(
        xs[starts] / 2 + xs[starts + sizes - 1] / 2,
        np.partition(sample, count // 2)[:, count // 2],
        np.minimum.reduceat(values, starts),
        np.maximum.reduceat(values, starts),
        broken,
    )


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


def smoothed(line: Line, weight: float) -> Line:
    """TensorBoard's moving average, without a bias to the start. The band keeps the raw values."""
    if not weight:
        return line
    total, share, ys = 0.0, 0.0, []
    for value in line.ys.tolist():
        total, share = total * weight + value * (1 - weight), share * weight + 1 - weight
        ys.append(total / share)
    low, high = line.band()
    return line._replace(ys=np.array(ys), low=low, high=high)


def across(lines: Sequence[Line], is_a_group: bool = True) -> Line:
    """At each x, of the lines that reach it: the mean in a band of one standard deviation.

    If they are no group of seeds but a family of names: the median, the least and the greatest.
    """
    broken = np.unique(np.concatenate([line.broken for line in lines]))
    if not (drawn := [line for line in lines if len(line.xs)]):
        return lines[0]._replace(broken=broken)
    xs = max(drawn, key=lambda line: (np.ptp(line.xs), len(line.xs))).xs
    for line in drawn:
        xs = np.union1d(xs, line.xs[(line.xs < xs[0]) | (line.xs > xs[-1])])
    ys = np.array([_at(xs, line) for line in drawn])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # one line has no deviation
        least = np.nanmin(ys, 0)
        if not is_a_group:
            return Line(xs, np.nanmedian(ys, 0), least, np.nanmax(ys, 0), broken)
        mean = np.nanmean(ys, 0)
        spread = np.nan_to_num(np.nanstd(ys, 0, ddof=1), posinf=0)
    # Below zero, a band of positive values would fill a log chart down to its edge.
    low = np.maximum(mean - spread, np.where(least > 0, least / 2, -np.inf))
    return Line(xs, mean, low, mean + spread, broken)


def split_at_first_end(line: Line, lines: Sequence[Line]) -> tuple[Line, Line | None]:
    """`line`, their mean, as far as all of them reach, and from there on, if some end early."""
    is_whole = np.all([np.isfinite(_at(line.xs, each)) for each in lines if len(each.xs)], 0)
    stop = int(np.flatnonzero(is_whole).max(initial=-1)) + 1 if all(len(e.xs) for e in lines) else 0
    if stop >= len(line.xs):
        return line, None
    columns = [line.xs, line.ys, *line.band()]
    whole, rest = [c[:stop] for c in columns], [c[max(stop - 1, 0) :] for c in columns]
    return Line._make([*whole, line.broken]), Line._make([*rest, np.empty(0)])


def _at(xs: np.ndarray, line: Line) -> np.ndarray:
    """A thinned line stands for half a stretch more at each end."""
    slack = np.ptp(line.xs) / len(line.xs) if line.low is not None else 0
    reaches = (xs >= line.xs[0] - slack) & (xs <= line.xs[-1] + slack)
    return np.where(reaches, np.interp(xs, line.xs, line.ys), np.nan)
