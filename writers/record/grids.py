"""Reading very many series at once, in bounded memory."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from writers.events.grids import Grid, grids_of
from writers.record.attempt import RecordedAttempt
from writers.record.marks import ALL_STEPS, Hidden, Span
from writers.record.source import Extent, Source

_PIECE_VALUES = 1 << 21  # of names that are stored one by one


def grids(
    source: Source, names: Collection[str] | None, clocks: Span = ALL_STEPS
) -> Iterator[Grid]:
    """The values that stand, of some names or of all. A name's grids follow each other in time."""
    hidden, wanted = source.hidden(), None if names is None else set(names)
    for attempt in source.attempts:
        gone, apart = hidden[attempt.number], dict[str, Any]()
        if isinstance(attempt, RecordedAttempt):
            apart = {"with_blocks": False}
            for sheet in attempt.sheets():
                yield from _of_a_sheet(sheet, names, clocks, gone)
        for some in _a_few_at_a_time(attempt.extents(**apart), wanted):
            scalars = attempt.scalars(some, False, ALL_STEPS, **apart)
            is_kept = _within(scalars.clocks(), clocks) & ~gone.rows(scalars)
            yield from grids_of(scalars if is_kept.all() else scalars.take(is_kept))


def _of_a_sheet(
    sheet: Any, names: Collection[str] | None, clocks: Span, gone: Hidden
) -> Iterator[Grid]:
    series, puts, when = sheet.layout.series, sheet.puts, sheet.puts.clocks()
    columns = np.arange(len(series)) if names is None else sheet.layout.columns_of(names)
    if len(columns) < len(series):
        series = tuple([series[column] for column in columns.tolist()])
    for alike in gone.alike(series) if gone else [np.arange(len(series))] * bool(series):
        own = series if len(alike) == len(series) else tuple([series[i] for i in alike.tolist()])
        is_kept = sheet.is_kept & _within(when, clocks) & ~gone.rows(puts._replace(series=own[:1]))
        for rows, values in sheet.values(is_kept, columns[alike]):
            if rows.size:
                yield Grid(own, puts.steps[rows], when[rows], values)


def _within(clocks: np.ndarray, span: Span) -> np.ndarray:
    return (clocks >= span[0]) & (clocks <= span[1])


def _a_few_at_a_time(
    extents: dict[str, Extent], wanted: set[str] | None
) -> Iterator[dict[str, None]]:
    some, size = dict[str, None](), 0
    for name, extent in extents.items():
        if wanted is None or name in wanted:
            if some and size + extent.size > _PIECE_VALUES:
                yield some
                some, size = {}, 0
            some[name], size = None, size + extent.size
    if some:
        yield some
