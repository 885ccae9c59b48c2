"""A histogram over time, on one grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from writers.events.media.bins import Bins

_ROWS = 60
_TAIL = 0.001  # of the values at each end, which may lie off the grid
QUANTILES = (0.05, 0.5, 0.95)


class Heat(NamedTuple):
    middles: np.ndarray
    shares: np.ndarray  # of each step's values: a row for each middle, and a column for each step
    quantiles: np.ndarray  # a row for each of QUANTILES


def heat(histograms: Sequence[Bins]) -> Heat:
    """The values of a bin count as spread evenly over it."""
    curves = [
        (each.edges(), np.cumsum([0, *each.counts]) / max(sum(each.counts), 1))
        for each in histograms
    ]
    levels = [_TAIL, *QUANTILES, 1 - _TAIL]
    marks = np.array([np.interp(levels, below, edges) for edges, below in curves]).T
    low, high = marks[0].min(), marks[-1].max()
    margin = 0 if high > low else max(abs(low), 1) / 10
    grid = np.linspace(low / 2 - margin, high / 2 + margin, _ROWS + 1)  # halved, against overflow
    shares = np.array([np.diff(np.interp(2 * grid, edges, below)) for edges, below in curves]).T
    return Heat(grid[:-1] + grid[1:], shares, marks[1:-1])
