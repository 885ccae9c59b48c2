"""`BackgroundWriter`: a back end and its shell in one class."""

from collections import deque
from collections.abc import Callable
from typing import Any

from writers.checks import whole_number
from writers.compat.shell import Binding, S, Shell, bind, binding_of
from writers.notices import describe
from writers.pipeline.backend import Backend, Wrapper
from writers.pipeline.batch import Batch
from writers.pipeline.feeder import Feeder
from writers.pipeline.retry import TRIES
from writers.pipeline.worker import Worker
from writers.rules import Rules, check_rules

_LATER_OFFERS = 3


class BackgroundWriter(Shell):
    """An `EventWriter` that runs in the background. A subclass overrides `write_batch`::

        class PrintWriter(writers.BackgroundWriter):
            def write_batch(self, batch):
                print(batch.scalars)

    A `Backend` is simpler, and can also be resumed cleanly.

    Args:
        window_size: a noisy scalar is shown as the median of this many iterations.
        rules: ``(condition, operation)`` pairs that rename or drop events.
    """

    def __init__(self, window_size: int = 20, rules: Rules | None = None) -> None:
        bind_backend(self, Backend, window_size, rules)

    def write_batch(self, batch: Batch) -> None:
        """Called on the writer's thread with the events of one write.

        `batch.scalars` has ``(name, step, value)``. `batch.media` has events with `name`, `step`,
        `kind`, `data`, `suffix` and `info`. If this raises, the batch is offered again, nine
        times at most.
        """
        backend_of(self).write(batch)


def bind_backend(
    writer: BackgroundWriter,
    make: Callable[[], Backend],
    window_size: int,
    rules: Rules | None,
    sync_name: str | None = None,
) -> None:
    """`sync_name` is given for a built-in back end."""
    window = whole_number("window_size", window_size)
    checked = None if rules is None else check_rules(rules)

    def make_worker() -> Feeder:
        backend = _ThroughWriter(make(), writer, is_built_in=sync_name is not None)
        return Feeder(backend, type(writer).__name__, window, checked, sync_name)

    bind(writer, make_worker)


def shell_around(kind: type[S], worker: Worker | None) -> S:
    """A writer of a built-in class, around a worker that a config has made."""
    writer = kind.__new__(kind)
    if isinstance(writer, BackgroundWriter) and isinstance(worker, Feeder):
        worker.backend = _ThroughWriter(worker.backend, writer, is_built_in=True)
    return bind(writer, lambda: worker) if worker else writer


def backend_of(writer: Any) -> Backend:
    """The back end within a `BackgroundWriter`. On other ranks than 0, one that has nothing."""
    binding = binding_of(writer)
    backend = (
        binding.worker.backend if binding and isinstance(binding.worker, Feeder) else Backend()
    )
    return backend.inner if isinstance(backend, _ThroughWriter) else backend


class Undelivered(RuntimeError):
    """Batches that `write_batch` has not taken."""


class _ThroughWriter(Wrapper):
    """Sends batches through the writer's `write_batch`, which a subclass may have overridden.

    Such a method can't say which of its errors are final. So a batch that keeps failing goes
    behind the newer ones, and is given up after a few more offers.
    """

    def __init__(self, inner: Backend, writer: BackgroundWriter, is_built_in: bool) -> None:
        super().__init__(inner)
        self._writer, self._is_built_in = writer, is_built_in
        self._aside: deque[tuple[Batch, int]] = deque()  # with the offers that each has left
        self._aside_bytes = self._failures = 0
        self._error: BaseException | None = None  # of the last offer
        self._cause = ""

    def write(self, batch: Batch) -> None:
        is_overridden = type(self._writer).write_batch is not BackgroundWriter.write_batch
        if self._is_built_in and not is_overridden:
            self._writer.write_batch(batch)
        elif self._offer(batch):
            self._failures = 0
            self._offer_again()
        else:
            assert self._error
            if self._is_built_in and isinstance(self._error, OSError):
                raise self._error  # an outage, which a built-in back end waits out
            self._failures += 1
            if self._failures < TRIES:  # once it has failed for long, a batch gets one offer
                raise self._error
            self._put_aside(batch, _LATER_OFFERS)

    def flush(self) -> None:
        super().flush()
        if self._aside:
            raise Undelivered(f"a batch keeps failing: {self._cause}")

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, Undelivered) or super().is_refusal(error)

    def close(self, failed: bool) -> None:
        self._offer_again()
        while self._aside:
            self._give_up(self._take()[0], warn=False)  # the close reports it in a moment
        super().close(failed)

    def _offer(self, batch: Batch) -> bool:
        try:
            self._writer.write_batch(batch)
        except BaseException as error:
            self._error, self._cause = error, describe(error)
            return False
        return True

    def _offer_again(self) -> None:
        for _ in range(len(self._aside)):
            batch, offers = self._take()
            if not self._offer(batch):
                self._put_aside(batch, offers - 1)

    def _put_aside(self, batch: Batch, offers: int) -> None:
        if not offers:
            self._give_up(batch, warn=not self._binding.is_closed)
            return
        self._aside.append((batch, offers))
        self._aside_bytes += _size(batch)
        while (run := self._binding.run) and self._aside_bytes > run.buffer.max_bytes:
            self._give_up(self._take()[0])

    def _give_up(self, batch: Batch, warn: bool = True) -> None:
        which = f"the write at step {(batch.rows or batch.media)[0].step}"
        self._binding.worker.losses.add(len(batch), self._cause, which, warn)

    @property
    def _binding(self) -> Binding:
        binding = binding_of(self._writer)
        assert binding
        return binding

    def _take(self) -> tuple[Batch, int]:
        self._aside_bytes -= _size(self._aside[0][0])
        return self._aside.popleft()


def _size(batch: Batch) -> int:
    scalars = sum(256 + 40 * len(row.values) for row in batch.rows)
    return scalars + sum(1024 + len(event.data) for event in batch.media)
