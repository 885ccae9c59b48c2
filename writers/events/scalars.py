"""Raw scalars as columns, with their own names."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from writers.events.names import Series

# The iteration of a value that was put ahead of a storage that no loop steps.
UNKNOWN = -(2**62)

F = TypeVar("F", bound=Callable[..., Any])


class _Same:
    """Arguments that equal only the very same objects. Bytes and integers go by their value."""

    __slots__ = ("arguments", "key")

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self.key = tuple([e if type(e) in (bytes, int) else id(e) for e in arguments])

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key


def remembered(function: F) -> F:
    """For work on each series of a chunk. Most chunks have the very tuple that the last one had."""
    cached = lru_cache(maxsize=16)(lambda same: function(*same.arguments))
    return cast(F, wraps(function)(lambda *arguments: cached(_Same(arguments))))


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

    def order_by_series(self) -> np.ndarray:
        """The rows, with those of each series together and as they were put."""
        is_few = len(self.series) < 1 << 16  # NumPy sorts short integers in linear time
        return np.argsort(self.ids.astype(np.uint16) if is_few else self.ids, kind="stable")

    def present(self) -> list[int]:
        """The places in `series` that have values."""
        if len(self.series) < 2:
            return [0] if self.size else []
        return np.flatnonzero(np.bincount(self.ids, minlength=len(self.series))).tolist()

    def compact(self) -> "Scalars":
        """Without the series that have no values."""
        is_present = np.zeros(len(self.series), bool)
        is_present[self.ids] = True
        return self.only(is_present)

    def only(self, is_kept: np.ndarray) -> "Scalars":
        """With the series for which this is true, and no others."""
        if is_kept.all():
            return self
        series, places = _some_of(self.series, is_kept.tobytes())
        rows = is_kept[self.ids]
        kept = self if rows.all() else self.take(np.flatnonzero(rows))
        return kept._replace(series=series, ids=places[kept.ids], unreadable=self.unreadable)

    def for_dashboards(self) -> "Scalars":
        is_shown = are_shown(self.series)
        return self if is_shown is None else self.only(is_shown)


@remembered
def _some_of(series: tuple[Series, ...], flags: bytes) -> tuple[tuple[Series, ...], np.ndarray]:
    is_kept = np.frombuffer(flags, bool)
    kept = tuple([series[place] for place in np.flatnonzero(is_kept).tolist()])
    return kept, np.cumsum(is_kept, dtype=np.int32) - 1


@remembered
def are_shown(series: tuple[Series, ...]) -> np.ndarray | None:
    """For each, whether dashboards get it. None if they get all."""
    flags = [each.dashboards for each in series]
    return None if all(flags) else np.array(flags)


NO_SCALARS = Scalars((), *[np.empty(0, dtype) for dtype in "idqqddd"])  # type: ignore[arg-type]


def join(parts: Sequence[Scalars]) -> Scalars:
    """One after the other. Where two parts define a name differently, the later one wins."""
    if len(parts) > 1:
        parts = [part for part in parts if part.series or part.unreadable]
    if len(parts) < 2:
        return parts[0] if parts else NO_SCALARS
    series = parts[-1].series
    if any(part.series is not series and part.series != series for part in parts):
        distinct = {id(part.series): part.series for part in reversed(parts)}
        series, found = share(*distinct.values())
        places = dict(zip(distinct, found, strict=True))
        parts = [part._replace(ids=places[id(part.series)][part.ids]) for part in parts]
    columns = map(np.concatenate, zip(*[part.columns for part in parts], strict=True))
    return Scalars(series, *columns, sum(part.unreadable for part in parts))  # type: ignore[arg-type, call-arg]


@remembered
def share(*tuples: tuple[Series, ...]) -> tuple[tuple[Series, ...], list[np.ndarray]]:
    """Each name's series from the first tuple that has it, and where each tuple's are in those."""
    shared: list[Series] = []
    places: dict[str, int] = {}
    for each in tuples:
        for series in each:
            if places.setdefault(series.name, len(shared)) == len(shared):
                shared.append(series)
    found = [np.array([places[series.name] for series in each], np.int32) for each in tuples]
    return tuples[0] if len(shared) == len(tuples[0]) else tuple(shared), found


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
