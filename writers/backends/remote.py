"""A back end whose files are at a URL, with no record beside them."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import wait
from pathlib import Path

from writers.bucket.contents import Found, Kind
from writers.bucket.lane import Lane
from writers.bucket.plain import PlainFiles
from writers.bucket.store import BucketError, NoStore, Store
from writers.bucket.threads import started
from writers.delivery.backend import Backend, Wrapper
from writers.delivery.batch import Point
from writers.notices import Notices, logger

EVERY_S = 15.0
_MAX_SHARE = 0.05  # of the time, spent uploading: larger files go up less often
_START_S, _STALLED_S = 5, 25


class AtUrl(Wrapper):
    """It writes to a temporary folder, whose files a thread sends on.

    Args:
        pattern: the names of its files at the URL.
        make: gives the back end for a local folder.
    """

    outlives_the_record = True

    def __init__(self, url: str, pattern: str, make: Callable[[Path], Backend]) -> None:
        self._store, self._pattern = Store(url), re.compile(pattern)
        answer = started(self._store.check_the_bucket)
        if wait([answer], _START_S).done and isinstance(error := answer.exception(), NoStore):
            raise error
        self._local = Path(tempfile.mkdtemp(prefix="writers-"))
        super().__init__(make(self._local))
        self.location = self._store.url
        self._files = PlainFiles(self._store, self._local)
        self._notices = Notices()
        self._is_open = self._is_new = False
        self._aside: int | None = None  # where the last run's files are going
        self._due = 0.0
        self._lane = Lane(self._send, self._is_due, self._tell)
        self._files.on_progress = self._lane.note_progress

    def open(self, resuming: bool) -> None:
        """A resume must read what is there first. A new run needn't wait."""
        if not self._is_open:
            if resuming:
                with self._files.locked():
                    self._files.receive(self._files.find((), self._pattern))
            self._is_new, self._is_open = not resuming, True
        super().open(resuming)

    def rewind(self, points: Collection[Point]) -> None:
        super().rewind(points)
        if points:  # the record will note that this is done
            self.flush()

    def flush(self) -> None:
        super().flush()
        if self._is_open and not self._lane.run(time.monotonic() + _STALLED_S, _STALLED_S):
            cause = self._lane.error or f"{self.location} doesn't answer"
            raise ConnectionError(f"the files in {self._local} have not been sent: {cause}")

    def end_run(self, failed: bool) -> None:
        self.flush()
        self.inner.close(failed)
        with self._files.locked():
            for each in self._own_files():
                each.path.unlink()
            self._files.sent.clear()
            self._is_open = False

    def close(self, failed: bool) -> None:
        try:
            super().close(failed)
            if not self._lane.error:
                self.flush()
                shutil.rmtree(self._local, ignore_errors=True)
        finally:
            self._lane.end()

    # On the lane

    def _is_due(self) -> bool:
        return self._is_open and time.monotonic() >= self._due

    def _send(self) -> None:
        start = time.monotonic()
        self._due = start + EVERY_S
        with self._files.locked():
            files = [*filter(self._files.has_changed, self._own_files())]
            if self._is_new and files:
                self._move_the_last_run_aside()
            for each in files:
                self._files.send_a_log(each)
        self._due = max(self._due, start + (time.monotonic() - start) / _MAX_SHARE)

    def _own_files(self) -> list[Found]:
        """In the order of their names, so that a log's notes come before it."""
        found = []
        for path in filter(Path.is_file, sorted(self._local.rglob("*"))):
            if self._pattern.fullmatch(name := path.relative_to(self._local).as_posix()):
                kind, now = Kind.EVENTS if "tfevents" in name else Kind.LOG, path.stat()
                found.append(Found(name, path, kind, now.st_size, now.st_mtime_ns))
        return found

    def _move_the_last_run_aside(self) -> None:
        if found := self._files.find((), self._pattern):
            number = self._aside = self._aside or self._next_number()
            self._files.move_aside(found, number)
            logger.warning(f"The earlier run's log is now in {self._store.url}/previous/{number}.")
        self._is_new, self._aside = False, None

    def _next_number(self) -> int:
        """Another back end may just have moved its part of that run."""
        last = self._files.last_earlier_run()
        there = self._store.list(f"previous/{last}").files if last else {}
        return last + (not last or any(map(self._pattern.fullmatch, there)))

    def _tell(self, error: BucketError) -> None:
        self._notices.warn_once(type(error), f"{error}. Training goes on, and it is tried again.")
