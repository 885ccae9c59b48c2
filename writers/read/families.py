"""A family of series as a whole: its range, and a map of its members over the steps."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from writers.events.scalars import runs
from writers.read.explain import survey
from writers.read.lines import Span
from writers.read.names import Family
from writers.read.stored_run import StoredRun
from writers.read.unusual import Departure
from writers.record.grids import grids

_COLUMNS, _ROWS, _UNUSUAL_ROWS = 120, 40, 8


class Range(NamedTuple):
    """Of finite values, and NaN where there is none. `furthest` is from 0, and of that member."""

    last: Span
    furthest: float
    member: str
    step: int


def troubles_of(run: StoredRun, members: Collection[str]) -> list[Departure]:
    """Each member's first, the earliest first."""
    found: dict[str, Departure] = {}
    for each in survey(run).troubles:
        if each.series.name in members:
            found.setdefault(each.series.name, each)
    return [*found.values()]


def range_of(run: StoredRun, family: Family) -> Range | None:
    known = survey(run).ends
    if not (names := [name for name in family.members if name in known.columns]):
        return None
    last, furthest, steps = known.table[:, [known.columns[name] for name in names]]
    last = np.where(np.isfinite(last), last, np.nan)
    top = int(np.nan_to_num(np.abs(furthest), nan=-1).argmax())
    span = float(np.fmin.reduce(last)), float(np.fmax.reduce(last))
    return Range(span, float(furthest[top]), family.members[names[top]], int(steps[top]))


class Map(NamedTuple):
    """A row for each member or group of neighbours, and a column for each stretch of steps.

    Attributes:
        values: each cell's value that is furthest from 0. In a group, of its most unusual member.
        ratios: its size over the member's usual one. Infinite for a value that isn't finite, and
            NaN where there is no value.
        owners: that member, as a place in `names`.
        unusual: how many of the first rows are of members that have had trouble.
    """

    labels: list[str]
    edges: np.ndarray  # the first step of each stretch, and the step after the last
    values: np.ndarray
    ratios: np.ndarray
    owners: np.ndarray
    names: list[str]
    unusual: int


def map_of(run: StoredRun, family: Family, span: Span | None = None) -> Map | None:
    ends = survey(run).ends
    names = [name for name in family.members if name in ends.columns]
    if not names:
        return None
    first, last = ends.steps_of(names)
    if span:
        first, last = max(first, int(np.ceil(span[0]))), min(last, int(span[1]))
    if last < first:
        return None
    count = min(_COLUMNS, (last - first) // ends.spacing_of(names) + 1)
    edges = np.unique(np.linspace(first, last + 1, count + 1).astype(np.int64))
    values, has_one = _stretches(run, names, edges)
    with np.errstate(all="ignore"):
        sizes = np.abs(values)
        usual = _usual(np.where(has_one & np.isfinite(sizes), sizes, np.nan))
        ratios = np.where(sizes == usual, 1, np.clip(sizes / usual, 1e-30, 1e30))
        ratios = np.where(has_one, np.where(np.isfinite(values), ratios, np.inf), np.nan)
        oddness = np.nan_to_num(np.abs(np.log(ratios)), nan=-1)
    places = {name: place for place, name in enumerate(names)}
    unusual = [places[each.series.name] for each in troubles_of(run, places)[:_UNUSUAL_ROWS]]
    others = np.setdiff1d(np.arange(len(names)), unusual)
    groups = [np.array([place]) for place in unusual]
    groups += np.array_split(others, min(_ROWS, len(others))) if others.size else []
    owners = np.array([each[oddness[:, each].argmax(1)] for each in groups])
    labels = [
        family.members[names[each[0]]] + f" and {len(each) - 1:,} more" * (len(each) > 1)
        for each in groups
    ]
    cells = np.arange(len(edges) - 1), owners
    return Map(labels, edges, values[cells], ratios[cells], owners, names, len(unusual))


def _stretches(
    run: StoredRun, names: list[str], edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each stretch and name: the value furthest from 0, and whether there is any."""
    values = np.zeros((len(edges) - 1, len(names)))
    has_one, places = np.zeros(values.shape, bool), {name: n for n, name in enumerate(names)}
    for grid in grids(run.source, names):
        columns = np.array([places[each.name] for each in grid.series])
        bins = np.searchsorted(edges, grid.steps, "right") - 1
        starts = runs(bins)
        high, low = (end.reduceat(grid.values, starts) for end in (np.maximum, np.minimum))
        for at, own in zip(bins[starts].tolist(), np.where(-low > high, low, high), strict=True):
            if 0 <= at < len(values):
                known = values[at, columns]
                stays = (np.abs(known) > np.abs(own)) | np.isnan(known)
                values[at, columns], has_one[at, columns] = np.where(stays, known, own), True
    return values, has_one


def _usual(sizes: np.ndarray) -> np.ndarray:
    """The median of a member's first half, since trouble may last for most of a run."""
    counts = (~np.isnan(sizes)).cumsum(0)
    half = np.sort(np.where(counts <= (counts[-1] + 1) // 2, sizes, np.nan), axis=0)
    return half[np.maximum((counts[-1] - 1) // 4, 0), np.arange(sizes.shape[1])]
