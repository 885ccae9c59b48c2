"""The life of a writer that works on a thread of its own."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from writers import shutdown
from writers.backends.delivery import Delivery, Origin
from writers.events.cut import Cut
from writers.events.feed import Feed
from writers.events.names import check_definition
from writers.events.writer import EventWriter
from writers.notices import describe, logger
from writers.ranks import get_rank


class QueuedWriter(EventWriter):
    """Gets raw cuts in `_deliver`. On any rank but 0, and in a forked child, it does nothing.

    A subclass checks its settings before it calls this constructor, which starts the thread.
    """

    _takes_media = True
    _takes_every_cut = False

    period: int | None = None  # how often `PeriodicWriter` and `open_run` call `write`

    def __init__(self) -> None:
        self._metrics: Sequence[dict[str, Any]] = ()
        self._max_backlog_mb: float | None = None
        self._close_deadline: float | None = None
        self._close_reported = False
        self._handled_error = sys.exc_info()[1]
        self._delivery = Delivery(self, type(self).__name__) if get_rank() == 0 else None
        if self._delivery:
            shutdown.register(self)
            self._delivery.start()

    def write(self) -> None:
        """Hand the new events to the background thread, and return."""
        if self._delivery and not self._delivery.closed:
            self._before_write()
            self._delivery.write()

    def flush(self, timeout: float = 60) -> bool:
        """Wait until all that was handed over is durable. False if that fails or times out."""
        return self._delivery.flush(time.monotonic() + timeout) if self._delivery else True

    def close(self, timeout: float = shutdown.CLOSE_TIMEOUT_S) -> None:
        """Write what is left, within `timeout` seconds, and warn of anything undelivered."""
        self._begin_close(time.monotonic() + timeout)
        if self._delivery and self._close_deadline and not self._close_reported:
            in_time = self._delivery.join(self._close_deadline)
            self._close_reported = True
            shutdown.unregister(self)
            self._report_losses(self._delivery, in_time)

    # For subclasses

    @property
    def _running(self) -> Delivery:
        assert self._delivery
        return self._delivery

    def _before_write(self) -> None:
        """On the caller's thread, before a write and before the close."""

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        """On the thread: take the cuts of one write."""
        raise NotImplementedError

    def _make_durable(self) -> None:
        """On the thread: a flush."""

    def _release(self, failed: bool) -> None:
        """On the thread: the last call. `failed` says that training crashed."""

    def _settle(self, deadline: float) -> str | None:
        """Before a checkpoint: wait for what it needs, and return what is still missing."""
        return None

    def _losses(self) -> list[str]:
        """What was given up on before the close."""
        return []

    def _remedy(self) -> str:
        return ""

    # For the rest of the library

    def _configure(
        self, period: int, metrics: Sequence[dict[str, Any]], max_backlog_mb: float
    ) -> None:
        """Carry the config's settings to whichever storage this writer follows."""
        self.period, self._metrics, self._max_backlog_mb = period, metrics, max_backlog_mb
        if self._delivery and self._delivery.origin:
            self._apply_config(self._delivery.origin.feed)

    def _follow(self, origin: Origin) -> None:
        self._apply_config(origin.feed)

    def _apply_config(self, feed: Feed) -> None:
        if self._max_backlog_mb:
            feed.limit_backlog(self._max_backlog_mb)
        for metric in self._metrics:
            feed.define(metric["pattern"], check_definition(**metric))

    def _adopt(self, feed: Feed) -> None:
        if self._delivery:
            self._delivery.adopt(feed)

    def _begin_close(self, deadline: float, failed: bool = False) -> None:
        self._close_deadline = min(deadline, self._close_deadline or deadline)
        if self._delivery and not self._delivery.closed:
            self._before_write()
            error = self._delivery.storage_error or sys.exc_info()[1]
            clean_exit = isinstance(error, SystemExit) and not error.code
            failed = failed or not (error is None or error is self._handled_error or clean_exit)
            self._delivery.begin_close(lambda: self._release(failed))

    def _save_progress(self, deadline: float) -> None:
        if self._delivery and self._delivery.origin:
            QueuedWriter.write(self)
            self._delivery.flush(deadline)

    def _disown(self) -> None:
        if self._delivery and self._delivery.origin:
            self._delivery.origin.feed.unsubscribe(self._delivery)
            self._delivery.origin.feed.record = None
        self._delivery = None

    def _report_losses(self, delivery: Delivery, in_time: bool) -> None:
        losses = self._losses()
        if not delivery.is_idle():
            done = delivery.delivered_step
            after = "" if done is None else f" after iteration {done}"
            losses.append(f"the events{after} up to iteration {delivery.handed_step}")
        if delivery.backlog.dropped_media:
            losses.append(f"{delivery.backlog.dropped_media:,} media events, dropped for memory")
        if steps := delivery.backlog.dropped_steps:
            losses.append(f"the writes at iterations {steps[0]} to {steps[1]}, dropped for memory")
        if losses or not in_time:
            error = delivery.retry.error
            cause = f" ({describe(error)})" if error else "" if in_time else " (it timed out)"
            lost = f"did not deliver {'; '.join(losses)}" if losses else "did not finish closing"
            logger.warning(f"{type(self).__name__} {lost}{cause}. {self._remedy()}".strip())
