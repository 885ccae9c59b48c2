"""When writes happen: in a live run, and again in a replay."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import numpy as np

from writers.events.chunk import Chunk
from writers.events.scalars import UNKNOWN

T = TypeVar("T")

DEFAULT_PERIOD = 20
NEVER = 2**63
TICK_S = 0.5  # how often a run looks at the clock
TICKS_A_CUT = 7  # what was put is cut after 3.5 s, to be stored within 5


def ends_period(iteration: int, period: int) -> bool:
    return period > 0 and (iteration + 1) % period == 0


class Schedule(Generic[T]):
    """When a run's outputs are due: each at its period and, while `by_time`, all by the clock."""

    def __init__(self, period: int = DEFAULT_PERIOD) -> None:
        self.period = period
        self.by_time: Callable[[], bool] | None = None
        self._periods: dict[T, int] = {}
        self._distinct: set[int] = set()
        self._reached: int | None = None

    @property
    def outputs(self) -> list[T]:
        return list(self._periods)

    def add(self, output: T, period: int) -> None:
        self._periods = self._periods | {output: period}
        self._distinct.add(period)

    def remove(self, outputs: Iterable[T]) -> None:
        gone = set(outputs)
        self._periods = {each: period for each, period in self._periods.items() if each not in gone}

    def due(self, iteration: int) -> list[T]:
        """Those whose period ends with this iteration."""
        for distinct in self._distinct:
            if (iteration + 1) % distinct == 0:
                return [each for each, n in self._periods.items() if ends_period(iteration, n)]
        return []

    def passes(self, iteration: int) -> bool:
        """For a loop that may skip iterations: whether it has now entered a later period."""
        before = iteration if self._reached is None else self._reached
        self._reached = max(before, iteration)
        return iteration // self.period > before // self.period


class Replayed:
    """Finds the writes that a live back end of one period would have made of stored chunks.

    With no period, those are the writes that were made.
    """

    def __init__(self, period: int | None) -> None:
        self._period = period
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
