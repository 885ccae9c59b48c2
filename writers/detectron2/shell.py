"""`Shell`: an `EventWriter` around a worker, and the `Binding` that finds it a run."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import singledispatch
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, TypeVar

from writers.bucket.opening import Hold
from writers.bucket.shipper import ALL_LOGS
from writers.checks import whole_number
from writers.delivery.backend import Backend
from writers.delivery.follower import Follower
from writers.delivery.outlet import Outlet
from writers.delivery.worker import Worker
from writers.detectron2.writer import EventWriter
from writers.events import current
from writers.events.clock import DEFAULT_PERIOD
from writers.events.names import check_definition
from writers.events.storage import EventStorage
from writers.notices import logger
from writers.process import get_rank
from writers.record.facts import Ending
from writers.rules import Rules, check_rules
from writers.run import exits
from writers.run.run import Output, Run

S = TypeVar("S", bound="Shell")
W = TypeVar("W")

_BINDING = "writers.binding"  # no attribute of a subclass can have this name


@singledispatch
def before_write(writer: object, binding: "Binding") -> None:
    """For an integration whose writers also follow another library's storages."""


class Binding:
    """Attaches a hand-made writer's worker to one storage's run after another.

    A writer takes its events from the storage whose ``with`` block it was made in. One that was
    made outside any block, or whose storage has exited, follows the next storage that its thread
    enters. That storage may be a mere warm-up, so it counts only once the writer writes there.
    """

    def __init__(self, writer: EventWriter, worker: Worker) -> None:
        self.writer, self.worker = writer, worker
        self.run: Run | None = None
        self.hold: Hold | None = None  # on the shipper of the folder that it writes to
        self.maker = threading.current_thread()
        self._elsewhere: EventStorage | None = None  # what another thread has entered meanwhile
        self._metrics: Sequence[dict[str, Any]] = ()
        self._max_backlog_mb: float | None = None
        self._handled_error = sys.exc_info()[1]
        exits.register(self)
        current.add_follower(self)
        if storage := current.entered_here():
            self.move_to(Run.of(storage))
        elif current.has_event_storage():
            self._elsewhere = current.get_event_storage()

    @property
    def is_closed(self) -> bool:
        return self.worker.is_closing

    @property
    def is_waiting(self) -> bool:
        run = self.run
        return run is None or (run.has_exited and not current.is_open(run.storage))

    def configure(self, metrics: Sequence[dict[str, Any]], max_backlog_mb: float) -> None:
        """Carry a config's settings to whichever storage the writer follows."""
        self._metrics, self._max_backlog_mb = metrics, max_backlog_mb
        if self.run:
            configure(self.run, metrics, max_backlog_mb)

    def storage_entered(self, storage: EventStorage) -> None:
        if self.run and self.run.storage is storage:
            self.run.error = None
        elif self.is_waiting:
            self.move_to(Run.of(storage), for_good=False)

    def storage_entered_elsewhere(self, storage: EventStorage) -> None:
        if self.run is None and not (self._elsewhere and current.is_open(self._elsewhere)):
            self._elsewhere = storage

    def _orphan(self) -> EventStorage | None:
        """Another thread's storage is this writer's only if it has no writers of its own."""
        return (
            None
            if self._elsewhere is None or Run.of(self._elsewhere).has_had_workers
            else self._elsewhere
        )

    def move_to(self, run: Run, for_good: bool = True) -> None:
        if self.is_closed:
            return
        if run is not self.run:
            if self.run and (assignment := self.worker.assignment):
                self.run.detach(self.worker, last_write=assignment.is_confirmed)
            self.run, self._elsewhere = run, None
            configure(run, self._metrics, self._max_backlog_mb)
            current.add_follower(self)
        run.attach(self.worker, for_good)

    def find_run(self) -> Run:
        """For a write. Raises if there is no storage."""
        before_write(self.writer, self)
        if self.is_waiting and (self.run is None or current.entered_here()):
            self._join_late(Run.of(current.get_event_storage()))
        assert self.run
        return self.run

    def _join_late(self, run: Run) -> None:
        """For writers that another thread made. The first must not use up the others' events."""
        for each in open_bindings():
            if each is self or (each.run is None and each.maker is self.maker):
                each.move_to(run, for_good=False)

    def begin_save(self, signal_name: str) -> None:
        if self.run:
            self.run.begin_save(signal_name)

    def finish_save(self, deadline: float) -> None:
        if self.is_closed:
            self.worker.wait_until_ended(deadline)
        elif self.run:
            self.run.finish_save(deadline)

    def begin_close(self, ending: Ending | None, deadline: float) -> None:
        if not self.is_closed:
            before_write(self.writer, self)
            if self.run is None and (storage := current.entered_here() or self._orphan()):
                self._join_late(Run.of(storage))
            error = (self.run and self.run.error) or sys.exc_info()[1]
            ending = ending or Ending.of(None if error is self._handled_error else error)
            if self.run:
                self.run.detach(self.worker)
        if ending and self.hold and self.hold.shipper:
            self.hold.shipper.expect_the_end(ending, deadline)
        self.worker.begin_close(ending or Ending(), deadline)

    def close(self) -> None:
        """At the process's exit. A subclass may have more to close."""
        self.writer.close()


class Shell(EventWriter):
    """Works on a thread of its own. On any rank but 0, and in a forked child, it does nothing.

    Attributes:
        period: how often `PeriodicWriter` and `open_run` call `write`, unless they are told.
    """

    period: int | None = None

    def __init_subclass__(cls) -> None:
        if "write_batch" in vars(cls):  # or it would never be called, with no word
            raise TypeError(f"{cls.__name__}: to get batches, subclass writers.Backend")

    def write(self) -> None:
        """Hand the new events to the background thread, and return."""
        if (binding := binding_of(self)) and not binding.is_closed:
            binding.find_run().hand_over([binding.worker])

    def flush(self, timeout: float = 60) -> bool:
        """Wait until all that `write` has handed over would survive a kill.

        Returns False if that fails, takes over `timeout` seconds, or an event has been lost since
        the last flush.
        """
        if not (binding := binding_of(self)):
            return True
        deadline, shipper = time.monotonic() + timeout, binding.hold and binding.hold.shipper
        is_safe, is_a_log = binding.worker.flush(deadline), isinstance(binding.worker, Follower)
        return is_safe and (not shipper or shipper.flush(deadline, ALL_LOGS * is_a_log))

    def close(self, timeout: float = exits.CLOSE_TIMEOUT_S) -> None:
        """Write what is left, within `timeout` seconds, and warn of every event that was lost."""
        if binding := binding_of(self):
            binding.begin_close(None, time.monotonic() + timeout)
            binding.worker.wait_until_closed()
            if binding.hold:
                binding.hold.close()
            exits.unregister(binding)


def bind(writer: S, make_worker: Callable[[], Worker]) -> S:
    """Give a shell its worker, on rank 0. Check its settings first: this starts the thread."""
    if get_rank() == 0:
        vars(writer)[_BINDING] = Binding(writer, make_worker())
    return writer


def sent_on(make: Callable[[], W], folder: Path | None, url: str | None = None) -> W:
    """A writer for a folder that may have a URL. The folder is sent there while it is open."""
    if folder is None or get_rank() != 0:
        return make()
    with ExitStack() as stack:
        hold = stack.enter_context(closing(Hold(folder, url, "resume").begin()))
        if binding := binding_of(writer := make()):
            binding.hold = hold
            stack.pop_all()
        return writer


def bind_backend(
    writer: Shell, make: Callable[[], Backend], window_size: int, rules: Rules | None, name: str
) -> None:
    """`name` is the one by which ``writers sync`` knows the back end."""
    window = whole_number("window_size", window_size)
    checked = None if rules is None else check_rules(rules)
    bind(writer, lambda: Follower(Outlet(make(), type(writer).__name__, window, checked, name)))


def shell_around(kind: type[S], worker: Worker | None) -> S:
    """A writer of a built-in class, around a worker that a config has made."""
    writer = kind.__new__(kind)
    return bind(writer, lambda: worker) if worker else writer


def backend_of(writer: object) -> Backend:
    """The back end within a writer. On other ranks than 0, one that has nothing."""
    worker = binding.worker if (binding := binding_of(writer)) else None
    return worker.outlet.backend if isinstance(worker, Follower) else Backend()


def binding_of(writer: object) -> Binding | None:
    return getattr(writer, _BINDING, None)


def open_bindings() -> list[Binding]:
    return [each for each in exits.still_open() if isinstance(each, Binding)]


def configure(run: Run, metrics: Sequence[dict[str, Any]], max_backlog_mb: float | None) -> None:
    if max_backlog_mb:
        run.buffer.limit_backlog(max_backlog_mb)
    for metric in metrics:
        run.buffer.define(metric["pattern"], check_definition(**metric))


def check_writers(writers: Iterable[Any]) -> list[Any]:
    """Each must be a `Backend`, or have an `EventWriter`'s `write`."""
    checked = list(writers)
    for writer in checked:
        if isinstance(writer, type) or not callable(getattr(writer, "write", None)):
            raise TypeError(f"{writer!r} is not an EventWriter or a Backend")
        if not isinstance(writer, Backend) and _needs_an_argument(writer.write):
            raise TypeError(f"{writer!r} has write(batch), so it must subclass writers.Backend")
    return checked


def _needs_an_argument(function: Callable[..., object]) -> bool:
    parameters = signature(function).parameters.values()
    return any(
        p.default is p.empty and p.kind is Parameter.POSITIONAL_OR_KEYWORD for p in parameters
    )


def schedule_writers(
    run: Run, writers: Sequence[Any], period: int | None = None, usual: int | None = None
) -> list[Output]:
    """Put writers on a run's schedule. Each goes by `period`, else its own, else `usual`."""
    own = [writer.period if isinstance(writer, Shell) else None for writer in writers]
    usual = usual or next((each for each in own if each), DEFAULT_PERIOD)
    outputs = []
    for writer, own_period in zip(writers, own, strict=True):
        chosen = whole_number("period", period or own_period or usual)
        if isinstance(writer, Backend):
            output = Output(
                Follower(Outlet(writer, type(writer).__name__)) if get_rank() == 0 else None
            )
        elif binding := binding_of(writer):
            if binding.is_closed and binding.run is not run:
                logger.warning(
                    f"{type(writer).__name__} is closed, so it gets none of this run's events."
                )
            writer.period = binding.worker.period = chosen
            binding.move_to(run)
            output = Output(binding.worker, writer)
        else:
            output = Output(None, writer)
        run.add(output, chosen)
        outputs.append(output)
    return outputs
