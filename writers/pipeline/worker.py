"""`Worker`: a thread, a bounded queue, retries, and the count of what was lost.

Guarantees:

- `process` gets every chunk of the run once, in order, on this thread alone.
- Only `flush` and `wait_until_closed` wait, and they return by their deadlines.
- Every event is processed, or is counted in `losses` and reported at the close.
"""

import itertools
import queue
import threading
import time
from array import array
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.locks import Lock, in_forked_children
from writers.notices import Notices, describe, logger
from writers.pipeline.assignment import Assignment
from writers.pipeline.backlog import Backlog, Recorded
from writers.pipeline.losses import Losses, events
from writers.pipeline.retry import TRIES, Abandoned, Retry
from writers.pipeline.turns import Turns
from writers.record.facts import Ending

_STAND_BACK_S, _SPINNING_AFTER_S = 0.01, 30

_workers: "WeakSet[Worker]" = WeakSet()


class _Writes(NamedTuple):
    """Writes that follow each other in the queue. As one job, each takes 8 bytes while it waits."""

    assignment: Assignment
    bounds: "array[int]"  # in tickets


class Worker:
    """A subclass says what to do with the chunks, in the methods that run on the thread."""

    takes_media = True
    keeps_events = True  # or else it only looks at them
    gates_checkpoints = False  # a storage's flush waits for it even beside a record
    writes_in_a_hand_over = 1  # about how many, which tells how far behind it is

    def __init__(self, label: str) -> None:
        self.label = label
        self.period: int | None = None
        self.open_wait_s = 0.0  # how long a run's start waits for `open`
        self.assignment: Assignment | None = None
        self.retry = Retry(label)
        self.losses = Losses(label)
        self.backlog = Backlog()
        self.is_closing = False
        self.progress_time = time.monotonic()
        self._handed = self._done = 0  # counts of hand-overs
        self._handed_ticket = 0  # the first that has not been handed over
        self._last_iteration = 0
        self._in_flight: list[Chunk | Recorded] = []
        self._losses_at_flush = 0
        self.failure: BaseException | None = None  # of the last flush, or of the close
        self.closed_cleanly: bool | None = None
        self._deadline = float("inf")
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._last_job: _Writes | None = None  # if it still takes more
        self._lock = Lock()
        self._notices = Notices()
        self._has_ended, self._running = False, threading.Lock()
        self._running.acquire()
        self._turns = Turns()
        threading.Thread(target=self._work, name=f"writers-{label}", daemon=True).start()
        _workers.add(self)

    # On the thread

    def open(self, assignment: Assignment) -> None:
        """Before an assignment's first chunk."""

    def process(self, assignment: Assignment, chunks: list[Chunk]) -> None:
        """Take the chunks of one hand-over."""
        raise NotImplementedError

    def make_durable(self) -> None:
        """For a flush, and before the close."""

    def release(self, ending: Ending) -> None:
        """The last call. It is made even if the work before it was abandoned."""

    def remedy(self) -> str:
        """What the user can do about the events that were still waiting at the close."""
        return ""

    # On the training thread

    def begin(self, assignment: Assignment) -> None:
        """Join a run. What an unconfirmed assignment has left in the backlog goes."""
        with self._lock:
            self.backlog.take(range(self._handed_ticket, self.backlog.next_ticket))
            self.assignment, self._handed_ticket = assignment, self.backlog.next_ticket

    def confirm(self) -> None:
        """The run is this worker's for good."""
        with self._lock:
            if self.assignment:
                self.assignment.is_confirmed = True
                self._open_once(self.assignment)

    def _open_once(self, assignment: Assignment) -> None:
        if not assignment.is_open:
            assignment.is_open = True
            self._put(partial(self.open, assignment))

    def receive(self, chunk: Chunk) -> None:
        assert self.assignment
        run = self.assignment.run
        with self._lock:
            self.backlog.add(chunk if self.takes_media else chunk.without_media())
            self._last_iteration = chunk.iteration
            if self.backlog.nbytes > run.buffer.max_bytes / 2:
                self._make_room(self.assignment, run.buffer.max_bytes)

    def _make_room(self, assignment: Assignment, limit: int) -> None:
        if record := assignment.run.record:
            self.backlog.let_go_of_recorded(limit, record.file)
        if record and record.is_healthy():
            return  # the rest is in the record's own backlog, which training waits for
        if assignment.is_confirmed and self.is_idle():
            self.hand_over()  # an early write is better than a loss
        self.backlog.drop_oldest(limit, self.losses)

    def hand_over(self, confirms: bool = True) -> None:
        """Queue the chunks received since the last hand-over, as one write."""
        with self._lock:
            if self.is_closing or not self.assignment:
                return
            self.assignment.is_confirmed |= confirms
            self._open_once(self.assignment)
            if tickets := range(self._handed_ticket, self.backlog.next_ticket):
                if self.is_idle():
                    self.progress_time = time.monotonic()
                self._handed, self._handed_ticket = self._handed + 1, tickets.stop
                if self._last_job is None or self._last_job[0] is not self.assignment:
                    job = _Writes(self.assignment, array("q", [tickets.start]))
                    self._put(partial(self._process_each, job))
                    self._last_job = job
                self._last_job.bounds.append(tickets.stop)

    def _put(self, job: Callable[[], object] | None) -> None:
        self._last_job = None
        self._jobs.put(job)

    def give_turns(self) -> None:
        self._turns.give(self._handed, self._done, self.writes_in_a_hand_over)

    def let_it_catch_up(self, limit: int) -> None:
        """Before its backlog would overflow, stand back for as long as its thread is computing."""
        while self.backlog.nbytes > limit * 0.7 and self.assignment:
            if self.is_idle() and self.assignment.is_confirmed:
                self.hand_over()  # an early write
            is_spinning = time.monotonic() - self.progress_time > _SPINNING_AFTER_S
            if is_spinning or self.retry.error:
                return
            done = self._done
            if not (self._turns.stand_back(_STAND_BACK_S) or self._done > done):
                return

    def backlog_count(self) -> int:
        with self._lock:
            return self.backlog.count()

    def is_idle(self) -> bool:
        return self._done == self._handed

    def submit(self, job: Callable[[], object]) -> threading.Event:
        """Run `job` on the thread after all that is queued. The event says that it has run."""
        done = threading.Event()
        with self._lock:
            self._put(job)
            self._put(done.set)
        return done

    def wait_for(self, done: threading.Event, deadline: float) -> bool:
        """Give up early on a back end that keeps failing."""
        while not done.wait(min(0.05, deadline - time.monotonic())):
            if self.retry.stuck or time.monotonic() >= deadline:
                return False
        return True

    def wait_until_open(self) -> None:
        """For at most `open_wait_s`, and no longer than the first failure."""
        done, deadline = self.submit(lambda: None), time.monotonic() + self.open_wait_s
        while not (done.wait(0.01) or self.retry.error or time.monotonic() > deadline):
            pass

    def start_flush(self) -> threading.Event:
        with self._lock:  # or a signal handler's flush could meet this one inside the event's lock
            self.retry.hurry()
        return self.submit(self._make_durable)

    def flush(self, deadline: float, started: threading.Event | None = None) -> bool:
        """Whether all that was handed over is durable, and none was lost since the last flush."""
        if self.is_closing:
            return bool(self.closed_cleanly)
        if not self.wait_for(started or self.start_flush(), deadline):
            return False
        lost_before, self._losses_at_flush = self._losses_at_flush, self.losses.total
        return self.failure is None and lost_before == self._losses_at_flush

    def begin_close(self, ending: Ending, deadline: float) -> None:
        self._deadline = min(self._deadline, deadline)
        with self._lock:
            if not self.is_closing:
                self.hand_over()
                self.is_closing = self.retry.closing = True
                self.retry.hurry()
                for job in (self._make_durable, partial(self._release, ending), None):
                    self._put(job)

    def wait_until_ended(self, deadline: float) -> None:
        """Not by `join`, which takes a thread for ended if Ctrl-C interrupts it."""
        while (
            not self._has_ended and (left := min(deadline, self._deadline) - time.monotonic()) > 0
        ):
            self._running.acquire(timeout=min(left, 0.05))

    def wait_until_closed(self) -> bool:
        """Report every loss, and say whether there was none. Past the deadline, nothing is sent."""
        if self.closed_cleanly is None:
            self.wait_until_ended(self._deadline)
            timed_out, gave_up = not self._has_ended, self.retry.abandoned
            self.retry.abandoned = True
            error = self.retry.error
            cause = describe(error) if error else "it timed out" if timed_out else None
            missing = self._missing(cause if timed_out or gave_up else None)
            self.closed_cleanly = not missing
            if missing:
                remedy = self.remedy() if timed_out or gave_up or self.failure else ""
                logger.warning(
                    f"{self.label} did not deliver {'; '.join(missing)}. {remedy}".strip()
                )
        return self.closed_cleanly

    def forget(self) -> None:
        """In a forked child, which has no thread, and must write nothing."""
        self.is_closing = self.closed_cleanly = self._has_ended = True

    def _missing(self, why_unfinished: str | None) -> list[str]:
        if not self.keeps_events:
            return []
        missing = self.losses.describe()
        if why_unfinished:
            count = self.backlog_count() + _count(self._in_flight)
            what = f"its last {events(count)}, up to iteration {self._last_iteration}"
            missing.append(f"{what if count else 'all that it had started on'} ({why_unfinished})")
        if self.failure:
            missing.append(f"its last events, as far as it can tell ({describe(self.failure)})")
        return missing

    # The thread's loop

    def _work(self) -> None:
        self._turns.note_the_thread()
        while (job := self._jobs.get()) is not None:
            try:
                job()
            except Abandoned:
                pass
            except BaseException as error:
                self._notices.warn_once(type(error), f"{self.label}: {describe(error)}")
            del job  # or the last chunks would stay in memory while the thread waits
        self._has_ended = True
        self._running.release()

    def _process_each(self, job: _Writes) -> None:
        for place in itertools.count(1):
            with self._lock:
                if place == len(job.bounds):
                    self._last_job = None if self._last_job is job else self._last_job
                    return
            self._process(job.assignment, range(job.bounds[place - 1], job.bounds[place]))

    def _process(self, assignment: Assignment, tickets: range) -> None:
        with self._lock:
            if self.retry.abandoned:
                return
            self._in_flight = taken = self.backlog.take(tickets)
        try:
            self.process(assignment, [chunk for each in taken if (chunk := self._in_memory(each))])
        except Abandoned:
            raise
        except BaseException as error:
            which = f"the write at iteration {taken[-1].iteration}" if taken else "a write"
            self.losses.add(_count(taken), describe(error), which)
        self._in_flight = []
        self._done, self.progress_time = self._done + 1, time.monotonic()

    def _in_memory(self, held: Chunk | Recorded) -> Chunk | None:
        if isinstance(held, Chunk):
            return held
        which = f"the events up to iteration {held.iteration}"
        try:
            chunk = self.retry.run(partial(held.file.read_back, held.number), tries=TRIES)
        except Exception as error:
            self.losses.add(held.events, describe(error), which)
            return None
        self.losses.add(max(held.media - len(chunk.media), 0), "the record lacks them", which)
        return chunk if self.takes_media else chunk.without_media()

    def _make_durable(self) -> None:
        try:
            self.make_durable()
        except Abandoned:
            raise
        except BaseException as error:
            self.failure = error.with_traceback(None)
        else:
            self.failure = None

    def _release(self, ending: Ending) -> None:
        try:
            self.release(ending)
        except BaseException as error:
            self.failure = error


class Watcher(Worker):
    """Looks at every scalar as soon as it has been cut, and keeps none."""

    takes_media = keeps_events = False

    def wants(self, buffer: Buffer) -> bool:
        """Whether there is any need to look."""
        return True

    def receive(self, chunk: Chunk) -> None:
        if self.assignment and self.wants(self.assignment.run.buffer):
            super().receive(chunk)
            if self.assignment.is_confirmed:
                self.hand_over()


def _count(taken: list[Chunk | Recorded]) -> int:
    return sum(each.count() if isinstance(each, Chunk) else each.events for each in taken)


def _forget_in_child() -> None:
    for worker in _workers:
        worker.forget()


in_forked_children(_forget_in_child)
