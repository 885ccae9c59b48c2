"""A log that another program appends to. Reading it again costs only what is new."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from writers.notices import Notices
from writers.record.layout import RecordError
from writers.sources.imported import ImportedAttempt, Part

_MARK_BYTES = 512


class LogFile:
    """A format implements `read`, and makes its own state in `start`.

    Attributes:
        parts: one for each start of the run that the file holds.
        config: what the file says of the run's settings.
        title, status: the run's name and how it ended, if the file says so.
        complaint: what `read` had to leave out, in words that follow the file's name.
    """

    has_media = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notices = Notices()
        self._forget()

    def _forget(self) -> None:
        self._seen: tuple[int, int] | None = None
        self._offset, self._mark = 0, b""
        self.start()

    def start(self) -> None:
        """Forget all that was read."""
        self.parts: list[Part] = [Part()]
        self.config: dict[str, Any] = {}
        self.title = self.status = self.complaint = ""

    def read(self, file: IO[bytes]) -> int:
        """Take in all that is whole from the file's position on. Returns where to go on from."""
        raise NotImplementedError

    def update(self) -> None:
        status = os.stat(self.path)
        if self._seen == (state := (status.st_size, status.st_mtime_ns)):
            return
        with open(self.path, "rb") as file:
            is_same_size = self._seen is not None and self._seen[0] == state[0]
            if is_same_size or _mark(file, self._offset) != self._mark:  # it has been rewritten
                self._forget()
            try:
                file.seek(self._offset)
                self._offset = self.read(file)
                self._seen, self._mark = state, _mark(file, self._offset)
            except BaseException:  # what it has taken in would come a second time
                self._forget()
                raise

    def warn(self) -> None:
        if self.complaint:
            self._notices.warn_once(self.complaint, f"{self.path}: {self.complaint}")


def _mark(file: IO[bytes], end: int) -> bytes:
    start = file.seek(max(end - _MARK_BYTES, 0))
    return file.read(end - start)


Files = dict[Path, Callable[[Path], LogFile]]  # each with what reads it, the oldest first


class Readers:
    """The files of one log. Each keeps its place from one call to the next."""

    def __init__(self) -> None:
        self._known: dict[Path, LogFile] = {}

    def __iter__(self) -> Iterator[LogFile]:
        return iter(self._known.values())

    def attempts(self, files: Files, are_needed: bool = False) -> list[ImportedAttempt]:
        """If they are needed, it is an error that nothing in them can be read."""
        self._known = {path: self._known.get(path) or make(path) for path, make in files.items()}
        for file in self:
            file.update()
        parts = [part for file in self for part in file.parts if len(part)]
        for file in self:
            if file.complaint and are_needed and not parts:
                raise RecordError(f"nothing can be read from {file.path}: {file.complaint}")
            file.warn()
        return [
            ImportedAttempt(number, part.start_iter if number else 0, part.scalars(), part.found)
            for number, part in enumerate(parts)
        ]
