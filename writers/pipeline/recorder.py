"""The worker that keeps the record."""

import importlib
import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from writers.events.chunk import Chunk
from writers.events.names import Series
from writers.files import PathLike, if_possible, patiently, writable_folder
from writers.notices import Notices, describe, logger
from writers.pipeline.assignment import Assignment
from writers.pipeline.retry import TRIES
from writers.pipeline.worker import Worker
from writers.record import layout
from writers.record.facts import SIGN_OF_LIFE_S, Ending, Facts, read_facts
from writers.record.lock import lock_folder
from writers.sources import Source, record

if TYPE_CHECKING:
    from writers.record.append import AttemptFile

_BATCH_BYTES = 1 << 20  # of chunks in memory
_BEHIND_BYTES = 16 << 20
_WORTH_A_BATCH = 100  # values: a batch costs a kilobyte
_HUNG_AFTER_S = 30


class Recording:
    """One attempt's part of the record."""

    def __init__(self, recorder: "Recorder", file: "AttemptFile") -> None:
        self.recorder, self.file = recorder, file
        self.facts: Facts | None = None
        self._earlier: Source | None = None
        self._lock = threading.Lock()

    def earlier(self) -> Source:
        with self._lock:
            self._earlier = self._earlier or record.read(self.file.run, below=self.file.number)
            return self._earlier

    def is_healthy(self) -> bool:
        worker = self.recorder
        moves = worker.is_idle() or time.monotonic() - worker.progress_time < _HUNG_AFTER_S
        return moves and not worker.is_closing and worker.retry.error is None


class Recorder(Worker):
    """Takes every chunk, whatever the period, and stores those of a few seconds as one batch."""

    writes_in_a_hand_over = 16

    def __init__(self, folder: PathLike) -> None:
        self._append = importlib.import_module("writers.record.append")  # loads pyarrow
        self.folder = writable_folder(folder)
        with ExitStack() as stack:
            stack.enter_context(lock_folder(self.folder, "record"))
            patiently(partial(layout.refuse_newer, self.folder))
            if not self._next_number():
                if_possible(partial(layout.create, self.folder))
            self._folder_lock = stack.pop_all()
        self.recording: Recording | None = None
        self._recordings: dict[Assignment, Recording] = {}
        self._open: Recording | None = None
        self._waiting_bytes = 0
        self._events_wait = self._media_wait = False
        self._next_sign_of_life = 0.0
        self._facts_notices = Notices()
        super().__init__("RecordWriter")

    # On the training thread

    def _next_number(self) -> int:
        return max(patiently(partial(layout.attempt_numbers, self.folder)), default=-1) + 1

    def begin(self, assignment: Assignment) -> None:
        number = self._next_number()
        if (last := self.assignment) and self.recording:
            if last.is_confirmed:
                number = max(number, self.recording.file.number + 1)
            else:  # a warm-up, whose events are not this writer's
                number = self.recording.file.number if last.is_open else number
                self.submit(partial(self._discard, last))
        file = self._append.AttemptFile(self.folder, number, assignment.start_iter)
        self._recordings[assignment] = self.recording = Recording(self, file)
        super().begin(assignment)

    def receive(self, chunk: Chunk) -> None:
        assert self.assignment
        super().receive(chunk)
        self._waiting_bytes += chunk.nbytes
        self._events_wait |= chunk.has_events or bool(self.assignment.run.buffer.across_ranks)
        self._media_wait |= bool(chunk.media)
        limit = self.assignment.run.buffer.max_bytes
        if chunk.reason not in ("size", "time") or self._waiting_bytes > limit / 2:
            self.confirm()
        if self.assignment.is_confirmed and self._waiting_bytes > min(_BATCH_BYTES, limit / 4):
            self.hand_over()

    def hand_over(self, confirms: bool = True) -> None:
        self._waiting_bytes, self._events_wait, self._media_wait = 0, False, False
        super().hand_over(confirms)

    def start_flush(self) -> threading.Event:
        if self.assignment and self.assignment.is_confirmed:
            self.hand_over()
        return super().start_flush()

    def tick(self, is_late: bool) -> None:
        """Store what waits, if it is late or worth a batch. Now and then, give a sign of life."""
        if not (self.assignment and (self.assignment.is_open or is_late)):
            return
        if self._events_wait and (is_late or self._media_wait or self._is_worth_a_batch()):
            self.hand_over(confirms=False)
        if time.monotonic() >= self._next_sign_of_life and self.retry.error is None:
            self.note()

    def _is_worth_a_batch(self) -> bool:
        return self.is_idle() and self.backlog_count() >= _WORTH_A_BATCH

    def note(self, **facts: object) -> None:
        self._next_sign_of_life = time.monotonic() + SIGN_OF_LIFE_S
        self.submit(partial(self._save_facts, None, **facts))

    # On the thread

    def open(self, assignment: Assignment) -> None:
        self._end(Ending())
        self._open = recording = self._recordings.pop(assignment)
        file = recording.file
        self.retry.run(file.create)
        recording.facts = Facts(file.run, file.number, assignment.start_iter, assignment.run.config)
        self._save_facts(parent=read_facts(file.run, 0).get("parent"))
        if assignment.start_iter:
            self._warn_of_a_gap(recording, assignment.start_iter)

    def process(self, assignment: Assignment, chunks: list[Chunk]) -> None:
        assert self._open
        for group in _batches([self._storable(chunk) for chunk in chunks]):
            is_behind = self.backlog.nbytes > _BEHIND_BYTES
            self.retry.run(partial(self._open.file.append, group, is_behind))
            hparams = [event for each in group for event in each.media if event.kind == "hparams"]
            if hparams and self._open.facts:
                for event in hparams:
                    self._open.facts.add_hparams(json.loads(event.data))
                self._save_facts()

    def make_durable(self) -> None:
        if self._open:
            self.retry.run(self._open.file.sync, tries=TRIES)

    def release(self, ending: Ending) -> None:
        with self._folder_lock:
            self._end(ending)

    def _discard(self, warm_up: Assignment) -> None:
        """Remove what the clock has stored of it."""
        if self._recordings.pop(warm_up, None) is None and self._open:
            file, self._open = self._open.file, None
            self.retry.run(file.discard)

    def _storable(self, chunk: Chunk) -> Chunk:
        self.losses.count_unreadable(chunk.scalars())
        return replace(chunk, media=[e for e in chunk.media if self.losses.can_encode(e)])

    def _end(self, ending: Ending) -> None:
        if self._open:
            self._open.file.close()
            self._save_facts(ending)
            self._open = None

    def _save_facts(self, ending: Ending | None = None, /, **changes: object) -> None:
        """No event depends on them, so a failure holds nothing up."""
        if not (self._open and (facts := self._open.facts)):
            return
        size = self._open.file.size
        try:
            facts.end(size, ending) if ending else facts.save(size, **changes)
        except Exception as error:
            self._facts_notices.warn_once(
                "facts", f"The record could not note the attempt's state. {describe(error)}"
            )

    def _warn_of_a_gap(self, recording: Recording, start_iter: int) -> None:
        earlier = recording.earlier()
        last = earlier.last_iteration()
        was_stepped = all(each.start_iter != last for each in earlier.attempts)
        if last is not None and was_stepped and start_iter > last + 1:
            logger.warning(
                f"This resume starts at iteration {start_iter}, but the history in {self.folder} "
                f"ends at {last}. It will have a gap between the two."
            )


def _batches(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """A batch has chunks that follow each other, and one definition for each name."""
    group: list[Chunk] = []
    known: dict[str, Series] = {}
    last: tuple[Series, ...] = ()
    for chunk in chunks:
        series = chunk.scalars().series
        is_redefined = series != last and any(known.get(s.name, s) != s for s in series)
        if group and (is_redefined or chunk.number != group[-1].number + 1):
            yield group
            group, known, last = [], {}, ()
        if series != last:
            known.update((each.name, each) for each in series)
        group.append(chunk)
        last = series
    if group:
        yield group
