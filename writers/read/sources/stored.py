"""A run on disk, whoever logged it."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from writers.notices import Notices
from writers.read import configs
from writers.read.labels import Labels
from writers.read.sources import kinds, metrics_file, mlflow, texts, tools
from writers.read.sources.earlier import Earlier
from writers.read.sources.history import media_only
from writers.read.sources.kinds import Folder
from writers.read.sources.log_file import Log, Readers, state_of
from writers.record import layout
from writers.record.attempt import Record
from writers.record.facts import read_facts
from writers.record.lock import is_held
from writers.record.source import Source, StoredAttempt

RECORD = "record"

_TRIES = 20


class Stored:
    """Its record if it has one, and else another tool's log. Reading never changes the latter.

    Args:
        path: a run's folder, its ``record`` folder, or a log file.
        may_write: whether reading may add to the record's index.
        before: the folders of the run's earlier attempts, if it has one for each.

    Attributes:
        runs: the runs that the log holds, the latest last. A record holds one.
        whole: all of their attempts as one source.
        version: changes whenever the files do.
    """

    def __init__(self, path: Path, may_write: bool = True, before: Sequence[Path] = ()) -> None:
        self.before = before
        self._file = path if path.is_file() else None
        is_inside = self._file or ((path / "manifest.json").exists() and path.name == "record")
        self.folder = path.parent if is_inside else path
        self.given = path
        self.tool, self.files = RECORD, list[Path]()
        self.runs, self.whole = [Source()], Source()
        self.version: Hashable = None
        self._readers, self._side_readers = Readers(), Readers()
        self._record = Record(self.folder, may_write)
        self._earlier: Earlier | None = None
        self._notices = Notices()
        layout.refuse_newer(self.folder)
        self._look()

    @staticmethod
    def may_be_in(folder: Folder) -> bool:
        """Whether opening it would give a run, if only an empty one, or say what is wrong."""
        has_a_log = texts.surely_logs(folder.path, folder.files)
        return RECORD in folder.folders or "manifest.json" in folder.files or bool(has_a_log)

    def refresh(self) -> None:
        """Take in what is new on disk."""
        for _ in range(_TRIES):  # a new start may be moving the files aside
            with suppress(FileNotFoundError):
                return self._refresh()
        self._refresh()

    def _refresh(self) -> None:
        log = self._look()
        paths = self.files if log else self._record_files()
        version = [(path, state_of(path)) for path in paths]
        if (self.tool, *version) == self.version:
            return
        if log:
            self.runs = self._readers.runs(log, are_needed=True)
            self.whole = Source([attempt for each in self.runs for attempt in each.attempts])
            self._warn_of_other_logs()
        else:
            for path in paths:  # they are read later, when one that is closed would stop all runs
                open(path, "rb").close()
            self.runs, self._readers = [Source(self._read_record())], Readers()
            self.whole = self.runs[0]
        self.version = (self.tool, *version)

    def _warn_of_other_logs(self) -> None:
        others = set() if self._file else self._listing.files - {each.name for each in self.files}
        for path in texts.unread(self.folder, others, self.whole.series()):
            self._notices.warn_once(
                path,
                f"{path} is left out, for the log of {self.tool} beside it. It opens by its path.",
            )

    def config(self) -> dict[str, Any]:
        """What another tool's log itself says of the run's settings."""
        found = self._listing.trainer_arguments() if self.tool == kinds.HUGGING_FACE else {}
        if self.tool == tools.MMENGINE.name:
            found = configs.read_python_config(self.files[-1].with_name("config.py"))
        return found | {key: value for file in self._readers for key, value in file.config.items()}

    @property
    def title(self) -> str:
        """The name that another tool's log gives the run, if any."""
        return next((file.title for file in self._readers if file.title), "")

    @property
    def status(self) -> str:
        """How another tool's log says that the run ended."""
        found = [file.status for file in self._readers]
        return ["", *(found[:1] if self.tool == mlflow.MLFLOW else found)][-1] or "unknown"

    def labels(self) -> Labels:
        """Those that another tool's log has."""
        files = list(self._readers)[::-1]
        tags = next((tuple(file.tags) for file in files if file.tags), ())
        notes = next((file.notes for file in files if file.notes), "")
        return Labels(tags, notes, any(file.is_deleted for file in files))

    def with_media(self, run: Source) -> Source:
        """A log of text has no media. Those of its latest run are in the event files beside it."""
        if self.tool == RECORD:
            return Source([*self._earlier.media, *run.attempts]) if self._earlier else run
        if run is not self.runs[-1] or any(file.has_media for file in self._readers):
            return run
        latest = self._side_readers.runs(self._listing.side_events())[-1]
        return Source([*run.attempts, *media_only(len(self.whole.attempts), latest)])

    def _look(self) -> Log | None:
        """Find the files. None stands for the record."""
        self._listing = listing = Folder(self.folder)
        log = kinds.log_in_file(self._file) if self._file else None
        if not (listing.files or listing.folders) and self.given.parent.is_file():
            log = mlflow.log_in_database(self.given)
        only_stands_in = listing.has_record and _only_stands_in(listing)
        is_recorded = listing.has_record and not (only_stands_in and listing.log)
        if is_recorded and not (log and log.tool != kinds.DETECTRON2):
            log = None
        elif not (log := log or (None if self._file else listing.log)):
            self._check_it_awaits_a_record()
        for folder in reversed(self.before):
            if not (log and (earlier := Folder(folder).log) and earlier.tool == log.tool):
                raise layout.RecordError(
                    f"{folder} and {self.given} can't be one run: that needs the logs of one other "
                    "tool in both. A run of this library keeps its attempts in one folder"
                )
            log = log._replace(files=earlier.files | log.files)
        self.tool, self.files = (log.tool, list(log.files)) if log else (RECORD, [])
        self.has_attempts = only_stands_in or not log
        return log

    def _check_it_awaits_a_record(self) -> None:
        if not self._file and (layout.record_folder(self.folder).is_dir() or is_held(self.folder)):
            return
        if self._listing.failure and not self._file:
            raise self._listing.failure
        files = [self._file] if self._file else texts.surely_logs(self.folder, self._listing.files)
        if files:
            raise layout.RecordError(texts.why_not(files[0]))
        cause = f"it has no {kinds.KNOWN}" if self.given.exists() else "there is no such folder"
        raise layout.RecordError(f"{self.given} is not a run: {cause}")

    def _record_files(self) -> list[Path]:
        record = self._listing.child("record")
        if record.failure and not isinstance(record.failure, FileNotFoundError):
            raise record.failure
        return [
            record.path / name
            for name in sorted(record.files)
            if name.endswith((".arrows", ".journal"))
        ]

    def _read_record(self) -> list[StoredAttempt]:
        attempts = self._record.read().attempts
        own = [each for each in attempts if not each.join]
        may_follow = any(each.start_iter != 0 for each in own)  # which costs no index
        first = next((each for each in own if may_follow and each.outline().clocks), None)
        if not may_follow or (first or own[0]).start_iter == 0:
            self._earlier = None
            return [*attempts]
        since = attempts[attempts.index(own[0]) :]
        feeders = [each for each in since if each is first or (each.join and each.outline().clocks)]
        if self._earlier is None or self._earlier.feeders != feeders:
            self._earlier = Earlier(self._listing, feeders)
        return [*self._earlier.scalars(), *attempts]

    def is_the_folders(self) -> bool:
        """Whether its folder's path gives the same run."""
        log = self._listing.log
        return bool(log and [*log.files] == self.files)

    def is_own_file(self, path: Path) -> bool:
        """Whether writing to `path` would destroy the run's log."""
        own = [*self.files, metrics_file.in_folder(self.folder)]
        return path.resolve() in {each.resolve() for each in own}


def _only_stands_in(listing: Folder) -> bool:
    """`writers run` has made the record, for a command that may keep a log of its own there."""
    if any(name.endswith(".arrows") for name in listing.child("record").files):
        return False
    numbers = layout.attempt_numbers(listing.path)
    return all(read_facts(listing.path, number).get("stands_in") for number in numbers)
