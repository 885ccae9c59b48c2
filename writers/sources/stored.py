"""A run on disk, whoever logged it."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from writers.record import layout
from writers.sources import kinds, metrics_file
from writers.sources.earlier import Earlier
from writers.sources.generations import latest_run, media_only, split_into_runs
from writers.sources.kinds import Folder, Log
from writers.sources.log_file import Readers
from writers.sources.record import RecordedAttempt, present_attempts
from writers.sources.source import Source, StoredAttempt

RECORD = "record"

_LOG_NAMES = ("metrics.json", "scalars.json", "metrics.csv")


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

    def __init__(self, path: Path, may_write: bool = True) -> None:
        self._file = path if path.is_file() else None
        is_inside = self._file or ((path / "manifest.json").exists() and path.name == "record")
        self.folder = path.parent if is_inside else path
        self.given, self._may_write = path, may_write
        self.tool, self.files = RECORD, list[Path]()
        self.runs, self.whole = [Source()], Source()
        self.version: Hashable = None
        self._readers, self._side_readers = Readers(), Readers()
        self._recorded: dict[int, RecordedAttempt] = {}
        self._earlier: Earlier | None = None
        layout.refuse_newer(self.folder)
        self._look()

    @staticmethod
    def may_be_in(folder: Folder) -> bool:
        """Whether opening it would give a run, if only an empty one, or say what is wrong."""
        return RECORD in folder.folders or bool({"manifest.json", *_LOG_NAMES} & folder.files)

    def refresh(self) -> None:
        """Take in what is new on disk."""
        log = self._look()
        paths = self.files if log else self._record_files()
        version = [(path, (s := os.stat(path)).st_size, s.st_mtime_ns) for path in paths]
        if (self.tool, *version) == self.version:
            return
        if log:
            attempts = self._readers.attempts(log.files, are_needed=True)
            self.runs = [Source(each) for each in split_into_runs(attempts)]
            self.whole = Source(attempts)
        else:
            for path in paths:  # they are read later, when one that is closed would stop all runs
                open(path, "rb").close()
            self.runs, self._readers = [Source(self._read_record())], Readers()
            self.whole = self.runs[0]
        self.version = (self.tool, *version)

    def config(self) -> dict[str, Any]:
        """What another tool's log itself says of the run's settings."""
        found = self._listing.trainer_arguments() if self.tool == kinds.HUGGING_FACE else {}
        return found | {key: value for file in self._readers for key, value in file.config.items()}

    @property
    def title(self) -> str:
        """The name that another tool's log gives the run, if any."""
        return next((file.title for file in self._readers if file.title), "")

    @property
    def status(self) -> str:
        """How another tool's log says that the run ended."""
        return ["", *(file.status for file in self._readers)][-1] or "unknown"

    def with_media(self, run: Source) -> Source:
        """A log of text has no media. Those of its latest run are in the event files beside it."""
        if self.tool == RECORD:
            return Source([*self._earlier.media, *run.attempts]) if self._earlier else run
        if run is not self.runs[-1] or any(file.has_media for file in self._readers):
            return run
        latest = latest_run(self._side_readers.attempts(self._listing.side_event_files()))
        return Source([*run.attempts, *media_only(len(self.whole.attempts), latest)])

    def _look(self) -> Log | None:
        """Find the files. None stands for the record."""
        self._listing = listing = Folder(self.folder)
        log = kinds.log_in_file(self._file) if self._file else None
        if listing.has_record and not (log and log.tool != kinds.DETECTRON2):
            log = None
        elif not (log := log or (None if self._file else listing.log)):
            self._check_it_awaits_a_record()
        self.tool, self.files = (log.tool, list(log.files)) if log else (RECORD, [])
        return log

    def _check_it_awaits_a_record(self) -> None:
        if not self._file and layout.record_folder(self.folder).is_dir():
            return
        if self._listing.failure and not self._file:
            raise self._listing.failure
        files = [self._file] if self._file else [self.folder / name for name in _LOG_NAMES]
        for file in filter(Path.is_file, files):
            raise layout.RecordError(
                f"{file} is not a log: no line at its start can be read as a row with a step. "
                f"A run has {kinds.KNOWN}. A log of text is in UTF-8, with a row on each line: a "
                "JSON object, or cells with commas between them"
            )
        cause = f"it has no {kinds.KNOWN}" if self.given.exists() else "there is no such folder"
        raise layout.RecordError(f"{self.given} is not a run: {cause}")

    def _record_files(self) -> list[Path]:
        if (record := self._listing.child("record")).failure:
            raise record.failure
        return [record.path / name for name in sorted(record.files) if name.endswith(".arrows")]

    def _read_record(self) -> list[StoredAttempt]:
        known, self._recorded = self._recorded, {}
        for number in present_attempts(self.folder):
            if attempt := known.get(number):
                attempt.refresh()
            self._recorded[number] = attempt or RecordedAttempt(
                self.folder, number, self._may_write
            )
        attempts = list(self._recorded.values())
        may_follow = any(each.may_be_a_resume for each in attempts)  # which costs no index
        first = next((each for each in attempts if may_follow and each.outline().clocks), None)
        if first is None or first.start_iter == 0:
            self._earlier = None
        elif self._earlier is None or self._earlier.first is not first:
            self._earlier = Earlier(self._listing, first)
        return [*(self._earlier.scalars if self._earlier else ()), *attempts]

    def is_own_file(self, path: Path) -> bool:
        """Whether writing to `path` would destroy the run's log."""
        own = [*self.files, metrics_file.in_folder(self.folder)]
        return path.resolve() in {each.resolve() for each in own}
