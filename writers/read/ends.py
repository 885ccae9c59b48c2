"""The last and the furthest value of each of very many series, and where their steps lie."""

from collections.abc import Sequence

import numpy as np

from writers.events.grids import Grid


class Ends:
    """`table` has, for each of `columns`: the last value, the furthest from 0, and its step."""

    def __init__(self, size: int) -> None:
        self.columns: dict[str, int] = {}
        self.table = np.full((3, size), np.nan)
        self._steps = np.array([[2**62], [-(2**62)], [0]]).repeat(size, 1)  # first, last, count
        self._last: tuple[object, np.ndarray] = None, np.empty(0, int)

    def add(self, grid: Grid) -> None:
        if grid.series is not self._last[0]:
            known = self.columns
            self._last = (
                grid.series,
                np.array([known.setdefault(e.name, len(known)) for e in grid.series]),
            )
        columns, values = self._last[1], grid.values
        sizes = np.fmax(np.fmax.reduce(values), -np.fmin.reduce(values))
        if np.isinf(sizes).any():
            values = np.where(np.isfinite(values), values, np.nan)
            sizes = np.fmax.reduce(np.abs(values))
        further = np.flatnonzero(~(sizes <= np.abs(self.table[1, columns])) & ~np.isnan(sizes))
        rows = (np.abs(values.take(further, axis=1)) == sizes[further]).argmax(0)
        self.table[1:, columns[further]] = values[rows, further], grid.steps[rows]
        self.table[0, columns] = grid.values[-1]
        first, last, count = self._steps[:, columns]
        ends = np.minimum(first, grid.steps.min()), np.maximum(last, grid.steps.max())
        self._steps[:, columns] = *ends, count + len(values)

    def steps_of(self, names: Sequence[str]) -> tuple[int, int]:
        first, last, _ = self._steps[:, [self.columns[name] for name in names]]
        return int(first.min()), int(last.max())

    def spacing_of(self, names: Sequence[str]) -> int:
        """The steps from one value to the next, of the name that has most."""
        table = self._steps[:, [self.columns[name] for name in names]]
        first, last, count = table[:, table[2].argmax()].tolist()
        return max(-(-(last - first) // max(count - 1, 1)), 1)
