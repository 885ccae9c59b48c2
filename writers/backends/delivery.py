"""One writer's queue and thread.

Guarantees:

- The writer's sink gets every cut of its storage once, in order, on this thread alone.
- `write` never waits, and no exception of the sink leaves the thread.
- `flush` and `close` return by their deadlines, whatever the sink does.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from writers.backends.backlog import Backlog, Slot
from writers.backends.retry import Abandoned, Retry
from writers.events import current
from writers.events.cut import Cut, Reason
from writers.events.feed import Feed
from writers.locks import Lock
from writers.notices import Notices, describe

_WRITES_FOR_A_TURN, _MAX_TURNS = 64, 8


@dataclass(frozen=True, eq=False)
class Origin:
    """One stretch of one storage, as a writer follows it."""

    feed: Feed
    resume_step: int


class Sink(Protocol):
    """What a delivery needs of its writer."""

    _takes_media: bool
    _takes_every_cut: bool  # at once, without waiting for its own `write`

    def _follow(self, origin: Origin) -> None: ...
    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None: ...
    def _make_durable(self) -> None: ...
    def _settle(self, deadline: float) -> str | None: ...


class Delivery:
    def __init__(self, sink: Sink, label: str) -> None:
        self.retry = Retry(label)
        self.backlog = Backlog()
        self.origin: Origin | None = None
        self.storage_error: BaseException | None = None
        self.handed_step: int | None = None  # the newest cut that is in the queue
        self.delivered_step: int | None = None
        self.progress_time = time.monotonic()
        self.closed = False
        self._sink = sink
        self._label = label
        self._owns_storage = False
        self._inbox: list[Slot] = []
        self._inbox_step = 0
        self._handed = self._delivered = 0
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = Lock()
        self._notices = Notices()
        self._thread = threading.Thread(target=self._work, name=f"writers-{label}", daemon=True)
        self._thread.start()

    # Following a storage

    def start(self) -> None:
        if current.stack:
            self.adopt(current.stack[-1]._feed)
        else:
            current.waiting.append(self)

    def adopt(self, feed: Feed) -> None:
        """Follow `feed` for good. A storage that is only followed may turn out to be a warm-up."""
        if not self.closed:
            self.follow(feed)
            self._owns_storage = True

    def follow(self, feed: Feed) -> None:
        if self in current.waiting:
            current.waiting.remove(self)
        self.storage_error = None
        if self.origin and self.origin.feed is feed:
            return
        self._leave()
        with feed.lock:
            self.origin, self._owns_storage = Origin(feed, feed.resume_step()), False
            self._sink._follow(self.origin)
            feed.subscribe(self)

    def storage_exited(self, error: BaseException | None) -> None:
        self.storage_error = error
        if self not in current.waiting:
            current.waiting.append(self)

    def unfollow(self) -> None:
        """Leave the storage without a last cut."""
        self._owns_storage = False
        self._leave()
        self.origin = None

    def _leave(self) -> None:
        if self.origin is None:
            return
        if self._owns_storage:
            self._hand_over("close")
        self.origin.feed.unsubscribe(self)
        with self._lock:
            for slot in self._inbox:
                self.backlog.take(slot)
            self._inbox = []

    # The training thread's side

    def receive(self, cut: Cut) -> None:
        assert self.origin
        feed = self.origin.feed
        with self._lock:
            self._inbox.append(
                self.backlog.add(cut if self._sink._takes_media else cut.without_media())
            )
            self._inbox_step = cut.step
            if self.backlog.nbytes > feed.max_bytes:
                self._shed(feed)
        is_training = cut.reason != "size" or self.backlog.nbytes > feed.max_bytes / 2
        if self._sink._takes_every_cut and (self._owns_storage or is_training):
            self.queue_inbox()

    def _shed(self, feed: Feed) -> None:
        self.backlog.let_go_of_recorded(feed.max_bytes)
        if feed.record and feed.record.is_healthy():
            return  # the rest is in the record's own backlog, which training waits for
        if self.backlog.drop_oldest(feed.max_bytes):
            self._notices.warn_once(
                "backlog",
                f"{self._label} is over {feed.max_bytes / 2**20:g} MB behind, with no record to "
                "catch up from. It drops its oldest media, and then its oldest scalars.",
            )

    def write(self) -> None:
        if self.origin is None and not self.closed:
            current.get_event_storage()  # raises
        self._hand_over("write")
        # A loop of pure Python leaves the thread the interpreter lock only every 5 ms, too seldom
        # to keep up. These are turns for it, not waits: they return at once if it is blocked.
        for _ in range(min((self._handed - self._delivered) // _WRITES_FOR_A_TURN, _MAX_TURNS)):
            time.sleep(0)

    def _hand_over(self, reason: Reason) -> None:
        if self.origin and not self.closed:
            self.origin.feed.cut(reason)
            self.queue_inbox()

    def queue_inbox(self) -> None:
        with self._lock:
            self._owns_storage = True
            if self._inbox and self.origin:
                slots, self._inbox = self._inbox, []
                if self.is_idle():
                    self.progress_time = time.monotonic()
                self._handed += 1
                self.handed_step = self._inbox_step
                self._jobs.put(partial(self._deliver, self.origin, slots, self._inbox_step))

    def submit(self, job: Callable[[], object]) -> threading.Event:
        """Run `job` on the thread after all that is queued. The event says that it has run."""
        done = threading.Event()
        self._jobs.put(job)
        self._jobs.put(done.set)
        return done

    def is_idle(self) -> bool:
        return self._delivered == self._handed

    def flush(self, deadline: float) -> bool:
        if self.closed:
            return self.is_idle() and not self._thread.is_alive()
        self.retry.hurry()
        done = self.submit(self._sink._make_durable)
        while not done.wait(min(0.05, deadline - time.monotonic())):
            if self.retry.stuck or time.monotonic() >= deadline:
                return False
        return self.retry.error is None

    def settle(self, deadline: float) -> str | None:
        return self._sink._settle(deadline)

    def begin_close(self, finish: Callable[[], None]) -> None:
        """Hand over what is left, to be followed by `finish`."""
        self._owns_storage = True
        self._leave()
        self.closed = self.retry.closing = True
        if self in current.waiting:
            current.waiting.remove(self)
        self.retry.hurry()
        self._jobs.put(self._sink._make_durable)
        self._jobs.put(finish)
        self._jobs.put(None)

    def join(self, deadline: float) -> bool:
        """Wait for the thread to end. If it doesn't in time, it delivers nothing more."""
        self._thread.join(max(deadline - time.monotonic(), 0))
        self.retry.abandoned = True
        return not self._thread.is_alive()

    # The thread's side

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                job()
            except Abandoned:
                pass
            except BaseException as error:
                self.retry.error = error
                self._notices.warn_once(type(error), f"{self._label}: {describe(error)}")
            del job  # or the last cuts would stay in memory while the thread waits

    def _deliver(self, origin: Origin, slots: list[Slot], step: int) -> None:
        with self._lock:
            held = [self.backlog.take(slot) for slot in slots]
        if self.retry.abandoned:
            return
        try:
            self._sink._deliver(origin, self._load(slots, held))
        finally:
            if not self.retry.abandoned:
                self._delivered += 1
                self.delivered_step, self.progress_time = step, time.monotonic()

    def _load(self, slots: list[Slot], held: list[Cut | None]) -> Iterator[Cut]:
        for slot, cut in zip(slots, held, strict=True):
            if cut is None and slot.shelf.load:
                cut = slot.shelf.load()
            if cut is not None:
                yield cut if self._sink._takes_media else cut.without_media()
