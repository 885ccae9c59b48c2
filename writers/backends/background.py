"""`BackgroundWriter`, the base class of back ends."""

import shlex
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from writers.backends.batch import Batch
from writers.backends.delivery import Origin
from writers.backends.naming import Naming
from writers.backends.queued import QueuedWriter
from writers.backends.resume import Held, SeenAttempt, Superseded, refill
from writers.backends.retry import TRIES
from writers.backends.view import View
from writers.checks import whole_number
from writers.events.cut import Cut
from writers.record.replay import Replay, Restart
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
    _sync_name: str | None = None

    def __init__(self, window_size: int = 20, rules: Rules | None = None) -> None:
        self._window_size = whole_number("window_size", window_size)
        self._naming = Naming(
            type(self).__name__, check_rules(rules), self._legal_name, self._reserved_names
        )
        self._origin: Origin | None = None
        self._view = View(self._window_size, self._naming, self._takes_media)
        self._unrewound: Held | None = None
        self._restart: Restart | None = None
        self._replayed = 0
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

    # Delivery

    def _deliver(self, origin: Origin, cuts: Iterator[Cut]) -> None:
        if origin is not self._origin:
            cuts = iter(first := list(cuts))
            self._begin(origin, first)
        for cut in cuts:
            if self._restart:
                self._supersede_again(self._restart, cut)
            self._view.add(cut, self._unrewound)
        self._offer(self._view.batch())

    def _persist(self, action: Callable[[], T]) -> T | None:
        results: list[T] = []
        self._running.retry.run(lambda: results.append(action()), self._outages)
        return results[0] if results else None

    # Resume

    def _begin(self, origin: Origin, first_cuts: list[Cut]) -> None:
        self._origin, step, record = origin, origin.resume_step, origin.feed.record
        self._view = View(self._window_size, self._naming, self._takes_media)
        self._unrewound = self._restart = None
        self._persist(partial(self._open_destination, step > 0))
        if step:
            restart = Restart.of(step, first_cuts)
            run, attempt = (record.folder, record.attempt) if record else (None, None)
            held = self._catch_up(run, Replay(run, attempt) if run else None, attempt, restart)
            self._restart, self._unrewound = restart, None if self._destination else held
        elif record and self._destination:
            SeenAttempt(record.folder, self._destination).write(record.attempt)

    def _sync(self, run: Path, replay: Replay, advance: Callable[[int], None]) -> None:
        """On the thread: what `writers sync` does."""

        def offer(batch: Batch) -> None:
            self._replayed += len(batch.media) + sum(len(row.names) for row in batch.rows)
            self._offer(batch)

        self._persist(partial(self._open_destination, True))
        last = replay.attempts[-1].number if replay.attempts else None
        held = self._rewind_to(run, replay, last, None) or {}
        attempts = (cuts for _, cuts in replay.standing(None, advance))
        refill(self._view, attempts, held, self.period, self._window_size, offer)
        offer(self._view.batch())

    def _catch_up(
        self, run: Path | None, replay: Replay | None, attempt: int | None, restart: Restart
    ) -> Held | None:
        held = self._rewind_to(run, replay, attempt, restart)
        if replay:
            attempts = (cuts for _, cuts in replay.standing(restart))
            refill(self._view, attempts, held, self.period, self._window_size, self._offer)
        return held

    def _rewind_to(
        self, run: Path | None, replay: Replay | None, attempt: int | None, restart: Restart | None
    ) -> Held | None:
        """Apply `restart`, and those of earlier attempts that this back end was down for."""
        seen = SeenAttempt(run, self._destination) if run and self._destination else None
        last_seen = seen.read() if seen else None
        attempts = replay.attempts if replay and last_seen is not None else []
        missed = [each.restart for each in attempts if each.number > (last_seen or 0)]
        earliest = Restart.earliest([restart, *missed])
        superseded = None
        if earliest and self._destination:
            self._name_in_order(replay)
            superseded = Superseded.by(earliest, self._naming)
        held = self._persist(partial(self._rewind, superseded))
        if seen and attempt is not None:
            seen.write(attempt)
        return held

    def _name_in_order(self, replay: Replay | None) -> None:
        """Where two names collide the first wins, so meet them as the run's first write did."""
        for attempt in replay.attempts[:1] if replay else ():
            for cut in islice(attempt.read(lambda _: None), 1):
                self._view.has_news(cut, {})

    def _supersede_again(self, restart: Restart, cut: Cut) -> None:
        """A name of the restart's own step may be put again after the first write."""
        step = restart.step
        if again := Restart.of(step, [cut]).again - restart.again:
            self._restart = Restart(step, restart.again | again)
            self._view.forget([name for name, kind in again if kind == "scalar"], step)
            if self._destination:
                names = Superseded.by(Restart(step, again), self._naming).names
                self._persist(partial(self._rewind, Superseded(step, names, onwards=False)))
        if cut.step > step + self._window_size:
            self._restart = None

    # Batches that fail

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

    def _remedy(self) -> str:
        origin = self._running.origin
        if not (self._sync_name and origin and origin.feed.record):
            return ""
        folder = shlex.quote(str(origin.feed.record.folder))
        return f"To deliver what the record holds: writers sync {folder} --to {self._sync_name}"


def _size(batch: Batch) -> int:
    scalars = sum(256 + 40 * len(row.values) for row in batch.rows)
    return scalars + sum(1024 + len(event.data) for event in batch.media)
