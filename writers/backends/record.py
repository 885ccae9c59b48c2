"""`RecordWriter`."""

import importlib
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from writers.backends.delivery import Origin
from writers.backends.queued import QueuedWriter
from writers.events.cut import Cut
from writers.files import PathLike, writable_folder
from writers.ranks import get_rank
from writers.record import layout

if TYPE_CHECKING:
    from writers.record.append import AttemptFile

_HUNG_AFTER_S = 30


class RecordWriter(QueuedWriter):
    """Keeps every raw value and media file in ``run_dir/record``, as soon as any writer writes.

    The other writers of its storage catch up from it. One process at a time may write to a run.
    """

    _takes_every_cut = True

    def __init__(self, run_dir: PathLike) -> None:
        self._claim = ExitStack()
        self._run = Path(run_dir)
        self._file: tuple[Origin, AttemptFile] | None = None
        self._attempts: dict[Origin, int] = {}
        self._next_attempt = 0
        if get_rank() == 0:
            self._append = importlib.import_module("writers.record.append")  # loads pyarrow
            self._run = writable_folder(run_dir)
            with ExitStack() as stack:
                stack.enter_context(layout.claim(self._run, "record"))
                layout.check_manifest(self._run)
                layout.create(self._run)
                self._claim = stack.pop_all()
            self._next_attempt = max(layout.attempt_numbers(self._run), default=-1) + 1
        super().__init__()

    def _follow(self, origin: Origin) -> None:
        super()._follow(origin)
        if self._running.handed_step is None and self._attempts:  # the last one was a warm-up
            self._next_attempt = self._attempts.popitem()[1]
        self._attempts[origin] = self._next_attempt
        if not (origin.feed.record and origin.feed.record.is_healthy()):
            origin.feed.record = _Handle(self, self._next_attempt, origin)
        self._next_attempt += 1

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        for cut in cuts:
            if cut.reason in ("write", "close") or cut.media or cut.columns().size:
                self._running.retry.run(partial(self._write, origin, cut), (OSError,))

    def _write(self, origin: Origin, cut: Cut) -> None:
        if not self._file or self._file[0] is not origin:
            self._close_file()
            file = self._append.AttemptFile(self._run, self._attempts[origin], origin.resume_step)
            self._file = origin, file
            del self._attempts[origin]
        self._file[1].append(cut)

    def _make_durable(self) -> None:
        if self._file:
            self._running.retry.run(self._file[1].sync, (OSError,))

    def _settle(self, deadline: float) -> str | None:
        return None if self._running.flush(deadline) else "the record"

    def _close_file(self) -> None:
        if self._file:
            self._file[1].close()
            self._file = None

    def _release(self, failed: bool) -> None:
        with self._claim:
            self._close_file()


class _Handle:
    """The record, as a feed and its other writers see it."""

    def __init__(self, writer: RecordWriter, attempt: int, origin: Origin) -> None:
        self.folder, self.attempt = writer._run, attempt
        self._delivery, self._feed = writer._running, origin.feed

    def is_healthy(self) -> bool:
        delivery = self._delivery
        moves = delivery.is_idle() or time.monotonic() - delivery.progress_time < _HUNG_AFTER_S
        return moves and not delivery.closed and delivery.retry.error is None

    def wait_for_room(self) -> None:
        """Slower is better than lost."""
        delivery = self._delivery
        while delivery.backlog.nbytes > self._feed.max_bytes and self.is_healthy():
            if delivery.is_idle():
                return
            time.sleep(0.002)
