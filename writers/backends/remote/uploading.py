"""A back end whose files are mirrored at a URL.

Transfers have a thread of their own, so that events reach the local copy however long the store
takes to fail. That thread reads and writes only copies, which it is given in a scratch folder.
"""

import os
import queue
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from writers.backends.remote.store import Store
from writers.delivery.backend import Backend, Wrapper
from writers.delivery.batch import Batch, Point
from writers.files import replacing
from writers.notices import Notices, describe
from writers.process import needs_thread_pools_at_exit

_INTERVAL_S = 30
_MAX_SHARE = 0.05  # of the time, spent uploading: larger files go up less often
_START_WAIT_S = 5  # for the store, before a run goes on without it
_STALLED_S = 25

State = tuple[int, int]  # a file's size, and when it last changed


class Uploading(Wrapper):
    """
    Args:
        make: gives the back end that writes to the local copy.
        grows: the files of lines, which change only by an append or a rewind.
    """

    def __init__(
        self, store: Store, make: Callable[[Path], Backend], grows: Collection[str] = ()
    ) -> None:
        self._store, self._grows, self._notices = store, grows, Notices()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], Future[object]] | None]
        self._jobs = queue.SimpleQueue()
        threading.Thread(target=self._work, name="writers-transfers", daemon=True).start()
        self._check_bucket()
        needs_thread_pools_at_exit()
        self._local = Path(tempfile.mkdtemp(prefix="writers-"))
        self._scratch = self._local.with_name(f"{self._local.name}-in-transit")
        super().__init__(make(self._local))
        self.location = store.url
        self._transfer: Future[object] | None = None
        self._is_downloaded = self._is_resume = False
        self._reopen: Callable[[], None] | None = None  # until the first write
        self._sent: dict[str, State] = {}
        self._taken: set[str] = set()
        self._next_transfer = self._last_progress = 0.0

    def open(self, resuming: bool) -> None:
        super().open(resuming)
        self._reopen, self._is_resume = partial(self.inner.open, resuming), resuming
        if not self._is_downloaded:
            wait([self._start()], _START_WAIT_S)
            self._go_on()

    def held(self) -> Iterable[Point] | None:
        while not self._is_downloaded:
            self._finish(self._start())
        return super().held()

    def rewind(self, points: Collection[Point]) -> None:
        if self._transfer:
            self._finish(self._transfer)
        super().rewind(points)
        self._note_rewrites()
        if points:  # the record will note that this is done
            self.flush()

    def write(self, batch: Batch) -> None:
        super().write(batch)
        self._reopen = None
        self._go_on()

    def flush(self) -> None:
        super().flush()
        while self._unsent():
            self._finish(self._start())

    def end_run(self, failed: bool) -> None:
        """Nothing is moved aside at a URL."""
        self._notices.warn_once(
            "mix", f"The last run's logs stay at {self.location}, and will mix."
        )

    def close(self, failed: bool) -> None:
        super().close(failed)
        self._jobs.put(None)
        shutil.rmtree(self._scratch, ignore_errors=True)
        if self._unsent():
            raise ConnectionError(self._where())
        shutil.rmtree(self._local, ignore_errors=True)

    def _check_bucket(self) -> None:
        """Any other answer, or none, is an outage."""
        if self._store.bucket:
            answer = self._submit(self._store.lacks_its_bucket)
            if wait([answer], _START_WAIT_S).done and not answer.exception() and answer.result():
                self._jobs.put(None)
                raise ValueError(f"{self._store.url}: there is no bucket {self._store.bucket!r}")

    def _go_on(self) -> None:
        """Take a transfer that has ended, and start one that is due. It never waits or raises."""
        try:
            if self._transfer and self._transfer.done():
                self._finish(self._transfer)
            if not self._transfer and time.monotonic() >= self._next_transfer and self._unsent():
                super().flush()
                self._start()
        except Exception as error:
            self._notices.warn_once(
                "outage", f"A transfer failed, and will be tried again. {describe(error)}"
            )

    def _start(self) -> Future[object]:
        """The transfer that is under way, or else the next."""
        if self._transfer is None:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir(mode=0o700)
            job: Callable[[], object] = partial(self._store.download, self._scratch)
            if self._is_downloaded:
                unsent = self._unsent()
                for name in unsent:
                    (self._scratch / name).parent.mkdir(exist_ok=True)
                    shutil.copyfile(self._local / name, self._scratch / name)
                job = partial(self._upload, unsent)
            self._transfer = self._submit(job)
        return self._transfer

    def _finish(self, transfer: Future[object]) -> None:
        start = time.monotonic()
        while not wait([transfer], 1).done:
            if time.monotonic() - max(start, self._last_progress) > _STALLED_S:
                raise TimeoutError(f"{self._where()}: one file has taken over {_STALLED_S} s")
        self._transfer = None
        if error := transfer.exception():
            raise ConnectionError(f"{self._where()}: {describe(error)}")
        if not self._is_downloaded:
            self._take_download()

    def _take_download(self) -> None:
        """What has been written meanwhile goes after what was there."""
        self.inner.close(False)  # it opens its files again at the next write
        if _states(self._scratch) and not self._is_resume:
            self._notices.warn_once(
                "mix", f"Starting at step 0, but {self.location} has logs. They stay, and will mix."
            )
        for name in _states(self._scratch).keys() - self._taken:
            theirs, ours = self._scratch / name, self._local / name
            meanwhile = ours.read_bytes() if ours.exists() else b""
            ours.parent.mkdir(exist_ok=True)
            with replacing(ours, durable=False) as file, open(theirs, "rb") as source:
                shutil.copyfileobj(source, file)
                if meanwhile and name in self._grows and source.tell():
                    source.seek(-1, os.SEEK_END)
                    file.write(b"" if source.read() == b"\n" else b"\n")  # its last line is torn
                file.write(meanwhile)
            self._taken.add(name)
            if not meanwhile:
                self._sent[name] = _state(ours)
        if self._reopen:
            self._reopen()
            self._note_rewrites()
        self._is_downloaded, self._next_transfer = True, 0.0

    def _note_rewrites(self) -> None:
        """Files may have changed other than by an append, so no part of them counts as sent."""
        self._sent.update(dict.fromkeys(self._unsent().keys() & self._sent.keys(), (0, 0)))

    def _unsent(self) -> dict[str, State]:
        return {
            name: state
            for name, state in _states(self._local).items()
            if state != self._sent.get(name) and (state[0] or name in self._sent)
        }

    def _where(self) -> str:
        return f"the files in {self._local} are not at {self._store.url}"

    def _submit(self, job: Callable[[], object]) -> Future[object]:
        self._jobs.put((job, future := Future[object]()))
        return future

    # On the transfers' thread

    def _work(self) -> None:
        while item := self._jobs.get():
            (job, future), start = item, time.monotonic()
            try:
                end = partial(future.set_result, job())
                pause = max(_INTERVAL_S, (time.monotonic() - start) / _MAX_SHARE)
            except BaseException as error:
                end, pause = partial(future.set_exception, error), _INTERVAL_S
            self._next_transfer = time.monotonic() + pause
            end()

    def _upload(self, states: dict[str, State]) -> None:
        for name, state in states.items():
            known_bytes = self._sent[name][0] if name in self._sent and name in self._grows else 0
            self._store.upload(self._scratch / name, name, known_bytes)
            self._sent[name], self._last_progress = state, time.monotonic()


def _states(folder: Path) -> dict[str, State]:
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix != ".draft"]
    return {path.relative_to(folder).as_posix(): _state(path) for path in paths if path.is_file()}


def _state(path: Path) -> State:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
