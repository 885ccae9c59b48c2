"""`Relay`: a script's own calls of W&B's client, made later and as they were, on a thread."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from writers.backends.wandb.backend import WandbBackend
from writers.backends.wandb.ledger import Ledger, note_beside
from writers.backends.wandb.session import Session
from writers.delivery.assignment import Assignment
from writers.delivery.notes import Notes
from writers.delivery.outlet import Outlet
from writers.delivery.position import Position
from writers.delivery.recording import HUNG_AFTER_S
from writers.delivery.worker import Worker
from writers.notices import describe
from writers.record.attempt import Record
from writers.record.facts import Ending, read_facts
from writers.rules import Drop, Glob

SUMMARY = "summary/"  # before the name under which the other back ends get a summary's value
_LABEL = "WandbWriter"
_SEND_EVERY_S = 0.25
_MAX_WAITING_BYTES = 32 << 20


class Call(NamedTuple):
    """
    Attributes:
        names: of the events that the record has of it, and `at` is their step.
        step, commits: as given to `log`.
    """

    make: Callable[[], object]
    nbytes: int = 0
    names: Sequence[str] = ()
    at: int = 0
    step: int | None = None
    commits: bool = False


def sharing_file(ledger: Path) -> Path:
    return ledger.with_suffix(".shared")


def ask_to_share(ledger: Path) -> None:
    """In a worker, before its first call: have the run's own process make its calls first."""
    with suppress(OSError):
        sharing_file(ledger).touch(exist_ok=False)
    with suppress(OSError):
        time.sleep(
            max(sharing_file(ledger).stat().st_mtime + 3 * _SEND_EVERY_S - time.time(), 0) % 1
        )


class Relay(Worker):
    """Before the first call and after the last, W&B also gets what only the record has.

    That is what a kill has lost, and what joiners have added. In between, a row of ours would
    move the script's steps on.

    Attributes:
        is_shared: a worker process logs to the run too, so a call that waited could be overtaken.
    """

    takes_media = keeps_events = False

    def __init__(self, run: Any, home: Path) -> None:
        self._run, self._home = run, home
        self._backend = WandbBackend(None, home)
        self._outlet = Outlet(self._backend, _LABEL, rules=[(Glob(f"{SUMMARY}*"), Drop())])
        self._notes = Notes(home, self._backend, _LABEL, self._is_replaced)
        self._calls: deque[Call] = deque()
        self._added_bytes = self._made_bytes = self._row = 0
        self._thread: int | None = None
        self._busy_since: float | None = time.monotonic()
        self._is_awaited = self.is_shared = False
        super().__init__(_LABEL)
        self._outlet.losses = self.losses

    def _is_replaced(self) -> bool:
        return bool(self.assignment and self.assignment.run.is_replaced())

    def prepare(self) -> Ledger:
        """Once the folder is this run's, and before the first call."""
        self._ledger = Ledger(self._run, self._home, is_verbatim=True)
        self._row = self._ledger.first_row or 0
        self._backend.use(Session(self._run, False, self._home, self._ledger))
        self.submit(self._begin)
        return self._ledger

    def abandon(self) -> None:
        """End the thread of one that was never prepared."""
        self._jobs.put(None)

    @property
    def is_calling(self) -> bool:
        """Whether the client is being called by this, and not by the script."""
        return self._thread == threading.get_ident()

    def add(self, call: Call) -> None:
        """A loop that logs faster than the client can is slowed, unless that hangs."""
        assert self.assignment
        limit = min(self.assignment.tail.max_bytes, _MAX_WAITING_BYTES + 16 * call.nbytes)
        if not self.settle(lambda: self._added_bytes - self._made_bytes <= limit):
            return self.losses.add(len(call.names), "W&B's client hangs", f"step {call.at}")
        self._added_bytes += call.nbytes
        self._calls.append(call)

    def make_now(self, make: Callable[[], object]) -> None:
        """After the calls that wait. Its error is the caller's, unless the service has gone."""
        errors: list[Exception] = []

        def attempt() -> None:
            try:
                make()
            except ConnectionError:
                raise
            except Exception as error:
                errors.append(error)

        self._calls.append(Call(attempt))
        self.settle()
        for error in errors:
            raise error

    def settle(self, is_enough: Callable[[], bool] = bool) -> bool:
        """Wait until the calls so far have been made, or enough. False if the client hangs."""
        if is_enough() or self.is_calling or not (self._calls or self._busy_since):
            return True
        self._is_awaited = True
        if self.assignment and self.assignment.record:
            self.assignment.record.announce()
        done, used = self.submit(self._make_calls), self.cpu_time()
        while not (done.wait(0.01) or is_enough()):
            before, used, now = used, self.cpu_time(), time.monotonic()
            if used > before and self._busy_since:  # as in a long catch-up
                self._busy_since = now
            if self.closed_cleanly is not None or (self._busy_since or now) + HUNG_AFTER_S < now:
                return False
        return True

    def _make_calls(self, count: int | None = None) -> None:
        self._is_awaited, self._busy_since = False, time.monotonic()
        calls = [self._calls[place] for place in range(count or len(self._calls))]
        self._note(calls)
        for call in calls:
            self._busy_since = time.monotonic()
            try:
                call.make()
            except Exception as error:
                self.losses.add(len(call.names) or 1, describe(error), f"step {call.at}")
            self._made_bytes += self._calls.popleft().nbytes
        self._busy_since = None

    def _note(self, calls: list[Call]) -> None:
        lines = []
        for call in calls:
            self._row = max(self._row, call.step or 0)
            lines.append((self._row, call.at, call.names))
            self._row += call.commits and call.step in (None, self._row)
        note_beside(self._ledger.path, lines)

    def _send_what_it_lacks(self, is_at_the_start: bool) -> None:
        record = self.assignment.record if self.assignment else None
        if not record:
            return
        try:
            record.wait_for(lambda: record.file is not None)
            source = Record(self._home).read(record.number)
            if is_at_the_start:
                last = source.own[-1:]
                facts = [read_facts(self._home, each.number) for each in last]
                is_needed = any(f.get("status") != "finished" for f in facts)
            else:
                is_needed = any(e.join and e.number > (record.number or 0) for e in source.attempts)
            if is_needed:
                self._outlet.open(True)
                position, marks = Position(self._outlet, None, None), source.marks()
                position.go_back(source, marks)
                position.follow(source, marks)
                position.write()
                self._row = max(self._row, self._run.step if self._outlet.delivered else 0)
        except Exception as error:
            self.losses.add_uncounted(describe(error), "what it lacks of the other attempts")

    # As a worker

    def begin(self, run: Any, start_iter: int | None) -> Assignment:
        assignment = super().begin(run, start_iter)
        assignment.record = run.record
        assignment.tail.close(assignment.cursor)
        return assignment

    def hand_over(self) -> None:
        """It goes by the calls, and not by the writes."""

    def work(self, assignment: Assignment) -> None:
        pass

    def _begin(self) -> None:
        self._thread = threading.get_ident()
        if self.assignment and (record := self.assignment.record):
            record.wait_for(lambda: record.file is not None)
            self._notes.note_the_owner(record.number)
        self._send_what_it_lacks(is_at_the_start=True)
        self._busy_since = None
        self.tick()

    def tick(self) -> None:
        """The record comes first, unless the script is waiting."""
        self.tick_in(_SEND_EVERY_S)
        self.is_shared = self.is_shared or sharing_file(self._ledger.path).exists()
        if (assignment := self.assignment) and (count := len(self._calls)):
            if record := assignment.record:
                assignment.run.tick()
                end = assignment.tail.end
                record.wait_for(lambda: record.stored >= end or self._is_awaited)
            self._make_calls(count)

    def make_durable(self) -> None:
        self._make_calls()

    def release(self, ending: Ending) -> None:
        self._notes.note_the_owner(None)
        self._send_what_it_lacks(is_at_the_start=False)
        sharing_file(self._ledger.path).unlink(missing_ok=True)

    def missing(self, is_unfinished: bool) -> list[str]:
        waiting = [f"its last {len(self._calls):,} calls (it timed out)"] if self._calls else []
        return self.losses.describe() + waiting
