"""A y axis on which the usual values can be read, whatever one run or one step has done."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from writers.read.lines import Line, Span

_LOG_RATIO = 30  # usual values that span this much get a log scale
_DIVERGED = 1e4  # times the usual size
_MAX_MARKS = 12


class Outlier(NamedTuple):
    """The furthest value of a stretch that leaves the chart."""

    x: float
    value: float
    is_above: bool


def wants_log(lines: Sequence[Line]) -> bool:
    cores = _cores([line.ys for line in lines])
    if not cores or any((line.ys <= 0).any() for line in lines):
        return False
    usual = [core for core in cores if core[1] <= _DIVERGED * cores[(len(cores) - 1) // 2][1]]
    return max(high for _, high in usual) > _LOG_RATIO * min(low for low, _ in usual)


def usual_range(lines: Sequence[Line], is_log: bool) -> Span | None:
    """Limits that leave out what would flatten the rest, or None if nothing would."""

    def scaled(values: np.ndarray) -> np.ndarray:
        return np.log10(values[values > 0]) if is_log else values

    cores = _cores([scaled(line.ys) for line in lines], is_log)
    if not cores:
        return None
    half = cores[: (len(cores) + 1) // 2]
    low, high = min(low for low, _ in half), max(high for _, high in half)
    size = max(abs(low), abs(high))
    reach = max((high - low) / 3, 1.5) if is_log else max(4 * (high - low), 1.5 * size)
    values = np.concatenate([scaled(each) for line in lines for each in (line.ys, *line.band())])
    if not reach or (is_usual := (values >= low - reach) & (values <= high + reach)).all():
        return None
    low, high = float(values[is_usual].min()), float(values[is_usual].max())
    margin = (high - low or reach) * 0.08
    low, high = low - margin, high + margin
    return (10 ** max(low, -300), 10 ** min(high, 300)) if is_log else (low, high)


def outliers(line: Line, limits: Span) -> list[Outlier]:
    found = []
    both = [line.xs if each is None else each for each in (line.low_xs, line.high_xs)]
    for edge, xs, sign, limit in zip(line.band(), both, (-1, 1), limits, strict=True):
        places = np.flatnonzero(sign * edge > sign * limit)
        for stretch in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
            if stretch.size:
                place = stretch[(sign * edge[stretch]).argmax()]
                found.append(Outlier(xs[place], edge[place], sign > 0))
    return _furthest(found)


def spikes(members: Sequence[Line], mean: Line, shown: Span, is_log: bool) -> list[Outlier]:
    """Unusual values of a group's runs that are off the chart, where their mean is on it."""
    if not len(mean.xs) or (usual := usual_range(members, is_log)) is None:
        return []
    limits = min(usual[0], shown[0]), max(usual[1], shown[1])
    found = [each for line in members for each in outliers(line, limits)]
    return _furthest([e for e in found if shown[0] <= np.interp(e.x, mean.xs, mean.ys) <= shown[1]])


def extent(lines: Sequence[Line]) -> Span:
    values = np.concatenate([np.empty(0), *(edge for line in lines for edge in line.band())])
    return float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))


def _furthest(found: list[Outlier]) -> list[Outlier]:
    return sorted(found, key=lambda each: -abs(each.value))[:_MAX_MARKS]


def _cores(curves: Sequence[np.ndarray], is_log: bool = False) -> list[Span]:
    """Each curve's range without its rarest values, the smallest first."""
    found = []
    for values in (np.sort(each) for each in curves if each.size):
        rare = max(len(values) // 20, int(len(values) > 4))
        found.append((float(values[rare]), float(values[-1 - rare])))
    return sorted(found, key=lambda core: core[1] if is_log else max(map(abs, core)))
