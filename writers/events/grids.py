"""Series that share their steps, as one matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from writers.events.names import Series
from writers.events.scalars import Scalars, runs


class Grid(NamedTuple):
    """`values` has a row for each step, in the order of the puts, and a column for each series."""

    series: tuple[Series, ...]
    steps: np.ndarray
    clocks: np.ndarray
    values: np.ndarray


def grids_of(scalars: Scalars) -> Iterator[Grid]:
    """Each series is in one of them."""
    if not scalars.size:
        return
    order = scalars.order_by_series()
    starts, clocks = runs(scalars.ids[order]), scalars.clocks()
    sizes = np.diff(starts, append=scalars.size)
    digests = np.add.reduceat(_mixed(_mixed(scalars.steps) + clocks)[order], starts)
    alike = np.lexsort((digests, sizes))
    for group in np.split(alike, runs(digests[alike], sizes[alike])[1:]):
        rows = order[starts[group] + np.arange(sizes[group[0]])[:, None]]
        series = tuple([scalars.series[place] for place in scalars.ids[rows[0]].tolist()])
        yield Grid(series, scalars.steps[rows[:, 0]], clocks[rows[:, 0]], scalars.values[rows])


def _mixed(words: np.ndarray) -> np.ndarray:
    """So that different sets of them have different sums."""
    words = (words + 1) * 0x2545F4914F6CDD1D
    return words ^ (words >> 29)
