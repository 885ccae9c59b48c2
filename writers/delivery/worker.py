"""`Worker`: a thread, a cursor in a storage's tail, retries, and the count of what was lost.

Guarantees:

- Only `flush` and `wait_until_closed` wait, and they return by their deadlines.
- Every event is processed, or is counted in `losses` and reported at the close.
"""

import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from writers.delivery.assignment import Assignment, Owner
from writers.delivery.losses import Losses, events
from writers.delivery.retry import TRIES, Abandoned, Retry
from writers.events.buffer import Buffer
from writers.events.chunk import Chunk
from writers.locks import Lock, in_forked_children
from writers.notices import Notices, describe, logger
from writers.record.facts import Ending

_MAX_WRITES = 1 << 14  # that wait, and are known one by one

_workers: "WeakSet[Worker]" = WeakSet()


class Worker:
    """A subclass says what to do with the chunks, in the methods that run on the thread."""

    takes_media = True
    keeps_events = True  # or else it only looks at them
    gates_checkpoints = False  # a storage's flush waits for it even beside a record

    def __init__(self, label: str) -> None:
        self.label = label
        self.period: int | None = None
        self.open_wait_s = 0.0  # how long a run's start waits for `open`
        self.assignment: Assignment | None = None
        self.retry, self.losses = Retry(label), Losses(label)
        self.is_closing = False
        self.failure: BaseException | None = None  # of the last flush, or of the close
        self.closed_cleanly: bool | None = None
        self._unfinished: list[Assignment] = []
        self._last_iteration = self._losses_at_flush = 0
        self.deadline = self._next_tick = math.inf
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock, self._notices = Lock(), Notices()
        self._cpu_clock: int | None = None
        self._has_ended, self._running = False, threading.Lock()
        self._running.acquire()
        threading.Thread(target=self._work, name=f"writers-{label}", daemon=True).start()
        _workers.add(self)

    # On the thread

    def open(self, assignment: Assignment) -> None:
        """Before an assignment's first chunk."""

    def work(self, assignment: Assignment) -> None:
        """Go on from the cursor, as far as has been handed over."""
        raise NotImplementedError

    def finish(self, assignment: Assignment) -> None:
        """After the last chunk of an assignment that was opened."""
        self.work(assignment)

    def tick(self) -> None:
        """At the time that `tick_in` has set."""

    def make_durable(self) -> None:
        """For a flush, and before the close."""

    def release(self, ending: Ending) -> None:
        """The last call. It is made even if the work before it was abandoned."""

    def remedy(self) -> str:
        """What the user can do about the events that were still waiting at the close."""
        return ""

    def tick_in(self, seconds: float) -> None:
        self._next_tick = time.monotonic() + seconds

    def chunks(self, assignment: Assignment, first: int, stop: int) -> Iterator[Chunk]:
        """From the tail or else from the record. Those that were dropped are left out."""
        tail, cursor, number = assignment.tail, assignment.cursor, first
        while number < stop and not self.retry.abandoned:
            if chunk := tail.take(cursor, number):
                number += 1
                yield chunk
                continue
            end = min(stop, tail.first)
            for chunk in self._read_back(assignment, number, end):
                if chunk.number >= cursor.read:
                    cursor.owed -= cursor.count(chunk)
                    cursor.read = chunk.number + 1
                yield chunk
            number = end

    def _read_back(self, assignment: Assignment, first: int, stop: int) -> Iterator[Chunk]:
        def on_damage(start: int, end: int) -> None:
            self.losses.add_uncounted("the record is damaged", f"its bytes {start:,} to {end:,}")

        for tries in reversed(range(TRIES)):
            try:
                newest = assignment.run.record
                record = newest if newest and newest.first <= first else assignment.record
                for chunk in record.read_back(first, on_damage) if record else ():
                    if chunk.number >= stop:
                        return
                    first = chunk.number + 1
                    yield chunk
                return
            except Exception as error:
                if not tries:
                    self.losses.add_uncounted(describe(error), "what it had yet to read")
                time.sleep(0.05 * bool(tries))

    # On the training thread

    def begin(self, run: Owner, start_iter: int | None) -> Assignment:
        """Join a run, from its last write on."""
        cursor = run.buffer.tail.open(self.takes_media, self._count_dropped)
        with self._lock:
            self.assignment = Assignment(run, start_iter, cursor)
            self._unfinished.append(self.assignment)
            return self.assignment

    def _count_dropped(self, count: int, cause: str, which: str) -> None:
        if self.keeps_events:
            self.losses.add(count, cause, which)

    def leave(self, last_write: bool) -> None:
        """No later chunk is this worker's. Without a `last_write`, nor is any since the last."""
        with self._lock:
            if (assignment := self.assignment) and assignment.stop is None:
                if last_write:
                    self.hand_over()
                assignment.stop = assignment.handed
                self._last_iteration = assignment.run.buffer.clock.iteration
                self._jobs.put(partial(self._finish, assignment))

    def confirm(self) -> None:
        """The run is this worker's for good."""
        with self._lock:
            if self.assignment:
                self.assignment.is_confirmed = True
                self._open_once(self.assignment)

    def _open_once(self, assignment: Assignment) -> None:
        if not assignment.is_open:
            assignment.is_open = True
            self._jobs.put(partial(self.open, assignment))

    def receive(self, chunk: Chunk) -> None:
        """Hear of a chunk that the tail has taken."""

    def hand_over(self) -> None:
        """Queue the chunks since the last hand-over, as one write."""
        with self._lock:
            if self.is_closing or not (assignment := self.assignment):
                return
            if not assignment.is_confirmed:
                self.confirm()
            if (end := assignment.end) > assignment.handed:
                if len(assignment.writes) == _MAX_WRITES:
                    assignment.forgotten = assignment.writes.popleft()
                assignment.writes.append(end)
                assignment.handed = end
                self.wake()

    def next_write(self, assignment: Assignment, number: int) -> int | None:
        """On the thread: the end of the first write that has the chunk `number`."""
        with self._lock:
            writes = assignment.writes
            while writes and writes[0] <= number:
                writes.popleft()
            return writes[0] if writes else None

    def wake(self) -> None:
        """Have `work` called. Any thread may ask."""
        with self._lock:
            if (assignment := self.assignment) and assignment.is_open and not assignment.is_queued:
                assignment.is_queued = True
                self._jobs.put(partial(self._work_on, assignment))

    def is_idle(self) -> bool:
        return all(each.cursor.kept >= each.handed for each in list(self._unfinished))

    def cpu_time(self) -> float:
        """Of its thread, where the system tells."""
        with suppress(OSError):  # the thread has ended
            return 0 if self._cpu_clock is None else time.clock_gettime(self._cpu_clock)
        return 0

    def submit(self, job: Callable[[], object]) -> threading.Event:
        """Run `job` on the thread after all that is queued. The event says that it has run."""
        done = threading.Event()
        with self._lock:
            self._jobs.put(job)
            self._jobs.put(done.set)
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
        is_sound = self.failure is None and not self.retry.abandoned
        return is_sound and lost_before == self._losses_at_flush

    def begin_close(self, ending: Ending, deadline: float) -> None:
        self.deadline = min(self.deadline, deadline)
        with self._lock:
            if not self.is_closing:
                self.leave(last_write=True)
                self.is_closing = self.retry.closing = True
                self.retry.hurry()
                for job in (self._make_durable, partial(self._release, ending), None):
                    self._jobs.put(job)

    def wait_until_ended(self, deadline: float) -> None:
        """Not by `join`, which takes a thread for ended if Ctrl-C interrupts it."""
        while not self._has_ended and (left := min(deadline, self.deadline) - time.monotonic()) > 0:
            self._running.acquire(timeout=min(left, 0.05))

    def wait_for_the_end(self) -> tuple[list[str], bool]:
        """What it has not delivered, and whether a sync may. Past the deadline, nothing is sent."""
        self.wait_until_ended(self.deadline)
        is_unfinished = self.retry.abandoned or not self._has_ended
        self.retry.abandoned = True
        return self.missing(is_unfinished), is_unfinished or bool(self.failure)

    def wait_until_closed(self) -> bool:
        """Report every loss, and say whether there was none."""
        if self.closed_cleanly is None:
            missing, has_a_remedy = self.wait_for_the_end()
            self.closed_cleanly = not missing
            if missing:
                text = f"{self.label} did not deliver {'; '.join(missing)}."
                logger.warning(f"{text} {self.remedy() if has_a_remedy else ''}".strip())
            for assignment in list(self._unfinished):
                assignment.tail.close(assignment.cursor)
        return self.closed_cleanly

    def forget(self) -> None:
        """In a forked child, which has no thread, and must write nothing."""
        self.is_closing = self.closed_cleanly = self._has_ended = True

    def missing(self, is_unfinished: bool) -> list[str]:
        """What it has not delivered, in words."""
        if not self.keeps_events:
            return []
        missing = self.losses.describe()
        if is_unfinished:
            count = sum(each.tail.count(each.cursor, each.end) for each in list(self._unfinished))
            what = f"its last {events(count)}, up to iteration {self._last_iteration}"
            cause = describe(self.retry.error) if self.retry.error else "it timed out"
            missing.append(f"{what if count else 'all that it had started on'} ({cause})")
        if self.failure:
            missing.append(f"its last events, as far as it can tell ({describe(self.failure)})")
        return missing

    # The thread's loop

    def _work(self) -> None:
        if sys.platform == "linux":
            self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        while (job := self._next_job()) is not None:
            try:
                job()
            except Abandoned:
                pass
            except BaseException as error:
                self._notices.warn_once(type(error), f"{self.label}: {describe(error)}")
            del job  # or what it refers to would stay in memory while the thread waits
        self._has_ended = True
        self._running.release()

    def _next_job(self) -> Callable[[], object] | None:
        if self._next_tick == math.inf or self.is_closing:
            return self._jobs.get()
        with suppress(queue.Empty):
            if (left := self._next_tick - time.monotonic()) > 0 or not self._jobs.empty():
                return self._jobs.get(timeout=max(left, 0))
        self._next_tick = math.inf
        return self.tick

    def _work_on(self, assignment: Assignment) -> None:
        assignment.is_queued = False
        if assignment in self._unfinished:
            self.work(assignment)

    def _finish(self, assignment: Assignment) -> None:
        try:
            if assignment.is_open:
                self.finish(assignment)
        except Exception as error:
            count = assignment.tail.count(assignment.cursor, assignment.end)
            self.losses.add(count, describe(error), "its last events")
        if not self.retry.abandoned:  # or the close has yet to count what is left
            with self._lock:
                self._unfinished.remove(assignment)
            assignment.tail.close(assignment.cursor)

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
            self.release(self.assignment.run.among_ranks(ending) if self.assignment else ending)
        except BaseException as error:
            self.failure = error


class Watcher(Worker):
    """Looks at every scalar as soon as it has been cut, and keeps none."""

    takes_media = keeps_events = False

    def wants(self, buffer: Buffer) -> bool:
        """Whether there is any need to look."""
        return True

    def process(self, chunk: Chunk) -> None:
        raise NotImplementedError

    def receive(self, chunk: Chunk) -> None:
        assignment = self.assignment
        assert assignment
        if not self.wants(assignment.run.buffer):
            assignment.handed = assignment.end
            assignment.tail.move(assignment.cursor, assignment.end)
        elif assignment.is_confirmed:
            self.hand_over()

    def wake(self) -> None:
        """A job that is submitted next must not find later chunks processed."""
        if assignment := self.assignment:
            self._jobs.put(partial(self._process_up_to, assignment, assignment.handed))

    def work(self, assignment: Assignment) -> None:
        self._process_up_to(assignment, assignment.handed)

    def _process_up_to(self, assignment: Assignment, stop: int) -> None:
        self.next_write(assignment, stop)
        try:
            for chunk in self.chunks(assignment, assignment.cursor.kept, stop):
                self.process(chunk)
        finally:
            assignment.tail.move(assignment.cursor, max(stop, assignment.cursor.kept))


def _forget_in_child() -> None:
    for worker in _workers:
        worker.forget()


in_forked_children(_forget_in_child)
