"""`Follower`: the worker that keeps one back end level with the attempt under way."""

import shlex
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import cast

from writers.delivery.assignment import Assignment, Owner
from writers.delivery.backend import Wrapper, can_be_refilled
from writers.delivery.notes import Notes
from writers.delivery.outlet import Outlet
from writers.delivery.position import Marks, Position
from writers.delivery.recording import Recording
from writers.delivery.retry import TRIES
from writers.delivery.worker import Worker
from writers.events.chunk import Chunk, Cut
from writers.notices import describe, logger
from writers.record import layout
from writers.record.attempt import RecordedAttempt
from writers.record.facts import Ending, has_failed
from writers.record.lock import FolderInUse, is_signed, lock_folder
from writers.record.marks import Mark
from writers.record.resume import FromPoint, Rule, Unrecorded
from writers.record.source import Place, Source

POLL_S = 1.0  # for what joiners have added
_UNRECORDED = -1  # the number of an attempt that has no file


class Follower(Worker):
    """It takes a chunk only once the record has it, unless the record's disk is failing."""

    def __init__(self, outlet: Outlet) -> None:
        self.outlet, self.takes_media = outlet, outlet.backend.takes_media
        self._course: _Course | None = None
        self.is_open = False
        super().__init__(outlet.label)
        self.retry, self.losses = outlet.retry, outlet.losses
        self.open_wait_s = outlet.backend.open_wait_s
        is_a_copy = isinstance(outlet.backend, Wrapper) and outlet.backend.outlives_the_record
        self.gates_checkpoints = is_a_copy or not can_be_refilled(outlet.backend)

    def begin(self, run: Owner, start_iter: int | None) -> Assignment:
        assignment = super().begin(run, start_iter)
        self._take_the_record(assignment)
        return assignment

    def _take_the_record(self, assignment: Assignment) -> None:
        """A writer that is made by hand may be older than the record's."""
        if assignment.record is None and (record := assignment.run.record):
            assignment.record, record.followers[self] = record, False

    def open(self, assignment: Assignment) -> None:
        self.begin_a_course(assignment)

    def begin_a_course(self, assignment: Assignment, is_taken_over: bool = False) -> None:
        """If it `is_taken_over`, another process has delivered a part of the attempt."""
        self.outlet.is_replaced = assignment.run.is_replaced
        self._course = _Course(self, assignment, is_taken_over)
        if assignment.start_iter is not None or self.open_wait_s or not assignment.record:
            self._course.open_the_back_end()  # or else it may yet turn out to be a new run
        self.tick_in(POLL_S)

    def work(self, assignment: Assignment, is_awaited: bool = False) -> None:
        if (course := self._course) and course.assignment is assignment:
            if not course.has_begun and assignment.stop is None:
                self._take_the_record(assignment)
            course.go_on(is_awaited)

    def tick(self) -> None:
        if (course := self._course) and course.assignment.record and not course.has_ended:
            self.tick_in(POLL_S)
            if course.may_have_news():
                course.go_on(polls=True)

    def finish(self, assignment: Assignment) -> None:
        if (course := self._course) and course.assignment is assignment:
            if not course.has_begun:
                self._take_the_record(assignment)
            course.finish()

    def make_durable(self) -> None:
        if (course := self._course) and not course.has_ended:
            self.work(course.assignment, is_awaited=True)
        if course is None or self.is_open:
            self.outlet.flush()

    def release(self, ending: Ending) -> None:
        try:
            self.outlet.backend.close(self.has_failed(ending))
        finally:
            if self._course:
                self._course.let_go()

    def has_failed(self, ending: Ending) -> bool:
        """An attempt that only scores the run leaves that as it was."""
        record = self.assignment.record if self.assignment else None
        scored = record if record and record.rule and record.rule.only_scores else None
        return has_failed(scored.run) if scored else ending.status != "finished"

    def remedy(self) -> str:
        if not (self.outlet.sync_name and self.assignment and (record := self.assignment.record)):
            return ""
        folder = shlex.quote(str(record.run))
        return (
            f"To deliver what the record holds: writers sync {folder} --to {self.outlet.sync_name}"
        )


class _Course:
    """One follower's way through one attempt: the record's other attempts, and then its chunks."""

    def __init__(self, follower: Follower, assignment: Assignment, is_taken_over: bool) -> None:
        self._is_taken_over = is_taken_over
        self.assignment, self._follower, self._outlet = assignment, follower, follower.outlet
        self.has_begun = self.has_ended = self._has_opened = False
        self._start_iter = assignment.start_iter
        self._position: Position | None = None
        self._notes: Notes | None = None
        self._rule: Rule | None = None  # its own, where there is no record
        self._next = self._offered = self._looked_at = assignment.first  # chunks
        self._has_events = False
        self._others = Source()
        self._known_marks = 0
        self._read_out: set[int] = set()  # the joiners that have no more to give

    def open_the_back_end(self) -> None:
        if not self._has_opened:
            if record := self.assignment.record:
                self._claim(record)
            self._outlet.open(self._start_iter != 0 or self._is_taken_over)
            self._has_opened = self._follower.is_open = True
            if self._start_iter is not None or not record:
                self._outlet.write_config(self.assignment.run.shown_config)

    def _claim(self, record: Recording) -> None:
        """From now on no other process feeds this back end. One that does is waited for."""
        record.wait_for(lambda: record.file is not None)
        if record.join or self._notes:
            return
        outlet = self._outlet
        self._notes = notes = Notes(record.run, outlet.backend, outlet.label, outlet.is_replaced)
        notes.note_the_owner(record.number)

        def wait_for_a_guest() -> None:
            while is_signed(notes.folder):  # so one that wakes finds its lock gone
                try:
                    with lock_folder(notes.folder, "guest"):
                        return
                except FolderInUse:
                    time.sleep(POLL_S / 5)

        self._outlet.call(wait_for_a_guest)

    def may_have_news(self) -> bool:
        """A joiner's first act is to claim the next number, so one look at the disk will do."""
        record, known = self.assignment.record, self._read_out | {self._number}
        if not (record and self._position) or record.is_moving:
            return True
        is_live = any(each.join and each.number not in known for each in self._others.attempts)
        is_behind = self._known_marks != len(record.marks)
        first = next(n for n in count(self._number + 1) if n not in known)
        return is_live or is_behind or layout.facts_file(record.run, first).exists()

    def go_on(self, is_awaited: bool = False, polls: bool = False) -> None:
        assignment, record = self.assignment, self.assignment.record
        stop = assignment.handed
        if record:
            self._wait_for(record, stop)
        self._look_at(stop)
        if self._position is None:
            is_deciding = record.is_deciding if record else not self._has_events
            if self._start_iter != 0 and is_deciding and not self._must_begin(is_awaited):
                return
            self._begin()
            if is_awaited:
                self._catch_up(True)
        elif polls or is_awaited or self._known_marks != len(self._own_marks()):
            self._catch_up(polls or is_awaited)
        self._deliver(stop)

    def _must_begin(self, is_awaited: bool) -> bool:
        """What a resume hides depends on what it puts, so a back end waits to see that."""
        if self.assignment.stop is not None:
            return True
        return self._has_events and (is_awaited or self._follower.gates_checkpoints)

    def _wait_for(self, record: Recording, stop: int) -> None:
        record.wait_for(lambda: record.stored >= stop or record.is_moving)
        if record.is_moving or (record.start_iter == 0 and self._start_iter is None):
            self._start_anew(record)
            record.wait_for(lambda: record.stored >= stop)

    def _start_anew(self, record: Recording) -> None:
        """The attempt has turned out to be a new run, and the last one's files are to move."""
        if record.join:
            return
        if self._follower.is_open:
            try:
                failed = has_failed(record.run, record.number)
                self._outlet.call(partial(self._outlet.backend.end_run, failed), tries=TRIES)
            except Exception as error:
                logger.warning(
                    f"{self._outlet.label} could not end the last run. {describe(error)}"
                )
        self._has_opened = self._follower.is_open = False
        record.followers[self._follower] = True
        record.wait_for(lambda: not record.is_moving)
        self._start_iter, self._position, self._notes = 0, None, None
        self._known_marks, self._others, self._read_out = 0, Source(), set()
        if can_be_refilled(self._outlet.backend):
            self.assignment.forgotten = max(self.assignment.forgotten, self._next)
            self._next = self._offered = self.assignment.first

    def _look_at(self, stop: int) -> None:
        """Have the marks of the chunks up to `stop` decided."""
        assignment, record = self.assignment, self.assignment.record
        if self._start_iter == 0 or (record and record.stored >= stop):
            self._has_events = self._start_iter == 0 or bool(record and record.rule)
        else:
            first = max(self._looked_at, record.stored if record else 0, assignment.tail.first)
            for chunk in filter(None, map(assignment.tail.get, range(first, stop))):
                self._has_events |= chunk.brings_events()
                if record:
                    record.with_marks(chunk)
                else:
                    point = self._start_iter
                    self._rule = self._rule or (Unrecorded() if point is None else FromPoint(point))
                    self._rule.take(chunk)
                    self.has_begun = True
        self._looked_at = max(self._looked_at, stop)

    def _own_marks(self) -> list[Mark]:
        record = self.assignment.record
        return record.marks if record else self._rule.marks if self._rule else []

    def _read(self, again: bool) -> tuple[Source, Marks]:
        """The other attempts, and the marks of all."""
        record, own = self.assignment.record, list(self._own_marks())
        self._known_marks = len(own)
        if record is None or record.join:
            return Source(), {} if record else {_UNRECORDED: own}
        if again:
            number, is_resume = self._number, self._start_iter != 0
            # A later attempt of this process, whose loop is run again, has a course of its own.
            found = record.others().attempts
            kept = [e for e in found if e.join or (is_resume and not e.number > number >= 0)]
            self._others = Source(kept)
        return Source(self._others.attempts, own), self._others.marks() | {self._number: own}

    @property
    def _number(self) -> int:
        number = self.assignment.record.number if self.assignment.record else None
        return _UNRECORDED if number is None else number

    def _begin(self) -> None:
        self.has_begun, record = True, self.assignment.record
        self.open_the_back_end()
        if record and self._start_iter is None and not (record.rule and record.rule.only_scores):
            self._outlet.write_config(self.assignment.run.shown_config)
        self._position = Position(self._outlet, self._notes, self._follower.period)
        self._position.primes_only = True
        was_visited = self._is_taken_over or self._position.has_met(self._number)  # by a guest
        if record and was_visited:
            self._offered = max(self._offered, record.stored)
        if (self._start_iter != 0 or was_visited) and not (record and record.join):
            self._catch_up(True, goes_back=True)

    def _catch_up(self, reads: bool, goes_back: bool = False) -> None:
        """If the record can't be read, the new events must go out all the same."""

        def catch_up() -> None:
            nonlocal reads, goes_back
            while not self._follow_the_others(reads, goes_back):
                reads, goes_back = True, False

        def from_a_bookmark() -> None:
            nonlocal goes_back
            try:
                catch_up()
            except Exception:
                goes_back |= can_be_refilled(self._outlet.backend)
                raise

        try:
            self._outlet.call(from_a_bookmark, tries=TRIES)
        except Exception as error:
            self._outlet.losses.add_uncounted(describe(error), "what it lacks of the other events")

    def _follow_the_others(self, reads: bool, goes_back: bool) -> bool:
        """Says whether it got to their end, rather than to a mark that it didn't know of."""
        position, record = self._position, self.assignment.record
        assert position
        source, marks = self._read(reads)
        among = [e for e in source.attempts if reads and e.join and e.number not in self._read_out]
        ended = {each.number for each in among if cast(RecordedAttempt, each).has_ended}
        if goes_back or position.must_go_back(source, marks):
            position.go_back(source, marks)
            joiners = {each.number for each in source.attempts if each.join}
            position.go_on_from_the_notes(lambda n: n in joiners or n == self._number)
            among, goes_back = list(source.attempts), True
            if record and self._notes:
                first = Place(0, min(record.first, self.assignment.first))
                self._next = position.places.get(self._number, first).chunk
        if among and not position.follow(source, marks, among):
            return False
        self._read_out |= ended
        if goes_back and self._start_iter:
            position.write_if_owed(self._start_iter)
        return True

    def _deliver(self, stop: int) -> None:
        """The attempt's own chunks, in the writes that were made."""
        assignment, position = self.assignment, self._position
        assert position
        for chunk in self._chunks(stop):
            number, self._next = chunk.number, chunk.number + 1
            if number < self._offered or number < assignment.forgotten:
                stored = _as_stored(chunk)
                is_last = self._next in (self._offered, assignment.forgotten)
                is_last &= not self._is_taken_over  # in mid-period
                self._or_lose(lambda c=stored: position.take(c, position.writes_in(c)), chunk)  # type: ignore[misc]
            else:
                self._or_lose(lambda c=chunk: position.add(c), chunk)  # type: ignore[misc]
                is_last = self._follower.next_write(assignment, number) == self._next
            if is_last or self._next == stop:
                self._or_lose(position.write, chunk)
                self._done_with(self._next)
        if self._next < stop and not self._follower.retry.abandoned:  # the last ones were dropped
            position.write()
            self._next = stop
            self._done_with(stop)

    def _chunks(self, stop: int) -> Iterator[Chunk]:
        return self._follower.chunks(self.assignment, self._next, stop)

    def _or_lose(self, step: Callable[[], None], chunk: Chunk) -> None:
        try:
            step()
        except Exception as error:
            which = f"the write at iteration {chunk.iteration}"
            self._outlet.losses.add_uncounted(describe(error), which)

    def _done_with(self, number: int) -> None:
        assignment, position, record = self.assignment, self._position, self.assignment.record
        assert position
        if number < self._offered:
            return
        self._offered, position.is_level = number, True
        if position.wants_a_bookmark() and record and record.file and record.stored >= number:
            position.places[self._number] = Place(record.file.offset_of(number), number)
            position.leave_a_bookmark()
        assignment.tail.move(assignment.cursor, number)

    def finish(self) -> None:
        if self._notes:
            self._notes.note_the_owner(self._number, is_closing=True)
        self.go_on(is_awaited=True)
        self.has_ended = True
        if self._position and (record := self.assignment.record):
            record.followers[self._follower] = True
            if record.file:
                place = Place(record.file.offset_of(self._next), self._next)
                self._position.places[self._number] = place
            self._position.save()

    def let_go(self) -> None:
        if self._notes:
            self._notes.note_the_owner(None)


def _as_stored(chunk: Chunk) -> Chunk:
    scalars = chunk.scalars()
    cut = Cut(scalars.size, len(chunk.media), chunk.iteration, chunk.reason)
    return Chunk.stored(scalars, chunk.media, [cut])
