"""Reading very many series at once, in bounded memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from writers.events.grids import Grid, grids_of
from writers.events.names import Series
from writers.record.attempt import RecordedAttempt
from writers.record.marks import ALL_STEPS, Hidden, Span
from writers.record.source import Extent, Source

_ROW_VALUES, _BLOCK_VALUES = 1 << 21, 1 << 23  # that are read at a time


def grids(
    source: Source, names: Collection[str] | None, clocks: Span = ALL_STEPS
) -> Iterator[Grid]:
    """The values that stand, of some names or of all. A name's grids follow each other in time."""
    hidden, wanted = source.hidden(), None if names is None else set(names)
    for attempt in source.attempts:
        gone, is_ours = hidden[attempt.number], isinstance(attempt, RecordedAttempt)
        sheets = attempt.sheets() if isinstance(attempt, RecordedAttempt) else []
        in_rows = attempt.extents(False) if is_ours else attempt.extents()  # type: ignore[call-arg]
        for own, series in _by_their_sheets(sheets, wanted, in_rows):
            for alike in gone.alike(series) if gone else [series]:
                yield from _of_sheets(own, alike, clocks, gone)
        if any(not each.layout.by_name.keys().isdisjoint(in_rows) for each in sheets):
            in_rows = {name: each for name, each in attempt.extents().items() if name in in_rows}
        for some in _a_few_at_a_time(in_rows, wanted):
            scalars = attempt.scalars(some, False)
            is_kept = _within(scalars.clocks(), clocks) & ~gone.rows(scalars)
            yield from grids_of(scalars if is_kept.all() else scalars.take(is_kept))


def _by_their_sheets(
    sheets: Sequence[Any], wanted: set[str] | None, in_rows: Collection[str]
) -> Iterator[tuple[list[Any], tuple[Series, ...]]]:
    """The series that are in the same sheets, and in no rows."""
    places: dict[str, tuple[int, ...]] = {}
    for place, sheet in enumerate(sheets):
        known = sheet.layout.by_name
        names = known if wanted is None else [name for name in known if name in wanted]
        before = {name: (*places[name], place) for name in places.keys() & names}
        places |= dict.fromkeys(names, (place,)) | before
    groups = defaultdict(list)
    for name, own in places.items():
        if name not in in_rows:
            groups[own].append(name)
    for own, names in groups.items():
        series = tuple(map(sheets[own[-1]].layout.by_name.get, names))
        yield [sheets[place] for place in own], series


def _of_sheets(
    sheets: list[Any], series: tuple[Series, ...], clocks: Span, gone: Hidden
) -> Iterator[Grid]:
    """Each of the sheets has all of the series, which are hidden alike."""
    columns, kept = [each.layout.places_of(series) for each in sheets], []
    for each in sheets:
        is_hidden = gone.rows(each.puts._replace(series=series[:1]))
        kept.append(each.is_kept & _within(each.puts.clocks(), clocks) & ~is_hidden)
    places = np.sort(np.concatenate([e.places[own] for e, own in zip(sheets, kept, strict=True)]))
    count = max(_BLOCK_VALUES // len(series), 1)
    for start in range(0, len(places), count):
        span, parts = (places[start], places[start : start + count][-1]), []
        for sheet, own, is_kept in zip(sheets, columns, kept, strict=True):
            rows, values = sheet.values(is_kept & _within(sheet.places, span), own)
            parts.append(
                (sheet.places[rows], sheet.puts.steps[rows], sheet.puts.clocks()[rows], values)
            )
        order, *fields = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        if order.size:
            yield Grid(
                series, *(fields if len(parts) == 1 else [e[order.argsort()] for e in fields])
            )


def _within(clocks: np.ndarray, span: Span) -> np.ndarray:
    return (clocks >= span[0]) & (clocks <= span[1])


def _a_few_at_a_time(
    extents: dict[str, Extent], wanted: set[str] | None
) -> Iterator[dict[str, None]]:
    some, size = dict[str, None](), 0
    for name, extent in extents.items():
        if wanted is None or name in wanted:
            if some and size + extent.size > _ROW_VALUES:
                yield some
                some, size = {}, 0
            some[name], size = None, size + extent.size
    if some:
        yield some
