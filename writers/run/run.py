"""`Run`: what stands between a storage and its workers. Every way in has one."""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from writers.events import current
from writers.events.chunk import Chunk, Reason
from writers.events.storage import EventStorage, buffer_of
from writers.files import patiently
from writers.locks import in_forked_children
from writers.notices import describe, logger
from writers.pipeline import schedule
from writers.pipeline.assignment import Assignment
from writers.pipeline.recorder import Recorder, Recording
from writers.pipeline.worker import Watcher, Worker
from writers.process import get_rank
from writers.ranks import Side, join_ranks
from writers.record.facts import Ending
from writers.run import exits
from writers.run.folder import Folder, own_folder
from writers.run.start import Start, inherit

_runs: "WeakSet[Run]" = WeakSet()


@dataclass(eq=False)
class Output:
    """One item of a run's schedule: a worker, an `EventWriter`, or the second around the first."""

    worker: Worker | None = None
    writer: Any = None
    is_closed: bool = False


class Run:
    """Owns a folder, the ranks, one schedule and the workers of one storage.

    An entry point makes one, calls `start`, and ends it with `close`. A storage that only has
    writers made by hand gets one from `of`, which owns nothing but the list of their workers.
    """

    def __init__(self, storage: EventStorage) -> None:
        self.storage, self.buffer = storage, buffer_of(storage)
        self.start_iter: int | None = max(self.buffer.start_iter, 0)
        self.schedule: schedule.Schedule[Output] = schedule.Schedule()
        self.config: str | None = None
        self.shown_config: Mapping[str, Any] = {}
        self.folder: Path | None = None
        self.previous: Path | None = None  # where the start has moved the folder's last run
        self.record: Recording | None = None
        self.fetch: Callable[[], None] = lambda: None  # puts what another storage has taken
        self.error: BaseException | None = None
        self.has_exited = self.is_closed = self.has_had_workers = False
        self._workers: list[Worker] = []
        self._closing: list[Output] = []  # off the schedule, and not yet done
        self._left: list[Worker] = []  # those that have gone since the last flush
        self._delivered_all = True
        self._ranks: Side | None = None
        self._until_closed = ExitStack()
        self._handled_error = sys.exc_info()[1]
        self._clock: threading.Thread | None = None  # acts by time, while there are workers
        self.buffer.receiver = self
        _runs.add(self)

    @staticmethod
    def of(storage: EventStorage) -> "Run":
        receiver = buffer_of(storage).receiver
        return receiver if isinstance(receiver, Run) else Run(storage)

    def start(
        self, folder: Folder | None = None, ranks: str | None = None, plan: Start | None = None
    ) -> "Run":
        """Take the folder, fork if planned, and join the other ranks under the label `ranks`."""
        with ExitStack() as stack:
            if folder:
                is_resume = plan.is_resume if plan else self.start_iter != 0
                self.previous = stack.enter_context(own_folder(folder, is_resume))
                self.config, self.folder = folder.config, Path(folder.path).expanduser()
                self.shown_config = folder.shown
                if plan and plan.parent and get_rank() == 0:
                    patiently(partial(inherit, self.folder, plan.parent, plan.iteration))
            if ranks and (side := join_ranks(self.buffer, ranks)):
                self._ranks = side
                stack.callback(side.close)
            self._until_closed, self.is_closed = stack.pop_all(), False
        exits.register(self)
        return self

    # Workers

    def attach(self, worker: Worker, for_good: bool = True) -> None:
        """From now on the worker gets every chunk, and first those since the last write."""
        with self.buffer.lock:
            if worker not in self._workers:
                written_at = self.buffer.written_at
                joins_late = self.start_iter and written_at is not None
                worker.begin(
                    Assignment(self, (written_at or 0) + 1 if joins_late else self.start_iter)
                )
                if isinstance(worker, Recorder) and not (self.record and self.record.is_healthy()):
                    self.record = worker.recording
                self._workers, self.has_had_workers = [*self._workers, worker], True
                for chunk in self.buffer.unwritten():
                    worker.receive(chunk)
        if for_good and worker.assignment and not worker.assignment.is_confirmed:
            worker.confirm()
            if worker.open_wait_s:
                worker.wait_until_open()
        if isinstance(worker, Recorder) or self.schedule.by_time:
            self._start_clock()

    def detach(self, worker: Worker, last_write: bool = True) -> None:
        if worker in self._workers:
            if last_write:
                self.cut("close")
            with self.buffer.lock:
                self._workers = [each for each in self._workers if each is not worker]
            if last_write:
                worker.hand_over()
                self._left.append(worker)

    def add(self, output: Output, period: int) -> None:
        """Put an output on the schedule."""
        self.schedule.add(output, period)
        if output.worker and not output.worker.is_closing:
            output.worker.period = period
            self.attach(output.worker)

    def watch(self, watcher: Watcher) -> Output:
        """Add a worker that needs no writes. It is closed with the run, or by `close_outputs`."""
        self.add(output := Output(watcher), schedule.NEVER)
        return output

    def has_workers(self) -> bool:
        return bool(self._workers)

    def receive(self, chunk: Chunk) -> None:
        for worker in self._workers:
            worker.receive(chunk)
        if self.is_closed and self.folder and chunk.has_events and not self._workers:
            self.buffer.notices.warn_once("closed", "The run is closed: later puts go nowhere.")

    def wait_for_room(self, reason: Reason) -> None:
        """For a worker that is making progress, and has fallen far behind: slower beats lost."""
        record, limit = self.record, self.buffer.max_bytes
        if not (record and record.is_healthy()):
            for worker in self._workers if reason == "size" else ():
                worker.let_it_catch_up(limit)
            return
        recorder = record.recorder
        while recorder.backlog.nbytes > limit and record.is_healthy() and not recorder.is_idle():
            time.sleep(0.002)

    # Writes

    def cut(self, reason: Reason) -> None:
        self.fetch()
        self.buffer.cut(reason)

    def write_due(self, iteration: int, among: Sequence[Output] | None = None) -> None:
        """At the end of an iteration: write the outputs whose period ends with it."""
        self.buffer.has_loop = True
        if due := self.schedule.due(iteration):
            self.write(due if among is None else [each for each in due if each in among])

    def reach(self, iteration: int) -> None:
        """For a loop that tells its iteration now and then, rather than stepping the storage."""
        if self.schedule.passes(iteration):
            self.write_everything()

    def advance_to(self, iteration: int) -> None:
        """As `reach`, for a storage that nobody else steps. Its iteration never goes back."""
        if iteration >= self.buffer.iteration:
            self.reach(iteration)
            self.buffer.iteration = iteration

    def write(self, outputs: Sequence[Output]) -> None:
        """Writers on the caller's thread come first, since the printer puts ``eta_seconds``."""
        self._call_writers([output.writer for output in outputs if output.writer])
        self.hand_over([each.worker for each in outputs if each.worker and not each.writer])
        if not any(each.keeps_events for each in self._workers) and any(
            not o.worker for o in outputs
        ):
            self.cut("write")  # hand-written writers are all that there is, and they have it now

    def write_everything(self) -> None:
        self._call_writers([output.writer for output in self.schedule.outputs if output.writer])
        self.write_in_background()

    def write_in_background(self) -> None:
        """Any thread may call this."""
        self.hand_over(self._workers)

    def hand_over(self, workers: Sequence[Worker]) -> None:
        """One write: cut a chunk, and have these workers start on all that they have received."""
        if workers:
            self.cut("write")
        for worker in workers:
            if isinstance(worker, Recorder):
                worker.confirm()  # it gathers the writes of a few seconds by itself
            else:
                worker.hand_over()
            worker.give_turns()

    def write_by_time(self, until_stepped: bool = False) -> None:
        """Also write every few seconds: for good, or until a loop steps the storage."""
        if self.schedule.by_time is None:
            self.schedule.by_time = lambda: not (until_stepped and self.buffer.is_stepped)
            self._start_clock()

    def _call_writers(self, writers: list[Any], method: str = "write") -> None:
        """One that raises stops nothing."""
        with self._as_current() if writers else nullcontext():
            for writer in writers:
                try:
                    getattr(writer, method)()
                except Exception as error:
                    self.buffer.notices.warn_once(
                        (id(writer), method, type(error)),
                        f"{type(writer).__name__}.{method} failed; training goes on. "
                        f"{describe(error)}",
                    )

    @contextmanager
    def _as_current(self) -> Iterator[None]:
        """A hand-written writer reads from the current storage."""
        if current.entered_here() is self.storage:
            yield
            return
        current.push(self.storage)
        try:
            yield
        finally:
            current.pop(self.storage)

    def _start_clock(self) -> None:
        with self.buffer.lock, suppress(RuntimeError):  # no thread can start at interpreter exit
            if self._clock is None:
                self._clock = threading.Thread(target=self._tick, name="writers-clock", daemon=True)
                self._clock.start()

    def _tick(self) -> None:
        for tick in itertools.count(1):
            time.sleep(schedule.TICK_S)
            with self.buffer.lock:
                if not self._workers:
                    self._clock = None
                    return
            try:
                self._act_by_time(tick % schedule.TICKS_A_CUT == 0)
            except Exception as error:
                self.buffer.notices.warn_once("clock", f"A timed write failed. {describe(error)}")

    def _act_by_time(self, is_late: bool) -> None:
        if is_late:
            self.fetch()
            by_time = self.schedule.by_time
            if by_time and by_time() and self.buffer.has_unkept_events():
                self.write_in_background()
            if self._recorders():
                self.record_now()
        else:
            for recorder in self._recorders():
                recorder.tick(False)

    def record_now(self) -> None:
        """Have the record take what has been put. Any thread may call this, and it doesn't wait."""
        self.buffer.cut("time")
        for recorder in self._recorders():
            recorder.tick(True)

    def _recorders(self) -> list[Recorder]:
        return [worker for worker in self._workers if isinstance(worker, Recorder)]

    # Making things safe

    def flush(self, timeout: float) -> bool:
        """`EventStorage.flush`. The record will do for the back ends that it can refill."""
        if self.buffer.lock.is_interrupted():
            logger.warning(
                "flush() has interrupted a write from a signal handler, and does nothing."
            )
            return False
        deadline = time.monotonic() + timeout
        self.cut("checkpoint")
        keepers: list[Worker] = [*self._recorders()]
        keepers = keepers or [each for each in self._workers if each.keeps_events]
        awaited = [each for each in self._workers if each in keepers or each.gates_checkpoints]
        for worker in awaited:
            worker.hand_over()
        started = [(worker, worker.start_flush()) for worker in awaited]
        left, self._left = self._left, []
        missing = [worker for worker, done in started if not worker.flush(deadline, done)]
        if missing := missing + [
            each for each in left if not keepers and each.closed_cleanly is False
        ]:
            names = ["the record" if isinstance(each, Recorder) else each.label for each in missing]
            errors = [error for each in missing if (error := each.retry.error or each.failure)]
            logger.warning(
                f"Going on at iteration {self.buffer.iteration} without {' and '.join(names)} "
                "being whole: a resume from here may leave a gap."
                + "".join(f" {describe(error)}" for error in errors[:1])
            )
        return not missing and (bool(keepers) or not self.buffer.has_unkept_events())

    def begin_save(self, signal_name: str | None) -> None:
        """Before the process may end: at a signal that the user handles, or as its exit begins."""
        self.cut("checkpoint")
        for recorder in self._recorders() if signal_name else ():
            recorder.note(signal=signal_name)
        for worker in self._workers:
            worker.hand_over()

    def finish_save(self, deadline: float) -> None:
        self.flush_workers(deadline)

    def flush_workers(self, deadline: float) -> None:
        """Wait until every back end has made safe what it has been handed."""
        for worker, done in [(worker, worker.start_flush()) for worker in self._workers]:
            worker.wait_for(done, deadline)
        for worker in [output.worker for output in self._closing if output.worker]:
            worker.wait_until_ended(deadline)

    # The end

    def storage_exited(self, error: BaseException | None) -> None:
        self.error, self.has_exited = error, True

    def ending(self) -> Ending:
        """How the run is ending, by the exception that is on its way, if any."""
        error = self.error or sys.exc_info()[1]
        return Ending.of(None if error is self._handled_error else error)

    def begin_close(self, ending: Ending | None, deadline: float) -> None:
        self._begin_closing([*self.schedule.outputs, *self._closing], ending, deadline)
        if self._ranks:
            self._ranks.begin_close(deadline)

    def fail(self) -> None:
        """Before `close`, for a failure that no exception tells of."""
        self.begin_close(Ending("failed"), time.monotonic() + exits.CLOSE_TIMEOUT_S)

    def _begin_closing(
        self, outputs: Iterable[Output], ending: Ending | None, deadline: float
    ) -> None:
        for worker in [output.worker for output in outputs if output.worker]:
            self.detach(worker)
            worker.begin_close(ending or self.ending(), deadline)

    def close_outputs(
        self, outputs: Sequence[Output], timeout: float = exits.CLOSE_TIMEOUT_S
    ) -> bool:
        """Write what is left, within one deadline. Says whether every worker delivered all.

        If a signal interrupts this, a later call goes on with it.
        """
        fresh = [each for each in outputs if not each.is_closed]
        for output in fresh:
            output.is_closed = True
        self._closing += fresh
        self.schedule.remove(fresh)
        self._call_writers([each.writer for each in fresh if each.writer and not each.worker])
        self._begin_closing(outputs, None, time.monotonic() + timeout)
        self._call_writers([each.writer for each in fresh if each.writer], "close")
        results = [each.worker.wait_until_closed() for each in outputs if each.worker]
        self._closing = [each for each in self._closing if each not in outputs]
        return all(results)

    def close(self, timeout: float = exits.CLOSE_TIMEOUT_S) -> bool:
        """Close the outputs on the schedule, leave the ranks, and unlock the folder."""
        if not self.is_closed:
            with self._until_closed:
                outputs = [*self.schedule.outputs, *self._closing]
                self._delivered_all = self.close_outputs(outputs, timeout)
            self.is_closed = True
            if self.folder:
                self.buffer.cut_at_bytes = 0  # so that a later put is noticed
            exits.unregister(self)
        return self._delivered_all

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def forget(self) -> None:
        """In a forked child, which must write and close nothing of its parent's."""
        self._workers, self._ranks, self.record, self._clock = [], None, None, None
        self.buffer.across_ranks, self.folder, self.is_closed = None, None, True


def _forget_in_child() -> None:
    for run in _runs:
        run.forget()


in_forked_children(_forget_in_child)
