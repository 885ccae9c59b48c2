"""If a record began at a resume, what came before is in the folder's older log.

That log may have gone on since, with this library as its writer. Such rows are left out.
"""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.scalars import UNKNOWN, join
from writers.sources import metrics_file
from writers.sources.generations import latest_run, media_only
from writers.sources.imported import ImportedAttempt
from writers.sources.kinds import DETECTRON2, Folder
from writers.sources.log_file import Readers
from writers.sources.metrics_file import MetricsFile
from writers.sources.record import RecordedAttempt


class Earlier:
    """Up to the point at which `first`, the first attempt of the record with events, starts."""

    def __init__(self, listing: Folder, first: RecordedAttempt) -> None:
        self._listing, self.first = listing, first
        self._point = first.outline().clocks[0] if first.start_iter is None else first.start_iter

    @cached_property
    def scalars(self) -> list[ImportedAttempt]:
        if self._point <= 1 or not (log := self._listing.log):
            return []
        files = log.files
        if log.tool == DETECTRON2:
            files = dict.fromkeys(files, lambda path: _RowsBefore(path, self._point))
        latest = latest_run(Readers().attempts(files))
        parts = latest.scalars(latest.series(), in_order=True)
        old = join([each if gone is None else each.take(~gone) for _, each, gone in parts])
        old = old.take((old.iterations <= self._point) & ~(old.times >= self._began))
        if not (old.iterations < self._point).any():
            return []
        return [ImportedAttempt(-1, 0, old._replace(iterations=np.full(old.size, UNKNOWN)))]

    @cached_property
    def media(self) -> list[ImportedAttempt]:
        if not self.scalars:
            return []
        latest = latest_run(Readers().attempts(self._listing.side_event_files()))
        return media_only(-2, latest, before=self._began)

    @cached_property
    def _began(self) -> float:
        chunk = next(each for each in self.first.chunks() if each.has_events)
        times = [*chunk.scalars().times.tolist(), *(event.wall_time for event in chunk.media)]
        return min(times, default=math.inf)


class _RowsBefore(MetricsFile):
    """A row of ours with an early step, such as an epoch, may have been put much later."""

    def __init__(self, path: Path, point: int) -> None:
        super().__init__(path)
        self._point, self._notes = point, metrics_file.read_notes(path)

    def parse(self, offset: int, line: bytes) -> dict[str, Any] | None:
        row = super().parse(offset, line)
        for name, when in self._notes.get(metrics_file.note_key(offset, line), {}).items():
            if row and when is not None and when >= self._point:
                row.pop(name, None)
        return row
