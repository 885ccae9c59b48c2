"""The worker that keeps the record. Every 50 ms it takes what has been put, whatever the period."""

import importlib
import json
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from writers.delivery.assignment import Assignment, Owner
from writers.delivery.attendant import Attendant
from writers.delivery.recording import HUNG_AFTER_S, Recording
from writers.delivery.retry import TRIES
from writers.delivery.worker import Worker
from writers.events.chunk import Chunk
from writers.events.media.base import Content
from writers.files import PathLike, if_possible, patiently, writable_folder
from writers.notices import Notices, describe
from writers.record import launched, layout
from writers.record.attempt import RecordedAttempt
from writers.record.facts import SIGN_OF_LIFE_S, Ending, Facts, claim, has_ended, read_facts
from writers.record.lock import lock_folder
from writers.record.marks import HELPERS

TICK_S = 0.05  # with the waits for the interpreter lock, a kill then loses 0.1 s or so
_BATCH_VALUES, _BATCH_S = 4096, 10.0  # a batch costs a kilobyte. Till then, the journal will do
_WAKING_BYTES = 1 << 20  # of chunks in memory


class Recorder(Worker):
    """One that `joins` a run takes no lock, and needs nothing of the process that has it."""

    def __init__(self, folder: PathLike, joins: bool = False) -> None:
        self._append: Any = None if joins else importlib.import_module("writers.record.append")
        launched.make_way()
        self.folder = writable_folder(folder)
        with ExitStack() as stack:
            if not joins:
                stack.enter_context(lock_folder(self.folder, "record"))
            patiently(partial(layout.refuse_newer, self.folder))
            if not (joins or patiently(partial(layout.attempt_numbers, self.folder))):
                if_possible(partial(layout.create, self.folder))
            self._folder_lock = stack.pop_all()
        self._open: Assignment | None = None
        self._facts: Facts | None = None
        self._attendant: Attendant | None = None
        self._pending: list[Chunk] = []  # taken from the tail, and not yet in a batch
        self._pending_weight = 0
        self._noted = 0  # the chunks before this one are in a batch or in the journal
        self._received_bytes, self._batch_due, self._next_sign_of_life = 0, 0.0, 0.0
        self._only_scores: bool | None = None
        self._is_by_steps = self._looks_new = False
        self._facts_notices = Notices()
        self._encoder = _Encoder(self.wake)
        super().__init__("RecordWriter")

    # On the training thread

    def begin(self, run: Owner, start_iter: int | None) -> Assignment:
        assignment = super().begin(run, start_iter)
        assignment.record = Recording(
            self.folder, start_iter, run.join, assignment.first, self.retry
        )
        self.submit(partial(self.tick_in, TICK_S))
        return assignment

    def receive(self, chunk: Chunk) -> None:
        assert self.assignment
        self._received_bytes += chunk.nbytes
        if not self.assignment.is_confirmed and chunk.reason not in ("size", "time"):
            self.confirm()
        if self._received_bytes > min(_WAKING_BYTES, self.assignment.tail.max_bytes / 4):
            self._received_bytes = 0
            self.wake()

    def hand_over(self) -> None:
        """A write means nothing to it, unless somebody flushes."""
        if assignment := self.assignment:
            assignment.handed = assignment.end
            if not assignment.is_confirmed:
                self.confirm()

    def note(self, **facts: object) -> None:
        self.submit(partial(self._save_facts, **facts))

    # On the thread

    def tick(self) -> None:
        if (assignment := self.assignment) is None or assignment.stop is not None:
            return
        self.tick_in(TICK_S)
        assignment.run.tick()
        if not assignment.is_open and assignment.end > assignment.first:
            with self._lock:  # it may be a warm-up, and then this is discarded
                self._open_once(assignment)
        if assignment is self._open:
            self.work(assignment)
            if time.monotonic() >= self._next_sign_of_life and not self.retry.abandoned:
                self._save_facts()

    def open(self, assignment: Assignment) -> None:
        self._end(Ending())  # that of a storage before, or of a loop that is being run again
        self._open, self._noted = assignment, assignment.first
        self._keep([])
        self._only_scores, recording = None, self._recording
        recording.file = self._new_file(recording.start_iter)
        recording.busy_since = None
        recording.announce()

    def _new_file(self, start_iter: int | None) -> Any:
        assert self._open
        self._append = self._append or importlib.import_module("writers.record.append")
        run, self._recording.file, self._is_by_steps = self._open.run, None, False
        self._looks_new = False
        self._facts = facts = Facts(self.folder, start_iter, run.join, run.config)
        self._recording.started = facts.started
        file = self._append.AttemptFile(self.folder, self._write(facts.claim), start_iter, run.join)
        self._write(file.create)
        parent = self._write(partial(read_facts, self.folder, 0)).get("parent")
        self._save_facts(parent=parent, **run.labels)
        self._note_the_clock()
        if run.join not in HELPERS:
            launched.announce(self.folder, file.number, facts.started)
        if not run.join:
            self._attendant = Attendant(run, self.folder, file.number, self.note)
        return file

    def _end_the_attendant(self) -> None:
        attendant, self._attendant = self._attendant, None
        if attendant:
            attendant.end()

    @property
    def _recording(self) -> Recording:
        assert self._open and self._open.record
        return self._open.record

    def work(self, assignment: Assignment, is_awaited: bool = False) -> None:
        if assignment is not self._open or (
            assignment.stop is not None and not assignment.is_confirmed
        ):
            return
        recording, cursor = self._recording, assignment.cursor
        is_left_behind = recording.join in HELPERS and recording.file and recording.file.has_moved()
        if cursor.read >= (end := assignment.end) and not (self._pending or is_left_behind):
            return
        recording.busy_since = time.monotonic()
        try:
            if recording.join and recording.file and recording.file.has_moved():
                self._join_the_new_run()
            self._note_the_clock()
            self._take(assignment, end)
            is_new_run = bool(recording.rule and recording.rule.is_new_run)
            self._store(assignment, end, is_awaited or is_new_run)
            if is_new_run:
                end = self._wait_for_the_followers(assignment, end)
                self._become_a_new_run(assignment)
            self._note_the_role()
            waiting = next((each.number for each in self._pending if each.media), end)
            recording.announce(waiting)  # followers take whole chunks
        finally:
            recording.busy_since = None

    def _take(self, assignment: Assignment, end: int) -> None:
        if not self._pending:
            self._batch_due = time.monotonic() + _BATCH_S
        for chunk in self.chunks(assignment, assignment.cursor.read, end):
            self._encoder.add([event.content for event in chunk.media])
            try:
                self.losses.count_unreadable(chunk.scalars())
            except Exception as error:
                self.losses.add(chunk.count(), describe(error), f"iteration {chunk.iteration}")
            else:
                self._pending.append(self._recording.with_marks(chunk))
                self._pending_weight += _weight(chunk)
                if self._attendant and chunk.scalars().size:
                    self._attendant.hear_of_a_put()

    def _keep(self, pending: list[Chunk]) -> None:
        self._pending, self._pending_weight = pending, sum(map(_weight, pending))
        self._batch_due = time.monotonic() + _BATCH_S

    def _store(self, assignment: Assignment, end: int, is_awaited: bool) -> None:
        """A batch if one is due, and the journal for the rest. Slow media hold up no scalar."""
        file, pending, tail = self._recording.file, self._pending, assignment.tail
        assert file
        is_due = (
            is_awaited or time.monotonic() > self._batch_due or tail.nbytes > tail.max_bytes / 4
        )
        if is_due or self._pending_weight >= _BATCH_VALUES:
            if not is_awaited and self._pending_weight < 2 * _BATCH_VALUES:
                self._journal(end)  # first, since a batch takes longer
            ready = pending  # a mark must not be stored before the event that brings it
            if not (is_awaited or any(each.marks and each.media for each in pending)):
                ready = list(takewhile(_is_encoded, pending))
            for group in self._append.groups(ready):
                self._file(assignment, [self._storable(each) for each in group])
            if self._recording.join in HELPERS and any(e.media for e in ready) and file.has_moved():
                return  # meanwhile, so their media went to another folder than the batch did
            if ready:
                self._keep(pending := pending[len(ready) :])
                noted = [each for each in pending if each.number < self._noted]
                self._write(partial(file.tidy_journal, noted))
        self._journal(end)
        if not pending:
            tail.move(assignment.cursor, end)

    def _journal(self, end: int) -> None:
        file = self._recording.file
        assert file
        for group in self._append.groups([e for e in self._pending if e.number >= self._noted]):
            self._write(partial(file.note, group))
        self._noted = end

    def _file(self, assignment: Assignment, chunks: list[Chunk]) -> None:
        recording, tail, cursor = self._recording, assignment.tail, assignment.cursor
        assert recording.file and self._facts
        self._write(partial(recording.file.append, chunks))
        recording.busy_since = time.monotonic()
        if (main := assignment.run.record) and main.retry is self.retry:  # of several recorders
            goes_on = tail.filed and tail.filed.stop >= assignment.first
            tail.filed = range(
                tail.filed.start if goes_on else assignment.first, chunks[-1].number + 1
            )
        tail.move(cursor, chunks[-1].number + 1)
        hparams = [event for each in chunks for event in each.media if event.kind == "hparams"]
        for event in hparams:
            self._facts.add_hparams(json.loads(event.data))
        if hparams:
            self._save_facts()

    def _storable(self, chunk: Chunk) -> Chunk:
        media = [event for event in chunk.media if self.losses.can_encode(event)]
        return chunk if len(media) == len(chunk.media) else replace(chunk, media=media)

    def _write(self, action: Callable[[], Any], tries: int | None = None) -> Any:
        assert self._open
        recording = self._recording
        recording.writing_since = time.monotonic()
        try:
            return self.retry.run(action, tries=tries, unless=self._open.run.is_replaced)
        finally:
            recording.writing_since = None

    def _note_the_clock(self) -> None:
        """A later resume must know that these events have no iterations."""
        if self._open and self._open.run.buffer.clock.follows_steps and not self._is_by_steps:
            self._is_by_steps = True
            self._save_facts(by_steps=True)

    def _note_the_role(self) -> None:
        """An attempt that only scores the run leaves its status and config alone."""
        rule = self._recording.rule
        if rule and rule.looks_new != self._looks_new:
            self._looks_new = rule.looks_new
            self._save_facts(looks_new=rule.looks_new)
        if rule and rule.only_scores != self._only_scores and self._open:
            if rule.only_scores or self._only_scores:
                self._save_facts(only_scores=rule.only_scores)
            if rule.only_scores or not rule.is_deciding:
                self._only_scores = rule.only_scores
            if self._only_scores is False:
                self._open.run.keep_config()

    def _wait_for_the_followers(self, assignment: Assignment, end: int) -> int:
        """Until they have let go of the last run's files. Returns how far it has stored by then."""
        recording, now = self._recording, time.monotonic()
        self._note_the_role()
        recording.is_moving, deadline, next_tick = True, now + HUNG_AFTER_S, now + TICK_S
        recording.announce()
        assignment.run.follow()
        while not all(list(recording.followers.values())) and time.monotonic() < deadline:
            time.sleep(0.005)
            if time.monotonic() > next_tick:
                next_tick = time.monotonic() + TICK_S
                assignment.run.tick()
                self._take(assignment, end := assignment.end)
                self._store(assignment, end, False)
        self._store(assignment, end, True)
        return end

    def _become_a_new_run(self, assignment: Assignment) -> None:
        """Move the last run aside, whole, and start a new record with this attempt's events."""
        recording = self._recording
        old = recording.file
        assert old
        old.let_go()
        self._end_the_attendant()
        previous = self.retry.run(assignment.run.move_aside, unless=assignment.run.is_replaced)
        file = self._new_file(0)
        stored = self.retry.run(lambda: list(RecordedAttempt(previous, old.number).chunks()))
        recording.become_a_new_run(file)
        for chunk, _ in stored:
            for piece in self._append.groups([self._storable(each) for each in chunk.pieces()]):
                self._file(assignment, piece)
        self._write(file.sync)
        self.retry.run(partial(layout.remove_attempt, previous, old.number))
        for number in layout.attempt_numbers(previous):  # a worker that lives brings its own
            facts = read_facts(previous, number)
            if number > old.number and facts.get("join") in HELPERS and has_ended(facts):
                self._take_along(previous, number)
        recording.is_moving = False

    def _join_the_new_run(self) -> None:
        """The run that this process had joined has been moved aside. A worker is no part of it."""
        recording = self._recording
        old = recording.file
        assert old and self._facts
        previous = old.moved_to()
        if previous is None and layout.moving_folder(self.folder).exists():
            return  # the move has yet to end
        old.let_go()
        if previous and recording.join not in HELPERS:
            self._facts.end_in(previous, old.size)
        self._keep([each for each in self._pending if each.media])
        recording.become_a_new_run(self._new_file(None))
        if previous and recording.join in HELPERS:
            self._take_along(previous, old.number, self._pending)

    def _take_along(self, previous: Path, number: int, kept: Sequence[Chunk] = ()) -> None:
        """Move a worker's attempt to the new run, less the chunks that are `kept` in memory."""
        facts = read_facts(previous, number) | {"status": "finished"}
        stored = self.retry.run(lambda: list(RecordedAttempt(previous, number).chunks()))
        numbers = {each.number for each in kept}
        pieces = [each for chunk, _ in stored for each in chunk.pieces()]
        pieces = [self._storable(each) for each in pieces if each.number not in numbers]
        own = self._write(partial(claim, self.folder, facts | {"size": 0}))
        with closing(self._append.AttemptFile(self.folder, own, None, facts["join"])) as file:
            self._write(file.create)
            for group in self._append.groups(pieces):
                self._write(partial(file.append, group))
            self._write(file.sync)
        self.retry.run(partial(layout.remove_attempt, previous, number))

    def finish(self, assignment: Assignment) -> None:
        if assignment.is_confirmed:
            self.work(assignment, is_awaited=True)
        elif assignment is self._open:  # a warm-up, whose events are not this writer's
            recording, self._open = self._recording, None
            recording.has_ended = True
            self._end_the_attendant()
            self.retry.run(recording.file.discard if recording.file else bool)

    def make_durable(self) -> None:
        if self._open:
            self.work(self._open, is_awaited=True)
            if self._pending:  # the run has just moved
                self.work(self._open, is_awaited=True)
            if (file := self._recording.file) is None:
                raise layout.RecordError("its file could not be made")
            self._write(file.sync, TRIES)

    def release(self, ending: Ending) -> None:
        with self._folder_lock:
            self._encoder.close()
            self._end(ending)

    def _end(self, ending: Ending) -> None:
        if not self._open:
            return
        recording, run = self._recording, self._open.run
        self._end_the_attendant()
        if file := recording.file:
            is_ours = not (run.is_replaced() or (recording.join and file.has_moved()))
            file.close() if is_ours else file.let_go()
            if is_ours:
                self._save_facts(ending)
                if not (recording.rule and recording.rule.only_scores):
                    run.keep_config()
        self._open, recording.has_ended = None, True
        recording.announce()

    def _save_facts(self, ending: Ending | None = None, /, **changes: object) -> None:
        """No event depends on them, so a failure holds nothing up."""
        self._next_sign_of_life = time.monotonic() + SIGN_OF_LIFE_S
        if not (self._open and self._facts) or self._open.run.is_replaced():
            return
        file = self._recording.file
        if file and self._recording.join and file.has_moved():
            return
        size = file.size if file else 0
        try:
            if ending:
                self._facts.end(size, ending, self.missing(self.retry.abandoned))
            else:
                self._facts.save(size, **changes)
        except Exception as error:
            self._facts_notices.warn_once(
                "facts", f"The record could not note the attempt's state. {describe(error)}"
            )


def _weight(chunk: Chunk) -> int:
    """Towards a batch. The journal takes no media, so any makes one due."""
    return _BATCH_VALUES if chunk.media else chunk.scalars().size


def _is_encoded(chunk: Chunk) -> bool:
    return all(event.content.is_encoded for event in chunk.media)


class _Encoder:
    """Encodes media on a thread of its own, which starts with the first."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._jobs: queue.SimpleQueue[list[Content] | None] | None = None

    def add(self, contents: list[Content]) -> None:
        if contents and self._jobs is None:
            self._jobs = queue.SimpleQueue()
            with suppress(RuntimeError):  # no thread can start at interpreter exit
                threading.Thread(target=self._work, name="writers-media", daemon=True).start()
        if contents and self._jobs:
            self._jobs.put(contents)

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)

    def _work(self) -> None:
        while self._jobs and (contents := self._jobs.get()):
            while contents:
                contents.pop(0).encoded()
            self._on_done()
