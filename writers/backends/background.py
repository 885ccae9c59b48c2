"""`BackgroundWriter`, the base class of back ends."""

from collections import deque
from collections.abc import Iterator
from functools import partial

from writers.backends.batch import Batch
from writers.backends.delivery import Delivery, Origin
from writers.backends.naming import Naming
from writers.backends.queued import QueuedWriter
from writers.backends.retry import TRIES
from writers.backends.view import View
from writers.checks import whole_number
from writers.events.cut import Cut
from writers.rules import Rules, check_rules

_LATER_OFFERS = 3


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

    def __init__(self, window_size: int = 20, rules: Rules | None = None) -> None:
        self._window_size = whole_number("window_size", window_size)
        self._naming = Naming(
            type(self).__name__, check_rules(rules), self._legal_name, self._reserved_names
        )
        self._origin: Origin | None = None
        self._view = View(self._window_size, self._naming)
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

    def _open_destination(self, resume_step: int) -> None:
        """Get ready for a storage's first batch."""

    def _sync_destination(self) -> None:
        """Make what was written durable."""

    # Delivery

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        if origin is not self._origin:
            self._origin, self._view = origin, View(self._window_size, self._naming)
            self._running.retry.run(
                partial(self._open_destination, origin.resume_step), self._outages
            )
        for cut in cuts:
            self._view.add(cut)
        self._offer(self._view.batch())

    @property
    def _running(self) -> Delivery:
        assert self._delivery
        return self._delivery

    def _offer(self, batch: Batch) -> None:
        """A batch that keeps failing is set aside, so that it can't hold up the ones behind it."""
        if not batch:
            return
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
        if self._set_aside:
            retry.error = error or RuntimeError("a batch keeps failing")

    def _settle(self, deadline: float) -> str | None:
        """Without a record, local files are all that a kill leaves."""
        origin = self._running.origin
        if self._is_local and origin and not origin.feed.record:
            return None if self._running.flush(deadline) else type(self).__name__
        return None

    def _losses(self) -> list[str]:
        lost = self._batches_lost + len(self._set_aside)
        return [f"{lost:,} {'batch' if lost == 1 else 'batches'} that kept failing"] if lost else []


def _size(batch: Batch) -> int:
    scalars = sum(256 + 40 * len(row.values) for row in batch.rows)
    return scalars + sum(1024 + len(event.data) for event in batch.media)
