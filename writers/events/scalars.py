"""Raw scalars as columns, with their own names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from writers.events.names import Series

# The iteration of a value that was put ahead of a storage that no loop steps.
UNKNOWN = -(2**62)


class Scalars(NamedTuple):
    """Values in the order in which they were put. A series need not have any."""

    series: tuple[Series, ...]
    ids: np.ndarray  # places in `series`
    values: np.ndarray
    steps: np.ndarray  # where each is shown
    iterations: np.ndarray  # when each was put, or UNKNOWN
    times: np.ndarray
    weights: np.ndarray
    xs: np.ndarray  # the value of the name's axis at the put, or NaN
    unreadable: int = 0  # how many more were put, and could not be read from their device

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def columns(self) -> Sequence[np.ndarray]:
        return self.ids, self.values, self.steps, self.iterations, self.times, self.weights, self.xs

    def clocks(self) -> np.ndarray:
        """Each value's iteration or, where that isn't known, its step."""
        return np.where(self.iterations == UNKNOWN, self.steps, self.iterations)

    def take(self, rows: np.ndarray | slice) -> "Scalars":
        return Scalars(self.series, *[column[rows] for column in self.columns])  # type: ignore[arg-type]

    def rows_of(self, is_wanted: Callable[[Series], object]) -> np.ndarray:
        """For each row, whether its series is wanted."""
        return np.array([bool(is_wanted(series)) for series in self.series], bool)[self.ids]

    def present(self) -> list[int]:
        """The places in `series` that have values."""
        if len(self.series) < 2:
            return [0] if self.size else []
        return np.flatnonzero(np.bincount(self.ids, minlength=len(self.series))).tolist()

    def compact(self) -> "Scalars":
        """Without the series that have no values."""
        present = self.present()
        if len(present) == len(self.series):
            return self
        places = np.zeros(len(self.series), np.int32)
        places[present] = np.arange(len(present))
        return self._replace(series=tuple(self.series[i] for i in present), ids=places[self.ids])


NO_SCALARS = Scalars((), *[np.empty(0, dtype) for dtype in "idqqddd"])  # type: ignore[arg-type]


def join(parts: Sequence[Scalars]) -> Scalars:
    """One after the other. Where two parts define a name differently, the later one wins."""
    if len(parts) > 1:
        parts = [part for part in parts if part.series or part.unreadable]
    if len(parts) < 2:
        return parts[0] if parts else NO_SCALARS
    series = parts[-1].series
    if any(part.series != series for part in parts):
        series, parts = _share_series(parts)
    columns = map(np.concatenate, zip(*[part.columns for part in parts], strict=True))
    return Scalars(series, *columns, sum(part.unreadable for part in parts))  # type: ignore[arg-type, call-arg]


def _share_series(parts: Sequence[Scalars]) -> tuple[tuple[Series, ...], list[Scalars]]:
    shared: list[Series] = []
    places: dict[str, int] = {}
    renumbered = []
    for part in reversed(parts):
        for series in part.series:
            if places.setdefault(series.name, len(shared)) == len(shared):
                shared.append(series)
        new_ids = np.array([places[series.name] for series in part.series], np.int32)
        renumbered.append(part._replace(ids=new_ids[part.ids]))
    return tuple(shared), renumbered[::-1]


def runs(*keys: np.ndarray) -> np.ndarray:
    """Where each run of rows with equal keys starts."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(starts)


def place_in_run(starts: np.ndarray, size: int) -> np.ndarray:
    """For each row, how many rows of its run come before it."""
    return np.arange(size) - np.repeat(starts, np.diff(starts, append=size))
