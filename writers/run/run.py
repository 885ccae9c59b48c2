"""`Run`: what stands between a storage and its workers. Every way in has one."""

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

from writers import patches
from writers.bucket.contents import Kind
from writers.bucket.opening import shipper_of
from writers.bucket.shipper import ALL_LOGS, Shipper
from writers.delivery.follower import Follower
from writers.delivery.recorder import Recorder
from writers.delivery.recording import HUNG_AFTER_S, Recording
from writers.delivery.worker import Watcher, Worker
from writers.events import current
from writers.events.chunk import Chunk, Reason
from writers.events.clock import NEVER
from writers.events.storage import EventStorage, buffer_of
from writers.files import patiently
from writers.locks import in_forked_children, is_our_thread
from writers.notices import describe, logger
from writers.process import get_rank
from writers.ranks import Side, join_ranks
from writers.ranks.gatherer import Gatherer
from writers.record import live
from writers.record.facts import Ending
from writers.record.lock import watch_for_a_taker
from writers.record.marks import WORKER
from writers.run import exits
from writers.run.folder import STALL_S, Folder, move_last_run_aside, own_folder, save_config
from writers.run.fork import inherit
from writers.run.notifier import News
from writers.run.start import Start

WRITE_EVERY_S = 3.5  # for a run that writes by time
_STAND_BACK_S, _READER_WAIT_S = 0.01, 10
_UNSTORED_SCALAR_BYTES = 24 << 20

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
        self.clock = self.buffer.clock
        self.start_iter: int | None = max(self.clock.start, 0)
        self.join: str | None = None  # its label, if it only adds to another process's run
        self.is_replaced: Callable[[], bool] = bool
        self.config: str | None = None
        self.shown_config: Mapping[str, Any] = {}
        self.labels: dict[str, object] = {}  # its tags and notes
        self.folder: Path | None = None
        self.previous: Path | None = None  # where the start has moved the folder's last run
        self.record: Recording | None = None
        self.fetch: Callable[[], None] = lambda: None  # puts what another storage has taken
        self.before_safe: Callable[[], None] = lambda: None  # puts what a front end holds back
        self.stall_s, self.news = STALL_S, list[News]()
        self.on_stall: Callable[[float], object] = bool
        self._ended_as: Ending | None = None
        self.is_in_mid_work = False  # a trainer has yet to say that it is done
        self.expects_a_watch = True  # from the user, if the config has periods for one
        self.error: BaseException | None = None
        self.has_exited = self.is_closed = self.has_had_workers = False
        self._workers: list[Worker] = []
        self._closing: list[Output] = []  # off the schedule, and not yet done
        self._left: list[Worker] = []  # those that have gone since the last flush
        self._delivered_all = True
        self._ranks: Side | None = None
        self._asking = threading.Lock()
        self._until_closed = ExitStack()
        self._handled_error = sys.exc_info()[1]
        self._keepers_cpu = 0.0
        self._timer: threading.Thread | None = None
        self._owned: Folder | None = None
        self._unsaved: Folder | None = None  # until a resume is seen not to be a mere scoring
        self._parents_record: Path | None = None  # in a forked child
        self._parents_stacks: list[ExitStack] = []
        self._is_unheard = ""  # the warning for a put that no worker gets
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
                may_score = bool(plan and plan.is_undecided) and get_rank() == 0
                self.previous = stack.enter_context(own_folder(folder, is_resume, not may_score))
                self._owned, self._unsaved = folder, folder if may_score else None
                self.config, self.folder = folder.config, Path(folder.path).expanduser()
                self.shown_config, self.is_replaced = folder.shown, watch_for_a_taker(self.folder)
                self.stall_s = folder.stall_s
                if get_rank() == 0:
                    self.news = [News(self.folder.absolute(), folder.notify)]
                    stack.callback(self._tell_of_the_end)
                if plan and plan.parent and get_rank() == 0:
                    patiently(partial(inherit, self.folder, plan.parent, plan.iteration))
            if ranks and (
                side := join_ranks(self.buffer, ranks, str(self.folder), self._note_failures)
            ):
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
                self._begin(worker, (written_at or 0) + 1 if joins_late else self.start_iter)
                self._workers, self.has_had_workers = [*self._workers, worker], True
        if for_good and worker.assignment and not worker.assignment.is_confirmed:
            for each in (*self._recorders(), worker):  # a follower needs the record's attempt
                each.confirm()
            if worker.open_wait_s:
                worker.wait_until_open()
        if self.clock.by_time:
            self._start_timer()

    def _begin(self, worker: Worker, start_iter: int | None) -> None:
        assignment = worker.begin(self, start_iter)
        has_one = self.record and any(
            e.retry is self.record.retry for e in self._workers if e is not worker
        )
        if isinstance(worker, Recorder) and not has_one:
            self.record = assignment.record
            live.catching_up[self] = worker.folder, self._catch_up
            if self.folder is None and not self.join:
                self.is_replaced = watch_for_a_taker(worker.folder)

    def detach(self, worker: Worker, last_write: bool = True) -> None:
        if worker in self._workers:
            if last_write:
                self.cut("close")
            with self.buffer.lock:
                self._workers = [each for each in self._workers if each is not worker]
                worker.leave(last_write)
            if last_write:
                self._left.append(worker)
            if not self._recorders():
                live.catching_up.pop(self, None)

    def begin_again(self) -> None:
        """The loop is being run again. What follows is a resume whose point isn't known."""
        self.cut("close")
        with self.buffer.lock:
            self.start_iter = None
            kept = [each for each in self._workers if each.keeps_events]
            for worker in sorted(kept, key=lambda each: not isinstance(each, Recorder)):
                worker.leave(last_write=True)
                self._begin(worker, None)
                worker.confirm()

    def add(self, output: Output, period: int) -> None:
        """Put an output on the schedule."""
        self.clock.add(output, period)
        self.buffer.has_view_readers |= output.worker is None
        if output.worker and not output.worker.is_closing:
            output.worker.period = period
            self.attach(output.worker)

    def watch(self, watcher: Watcher) -> Output:
        """Add a worker that needs no writes. It is closed with the run, or by `close_outputs`."""
        self.add(output := Output(watcher), NEVER)
        return output

    def has_workers(self) -> bool:
        return bool(self._workers)

    def receive(self, chunk: Chunk) -> None:
        if self._parents_record and chunk.has_events:
            self.join_as_a_worker(self._parents_record)
        for worker in self._workers:
            worker.receive(chunk)
        if self._is_unheard and chunk.has_events and not self._workers:
            self.buffer.notices.warn_once(self._is_unheard, self._is_unheard)
        if self.buffer.tail.nbytes > self.buffer.max_bytes / 2 and not self._has_a_healthy_record():
            for worker in self._workers:
                if worker.assignment and worker.assignment.is_confirmed and worker.is_idle():
                    worker.hand_over()  # an early write is better than a loss
            self.buffer.tail.drop_oldest()

    def join_as_a_worker(self, folder: Path) -> None:
        """In a forked child, at its first put. The parent's followers deliver what it adds."""
        self._parents_record, self.join, self.start_iter = None, WORKER, None
        self.config, self.is_closed, self.clock.follows_steps = None, False, True
        self.buffer.limit_backlog(self.buffer.max_bytes / 2**20)
        self.add(Output(Recorder(folder, joins=True)), NEVER)
        exits.register(self)

    def _catch_up(self) -> None:
        """For a reader in this process. A back end that reads must not wait for itself."""
        if self._has_a_healthy_record() and not (
            is_our_thread() or self.buffer.lock.is_interrupted()
        ):
            self.before_safe()
            self.buffer.put_what_watches_hold()
            self.cut("time")
            for recorder in self._recorders()[:1]:
                if not recorder.wait_for(recorder.start_flush(), time.monotonic() + _READER_WAIT_S):
                    logger.warning(
                        f"{recorder.folder} is read without its latest values: the disk is slow."
                    )

    def has_a_record(self) -> bool:
        """Another rank leaves that to rank 0, and a forked child to its parent."""
        return bool(self.record or self._parents_record or get_rank())

    def _has_a_healthy_record(self) -> bool:
        return self.record is not None and self.record.is_healthy()

    def wait_for_room(self, reason: Reason) -> None:
        """If the tail is about to overflow, and a worker is busy with it: slower beats lost."""
        tail = self.buffer.tail
        if tail.scalar_bytes > _UNSTORED_SCALAR_BYTES:
            self._let_the_keepers_catch_up()
        if tail.nbytes <= tail.max_bytes * 0.7:
            return
        deadline, first = time.monotonic() + HUNG_AFTER_S, tail.first
        while tail.nbytes > tail.max_bytes * (1 if self._has_a_healthy_record() else 0.7):
            if tail.first != first:
                deadline, first = time.monotonic() + HUNG_AFTER_S, tail.first
            if tail.end - tail.first < 2 or time.monotonic() > deadline:
                return
            if self._has_a_healthy_record():
                self._recorders()[0].wake()
                time.sleep(_STAND_BACK_S / 5)
                continue
            busy = [e for e in self._workers if not (e.is_idle() or e.retry.error)]
            if reason != "size" or not busy:
                return
            before = sum(each.cpu_time() for each in busy)
            time.sleep(_STAND_BACK_S)
            if tail.first == first and sum(e.cpu_time() for e in busy) < before + _STAND_BACK_S / 4:
                return  # a back end that is slow or stuck uses no processor

    def _let_the_keepers_catch_up(self) -> None:
        """A loop that does little but log starves them. One that hangs uses no processor."""
        keepers: list[Worker] = [*self._recorders()[:1]]
        keepers = keepers or [each for each in self._workers if not each.is_idle()]
        while self.buffer.tail.scalar_bytes > _UNSTORED_SCALAR_BYTES:
            used = sum(each.cpu_time() for each in keepers if not each.retry.error)
            before, self._keepers_cpu = self._keepers_cpu, used
            if used < before + _STAND_BACK_S / 10:
                return
            time.sleep(_STAND_BACK_S)

    # For the recorder

    def tick(self) -> None:
        self.cut("time")

    def follow(self) -> None:
        for worker in [*self._workers, *self._left]:
            if isinstance(worker, Follower):
                worker.wake()

    def where_ranks_are(self) -> str:
        """For a run that hangs: sentences that name the rank, if there are several."""
        with suppress(RuntimeError), self._asking:  # the store has gone
            if isinstance(self._ranks, Gatherer):
                return self._ranks.where_ranks_are()
        return ""

    def periods(self) -> set[int]:
        return {each.period for each in self._workers if each.period and each.keeps_events}

    def keep_config(self) -> None:
        if folder := self._unsaved:
            self._unsaved = None
            with suppress(Exception):  # the attempt's facts have it too
                save_config(folder)

    def move_aside(self) -> Path:
        assert self._owned
        self.previous = move_last_run_aside(self._owned) or self.previous
        self.start_iter, self._unsaved = 0, self._owned
        self.keep_config()
        assert self.previous
        return self.previous

    # Writes

    def cut(self, reason: Reason) -> None:
        self.fetch()
        if reason in ("checkpoint", "close"):
            self.before_safe()
            self.buffer.put_what_watches_hold(reason == "close")
        self.buffer.cut(reason)

    def write_due(self, iteration: int, among: Sequence[Output] | None = None) -> None:
        """At the end of an iteration: write the outputs whose period ends with it."""
        self.clock.has_loop = True
        if self.buffer.model_watches:
            self.buffer.put_what_watches_hold()
        if due := self.clock.due(iteration):
            self.write(due if among is None else [each for each in due if each in among])

    def reach(self, iteration: int) -> None:
        """For a loop that tells its iteration now and then, rather than stepping the storage."""
        if self.clock.passes(iteration):
            self.write_everything()

    def advance_to(self, iteration: int) -> None:
        """As `reach`, for a storage that nobody else steps. Its iteration never goes back."""
        if iteration >= self.clock.iteration:
            self.reach(iteration)
            self.clock.iteration = iteration

    def write(self, outputs: Sequence[Output]) -> None:
        """Writers on the caller's thread come first, since the printer puts ``eta_seconds``."""
        self._call_writers([output.writer for output in outputs if output.writer])
        self.hand_over([each.worker for each in outputs if each.worker and not each.writer])
        if not any(each.keeps_events for each in self._workers) and any(
            not o.worker for o in outputs
        ):
            self.cut("write")  # hand-written writers are all that there is, and they have it now

    def write_everything(self) -> None:
        self._call_writers([output.writer for output in self.clock.outputs if output.writer])
        self.write_in_background()

    def write_in_background(self) -> None:
        """Any thread may call this."""
        self.hand_over(self._workers)

    def hand_over(self, workers: Sequence[Worker]) -> None:
        """One write: cut a chunk, and have these workers start on all that they have received."""
        if workers:
            self.cut("write")
        for worker in workers:
            worker.hand_over()

    def write_by_time(self, until_stepped: bool = False) -> None:
        """Also write every few seconds: for good, or until a loop steps the storage."""
        if self.clock.by_time is None:
            self.clock.by_time = lambda: not (until_stepped and self.clock.is_stepped)
            self._start_timer()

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

    def _start_timer(self) -> None:
        with self.buffer.lock, suppress(RuntimeError):  # no thread can start at interpreter exit
            if self._timer is None:
                self._timer = threading.Thread(target=self._time, name="writers-timer", daemon=True)
                self._timer.start()

    def _time(self) -> None:
        while True:
            time.sleep(WRITE_EVERY_S)
            with self.buffer.lock:
                if not self._workers:
                    self._timer = None
                    return
            try:
                self.fetch()
                if self.clock.by_time and self.clock.by_time() and self.buffer.has_unkept_events():
                    self.write_in_background()
            except Exception as error:
                self.buffer.notices.warn_once("timer", f"A timed write failed. {describe(error)}")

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
                f"Going on at iteration {self.clock.iteration} without {' and '.join(names)} "
                "being whole: a resume from here may leave a gap."
                + "".join(f" {describe(error)}" for error in errors[:1])
            )
        logs = () if self._recorders() else ALL_LOGS
        if (shipper := self._shipper()) and not shipper.flush(deadline, logs):
            return False
        return not missing and (bool(keepers) or not self.buffer.has_unkept_events())

    def _shipper(self) -> Shipper | None:
        folder = self.folder or (self.record.run if self.record else None)
        return shipper_of(folder) if folder else None

    def flush_before_saves(self) -> None:
        """Have `torch.save` flush first, for as long as the run is open and has a record."""
        patches.flush_before_saves(self._flush_for_a_save)

    def _flush_for_a_save(self) -> None:
        if self._has_a_healthy_record():
            self.flush(HUNG_AFTER_S)

    def begin_save(self, signal_name: str) -> None:
        """At a signal that the user handles, since the process may end then."""
        self.cut("checkpoint")
        for recorder in self._recorders():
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
        if shipper := self._shipper():
            shipper.flush(deadline, [Kind.EVENTS])

    # The end

    def call_at_the_close(self, action: Callable[[], object]) -> None:
        self._until_closed.callback(action)

    def storage_exited(self, error: BaseException | None) -> None:
        self.error, self.has_exited = error, True

    def ending(self) -> Ending:
        """How the run is ending, by the exception that is on its way, if any."""
        error = self.error or sys.exc_info()[1]
        ending = Ending.of(None if error is self._handled_error else error)
        return Ending("failed") if self.is_in_mid_work and ending == Ending() else ending

    def among_ranks(self, ending: Ending) -> Ending:
        return ending.among(self._ranks.failures) if self._ranks else ending

    def _note_failures(self) -> None:
        """At once, since a launcher may kill this process next."""
        ending = self.among_ranks(Ending())
        for recorder in self._recorders():
            recorder.note(traceback=ending.traceback, rank=ending.rank, errors=ending.errors)

    def _tell_of_the_end(self) -> None:
        for each in self.news:
            each.close(self.among_ranks(self._ended_as or self.ending()))
        self.news = []

    def begin_close(self, ending: Ending | None, deadline: float) -> None:
        self._ended_as = self._ended_as or ending
        if ending and (shipper := self._shipper()):
            shipper.expect_the_end(ending, deadline)
        self._end_the_watches()
        if self._ranks:
            self._ranks.expect_the_end()
        self._begin_closing([*self.clock.outputs, *self._closing], ending, deadline)
        if self._ranks:
            self._ranks.begin_close(ending or self.ending(), deadline)

    def _end_the_watches(self) -> None:
        for watch in [*self.buffer.model_watches.values()]:
            watch.close(has_failed=(self._ended_as or self.ending()).status != "finished")
        if any(self.buffer.watch_periods) and not self.buffer.has_watched and self.expects_a_watch:
            self.buffer.notices.warn_once(
                "unwatched",
                "WRITERS.MONITORS.NORM_PERIOD and HISTOGRAM_PERIOD have had no effect. With no "
                "trainer, they need run.watch(model).",
            )

    def fail(self) -> None:
        """Before `close`, for a failure that no exception tells of."""
        self.end_as(Ending("failed"))

    def end_as(self, ending: Ending) -> None:
        self.begin_close(ending, time.monotonic() + exits.CLOSE_TIMEOUT_S)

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
        self.clock.remove(fresh)
        self._call_writers([each.writer for each in fresh if each.writer and not each.worker])
        self._begin_closing(outputs, None, time.monotonic() + timeout)
        self._call_writers([each.writer for each in fresh if each.writer], "close")
        results = [each.worker.wait_until_closed() for each in outputs if each.worker]
        self._closing = [each for each in self._closing if each not in outputs]
        return all(results)

    def close(self, timeout: float = exits.CLOSE_TIMEOUT_S) -> bool:
        """Close the outputs on the schedule, leave the ranks, and unlock the folder."""
        self._parents_record = None
        if not self.is_closed:
            if shipper := self._shipper():
                shipper.expect_the_end(self.ending())
            with self._until_closed:
                self._end_the_watches()
                if self._ranks:
                    self._ranks.expect_the_end()
                outputs = [*self.clock.outputs, *self._closing]
                self._delivered_all = self.close_outputs(outputs, timeout)
                if self._ranks:
                    self._ranks.begin_close(self.ending(), time.monotonic() + timeout)
            self._delivered_all &= not shipper or shipper.finish()
            self.is_closed = True
            if self.folder or self.join:
                self._is_unheard = "The run is closed: later puts go nowhere."
                self.buffer.cut_at_bytes = 0  # so that a later put is noticed
            with suppress(ValueError):
                patches.before_saves.remove(self._flush_for_a_save)
            exits.unregister(self)
        return self._delivered_all

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def forget(self) -> None:
        """In a forked child, which must write and close nothing of its parent's."""
        if any(each.keeps_events for each in self._workers):
            self._parents_record = self.record.run if self._recorders() and self.record else None
            self._is_unheard = "A forked process logs to a run with no record: that goes nowhere."
            self.buffer.cut_at_bytes = 0  # so that its first put is noticed
        self.buffer.forget()
        self.clock.remove(self.clock.outputs)
        self._workers, self._closing, self._left, self.news = [], [], [], []
        self._parents_stacks.append(self._until_closed)  # collecting it would unlock the folder
        self._ranks = self.record = self._timer = self.folder = self._owned = self._unsaved = None
        self._until_closed, self.is_closed, self.is_replaced = ExitStack(), True, bool


def _forget_in_child() -> None:
    for run in _runs:
        run.forget()


in_forked_children(_forget_in_child)
