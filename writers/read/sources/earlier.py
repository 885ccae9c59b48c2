"""If a record began at a resume, what came before is in the folder's older log.

That log may have gone on since, with this library as its writer. Such rows are left out.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.scalars import UNKNOWN, Scalars, join
from writers.read.sources import metrics_file, tools
from writers.read.sources.history import media_only
from writers.read.sources.imported import ImportedAttempt
from writers.read.sources.json_log import JsonLog
from writers.read.sources.kinds import DETECTRON2, Folder
from writers.read.sources.log_file import Readers
from writers.record.marks import LAST
from writers.record.source import StoredAttempt


class Earlier:
    """Up to the start of the record's first own attempt with events. Without one, all.

    `feeders` are that attempt and the joiners with events, any of which may have fed the log first.
    """

    def __init__(self, listing: Folder, feeders: list[StoredAttempt]) -> None:
        self._listing, self.feeders, self._point = listing, feeders, LAST
        if first := next((each for each in feeders if not each.join), None):
            self._point = (
                first.outline().clocks[0] if first.start_iter is None else first.start_iter
            )

    def scalars(self) -> list[ImportedAttempt]:
        """A row of JSON has no time, so a joiner's values are known by being in the record too."""
        if not (old := self._logged):
            return []
        joiners, names = [each for each in self.feeders if each.join], old.outline().series
        parts = [each.scalars(names, False, (-LAST, self._point)) for each in joiners]
        if not (theirs := {point for part in parts for point in _points(part)}):
            return [old]
        is_kept = np.array([point not in theirs for point in _points(old.values)])
        return [ImportedAttempt(-1, 0, old.values.take(is_kept))] if is_kept.any() else []

    @cached_property
    def _logged(self) -> ImportedAttempt | None:
        if self._point <= 1 or not (log := self._listing.log):
            return None
        if log.tool == DETECTRON2:
            log = log._replace(
                files=dict.fromkeys(log.files, lambda p: _RowsBefore(p, self._point))
            )
        latest = Readers().runs(log)[-1]
        parts = latest.scalars(latest.series(), in_order=True)
        old = join([each if gone is None else each.take(~gone) for _, each, gone in parts])
        old = old.take((old.iterations <= self._point) & ~(old.times >= self._began))
        if not (old.iterations < self._point).any():
            return None
        return ImportedAttempt(-1, 0, old._replace(iterations=np.full(old.size, UNKNOWN)))

    @cached_property
    def media(self) -> list[ImportedAttempt]:
        if not self._logged:
            return []
        latest = Readers().runs(self._listing.side_events())[-1]
        return media_only(-2, latest, before=self._began)

    @cached_property
    def _began(self) -> float:
        times: list[float] = []
        for attempt in self.feeders:
            chunk = next(each for each, _ in attempt.chunks() if each.has_events)
            times += [*chunk.scalars().times.tolist(), *(event.wall_time for event in chunk.media)]
        return min(times, default=math.inf)


def _points(scalars: Scalars) -> Iterator[tuple[str, int, str]]:
    names = [scalars.series[place].name for place in scalars.ids.tolist()]
    return zip(names, scalars.steps.tolist(), map(repr, scalars.values.tolist()), strict=True)


class _RowsBefore(JsonLog):
    """A row of ours with an early step, such as an epoch, may have been put much later."""

    def __init__(self, path: Path, point: int) -> None:
        super().__init__(path, tools.DETECTRON2)
        self._point, self._notes = point, metrics_file.read_notes(path)

    def parse(self, offset: int, line: bytes) -> dict[str, Any] | None:
        row = super().parse(offset, line)
        for name, when in self._notes.get(metrics_file.note_key(offset, line), {}).items():
            if row and when is not None and when >= self._point:
                row.pop(name, None)
        return row
