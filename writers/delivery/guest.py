"""`Guest`: following a stored run from outside the process that trains it.

``writers sync`` is a guest, and so is a joiner. A back end has one feeder at a time. A guest takes
it only while the run's own process doesn't have it, and gives it up when that process comes.
"""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from writers.delivery import follower
from writers.delivery.assignment import Assignment
from writers.delivery.notes import Notes
from writers.delivery.outlet import Outlet
from writers.delivery.position import Position
from writers.delivery.worker import Worker
from writers.record import layout
from writers.record.facts import Ending, has_failed, is_running, read_facts, training_facts
from writers.record.lock import FolderInUse, lock_folder, watch_for_a_taker
from writers.record.source import Source

_LINGER_S = 10.0  # after the last news of a run that no process trains
_WRITE_EVERY_S = 3.0


class Host(NamedTuple):
    """The attempt for which a guest works in the helper process, and its back ends' periods."""

    number: int
    started: float
    is_resume: bool
    periods: Collection[int]


class Guest(Worker):
    """
    Args:
        make: gives the back end for a visit, and the config to show in it.
        read: gives the run's attempts as they are now.
        place: the folder to lock, for a run that has no record of ours that can be written to.

    Attributes:
        resends: a back end that can't say what it holds gets the whole run, whatever was noted.
        is_retired: it sends no more.
        is_fed: the run's own process has the back end.
        may_feed: for a run at a URL, whether it is this machine's turn, or None if it may soon be.
            It is told whether somebody is waiting.
    """

    def __init__(
        self,
        run: Path,
        make: Callable[[], tuple[Outlet, Mapping[str, Any]]],
        read: Callable[[], Source],
        place: Path | None = None,
        host: Host | None = None,
    ) -> None:
        self._run, self._make, self._read, self._host = run, make, read, host
        self._own = host.number if host else -1
        outlet, self._config = make()  # now, so that a bad setting raises
        self._outlet: Outlet | None = outlet
        self._notes = Notes(run, outlet.backend, outlet.label, self._is_replaced)
        self._place = place
        self._has_lost_the_lock: Callable[[], bool] = bool
        self._position: Position | None = None
        self._visit, self._identity = ExitStack(), self._record_identity()
        self._last_news = self._last_write = 0.0
        self._state: object = None  # of the run's files, when they were last followed
        self.resends = self.is_fed = self.is_retired = False
        self.on_progress: Callable[[float], object] = bool
        self.may_feed: Callable[[bool], bool | None] = lambda _: True
        self._delivered = 0
        super().__init__(outlet.label)
        self.retry, self.losses = outlet.retry, outlet.losses

    def follow(self) -> None:
        """From now on, look for news every second."""
        self.submit(self.tick)

    def open(self, assignment: Assignment) -> None:
        """As a joiner's. It reads the record's files, and needs nothing of the tail."""
        assignment.record = assignment.run.record
        assignment.tail.close(assignment.cursor)
        self.tick_in(follower.POLL_S)

    def work(self, assignment: Assignment) -> None:
        self.next_write(assignment, assignment.handed)

    def finish(self, assignment: Assignment) -> None:
        if record := assignment.record:
            record.wait_for(lambda: record.stored >= assignment.end)

    def tick(self) -> None:
        self.tick_in(follower.POLL_S)
        record = self.assignment.record if self.assignment else None
        if not self.assignment or (record and record.rule):  # a joiner has added something
            self.retry.run(self._look)

    def make_durable(self) -> None:
        """Until the back end has all that is stored now, or the run's process will see to it."""
        record = self.assignment.record if self.assignment else None
        if self.assignment and not (record and record.rule):
            return
        ends = self.retry.run(self._ends)
        while not self.retry.run(lambda: self._look(is_awaited=True)):
            reached = self._notes.read()[1]  # by another guest
            if ends and all(reached.get(n, (0, -1))[1] >= end for n, end in ends.items()):
                return
            time.sleep(follower.POLL_S / 10)
        if self._position and self._outlet:
            self._outlet.flush()

    def _ends(self) -> dict[int, int]:
        record = self.assignment.record if self.assignment else None
        if record and record.file:
            return {record.file.number: record.stored}
        if self._host or self._notes.owner() or not self._is_taken():
            return {}
        raise FolderInUse(f"another process is feeding {self.label} from {self._run}")

    def _is_taken(self) -> bool:
        with suppress(FolderInUse), ExitStack() as stack:
            if self._position is None:
                self._lock_the_back_end(stack)
            return False
        return True

    def release(self, ending: Ending) -> None:
        self._end_the_visit(ending.status != "finished" if self._host else None)

    def _look(self, is_awaited: bool = False) -> bool:
        """Says whether the back end is level now, or is being kept so by the run's own process."""
        if self._has_lost_the_lock():  # as while it was suspended, so its position is out of date
            self.is_retired, self._state = self.is_retired or self._is_replaced(), None
            self._end_the_visit()
        if self.is_retired:
            return True
        self._check_the_host()
        if self._identity != (identity := self._record_identity()):  # a new run has started there
            if not self._host:
                self._end_the_visit()
            self._identity, self._state = identity, None
        if owner := self._notes.owner(self._own):
            self._end_the_visit()
            self.is_fed = self.is_retired = bool(self._host)
            self.is_fed |= owner == "feeding"
            return self.is_fed
        has_work = self._position or self._files() != self._state
        if has_work and not (is_its_turn := self.may_feed(is_awaited)):
            self._end_the_visit()
            self.is_fed = is_its_turn is not None
            return self.is_fed
        self.is_fed, state, now = False, self._files(), time.monotonic()
        if state != self._state:
            if not (self._position or self._begin_a_visit()):
                return False
            self._follow()
            self._state, self._last_news = state, now
        if position := self._position:
            is_live = (self._host or is_running(training_facts(self._run))) and not is_awaited
            is_due = position.has_met_a_write and now > self._last_write + _WRITE_EVERY_S
            if not is_live or (is_due and not self._host):
                self._last_write = now
                position.write()
            if self._last_news == now:
                position.save()
            if not (is_live or is_awaited) and now > self._last_news + _LINGER_S:
                self._end_the_visit()
        return True

    def _is_replaced(self) -> bool:
        """Whether it has lost the back end to a job that has taken the run from its host."""
        if not (self._host and self._has_lost_the_lock()):
            return False
        return training_facts(self._run).get("started", 0) not in (0, self._host.started)

    def _check_the_host(self) -> None:
        """After a death, a new run may have started in the folder."""
        if (
            self._host
            and read_facts(self._run, self._host.number).get("started") != self._host.started
        ):
            raise OSError(f"the record in {self._run} can't be read, or has been moved aside")

    def _lock_the_back_end(self, stack: ExitStack) -> None:
        if self._place is None:
            self._notes.folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(lock_folder(self._place or self._notes.folder, "guest"))

    def _begin_a_visit(self) -> bool:
        with suppress(FolderInUse), ExitStack() as stack:
            self._lock_the_back_end(stack)
            if self._notes.owner(self._own):
                return False
            if self._outlet is None:
                self._outlet, self._config = self._make()
            outlet = self._outlet
            outlet.retry, outlet.losses = self.retry, self.losses
            outlet.is_replaced = self._is_replaced
            outlet.open(not self._host or self._host.is_resume)
            outlet.write_config(self._config)
            periods = self._host.periods if self._host else None
            self._position = position = Position(outlet, self._notes, self.period, periods)
            position.primes_only = self.assignment is not None
            self._has_lost_the_lock = watch_for_a_taker(self._place or self._notes.folder)
            self._is_new_visit, self._visit = True, stack.pop_all()
        return self._position is not None

    def _follow(self) -> None:
        position = self._position
        assert position
        is_done = False
        while not is_done:
            source = self._read()
            marks = source.marks()
            self._check_the_host()
            if self._is_new_visit and not layout.attempt_numbers(self._run):
                position.take_as_applied(marks)  # another tool's log has no place for notes
            position.meet(source)
            if self._is_new_visit or position.must_go_back(source, marks):
                position.go_back(source, marks)
                if not self.resends:
                    position.go_on_from_the_notes()
            self._is_new_visit = True  # until this has ended without an error
            total = sum(each.size for each in source.attempts) or 1
            is_done = position.follow(source, marks, on_chunk=partial(self._tell_progress, total))
            self._is_new_visit = False
        position.is_level = True

    def _tell_progress(self, total: int) -> None:
        assert self._position
        self.on_progress(sum(place.offset for place in self._position.places.values()) / total)

    @property
    def delivered(self) -> int:
        return self._delivered + (self._outlet.delivered if self._outlet else 0)

    def _end_the_visit(self, failed: bool | None = None) -> None:
        position, outlet = self._position, self._outlet
        if position and outlet:
            self._position, self._outlet, self._delivered = None, None, self.delivered
            self._has_lost_the_lock = bool
            with self._visit:
                outlet.backend.close(has_failed(self._run) if failed is None else failed)

    def _record_identity(self) -> object:
        with suppress(OSError):
            return os.stat(layout.record_folder(self._run)).st_ino
        return None

    def _files(self) -> object:
        folder = layout.record_folder(self._run) if self._identity else self._run
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            files = [e for e in entries if e.name.startswith("attempt") or not self._identity]
            return sorted((e.name, e.stat().st_size, e.stat().st_mtime_ns) for e in files)
        return time.monotonic()
