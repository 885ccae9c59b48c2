"""Histograms over time, with those of several runs on one grid."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from writers.events.media.bins import Bins

_ROWS, _COLUMNS = 60, 100
_TAIL = 0.001  # of the values at each end, which may lie off the grid
_SPIKE, _AROUND = 5, 10  # times the usual extent among so many steps on each side
QUANTILES = (0.05, 0.5, 0.95)


class Heat(NamedTuple):
    middles: np.ndarray
    shares: np.ndarray  # of each step's values: a row for each middle, and a column for each step
    quantiles: np.ndarray  # a row for each of QUANTILES


def spikes(extents: np.ndarray) -> np.ndarray:
    """Whether each of a run's largest absolute values is far above those around it."""
    around = np.pad(extents, _AROUND, "reflect")
    usual = np.median(np.lib.stride_tricks.sliding_window_view(around, 2 * _AROUND + 1), axis=1)
    return (extents / _SPIKE > usual) & (usual > 0)


def thinned(weights: np.ndarray) -> list[int]:
    """The place of the greatest in each of a few stretches, or else its last."""
    bounds = np.unique(np.linspace(0, len(weights), _COLUMNS + 1).round().astype(int)).tolist()
    return [stop - 1 - int(weights[start:stop][::-1].argmax()) for start, stop in pairwise(bounds)]


def span_of(histograms: Sequence[Bins]) -> tuple[float, float]:
    ends = np.array([np.interp([_TAIL, 1 - _TAIL], _below(e), e.edges()) for e in histograms])
    return ends.min(), ends.max()


def heat(histograms: Sequence[Bins], span: tuple[float, float]) -> Heat:
    """The values of a bin count as spread evenly over it."""
    curves, (low, high) = [(each.edges(), _below(each)) for each in histograms], span
    marks = np.array([np.interp(QUANTILES, below, edges) for edges, below in curves]).T
    margin = 0 if high > low else max(abs(low), 1) / 10
    grid = np.linspace(low / 2 - margin, high / 2 + margin, _ROWS + 1)  # halved, against overflow
    shares = np.array([np.diff(np.interp(2 * grid, edges, below)) for edges, below in curves]).T
    return Heat(grid[:-1] + grid[1:], shares, marks)


def _below(bins: Bins) -> np.ndarray:
    return np.cumsum([0, *bins.counts]) / max(sum(bins.counts), 1)
