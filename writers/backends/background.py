"""`BackgroundWriter`, the base class of back ends."""

import shlex
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from writers.backends.batch import Batch
from writers.backends.delivery import Origin
from writers.backends.held import Held
from writers.backends.naming import Naming
from writers.backends.queued import QueuedWriter
from writers.backends.remote import RemoteFolder
from writers.backends.resume import Superseded
from writers.backends.retry import TRIES
from writers.backends.timeline import Timeline
from writers.checks import whole_number
from writers.events.cut import Cut
from writers.notices import describe, logger
from writers.record.layout import RecordError
from writers.record.replay import Replay
from writers.rules import Rules, check_rules

_LATER_OFFERS = 3

T = TypeVar("T")


class BackgroundWriter(QueuedWriter):
    """A back end overrides `write_batch`. Queues, reduction, rules and retries are done for it.

    Args:
        window_size: a noisy scalar is shown as the median of this many iterations.
        rules: ``(condition, operation)`` pairs that rename or drop events.
    """

    # Errors that say nothing about the batch. It is offered until it goes through, and later ones
    # wait behind it. Only a back end for which a repeated batch is harmless may name any.
    _outages: tuple[type[Exception], ...] = ()
    _reserved_names: tuple[str, ...] = ("iteration",)
    _is_local = False
    _destination: Path | None = None  # a file or folder from which `_rewind` can remove events
    _remote: RemoteFolder | None = None  # where that is uploaded to
    _sync_name: str | None = None

    def __init__(self, window_size: int = 20, rules: Rules | None = None) -> None:
        self._window_size = whole_number("window_size", window_size)
        self._naming = Naming(
            type(self).__name__, check_rules(rules), self._legal_name, self._reserved_names
        )
        self._origin: Origin | None = None
        self._timeline: Timeline | None = None
        self._events_offered = 0
        self._set_aside: deque[tuple[Batch, int]] = deque()
        self._set_aside_bytes = self._batches_lost = 0
        super().__init__()

    def write_batch(self, batch: Batch) -> None:
        """Called on the writer's thread with the events of one write.

        `batch.scalars` has ``(name, step, value)``. `batch.media` has events with `name`, `step`,
        `kind`, `data`, `suffix` and `info`. If this raises, the batch is offered again, nine
        times at most.
        """
        raise NotImplementedError

    # For built-in back ends. All but `_legal_name` run on the thread, and are retried.

    def _legal_name(self, name: str, kind: str) -> str:
        return name

    def _open_destination(self, resuming: bool) -> None:
        """Get ready for a storage's first batch."""

    def _rewind(self, superseded: Superseded | None) -> Held | None:
        """Remove what is superseded, if possible, and return the newest step of each name.

        None means that the back end can't tell, so a resume sends it nothing from the record.
        """
        return None

    def _sync_destination(self) -> None:
        """Make what was written durable."""

    def _close_destination(self, failed: bool) -> None:
        """`failed` says that training crashed."""

    # Delivery

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        if origin is not self._origin or self._timeline is None:
            self._origin, self._timeline = origin, self._open_timeline(origin.resume_step > 0)
            cuts = iter(first := list(cuts))
            try:
                self._timeline.start(origin, first)
            except (OSError, RecordError) as error:  # the new events must go out all the same
                logger.warning(f"{type(self).__name__} can't catch up. {describe(error)}")
        for cut in cuts:
            self._timeline.add(cut)
        self._timeline.write()
        if self._remote and self._remote.is_due():
            self._persist(self._remote.upload)

    def _sync(self, run: Path, replay: Replay, advance: Callable[[int], None]) -> None:
        """On the thread: what `writers sync` does."""
        self._open_timeline(True).sync(run, replay, advance)

    def _open_timeline(self, resuming: bool) -> Timeline:
        if self._remote:
            self._persist(self._remote.download)
        self._persist(partial(self._open_destination, resuming))
        return Timeline(
            self._window_size,
            self.period,
            self._naming,
            self._takes_media,
            Path("/", self._remote.url) if self._remote else self._destination,
            rewind=lambda superseded: self._persist(partial(self._rewind, superseded)),
            offer=self._offer,
        )

    def _persist(self, action: Callable[[], T]) -> T | None:
        results: list[T] = []
        self._running.retry.run(lambda: results.append(action()), self._outages)
        return results[0] if results else None

    # Batches that fail

    def _offer(self, batch: Batch) -> None:
        """A batch that keeps failing is set aside, so that it can't hold up the ones behind it."""
        if not batch:
            return
        self._events_offered += len(batch.media) + sum(len(row.names) for row in batch.rows)
        retry = self._running.retry
        tries = 1 if retry.error and self._set_aside else TRIES
        if retry.run(partial(self.write_batch, batch), self._outages, tries):
            self._offer_again()
            return
        self._set_aside.append((batch, _LATER_OFFERS))
        self._set_aside_bytes += _size(batch)
        while self._origin and self._set_aside_bytes > self._origin.feed.max_bytes:
            self._set_aside_bytes -= _size(self._set_aside.popleft()[0])
            self._batches_lost += 1

    def _offer_again(self) -> None:
        for _ in range(len(self._set_aside)):
            batch, offers = self._set_aside[0]
            written = self._running.retry.run(partial(self.write_batch, batch), self._outages, 1)
            self._set_aside.popleft()
            if not written and offers > 1:
                self._set_aside.append((batch, offers - 1))
            else:
                self._set_aside_bytes -= _size(batch)
                self._batches_lost += not written

    def _make_durable(self) -> None:
        retry = self._running.retry
        if retry.closing:
            self._offer_again()
        error = retry.error
        retry.run(self._sync_destination, self._outages)
        if self._remote:
            self._persist(self._remote.upload)
        if self._set_aside:
            retry.error = error or RuntimeError("a batch keeps failing")

    def _settle(self, deadline: float) -> str | None:
        """Without a record, local files are all that a kill leaves."""
        origin = self._running.origin
        if self._is_local and not self._remote and origin and not origin.feed.record:
            self._running.queue_inbox()  # even between two writes
            return None if self._running.flush(deadline) else type(self).__name__
        return None

    def _release(self, failed: bool) -> None:
        self._close_destination(failed)
        if self._remote and not self._running.retry.abandoned:
            self._remote.remove_local()

    def _losses(self) -> list[str]:
        if self._remote and self._remote.local.exists():
            return [f"the files in {self._remote.local} to {self._remote.url}"]
        lost = self._batches_lost + len(self._set_aside)
        return [f"{lost:,} {'batch' if lost == 1 else 'batches'} that kept failing"] if lost else []

    def _remedy(self) -> str:
        origin = self._running.origin
        if not (self._sync_name and origin and origin.feed.record):
            return ""
        folder = shlex.quote(str(origin.feed.record.folder))
        return f"To deliver what the record holds: writers sync {folder} --to {self._sync_name}"


def _size(batch: Batch) -> int:
    scalars = sum(256 + 40 * len(row.values) for row in batch.rows)
    return scalars + sum(1024 + len(event.data) for event in batch.media)
