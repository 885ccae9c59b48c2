"""What a live back end would have made of stored chunks: its writes, and its order of names."""

from collections.abc import Collection, Container

import numpy as np

from writers.events.chunk import Chunk
from writers.events.clock import ends_period
from writers.events.scalars import UNKNOWN
from writers.record.marks import Key


class Replayed:
    """Finds the writes that a live back end of one period would have made of stored chunks.

    With no period, those are the writes that were made. If the `periods` of all of the run's back
    ends are known, a write that ends none of them was made for all.
    """

    def __init__(self, period: int | None, periods: Collection[int] | None) -> None:
        self._period, self._periods = period, periods
        self._current: int | None = None  # the number of the period that the last value was in
        self._written: set[int] = set()  # periods that a stored write has ended

    def ends(self, chunk: Chunk) -> list[tuple[int, int]]:
        """For each write within the next chunk, how many scalars and media come before it."""
        period, iterations = self._period, chunk.scalars().iterations
        writes = [cut for cut in chunk.cuts if cut.reason == "write"]
        ends = [cut[:2] for cut in chunk.cuts if cut.reason == "close"]
        if period is None:
            return sorted({*ends, *(cut[:2] for cut in writes)})
        is_unknown = iterations == UNKNOWN
        if is_unknown.any():  # no loop stepped the storage, so there are no periods
            ends += [cut[:2] for cut in writes if cut.scalars and is_unknown[cut.scalars - 1]]
            iterations = np.where(
                is_unknown, chunk.cuts[0].iteration if chunk.cuts else 0, iterations
            )
        if periods_of_all := self._periods:
            ends += [
                c[:2]
                for c in writes
                if not any(ends_period(c.iteration, p) for p in periods_of_all)
            ]
        due = [cut for cut in writes if ends_period(cut.iteration, period)]
        self._written &= {self._current}
        self._written.update(cut.iteration // period for cut in due)
        ends += [cut[:2] for cut in due]
        if iterations.size:
            periods = iterations // period
            before = np.append(periods[0] if self._current is None else self._current, periods[:-1])
            media = [UNKNOWN if e.iteration is None else e.iteration for e in chunk.media]
            for row in np.flatnonzero(periods > before).tolist():
                if int(before[row]) not in self._written:
                    ends.append((row, int(np.searchsorted(media, periods[row] * period))))
            self._current = int(periods[-1])
        rows, counts = np.array(sorted(set(ends)), int).reshape(-1, 2).T
        return list(zip(rows.tolist(), np.maximum.accumulate(counts).tolist(), strict=True))

    def owes_a_write(self, iteration: int) -> bool:
        """Whether a period ended before `iteration` with no write, as when a kill came between."""
        if self._period is None or self._current is None or self._current in self._written:
            return False
        return iteration // self._period > self._current


def names_as_met(chunk: Chunk, known: Container[Key]) -> list[Key]:
    """If any is new: by the write that first had them, and within one write the scalars first."""
    scalars = chunk.scalars()
    keys = [(series.name, "scalar") for series in scalars.for_dashboards().series]
    media = [(event.name, event.kind) for event in chunk.media]
    if all(key in known for key in keys + media):
        return []
    writes = np.array([cut[:2] for cut in chunk.cuts if cut.reason == "write"]).reshape(-1, 2)
    present, rows = np.unique(scalars.ids, return_index=True)
    by_order = sorted(zip(present.tolist(), rows, strict=True), key=lambda pair: pair[1])
    met = [
        (np.searchsorted(writes[:, 0], row, "right"), (series.name, "scalar"))
        for place, row in by_order
        if (series := scalars.series[place]).dashboards
    ]
    met += [(np.searchsorted(writes[:, 1], row, "right"), key) for row, key in enumerate(media)]
    return [key for _, key in sorted(met, key=lambda pair: pair[0])]
