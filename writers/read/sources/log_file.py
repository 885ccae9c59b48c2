"""A log that another program appends to. Reading it again costs only what is new."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from writers.notices import Notices
from writers.read.sources.history import Piece, runs_of
from writers.read.sources.imported import Part, Place
from writers.record.layout import RecordError
from writers.record.source import Source

_MARK_BYTES = 512


class LogFile:
    """A format implements `read`, and makes its own state in `start`.

    Attributes:
        parts: one for each start of the run that the file holds.
        config: what the file says of the run's settings.
        title, status, tags, notes, is_deleted: of the run, if the file says so.
        began: when it was made, if it says so.
        complaint: what `read` had to leave out, in sentences that follow the file's name.
        may_restart: a new process may append to it, so that a step which goes back is a new start.
        is_provisional: what comes next may change what has been read, so it is read anew.
    """

    has_media = may_restart = is_provisional = is_deleted = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notices = Notices()
        self.forget()

    def forget(self) -> None:
        self._seen: tuple[int, ...] | None = None
        self._offset, self._mark = 0, b""
        self.start()

    def start(self) -> None:
        """Forget all that was read."""
        self.parts: list[Part] = [Part()]
        self.config: dict[str, Any] = {}
        self.title = self.status = self.notes = self.complaint = ""
        self.tags: list[str] = []
        self.began = math.nan

    def read(self, file: IO[bytes]) -> int:
        """Take in all that is whole from the file's position on. Returns where to go on from."""
        raise NotImplementedError

    def update(self) -> None:
        if self._seen == (state := state_of(self.path)):
            return
        with open(self.path, "rb") as file:
            is_same_size = self._seen is not None and self._seen[0] == state[0]
            if self.is_provisional or is_same_size or _mark(file, self._offset) != self._mark:
                self.forget()
            try:
                file.seek(self._offset)
                self._offset = self.read(file)
                self._seen, self._mark = state, _mark(file, self._offset)
            except BaseException:  # what it has taken in would come a second time
                self.forget()
                raise

    def pieces(self, earlier: list[Piece]) -> list[Piece]:
        """What it has read. `earlier` are those of the log's files before it."""
        found: list[Piece] = []
        for part in filter(len, self.parts):
            piece = Piece(part.scalars(), part.found, part.start_iter, self.began, self.may_restart)
            found.append(_after([*earlier, *found], piece) if part.goes_on else piece)
        return found

    def warn(self) -> None:
        if self.complaint:
            self._notices.warn_once(self.complaint, f"{self.path}: {self.complaint}")


def state_of(path: Path) -> tuple[int, ...]:
    """It changes with the file, and with what MLflow or SQLite keep beside it."""
    beside = ["params", "tags"] if path.name == "meta.yaml" else []
    beside += [f"{path.name}-wal"] * path.name.endswith((".db", ".sqlite"))
    paths = [path, *filter(Path.exists, map(path.with_name, beside))]
    return tuple(n for each in map(os.stat, paths) for n in (each.st_size, each.st_mtime_ns))


def _mark(file: IO[bytes], end: int) -> bytes:
    start = file.seek(max(end - _MARK_BYTES, 0))
    return file.read(end - start)


Files = dict[Path, Callable[[Path], LogFile]]  # each with what reads it, the oldest first


class Log(NamedTuple):
    tool: str
    files: Files
    is_parallel: bool = False  # each file has some of the names, and not some of the steps
    is_one_run: bool = False  # even if it trains from the start again


class Readers:
    """The files of one log. Each keeps its place from one call to the next."""

    def __init__(self) -> None:
        self._known: dict[Path, LogFile] = {}
        self._notices = Notices()

    def __iter__(self) -> Iterator[LogFile]:
        return iter(self._known.values())

    def runs(self, log: Log, are_needed: bool = False) -> list[Source]:
        """The latest comes last. If they are needed, it is an error that nothing can be read."""
        self._known = {p: self._known.get(p) or make(p) for p, make in log.files.items()}
        for file in self:
            file.update()
        pieces: list[Piece] = []
        for file in self:
            pieces += file.pieces(pieces)
        for file in self:
            if file.complaint and are_needed and not pieces:
                raise RecordError(f"nothing can be read from {file.path}: {file.complaint}")
            file.warn()

        def say(message: str) -> None:
            self._notices.warn_once(message, f"{next(iter(log.files)).parent}: {message}")

        return [Source(each) for each in runs_of(pieces, log.is_parallel, log.is_one_run, say)]


def _after(earlier: list[Piece], piece: Piece) -> Piece:
    if not (earlier and piece.scalars.size) or piece.scalars.steps.min():
        return piece
    shift = max(int(each.scalars.steps.max(initial=-1)) for each in earlier) + 1
    steps = piece.scalars.steps + shift
    found = [(n, Place(p.step + shift, p.step + shift, p.wall_time), f) for n, p, f in piece.found]
    return piece._replace(
        scalars=piece.scalars._replace(steps=steps, iterations=steps), found=found
    )
