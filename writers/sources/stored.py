"""A run on disk, whoever logged it."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from writers.events.scalars import NO_SCALARS, UNKNOWN, join
from writers.record import layout
from writers.sources import kinds, metrics_file
from writers.sources.generations import split_into_runs
from writers.sources.imported import ImportedAttempt
from writers.sources.kinds import Files, Folder, Log
from writers.sources.log_file import LogFile, attempts_of
from writers.sources.record import RecordedAttempt, present_attempts
from writers.sources.source import Source, StoredAttempt

RECORD = "record"


class Stored:
    """Its record if it has one, and else another tool's log. Reading never changes the latter.

    Args:
        path: a run's folder, its ``record`` folder, or a log file.
        may_write: whether reading may add to the record's index.

    Attributes:
        runs: the runs that the log holds, the latest last. A record holds one.
        whole: all of their attempts as one source.
        version: changes whenever the files do.
    """

    LOG_NAMES = ("metrics.json", "scalars.json", "metrics.csv")

    def __init__(self, path: Path, may_write: bool = True) -> None:
        self._file = path if path.is_file() else None
        is_inside = self._file or ((path / "manifest.json").exists() and path.name == "record")
        self.folder = path.parent if is_inside else path
        self.given, self._may_write = path, may_write
        self.tool, self.files = RECORD, list[Path]()
        self.runs, self.whole = [Source()], Source()
        self.version: Hashable = None
        self._readers: dict[Path, LogFile] = {}
        self._recorded: dict[int, RecordedAttempt] = {}
        self._before: tuple[int, list[StoredAttempt]] | None = None
        layout.refuse_newer(self.folder)
        self._look()

    def refresh(self) -> None:
        """Take in what is new on disk."""
        log = self._look()
        paths = self.files if log else self._record_files()
        version = [(path, (s := os.stat(path)).st_size, s.st_mtime_ns) for path in paths]
        if (self.tool, *version) == self.version:
            return
        if log:
            attempts = attempts_of(self._read(log.files, is_needed=True))
            self.runs = [Source(each) for each in split_into_runs(attempts)]
            self.whole = Source(attempts)
        else:
            self.runs = [Source(self._read_record())]
            self.whole = self.runs[0]
        self.version = (self.tool, *version)

    def config(self) -> dict[str, Any]:
        """What another tool's log itself says of the run's settings."""
        found: dict[str, Any] = {}
        for path in self.files if self.tool != RECORD else ():
            found |= self._readers[path].config
        return found

    def with_media(self, run: Source) -> Source:
        """A log of text has no media. Those of its latest run are in the event files beside it."""
        if self.tool in (RECORD, kinds.TENSORBOARD, kinds.WANDB) or run is not self.runs[-1]:
            return run
        latest = split_into_runs(attempts_of(self._read(self._listing.side_event_files())))[-1]
        found = [each for attempt in latest for each in attempt.found]
        standing = {(e.name, e.step, e.wall_time) for e in Source(latest).media()}
        kept = [(0, p, f) for _, p, f in found if (f.name, p.step, p.wall_time) in standing]
        media = [ImportedAttempt(len(self.whole.attempts), 0, NO_SCALARS, kept)] if kept else []
        return Source([*run.attempts, *media])

    def _look(self) -> Log | None:
        """Find the files. None stands for the record."""
        self._listing = listing = Folder(self.folder)
        log = kinds.log_in_file(self._file) if self._file else None
        if listing.has_record and not (log and log.tool != "detectron2"):
            log = None
        elif not (log := log or (None if self._file else listing.log)):
            self._check_it_awaits_a_record()
        self.tool, self.files = (log.tool, list(log.files)) if log else (RECORD, [])
        return log

    def _check_it_awaits_a_record(self) -> None:
        if not self._file and layout.record_folder(self.folder).is_dir():
            return
        files = [self._file] if self._file else [self.folder / name for name in self.LOG_NAMES]
        for file in filter(Path.is_file, files):
            raise layout.RecordError(
                f"{file} is not a log: no line at its start can be read as a row with a step. "
                f"A run has {kinds.KNOWN}"
            )
        cause = f"it has no {kinds.KNOWN}" if self.given.exists() else "there is no such folder"
        raise layout.RecordError(f"{self.given} is not a run: {cause}")

    def _record_files(self) -> list[Path]:
        names = sorted(self._listing.child("record").files)
        return [self.folder / "record" / name for name in names if name.endswith(".arrows")]

    def _read(self, files: Files, is_needed: bool = False) -> list[LogFile]:
        """If they are needed, it is an error that nothing in them can be read."""
        for path, make in files.items():
            self._readers[path] = self._readers.get(path) or make(path)
            self._readers[path].update()
        readers = [self._readers[path] for path in files]
        has_events = any(len(part) for each in readers for part in each.parts)
        for each in readers:
            if each.complaint and is_needed and not has_events:
                raise layout.RecordError(f"nothing can be read from {each.path}: {each.complaint}")
            each.warn()
        return readers

    def _read_record(self) -> list[StoredAttempt]:
        known, self._recorded = self._recorded, {}
        for number in present_attempts(self.folder):
            if attempt := known.get(number):
                attempt.refresh()
            self._recorded[number] = attempt or RecordedAttempt(
                self.folder, number, self._may_write
            )
        return [*self._history_before_the_record(), *self._recorded.values()]

    def _history_before_the_record(self) -> list[StoredAttempt]:
        """If the record began at a resume, what came before is in the folder's older log.

        That log may have gone on since, so it is cut where the record starts.
        """
        first = next((each for each in self._recorded.values() if each.outline().clocks), None)
        if first is None or first.start_iter == 0:
            return []
        point = first.outline().clocks[0] if first.start_iter is None else first.start_iter
        if self._before is None or self._before[0] != point:
            self._before = point, []
            if point > 1 and (log := self._listing.log):
                latest = Source(split_into_runs(attempts_of(self._read(log.files)))[-1])
                self._readers = {}
                parts = latest.scalars(latest.series(), in_order=True)
                old = join([each if gone is None else each.take(~gone) for _, each, gone in parts])
                if (old.iterations < point).any():
                    old = old.take(old.iterations <= point)
                    old = old._replace(iterations=np.full(old.size, UNKNOWN))
                    self._before[1].append(ImportedAttempt(-1, 0, old))
        return self._before[1]

    def is_own_file(self, path: Path) -> bool:
        """Whether writing to `path` would destroy the run's log."""
        own = [*self.files, metrics_file.in_folder(self.folder)]
        return path.resolve() in {each.resolve() for each in own}
