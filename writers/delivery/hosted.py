"""`Hosted`: a follower that leaves its work to the helper process for as long as that can do it."""

import json
import logging
import os
import queue
import socket
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from writers.delivery.assignment import Assignment
from writers.delivery.follower import POLL_S, Follower
from writers.delivery.guest import Host
from writers.delivery.helper import Task
from writers.delivery.notes import Notes
from writers.delivery.outlet import Outlet
from writers.delivery.recording import Recording
from writers.notices import logger
from writers.process import own_python
from writers.record.facts import Ending, has_failed

LATER_S = 1.0  # a run that is over by then needs no process
_LEAVING_S = 20.0


class _Gone(Exception):
    """The helper can't do the work."""


class Helper:
    """The training process's end of the connection. The process starts at the first request."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._connection: Connection | None = None
        self._answers: dict[int, queue.SimpleQueue[Any]] = defaultdict(queue.SimpleQueue)
        self._lock = threading.Lock()
        self.is_gone = False

    def ask(self, key: int, method: str, *arguments: object) -> Any:
        try:
            with self._lock:
                if self.is_gone:
                    raise OSError("it has ended")
                answers, self._connection = self._answers[key], self._connection or self._start()
                self._connection.send((key, method, arguments))
        except Exception as error:
            raise _Gone(error) from None
        has_worked, answer = answers.get()
        if not has_worked:
            raise _Gone(answer)
        return answer

    def leave(self, key: int) -> None:
        """The process ends once all have left."""
        with self._lock, suppress(OSError):
            if self._answers.pop(key, None) and not self._answers and self._connection:
                self._connection = None
                self._socket.shutdown(socket.SHUT_RDWR)

    def _start(self) -> Connection:
        self._socket, theirs = socket.socketpair()
        with theirs:
            words = [os.getpid()]
            command, environment = own_python("writers.delivery.helper", words, self._environment)
            script = getattr(sys.modules["__main__"], "__file__", "<stdin>")
            environment["WRITERS_SCRIPT"] = json.dumps([os.path.abspath(script), *sys.argv])
            files: Any = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
            # Not by `subprocess`, whose pipe a loader that forks meanwhile would keep open.
            pid = os.posix_spawn(command[0], command, environment, file_actions=files, setpgroup=0)
        connection = Connection(os.dup(self._socket.fileno()))
        job = connection, pid, self._socket
        threading.Thread(target=self._listen, args=job, name="writers-helper", daemon=True).start()
        return connection

    def _listen(self, connection: Connection, pid: int, end: socket.socket) -> None:
        with suppress(EOFError, OSError):
            while True:
                key, answer = connection.recv()
                if key is None:
                    logging.getLogger(answer[0]).log(answer[1], "%s", answer[2])
                elif answers := self._answers.get(key):
                    answers.put(answer)
        with self._lock, connection, end:
            if connection is self._connection:
                self.is_gone = True
                for answers in self._answers.values():
                    answers.put((False, "it has ended"))
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


class Hosted(Follower):
    """It does the work itself if the run is short, the record's disk fails, or the helper dies.

    Args:
        recipe: a pickled function that makes the same outlet.
    """

    def __init__(self, outlet: Outlet, recipe: bytes, helper: Helper) -> None:
        self._recipe, self._helper = recipe, helper
        self._away: Assignment | None = None  # whose course it doesn't run itself
        self._owned: Notes | None = None  # while the helper has the back end
        self._was_hosted = self._is_home = False
        self._missed: list[str] = []
        super().__init__(outlet)
        self.open_wait_s = 0

    def open(self, assignment: Assignment) -> None:
        if self._away:
            self._come_home()
        if self._is_home or not (assignment.record and assignment.run.folder):
            return super().open(assignment)
        self._away, self._due = assignment, time.monotonic() + LATER_S
        self.tick_in(min(LATER_S, POLL_S))

    def _record(self) -> Recording:
        assert self._away and self._away.record
        return self._away.record

    def wake(self) -> None:
        """The helper finds each write in the record."""
        if not self._away or (self._away.record and self._away.record.is_moving):
            super().wake()

    def tick(self) -> None:
        if self._away and self._away.stop is None:
            self.tick_in(POLL_S)
            return self.work(self._away)
        super().tick()

    def work(self, assignment: Assignment, is_awaited: bool = False) -> None:
        if assignment is self._away:
            try:
                self._mind_the_helper(assignment, self._record())
            except _Gone as error:
                self._come_home(error)
        super().work(assignment, is_awaited)

    def _mind_the_helper(self, assignment: Assignment, record: Recording) -> None:
        if record.is_moving:
            self._take_back(has_failed(record.run, record.number))
            record.followers[self], self._was_hosted = True, False
        elif not record.is_healthy():
            self._come_home()
        elif self._helper.is_gone:
            raise _Gone("it has ended")
        elif self._owned:
            assignment.forgotten = done = min(record.stored, assignment.handed)
            self.next_write(assignment, done)
            assignment.tail.move(assignment.cursor, done)
        elif record.stored == assignment.first:  # the run may be yet to get its other workers
            return
        elif time.monotonic() >= self._due and record.file and not record.is_deciding:
            self._was_hosted, run = True, assignment.run
            self._owned = Notes(record.run, self.outlet.backend, self.label, run.is_replaced)
            self._owned.note_the_owner(record.file.number)
            config = {} if record.rule and record.rule.only_scores else run.shown_config
            host = Host(record.file.number, record.started, record.start_iter != 0, run.periods())
            task = Task(
                self.outlet.sync_name or "", self._recipe, record.run, config, self.period, host
            )
            self._helper.ask(id(self), "follow", task)

    def _take_back(
        self, failed: bool, seconds: float = _LEAVING_S, is_final: bool = False
    ) -> tuple[list[str], bool]:
        notes, self._owned = self._owned, None
        try:
            return (
                self._helper.ask(id(self), "end", failed, seconds, is_final)
                if notes
                else ([], False)
            )
        finally:
            self._helper.leave(id(self))
            if notes:
                notes.note_the_owner(None)

    def _come_home(self, cause: Exception | None = None) -> None:
        assert self._away
        if cause:
            logger.warning(f"{self.label} goes on without the helper process: {cause}")
        with suppress(_Gone):
            self._take_back(False)
        assignment, self._away, self._is_home = self._away, None, True
        self.begin_a_course(assignment, self._was_hosted)
        if assignment.stop is not None:
            super().finish(assignment)

    def _is_all_stored(self, stop: int) -> bool:
        record = self._record()
        record.wait_for(lambda: record.stored >= stop or record.is_moving)
        return bool(self._owned) and record.stored >= stop and not record.is_moving

    def finish(self, assignment: Assignment) -> None:
        if assignment is not self._away:
            super().finish(assignment)
        elif self._is_all_stored(assignment.end) and self._owned:
            self._owned.note_the_owner(self._record().number, is_closing=True)
        else:
            self._come_home()

    def make_durable(self) -> None:
        if self._away and not self.is_closing:
            try:
                if not self._is_all_stored(self._away.handed):
                    self._come_home()
                elif trouble := self._helper.ask(id(self), "flush_one"):
                    raise OSError(trouble)
            except _Gone as error:
                self._come_home(error)
        if not self._away:
            super().make_durable()

    def release(self, ending: Ending) -> None:
        if self._away:
            try:
                seconds = max(self.deadline - time.monotonic() - POLL_S / 2, 0)
                self._missed, is_unfinished = self._take_back(
                    self.has_failed(ending), seconds, True
                )
                self.retry.abandoned |= is_unfinished
            except _Gone as error:
                self._come_home(error)
                super().make_durable()
        super().release(ending)

    def missing(self, is_unfinished: bool) -> list[str]:
        return self._missed or super().missing(is_unfinished)
